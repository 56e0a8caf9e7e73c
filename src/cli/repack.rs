//! The `repack` command.

use clap::Args;

use super::Outcome;
use super::backend::ClusterReading;
use super::jobs::{POD_SET_HELP, TopologyFlags};
use super::question::{CommonFields, Question, QuestionFlags};
use crate::proto::PlanRepackRequest;

#[derive(Args)]
#[command(mut_arg("pod_set", |argument| argument.help(POD_SET_HELP)))]
pub struct RepackCommand {
    /// Move at most this many pods
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    max_moves: Option<u32>,
    /// Move only pods of these namespaces
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    move_namespaces: Vec<String>,
    /// Move only pods of at most this priority
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    max_priority: Option<i32>,
    #[command(flatten)]
    topology: TopologyFlags,
    #[command(flatten)]
    question: QuestionFlags,
}

impl RepackCommand {
    pub async fn run(self) -> anyhow::Result<Outcome> {
        let Question { backend, fields, output } = self.question.read(ClusterReading::Once).await?;
        let CommonFields { workload, candidates, freshness, what_if } = fields;
        let request = PlanRepackRequest {
            workload,
            topology: Some(self.topology.into()),
            candidates,
            freshness,
            what_if,
            max_moves: self.max_moves.unwrap_or(0),
            namespaces: self.move_namespaces,
            max_priority: self.max_priority,
        };

        let answer = backend.plan_repack(request).await?;
        output.show(&answer)?;
        Ok(Outcome::from_fits(answer.fits))
    }
}

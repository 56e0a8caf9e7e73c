//! The `forecast` command.

use std::num::NonZeroUsize;

use clap::Args;

use super::Outcome;
use super::ask::print_fixed_manifest;
use super::backend::ClusterReading;
use super::question::{Question, QuestionFlags};

const EXAMPLES: &str = "\
Examples:
  landfall forecast -f job.yaml                  Would this start, on the current cluster?
  helm template chat . | landfall forecast -f -  Would this upgrade roll out?
  landfall forecast -n serving deployment/chat   Why is this not running?
  landfall forecast -f job.yaml --fix 1          Print the manifest with the first fix
  landfall forecast --demo -f examples/distributed.yaml";

#[derive(Args)]
#[command(before_help = EXAMPLES, after_help = "Exit status: 0 if it starts now, by preempting or not; 1 if not; 2 on an error.")]
#[command(mut_arg("pod_set", |argument| argument.hide(true)))]
#[command(mut_arg("pod", |argument| {
    argument.value_name("KIND/NAME").help("Instead of a manifest, a workload of the cluster, such as deploy/chat")
}))]
pub struct ForecastCommand {
    /// Print only the manifest as changed by this fix, ready for `kubectl apply -f -`; exit 0 if there is one
    #[arg(long, value_name = "NUMBER", conflicts_with = "format")]
    fix: Option<NonZeroUsize>,
    #[command(flatten)]
    question: QuestionFlags,
}

impl ForecastCommand {
    pub async fn run(self) -> anyhow::Result<Outcome> {
        let Question { backend, fields, output } = self.question.about_any_kind().read(ClusterReading::Once).await?;
        let answer = backend.forecast(fields.into()).await?;
        if let Some(number) = self.fix {
            let mut fixes = answer.workloads.iter().flat_map(|workload| &workload.fixes);
            let worst = answer.workloads.iter().max_by_key(|workload| workload.outcome);
            let summary = worst.map_or("", |workload| &workload.summary);
            print_fixed_manifest(&answer, fixes.nth(number.get() - 1), number, summary)?;
            return Ok(Outcome::Success);
        }
        output.show(&answer)?;
        Ok(Outcome::from_fits(answer.starts_now()))
    }
}

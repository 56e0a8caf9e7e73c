//! The `place` and `capacity` commands, and the flags that all commands about whole jobs share.

use clap::Args;

use super::Outcome;
use super::backend::ClusterReading;
use super::question::{CommonFields, Question, QuestionFlags};
use crate::proto;

/// How close together a job's pods must or should be.
#[derive(Args)]
pub struct TopologyFlags {
    /// Keep all the pods within one value of this node label
    #[arg(long, value_name = "LABEL")]
    require: Option<String>,
    /// Keep them within one value of this node label if possible, and otherwise within as few as possible
    #[arg(long, value_name = "LABEL")]
    prefer: Option<String>,
    /// The labels of the topology, widest first, as in zone,rack. Needed where racks' names repeat across zones
    #[arg(long, value_name = "LABEL,...", value_delimiter = ',')]
    levels: Vec<String>,
    /// Apply --require and --prefer only to these pod sets
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    together: Vec<String>,
}

impl From<TopologyFlags> for proto::TopologyRequest {
    fn from(TopologyFlags { require, prefer, levels, together }: TopologyFlags) -> Self {
        Self {
            levels,
            required: require.unwrap_or_default(),
            preferred: prefer.unwrap_or_default(),
            pod_sets: together,
        }
    }
}

/// The help of `--pod-set` for the commands about whole jobs, where its default is all the pod sets.
pub const POD_SET_HELP: &str = "Place only this pod set of the manifest [default: all]";

#[derive(Args)]
#[command(mut_arg("pod_set", |argument| argument.help(POD_SET_HELP)))]
pub struct PlaceCommand {
    /// Put each pod where it least harms the shapes of pod that the cluster runs
    #[arg(long)]
    least_harm: bool,
    #[command(flatten)]
    topology: TopologyFlags,
    #[command(flatten)]
    question: QuestionFlags,
}

impl PlaceCommand {
    pub async fn run(self) -> anyhow::Result<Outcome> {
        let Question { backend, fields, output } = self.question.read(ClusterReading::Once).await?;
        let CommonFields { workload, candidates, freshness, what_if } = fields;
        let topology = Some(self.topology.into());
        let request =
            proto::PlaceRequest { workload, topology, candidates, freshness, what_if, least_harm: self.least_harm };

        let answer = backend.place(request).await?;
        output.show(&answer)?;
        Ok(Outcome::from_fits(answer.fits))
    }
}

#[derive(Args)]
pub struct CapacityCommand {
    /// Group the number of pods that fit by this node label
    #[arg(long, value_name = "LABEL")]
    by: Option<String>,
    #[command(flatten)]
    question: QuestionFlags,
}

impl CapacityCommand {
    pub async fn run(self) -> anyhow::Result<Outcome> {
        let Question { backend, fields, output } = self.question.read(ClusterReading::Once).await?;
        let CommonFields { workload, candidates, freshness, what_if } = fields;
        let group_by = self.by.unwrap_or_default();
        let request = proto::CapacityRequest { workload, group_by, candidates, freshness, what_if };

        let answer = backend.capacity(request).await?;
        output.show(&answer)?;
        Ok(Outcome::from_fits(answer.count > 0))
    }
}

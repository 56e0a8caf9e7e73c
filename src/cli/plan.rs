//! The `plan` command, which says which node groups must grow for a job to fit.

use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::Args;
use landfall_core::manifest::node_groups::{self, Entry};

use super::Outcome;
use super::arguments::read_text;
use super::backend::ClusterReading;
use super::jobs::{POD_SET_HELP, TopologyFlags};
use super::question::{CommonFields, Question, QuestionFlags};
use crate::proto::{NodeGroup, PlanScaleUpRequest};

#[derive(Args)]
#[command(mut_arg("pod_set", |argument| argument.help(POD_SET_HELP)))]
pub struct PlanCommand {
    /// The node groups that can grow [default: the server's --node-groups, else the pools of the live nodes]
    #[arg(long, value_name = "FILE")]
    groups: Option<PathBuf>,
    #[command(flatten)]
    topology: TopologyFlags,
    #[command(flatten)]
    question: QuestionFlags,
}

impl PlanCommand {
    pub async fn run(self) -> anyhow::Result<Outcome> {
        let groups = match &self.groups {
            Some(path) => read_groups(path)?,
            None => Vec::new(),
        };
        let Question { backend, fields, output } = self.question.read(ClusterReading::Once).await?;
        let CommonFields { workload, candidates, freshness, what_if } = fields;
        let topology = Some(self.topology.into());
        let request = PlanScaleUpRequest { workload, topology, candidates, freshness, what_if, groups };

        let answer = backend.plan_scale_up(request).await?;
        output.show(&answer)?;
        Ok(Outcome::from_fits(answer.fits))
    }
}

fn read_groups(path: &Path) -> anyhow::Result<Vec<NodeGroup>> {
    let entries = node_groups::entries(&read_text(path)?).with_context(|| format!("cannot use {}", path.display()))?;
    Ok(entries.into_iter().map(to_wire).collect())
}

fn to_wire(Entry { name, template, max_nodes, price }: Entry) -> NodeGroup {
    NodeGroup {
        name,
        template: if template.is_null() { String::new() } else { template.to_string() },
        max_nodes,
        price,
    }
}

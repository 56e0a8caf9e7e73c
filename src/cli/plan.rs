use std::path::PathBuf;

use anyhow::Context;
use clap::Args;
use landfall_core::manifest::node_groups::{self, Entry};

use super::arguments::read_text;
use super::ask::{Common, Question};
use super::jobs::{ONLY_THIS_SET, TopologyFlags};
use crate::proto::{NodeGroup, PlanScaleUpRequest};

#[derive(Args)]
#[command(mut_arg("pod_set", |argument| argument.help(ONLY_THIS_SET)))]
pub struct Plan {
    /// The node groups that can grow [default: the server's --node-groups, else the pools of the live nodes]
    #[arg(long, value_name = "FILE")]
    groups: Option<PathBuf>,
    #[command(flatten)]
    topology: TopologyFlags,
    #[command(flatten)]
    question: Question,
}

impl Plan {
    pub async fn run(self) -> anyhow::Result<bool> {
        let read = |path: PathBuf| {
            node_groups::entries(&read_text(&path)?).with_context(|| format!("cannot use {}", path.display()))
        };
        let groups = self.groups.map(read).transpose()?.into_iter().flatten().map(to_wire).collect();
        let (backend, Common { workload, candidates, freshness, what_if }, output) = self.question.prepare().await?;
        let topology = Some(self.topology.into());
        let answer =
            backend.plan(PlanScaleUpRequest { workload, topology, candidates, freshness, what_if, groups }).await?;
        output.show(&answer).map(|()| answer.fits)
    }
}

fn to_wire(Entry { name, template, max_nodes, price }: Entry) -> NodeGroup {
    NodeGroup {
        name,
        template: if template.is_null() { String::new() } else { template.to_string() },
        max_nodes,
        price,
    }
}

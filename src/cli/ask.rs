//! The commands about one pod (`filter`, `score` and `explain`) and about the cluster (`impact` and `status`).

use std::num::NonZeroUsize;

use anyhow::{Context, ensure};
use clap::Args;

use super::backend::{BackendFlags, ClusterReading};
use super::output::OutputFlags;
use super::question::{CommonFields, Question, QuestionFlags};
use super::what_if::WhatIfFlags;
use super::{Outcome, render};
use crate::proto;

#[derive(Args)]
pub struct FilterCommand {
    /// The most nodes to list
    #[arg(long, default_value_t = 20)]
    limit: u32,
    #[command(flatten)]
    question: QuestionFlags,
}

impl FilterCommand {
    pub async fn run(self) -> anyhow::Result<Outcome> {
        let Question { backend, fields, output } = self.question.read(ClusterReading::Once).await?;
        let CommonFields { workload, candidates, freshness, what_if } = fields;
        let request = proto::FilterRequest { workload, limit: self.limit, candidates, freshness, what_if };

        let answer = backend.filter(request).await?;
        output.show(&answer)?;
        Ok(Outcome::from_fits(answer.feasible_count > 0))
    }
}

#[derive(Args)]
pub struct ScoreCommand {
    /// The most nodes to list
    #[arg(long, default_value_t = 10)]
    limit: u32,
    /// Prefer the nodes whose GPUs are fullest, which the default scheduler does not
    #[arg(long)]
    pack_gpus: bool,
    /// Prefer the nodes where it least harms the shapes of pod that the cluster runs
    #[arg(long, conflicts_with = "pack_gpus")]
    least_harm: bool,
    #[command(flatten)]
    question: QuestionFlags,
}

impl ScoreCommand {
    pub async fn run(self) -> anyhow::Result<Outcome> {
        let Question { backend, fields, output } = self.question.read(ClusterReading::Once).await?;
        let CommonFields { workload, candidates, freshness, what_if } = fields;
        let ranking = match (self.pack_gpus, self.least_harm) {
            (true, _) => proto::Ranking::GpuPacking,
            (_, true) => proto::Ranking::LeastHarm,
            _ => proto::Ranking::Unspecified,
        };
        let request = proto::ScoreRequest {
            workload,
            limit: self.limit,
            candidates,
            freshness,
            what_if,
            ranking: ranking.into(),
        };

        let answer = backend.score(request).await?;
        output.show(&answer)?;
        Ok(Outcome::from_fits(answer.feasible_count > 0))
    }
}

const EXPLAIN_EXAMPLES: &str = "\
Examples:
  landfall explain -f job.yaml               Does one pod of this fit on the nodes?
  landfall explain -n vision train-0         Why is this pod Pending?
  landfall explain -f job.yaml --node gpu-7  Why not on this node?
  landfall explain -f job.yaml --fix 1       Print the manifest with the first fix";

#[derive(Args)]
#[command(before_help = EXPLAIN_EXAMPLES)]
pub struct ExplainCommand {
    /// Say why not this node, instead of the closest ones; can be repeated
    #[arg(long = "node", value_name = "NAME", value_delimiter = ',')]
    nodes: Vec<String>,
    /// Print only the manifest as changed by this fix, ready for `kubectl apply -f -`; exit 0 if there is one
    #[arg(long, value_name = "NUMBER", conflicts_with = "format")]
    fix: Option<NonZeroUsize>,
    #[command(flatten)]
    question: QuestionFlags,
}

impl ExplainCommand {
    pub async fn run(self) -> anyhow::Result<Outcome> {
        let Question { backend, fields, output } = self.question.read(ClusterReading::Once).await?;
        let CommonFields { workload, candidates, freshness, what_if } = fields;
        let request = proto::ExplainRequest { workload, nodes: self.nodes, candidates, freshness, what_if };

        let answer = backend.explain(request).await?;
        if let Some(number) = self.fix {
            print_fixed_manifest(&answer, answer.fixes.get(number.get() - 1), number, &answer.summary)?;
            return Ok(Outcome::Success);
        }
        output.show(&answer)?;
        Ok(Outcome::from_fits(answer.feasible_count > 0))
    }
}

/// Prints the manifest as one of the answer's fixes changes it. Fixes are numbered from 1.
pub fn print_fixed_manifest(
    answer: &impl render::Answer,
    fix: Option<&proto::Fix>,
    number: NonZeroUsize,
    summary: &str,
) -> anyhow::Result<()> {
    let fix = fix.with_context(|| format!("there is no fix {number}: {summary}"))?;
    ensure!(!fix.manifest.is_empty(), "fix {number} has no manifest: it changes the cluster, or an object that exists");

    anstream::eprint!("{}", render::caveats(answer));
    Ok(super::print(&fix.manifest)?)
}

#[derive(Args)]
pub struct ImpactCommand {
    #[command(flatten)]
    output: OutputFlags,
    #[command(flatten)]
    what_if: WhatIfFlags,
    #[command(flatten)]
    backend: BackendFlags,
}

impl ImpactCommand {
    pub async fn run(self) -> anyhow::Result<Outcome> {
        let what_if = self.what_if.read()?;
        ensure!(what_if.is_some(), "name a change, such as --drain NODE or --taint NODE KEY=VALUE:NoExecute");
        let backend = self.backend.open(ClusterReading::Once).await?;

        let answer = backend.impact(proto::ImpactRequest { what_if, freshness: None }).await?;
        self.output.show(&answer)?;
        Ok(Outcome::from_fits(answer.is_harmless()))
    }
}

#[derive(Args)]
pub struct StatusCommand {
    #[command(flatten)]
    output: OutputFlags,
    #[command(flatten)]
    backend: BackendFlags,
}

impl StatusCommand {
    pub async fn run(self) -> anyhow::Result<()> {
        let backend = self.backend.open(ClusterReading::Once).await?;
        self.output.show(&backend.status().await?)
    }
}

//! The commands that ask one question and print the answer.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use clap::{Args, ValueEnum};
use serde::Serialize;

use super::arguments::{is_standard_stream, read_text};
use super::backend::{Backend, Target};
use super::render::{self, Answer};
use super::what_if::WhatIfFlags;
use crate::proto::{self, workload::Source};

#[derive(Args)]
pub struct Question {
    /// The manifest, in YAML or JSON; - is standard input
    #[arg(short = 'f', long, value_name = "FILE", required_unless_present = "pod")]
    filename: Option<PathBuf>,
    /// Instead of a manifest, a Pending pod of the cluster: NAME or NAMESPACE/NAME
    #[arg(conflicts_with = "filename")]
    pod: Option<String>,
    /// The namespace, where the workload names none [default: the kubeconfig's, else default]
    #[arg(short, long)]
    namespace: Option<String>,
    /// Which pod set of the manifest to judge [default: the one that asks for most GPUs]
    #[arg(long, value_name = "NAME")]
    pod_set: Option<String>,
    /// Consider only these nodes
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    candidates: Vec<String>,
    /// Consider only nodes with these labels, such as 'pool=train,zone in (a,b)'
    #[arg(short = 'l', long, value_name = "LABELS")]
    selector: Option<String>,
    /// Fail rather than answer from a stale snapshot
    #[arg(long)]
    refuse_stale: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    what_if: WhatIfFlags,
}

#[derive(Args, Clone, Copy)]
pub struct Output {
    /// JSON is the gRPC response, field for field
    #[arg(short = 'o', long = "output", value_name = "FORMAT", default_value = "text")]
    format: Format,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
}

impl Output {
    pub fn show(self, answer: &(impl Answer + Serialize)) -> anyhow::Result<()> {
        match self.format {
            Format::Json => super::print(&(serde_json::to_string_pretty(answer)? + "\n"))?,
            Format::Text => {
                super::print(&answer.text())?;
                anstream::eprint!("{}", render::caveats(answer));
            }
        }
        Ok(())
    }
}

/// The fields that every placement request has.
pub struct Common {
    pub workload: Option<proto::Workload>,
    pub candidates: Option<proto::Candidates>,
    pub freshness: Option<proto::Freshness>,
    pub what_if: Option<proto::WhatIf>,
}

impl Question {
    pub async fn prepare(self) -> anyhow::Result<(Backend, Common, Output)> {
        self.prepare_with(Target::open).await
    }

    pub async fn prepare_with(
        self,
        open: impl AsyncFnOnce(Target) -> anyhow::Result<Backend>,
    ) -> anyhow::Result<(Backend, Common, Output)> {
        let from_stdin =
            [&self.filename, &self.target.cluster.cluster].into_iter().flatten().filter(|it| is_standard_stream(it));
        ensure!(from_stdin.count() < 2, "the manifest and the cluster cannot both come from standard input");
        let pod = self.pod.unwrap_or_default();
        let looks_like_file = [".yaml", ".yml", ".json"].iter().any(|suffix| pod.ends_with(suffix));
        ensure!(!(looks_like_file && Path::new(&pod).exists()), "to ask about a manifest, write -f {pod}");
        let (source, namespace) = match (&self.filename, pod.split_once('/')) {
            (Some(path), _) => (Source::Manifest(read_text(path)?), self.namespace),
            (None, Some(("pod" | "pods", name))) => (Source::PendingPod(name.into()), self.namespace),
            (None, Some((namespace, name))) => (Source::PendingPod(name.into()), Some(namespace.into())),
            (None, None) => (Source::PendingPod(pod), self.namespace),
        };
        let (what_if, backend) = (self.what_if.read()?, open(self.target).await?);
        let namespace = namespace.or(backend.namespace.clone()).unwrap_or_default();
        let common = Common {
            workload: Some(proto::Workload {
                source: Some(source),
                namespace,
                pod_set: self.pod_set.unwrap_or_default(),
            }),
            candidates: Some(proto::Candidates {
                names: self.candidates,
                label_selector: self.selector.unwrap_or_default(),
            }),
            freshness: Some(proto::Freshness { refuse_stale: self.refuse_stale, at_least: None }),
            what_if,
        };
        Ok((backend, common, self.output))
    }
}

#[derive(Args)]
pub struct Filter {
    /// The most nodes to list
    #[arg(long, default_value_t = 20)]
    limit: u32,
    #[command(flatten)]
    question: Question,
}

impl Filter {
    pub async fn run(self) -> anyhow::Result<bool> {
        let (backend, Common { workload, candidates, freshness, what_if }, output) = self.question.prepare().await?;
        let answer = backend
            .filter(proto::FilterRequest { workload, limit: self.limit, candidates, freshness, what_if })
            .await?;
        output.show(&answer).map(|()| answer.feasible_count > 0)
    }
}

#[derive(Args)]
pub struct Score {
    /// The most nodes to list
    #[arg(long, default_value_t = 10)]
    limit: u32,
    /// Prefer the nodes whose GPUs are fullest, which the default scheduler does not
    #[arg(long)]
    pack_gpus: bool,
    #[command(flatten)]
    question: Question,
}

impl Score {
    pub async fn run(self) -> anyhow::Result<bool> {
        let (backend, Common { workload, candidates, freshness, what_if }, output) = self.question.prepare().await?;
        let ranking = if self.pack_gpus { proto::Ranking::GpuPacking } else { proto::Ranking::Unspecified }.into();
        let answer = backend
            .score(proto::ScoreRequest { workload, limit: self.limit, candidates, freshness, what_if, ranking })
            .await?;
        output.show(&answer).map(|()| answer.feasible_count > 0)
    }
}

#[derive(Args)]
pub struct Explain {
    /// Say why not this node, instead of the closest ones; can be repeated
    #[arg(long = "node", value_name = "NAME", value_delimiter = ',')]
    nodes: Vec<String>,
    /// Print only the manifest as changed by this fix, ready for `kubectl apply -f -`; exit 0 if there is one
    #[arg(long, value_name = "NUMBER", conflicts_with = "format")]
    fix: Option<NonZeroUsize>,
    #[command(flatten)]
    question: Question,
}

impl Explain {
    pub async fn run(self) -> anyhow::Result<bool> {
        let (backend, Common { workload, candidates, freshness, what_if }, output) = self.question.prepare().await?;
        let answer = backend
            .explain(proto::ExplainRequest { workload, nodes: self.nodes, candidates, freshness, what_if })
            .await?;
        let Some(number) = self.fix else { return output.show(&answer).map(|()| answer.feasible_count > 0) };
        let fix = answer
            .fixes
            .get(number.get() - 1)
            .with_context(|| format!("there is no fix {number}: {}", answer.summary))?;
        ensure!(!fix.manifest.is_empty(), "fix {number} has no manifest: it changes the cluster, or a pod that exists");
        anstream::eprint!("{}", render::caveats(&answer));
        Ok(super::print(&fix.manifest).map(|()| true)?)
    }
}

#[derive(Args)]
pub struct Impact {
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    what_if: WhatIfFlags,
    #[command(flatten)]
    target: Target,
}

impl Impact {
    pub async fn run(self) -> anyhow::Result<bool> {
        let what_if = Some(
            self.what_if.read()?.context("name a change, such as --drain NODE or --taint NODE KEY=VALUE:NoExecute")?,
        );
        let answer = self.target.open().await?.impact(proto::ImpactRequest { what_if, freshness: None }).await?;
        self.output.show(&answer).map(|()| answer.evictions.iter().all(|it| !it.lands_on.is_empty()))
    }
}

#[derive(Args)]
pub struct Status {
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    target: Target,
}

impl Status {
    pub async fn run(self) -> anyhow::Result<()> {
        self.output.show(&self.target.open().await?.status().await?)
    }
}

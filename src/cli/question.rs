//! The flags that every command about a workload has, and the request fields that they become.

use std::path::{Path, PathBuf};

use anyhow::ensure;
use clap::Args;
use landfall_core::model::Kind;

use super::arguments::{is_standard_stream, read_text};
use super::backend::{Backend, BackendFlags, ClusterReading};
use super::output::OutputFlags;
use super::what_if::WhatIfFlags;
use crate::files::{self, Depth};
use crate::proto::{self, workload};

/// Which workload a command is about, which nodes it may use, and whom to ask.
#[derive(Args)]
pub struct QuestionFlags {
    /// A manifest in YAML or JSON, or a directory of them; - is standard input; can be repeated
    #[arg(short = 'f', long, value_name = "FILE", required_unless_present = "pod")]
    filename: Vec<PathBuf>,
    /// Read the subdirectories of a directory given to -f too
    #[arg(short = 'R', long)]
    recursive: bool,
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
    output: OutputFlags,
    #[command(flatten)]
    backend: BackendFlags,
    #[command(flatten)]
    what_if: WhatIfFlags,
    #[arg(skip)]
    names_any_kind: bool,
}

/// The flags once they are read: whom to ask, what to ask, and how to print the answer.
pub struct Question {
    pub backend: Backend,
    pub fields: CommonFields,
    pub output: OutputFlags,
}

/// The fields that every placement request has.
pub struct CommonFields {
    pub workload: Option<proto::Workload>,
    pub candidates: Option<proto::Candidates>,
    pub freshness: Option<proto::Freshness>,
    pub what_if: Option<proto::WhatIf>,
}

impl QuestionFlags {
    /// Lets the argument be `KIND/NAME`. Elsewhere what comes before a `/` is a namespace, even one called `jobs`.
    pub fn about_any_kind(self) -> Self {
        Self { names_any_kind: true, ..self }
    }

    /// Reads the files that the flags name, and then opens the backend, so that a mistake in a file is reported first.
    pub async fn read(self, reading: ClusterReading) -> anyhow::Result<Question> {
        let manifests_from_stdin = self.filename.iter().filter(|path| is_standard_stream(path)).count();
        let is_cluster_from_stdin = self.backend.cluster.cluster.as_deref().is_some_and(is_standard_stream);
        ensure!(manifests_from_stdin <= 1, "standard input can be read only once: give -f - once");
        ensure!(
            manifests_from_stdin == 0 || !is_cluster_from_stdin,
            "the manifest and the cluster cannot both come from standard input"
        );

        let mut namespace = self.namespace;
        let is_of_known_kind =
            |name: &&String| name.split_once('/').is_some_and(|(kind, _)| Kind::of_workload_named(kind).is_some());
        let source = if let Some(name) = self.pod.as_ref().filter(|_| self.names_any_kind).filter(is_of_known_kind) {
            workload::Source::Object(name.clone())
        } else if self.filename.is_empty() {
            let pod = PodArgument::parse(&self.pod.unwrap_or_default())?;
            namespace = pod.namespace.or(namespace);
            workload::Source::PendingPod(pod.name)
        } else {
            let depth = if self.recursive { Depth::Recursive } else { Depth::TopLevel };
            workload::Source::Manifest(files::read_manifests(&self.filename, depth, read_text)?)
        };
        let what_if = self.what_if.read()?;
        let backend = self.backend.open(reading).await?;

        let workload = proto::Workload {
            source: Some(source),
            namespace: namespace.or(backend.default_namespace.clone()).unwrap_or_default(),
            pod_set: self.pod_set.unwrap_or_default(),
        };
        let candidates =
            proto::Candidates { names: self.candidates, label_selector: self.selector.unwrap_or_default() };
        let freshness = proto::Freshness { refuse_stale: self.refuse_stale, at_least: None };
        let fields = CommonFields {
            workload: Some(workload),
            candidates: Some(candidates),
            freshness: Some(freshness),
            what_if,
        };
        Ok(Question { backend, fields, output: self.output })
    }
}

impl From<CommonFields> for proto::ForecastRequest {
    fn from(CommonFields { workload, candidates, freshness, what_if }: CommonFields) -> Self {
        Self { workload, candidates, freshness, what_if }
    }
}

/// A pod as the command line names it: `NAME`, `NAMESPACE/NAME`, or kubectl's `pod/NAME`.
struct PodArgument {
    namespace: Option<String>,
    name: String,
}

impl PodArgument {
    fn parse(argument: &str) -> anyhow::Result<Self> {
        let looks_like_file = [".yaml", ".yml", ".json"].iter().any(|suffix| argument.ends_with(suffix));
        ensure!(!(looks_like_file && Path::new(argument).exists()), "to ask about a manifest, write -f {argument}");

        Ok(match argument.split_once('/') {
            Some(("pod" | "pods", name)) => Self { namespace: None, name: name.into() },
            Some((namespace, name)) => Self { namespace: Some(namespace.into()), name: name.into() },
            None => Self { namespace: None, name: argument.into() },
        })
    }
}

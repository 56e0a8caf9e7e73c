//! Flags that several commands share.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use clap::Args;
use tonic::transport::Endpoint;

use crate::manifest::{self, node_groups, text};
use crate::model::{Settings, Version};
use crate::source::{Source, kubernetes};

/// Without any of these, the cluster is the one that kubectl would use.
#[derive(Args)]
#[command(next_help_heading = "Cluster")]
pub struct ClusterFlags {
    /// Read a cluster file: the output of `landfall snapshot` or `kubectl get nodes,pods -A -o json`; - is standard input
    #[arg(long, value_name = "FILE", group = "source")]
    pub cluster: Option<PathBuf>,
    /// Read the API server named in this file [default: as kubectl, then the pod's service account]
    #[arg(long, value_name = "FILE", group = "source")]
    kubeconfig: Option<PathBuf>,
    /// Use this context of the kubeconfig
    #[arg(long, value_name = "NAME", conflicts_with_all = ["cluster", "demo", "remote"])]
    context: Option<String>,
    /// Use a small built-in GPU cluster
    #[arg(long, group = "source")]
    demo: bool,
}

impl ClusterFlags {
    /// `remote` is the replicas that another flag names, if any.
    pub async fn source(self, remote: Vec<Endpoint>) -> anyhow::Result<Source> {
        Ok(match self.cluster {
            _ if !remote.is_empty() => Source::Upstreams(remote),
            _ if self.demo => Source::Demo,
            Some(path) => Source::File(path),
            None => Source::Kubernetes(Box::new(kubernetes::config(self.kubeconfig.as_deref(), self.context).await?)),
        })
    }
}

#[derive(Args)]
#[group(id = "settings")]
#[command(next_help_heading = "Scheduler")]
pub struct SettingsFlags {
    /// Follow the profiles of this KubeSchedulerConfiguration
    #[arg(long, value_name = "FILE")]
    scheduler_config: Option<PathBuf>,
    /// Behave as this release [default: the API server's, else the newest kubelet's, else 1.34.3]
    #[arg(long, value_name = "VERSION")]
    kubernetes_version: Option<Version>,
    /// The API server gives a pod a toleration for each extended resource that it requests, as on GKE, EKS and AKS
    #[arg(long)]
    extended_resource_toleration: bool,
    /// The node groups that can grow, with their templates, maximums and prices [default: the pools of the live nodes]
    #[arg(long, value_name = "FILE")]
    node_groups: Option<PathBuf>,
}

impl SettingsFlags {
    pub fn read(self) -> anyhow::Result<Settings> {
        let Self { kubernetes_version: version, extended_resource_toleration, .. } = self;
        let mut settings = Settings { version, extended_resource_toleration, ..Settings::default() };
        if let Some(path) = self.scheduler_config {
            let profiles = manifest::read_profiles(&read_text(&path)?);
            settings.profiles = profiles.with_context(|| format!("cannot use {}", path.display()))?;
        }
        if let Some(path) = self.node_groups {
            let groups =
                node_groups::entries(&read_text(&path)?).and_then(|entries| node_groups::read(&entries, "nodeGroups"));
            settings.node_groups = groups.with_context(|| format!("cannot use {}", path.display()))?;
        }
        Ok(settings)
    }
}

pub fn is_standard_stream(path: &Path) -> bool {
    path == Path::new("-")
}

pub fn read_text(path: &Path) -> anyhow::Result<String> {
    let text =
        if is_standard_stream(path) { text::read(std::io::stdin()) } else { File::open(path).and_then(text::read) };
    text.with_context(|| format!("cannot read {}", path.display()))
}

/// `HOST:PORT` is short for `http://HOST:PORT`.
pub fn endpoint(address: &str) -> anyhow::Result<Endpoint> {
    let url = if address.contains("://") { address.to_owned() } else { format!("http://{address}") };
    ensure!(url.starts_with("http://"), "only http://HOST:PORT is supported");
    Ok(Endpoint::from_shared(url)?.connect_timeout(std::time::Duration::from_secs(5)))
}

//! The flags that say where a cluster is read from and how its scheduler is set up, and the reading of named files.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use clap::Args;
use clap::builder::BoolishValueParser;
use http::Uri;
use itertools::Itertools;
use landfall_core::manifest::{self, node_groups, text};
use landfall_core::model::{Accelerator, Accelerators, FeatureFlags, GateSetting, Settings, Version};

use super::progress::with_progress_bar;
use crate::client::{Credentials, Remote};
use crate::files;
use crate::source::{Source, kubernetes};

/// Where the cluster is read from. Without any of these flags, the cluster is the one that kubectl would use.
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
    #[command(flatten)]
    pub credentials: CredentialFlags,
}

/// How to reach the replica that `--server` or `--upstream` names.
#[derive(Args)]
#[command(next_help_heading = "Reaching another Landfall")]
pub struct CredentialFlags {
    /// For https://, trust these authorities, in PEM [default: the system's]
    #[arg(long, value_name = "FILE")]
    ca_cert: Option<PathBuf>,
    /// The name to expect in its certificate [default: the URL's host]
    #[arg(long, value_name = "NAME")]
    server_name: Option<String>,
    /// Present this certificate chain, in PEM
    #[arg(long, value_name = "FILE", requires = "client_key")]
    client_cert: Option<PathBuf>,
    /// Its private key, in PEM
    #[arg(long, value_name = "FILE", requires = "client_cert")]
    client_key: Option<PathBuf>,
    /// Present the Kubernetes bearer token in this file
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Let tokens cross the network without TLS, as where a service mesh encrypts them
    #[arg(long)]
    pub allow_plaintext: bool,
}

impl CredentialFlags {
    /// Whether any certificate or token is given.
    pub fn has_files(&self) -> bool {
        self.ca_cert.is_some() || self.client_cert.is_some() || self.token_file.is_some()
    }

    pub fn remote(&self, url: Uri) -> anyhow::Result<Remote> {
        let credentials = Credentials {
            ca_cert: self.ca_cert.clone(),
            identity: self.client_cert.clone().zip(self.client_key.clone()),
            token_file: self.token_file.clone(),
            server_name: self.server_name.clone(),
            allows_plaintext: self.allow_plaintext,
        };
        Remote::new(url, credentials)
    }
}

impl ClusterFlags {
    /// Chooses the source. `upstreams` are the replicas that `--server` or `--upstream` names, if any.
    pub async fn source(self, upstreams: Vec<Uri>) -> anyhow::Result<Source> {
        if !upstreams.is_empty() {
            let remotes = upstreams.into_iter().map(|url| self.credentials.remote(url)).try_collect()?;
            return Ok(Source::Upstreams(remotes));
        }
        if self.demo {
            return Ok(Source::Demo);
        }
        if let Some(path) = self.cluster {
            return Ok(Source::File { path, observer: with_progress_bar });
        }
        let config = kubernetes::config(self.kubeconfig.as_deref(), self.context).await?;
        Ok(Source::Kubernetes(Box::new(config)))
    }
}

/// What Landfall needs to know of a cluster and cannot read from its objects.
#[derive(Args)]
#[group(id = "settings")]
#[command(next_help_heading = "Scheduler")]
pub struct SettingsFlags {
    /// Follow the profiles of this KubeSchedulerConfiguration
    #[arg(long, value_name = "FILE")]
    scheduler_config: Option<PathBuf>,
    /// Kueue's own Configuration, or the ConfigMap that holds it [default: Kueue's defaults]
    #[arg(long, value_name = "FILE")]
    kueue_config: Option<PathBuf>,
    /// More kinds of workload, each by where its pod templates and counts are
    #[arg(long, value_name = "FILE")]
    workload_kinds: Option<PathBuf>,
    /// Behave as this release [default: the API server's, else the newest kubelet's, else 1.34.3]
    #[arg(long, value_name = "VERSION")]
    kubernetes_version: Option<Version>,
    /// The cluster's feature gates, as in A=true,B=false [default: the release's, and those that stored objects use]
    #[arg(long, value_name = "GATES", value_delimiter = ',')]
    feature_gates: Vec<GateSetting>,
    /// Whether the API server gives a pod a toleration for each extended resource that it requests [default: as the
    /// cluster's pods show, else true on GKE, EKS and AKS]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    extended_resource_toleration: Option<bool>,
    /// The node groups that can grow, with their templates, maximums and prices [default: the pools of the live nodes]
    #[arg(long, value_name = "FILE")]
    node_groups: Option<PathBuf>,
    /// More resources or DRA drivers to count as GPUs, as in example.com/npu or example.com/npu=card:example.com/model;
    /// the unit is card, partition, time-slice or fraction, and the label names the model
    #[arg(long, value_name = "NAME[=UNIT[:LABEL]]", value_delimiter = ',')]
    accelerators: Vec<Accelerator>,
}

impl SettingsFlags {
    pub fn read(self) -> anyhow::Result<Settings> {
        let mut settings = Settings {
            feature_flags: FeatureFlags { version: self.kubernetes_version, gates: self.feature_gates },
            extended_resource_toleration: self.extended_resource_toleration,
            accelerators: Accelerators::with(self.accelerators),
            ..Settings::default()
        };
        if let Some(path) = self.scheduler_config {
            let profiles = manifest::read_profiles(&read_text(&path)?);
            settings.profiles = profiles.with_context(|| format!("cannot use {}", path.display()))?;
        }
        if let Some(path) = self.kueue_config {
            let config = manifest::kueue_config::read(&read_text(&path)?);
            settings.kueue = Some(config.with_context(|| format!("cannot use {}", path.display()))?);
        }
        if let Some(path) = self.workload_kinds {
            let table = manifest::KindTable::parse(&read_text(&path)?);
            settings.workload_kinds = table.with_context(|| format!("cannot use {}", path.display()))?;
        }
        if let Some(path) = self.node_groups {
            let groups =
                node_groups::entries(&read_text(&path)?).and_then(|entries| node_groups::read(&entries, "nodeGroups"));
            settings.node_groups = groups.with_context(|| format!("cannot use {}", path.display()))?;
        }
        Ok(settings)
    }
}

/// Whether a path is `-`, which stands for standard input or standard output.
pub fn is_standard_stream(path: &Path) -> bool {
    path == Path::new("-")
}

/// Reads a file, or standard input for `-`.
pub fn read_text(path: &Path) -> anyhow::Result<String> {
    if is_standard_stream(path) {
        text::read(std::io::stdin()).context("cannot read -")
    } else {
        files::read_file(path)
    }
}

/// Parses a replica's address. `HOST:PORT` is short for `http://HOST:PORT`.
pub fn url(address: &str) -> anyhow::Result<Uri> {
    let url: Uri = if address.contains("://") { address.parse() } else { format!("http://{address}").parse() }?;
    ensure!(matches!(url.scheme_str(), Some("http" | "https")), "must be http://HOST:PORT or https://HOST:PORT");
    Ok(url)
}

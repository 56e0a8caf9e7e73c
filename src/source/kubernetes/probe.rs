//! Asks the API server what no watch can tell: whether it is in touch with etcd, and whether its history is still the
//! one that the index follows.
//!
//! An API server that has lost etcd still ends its watches on time. After etcd is restored from a backup, it also lets a
//! watch resume from a resource version that it has not reached, or that now names some other change.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use landfall_core::manifest::Header;
use landfall_core::model::{Key, Kind, Namespace, Text, names};
use landfall_core::words::quote_safely;
use tokio::sync::mpsc::Sender;
use tokio::time::{Instant, sleep, timeout};

use super::api::{Api, ApiError, Resource, Status, Transport};
use super::mirror::Report;
use crate::source::backoff::Backoff;
use crate::source::metrics::{self, Reading};

const PROBE_EVERY: Duration = Duration::from_secs(5);
/// A lookup that the probe can do without must not make it late enough for answers to go stale.
const OPTIONAL_LOOKUP_TIMEOUT: Duration = Duration::from_secs(4);

/// What the API server says about itself.
#[derive(Clone, Default)]
pub struct ServerFacts {
    pub version: Text,
    /// The UID of the namespace kube-system, or empty if it cannot be read.
    pub cluster_id: Text,
    /// How far the cluster's history has come, if the server's resource versions are numbers.
    resource_version: Option<u64>,
}

pub async fn read_facts(api: &Api<impl Transport>) -> Result<ServerFacts, ApiError> {
    // No such node need exist. The list's resource version is what matters.
    let nodes = api.look_up(Resource::preferred(Kind::Node), &Key::new("", "landfall-probe"), None).await?;
    let (version, cluster_id) = tokio::join!(api.version(), read_cluster_id(api));

    Ok(ServerFacts {
        version: version?,
        cluster_id: cluster_id.unwrap_or_default(),
        resource_version: nodes.resource_version.parse().ok(),
    })
}

/// Namespaces are an optional kind, so no failure here is the probe's.
async fn read_cluster_id(api: &Api<impl Transport>) -> Option<Text> {
    let key = Key::new("", names::SYSTEM_NAMESPACE);
    let lookup = timeout(OPTIONAL_LOOKUP_TIMEOUT, api.look_up(Resource::preferred(Kind::Namespace), &key, None));
    let json = lookup.await.ok()?.ok()?.object?;

    let namespace: Namespace = serde_json::from_str(&json).ok()?;
    Some(namespace.metadata.uid)
}

/// The sign that the API server no longer has the history that the index follows.
#[derive(Debug, thiserror::Error)]
pub enum NewHistory {
    #[error("the cluster's resource version went back from {from} to {to}, as after a restore of etcd")]
    WentBack { from: u64, to: u64 },
    #[error("the cluster has lost the change of resource version {0}, as after a restore of etcd")]
    LostChange(u64),
    #[error("the API server now has the cluster {}, not {}", quote_safely(.to), quote_safely(.from))]
    OtherCluster { from: Text, to: Text },
}

impl NewHistory {
    /// The `reason` label in metrics.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::WentBack { .. } | Self::LostChange(_) => "history_went_back",
            Self::OtherCluster { .. } => "other_cluster",
        }
    }
}

/// One change that a watch has delivered.
pub struct Change {
    pub resource: Resource,
    pub key: Key,
    pub resource_version: u64,
    pub is_deletion: bool,
}

/// The newest change of any kind that the probe has not taken yet. A restore that loses any change loses the newest.
#[derive(Clone, Default)]
pub struct LatestChange(Arc<Mutex<Option<Change>>>);

impl LatestChange {
    pub fn offer(&self, change: Change) {
        let mut latest = self.lock();
        if latest.as_ref().is_none_or(|held| held.resource_version < change.resource_version) {
            *latest = Some(change);
        }
    }

    fn lock(&self) -> MutexGuard<'_, Option<Change>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// What the API server says of a change that it once delivered.
enum Recall {
    Remembered,
    Lost,
    /// It has not reached that resource version, or did not answer.
    AskAgain,
    /// It has compacted that part of its history, or will not show it.
    CannotTell,
}

pub struct Probe<T> {
    api: Api<T>,
    latest_change: LatestChange,
    reports: Sender<Report>,
    /// What the last successful probe found.
    known: ServerFacts,
    /// The change that the next probe asks about. It dates from before that probe's pause, so that a change from after
    /// a restore cannot take its place.
    change_to_check: Option<Change>,
}

impl<T: Transport> Probe<T> {
    pub fn new(api: Api<T>, latest_change: LatestChange, reports: Sender<Report>) -> Self {
        Self { api, latest_change, reports, known: ServerFacts::default(), change_to_check: None }
    }

    pub async fn run(mut self) {
        let mut backoff = Backoff::default();
        let mut was_answered = true;
        loop {
            let asked = Instant::now();
            match read_facts(&self.api).await {
                Ok(facts) => {
                    if let Err(cause) = self.check_history(facts).await {
                        return self.report(Report::NewHistory(cause)).await;
                    }
                    self.report(Report::Probed { facts: self.known.clone(), asked }).await;

                    was_answered = true;
                    backoff = Backoff::default();
                    sleep(PROBE_EVERY).await;
                }
                Err(error) => {
                    tracing::warn!(error = error.with_causes(), "the API server's probe failed");
                    metrics::count_error(Reading::Probe, error.reason());
                    self.report(Report::ProbeFailed).await;

                    // This is the last change from before the outage, in which etcd may be restored.
                    if was_answered {
                        self.take_latest_change();
                    }
                    was_answered = false;
                    backoff.wait().await;
                }
            }
        }
    }

    /// Compares what the API server says now with what it said before, and then remembers it.
    async fn check_history(&mut self, mut facts: ServerFacts) -> Result<(), NewHistory> {
        if facts.cluster_id.is_empty() {
            facts.cluster_id = self.known.cluster_id.clone();
        } else if !self.known.cluster_id.is_empty() && facts.cluster_id != self.known.cluster_id {
            return Err(NewHistory::OtherCluster { from: self.known.cluster_id.clone(), to: facts.cluster_id });
        }

        // Other kinds can be in another etcd, so this is compared only with the probe's own last one.
        if let (Some(from), Some(to)) = (self.known.resource_version, facts.resource_version)
            && to < from
        {
            return Err(NewHistory::WentBack { from, to });
        }
        self.known = facts;

        // New writes can take a restored cluster past its old resource version before a probe gets through.
        if let Some(change) = &self.change_to_check {
            match self.recall(change).await {
                Recall::Lost => return Err(NewHistory::LostChange(change.resource_version)),
                Recall::AskAgain => return Ok(()),
                Recall::CannotTell => self.change_to_check = None,
                Recall::Remembered => {}
            }
        }
        self.take_latest_change();
        Ok(())
    }

    fn take_latest_change(&mut self) {
        if let Some(change) = self.latest_change.lock().take() {
            self.change_to_check = Some(change);
        }
    }

    /// Reads the changed object as it was at the very resource version of the change.
    async fn recall(&self, change: &Change) -> Recall {
        let resource_version = change.resource_version.to_string();
        let lookup = self.api.look_up(change.resource, &change.key, Some(&resource_version));

        let found = match timeout(OPTIONAL_LOOKUP_TIMEOUT, lookup).await {
            Ok(Ok(found)) if found.resource_version == resource_version => found,
            Err(_) | Ok(Err(ApiError::Connection(_) | ApiError::Failed(Status { code: 504, .. }))) => {
                return Recall::AskAgain;
            }
            Ok(_) => return Recall::CannotTell,
        };

        let is_as_delivered = match found.object {
            None => change.is_deletion,
            Some(json) => {
                let header: Header = serde_json::from_str(&json).unwrap_or_default();
                !change.is_deletion && header.metadata.resource_version == resource_version
            }
        };
        if is_as_delivered { Recall::Remembered } else { Recall::Lost }
    }

    async fn report(&self, report: Report) {
        // Without a receiver, this task is about to be aborted.
        let _ = self.reports.send(report).await;
    }
}

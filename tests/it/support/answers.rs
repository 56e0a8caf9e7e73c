//! The parts of answers that tests look at most.

use itertools::Itertools;
use tonic::{Code, Status};
use tonic_types::StatusExt;

use super::{Server, assert_mentions, manifest};
use crate::proto::{Blocker, FilterRequest, Warning, WarningKind};

pub const NOWHERE: [&str; 0] = [];

impl Server {
    pub async fn fits_on(&self, text: impl ToString) -> Vec<String> {
        self.filter(text).await.nodes
    }

    pub async fn blockers(&self, text: impl ToString, node: &str) -> Vec<Blocker> {
        self.explain(text, &[node]).await.nodes.remove(0).blockers
    }

    /// One plugin's weighted scores, in order of node name. Empty if the plugin is skipped.
    pub async fn scores_by(&self, plugin: &str, text: impl ToString) -> Vec<i32> {
        let nodes = self.score(text).await.nodes.into_iter().sorted_by_key(|node| node.name.clone());
        nodes.filter_map(|node| node.plugins.get(plugin).copied()).collect()
    }

    pub async fn refusal(&self, text: impl ToString) -> Status {
        self.placement().filter(FilterRequest { workload: manifest(text), ..Default::default() }).await.unwrap_err()
    }
}

/// The paths in an INVALID_ARGUMENT's `google.rpc.BadRequest`.
#[track_caller]
pub fn faulty_fields(status: &Status) -> Vec<String> {
    assert_eq!(status.code(), Code::InvalidArgument, "{status}");
    status.get_details_bad_request().unwrap().field_violations.into_iter().map(|violation| violation.field).collect()
}

pub fn of_kind(warnings: &[Warning], kind: WarningKind) -> Vec<&Warning> {
    warnings.iter().filter(|warning| warning.kind() == kind).collect()
}

#[track_caller]
pub fn assert_warns(warnings: &[Warning], kind: WarningKind, phrases: &[&str]) {
    let found = of_kind(warnings, kind);
    assert!(!found.is_empty(), "no {kind:?} in {warnings:#?}");
    assert_mentions(&found.iter().map(|warning| &warning.message).join("\n"), phrases);
}

/// Allows MISSING_KIND, which a cluster of a few objects nearly always draws.
#[track_caller]
pub fn assert_no_doubts(warnings: &[Warning]) {
    assert!(warnings.iter().all(|warning| warning.kind() == WarningKind::MissingKind), "{warnings:#?}");
}

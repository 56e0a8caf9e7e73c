//! Shortcuts to the parts of an answer that tests check most often, and assertions about warnings.

use itertools::Itertools;
use tonic::{Code, Status};
use tonic_types::StatusExt;

use super::{Server, assert_mentions, manifest};
use crate::proto::{Blocker, FilterRequest, Warning, WarningKind};

/// An empty list of names, to compare with the nodes of a pod that fits on none.
pub const NOWHERE: [&str; 0] = [];

impl Server {
    /// Returns the nodes on which Filter says that the workload fits.
    pub async fn fits_on(&self, text: impl ToString) -> Vec<String> {
        self.filter(text).await.nodes
    }

    /// Returns the reasons that Explain gives for the workload not fitting on the node.
    pub async fn blockers(&self, text: impl ToString, node: &str) -> Vec<Blocker> {
        self.explain(text, &[node]).await.nodes.remove(0).blockers
    }

    /// Returns one plugin's weighted scores, in order of node name. The list is empty if the plugin is skipped.
    pub async fn scores_by(&self, plugin: &str, text: impl ToString) -> Vec<i32> {
        let nodes = self.score(text).await.nodes.into_iter().sorted_by_key(|node| node.name.clone());
        nodes.filter_map(|node| node.plugins.get(plugin).copied()).collect()
    }

    /// Returns the error with which Filter refuses the workload, and panics if Filter answers.
    pub async fn refusal(&self, text: impl ToString) -> Status {
        self.placement().filter(FilterRequest { workload: manifest(text), ..Default::default() }).await.unwrap_err()
    }
}

/// Checks that the status is INVALID_ARGUMENT, and returns the field paths in its `google.rpc.BadRequest`.
#[track_caller]
pub fn faulty_fields(status: &Status) -> Vec<String> {
    assert_eq!(status.code(), Code::InvalidArgument, "{status}");
    let violations = status.get_details_bad_request().unwrap().field_violations;
    violations.into_iter().map(|violation| violation.field).collect()
}

pub fn of_kind(warnings: &[Warning], kind: WarningKind) -> Vec<&Warning> {
    warnings.iter().filter(|warning| warning.kind() == kind).collect()
}

/// Checks that there are warnings of this kind, and that their messages together contain every phrase.
#[track_caller]
pub fn assert_warns(warnings: &[Warning], kind: WarningKind, phrases: &[&str]) {
    let found = of_kind(warnings, kind);
    assert!(!found.is_empty(), "no {kind:?} in {warnings:#?}");
    assert_mentions(&found.iter().map(|warning| &warning.message).join("\n"), phrases);
}

/// Checks that there is no warning but MISSING_KIND, which a cluster of a few objects nearly always causes.
#[track_caller]
pub fn assert_only_missing_kind_warnings(warnings: &[Warning]) {
    assert!(warnings.iter().all(|warning| warning.kind() == WarningKind::MissingKind), "{warnings:#?}");
}

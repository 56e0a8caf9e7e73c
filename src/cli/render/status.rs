//! The answer of `status`: the source and its freshness, the cluster's GPUs by model, and the state of each kind.

use std::cmp::Reverse;

use itertools::Itertools;

use super::page::{BOLD, Page};
use super::{Answer, age};
use crate::proto::{FeatureGate, GpuStock, GpuUnit, KindState, KindStatus, StatusResponse, feature_gate};

/// How many kinds go on one line.
const KINDS_PER_ROW: usize = 5;

impl Answer for StatusResponse {
    fn text(&self) -> String {
        let snapshot = self.snapshot.clone().unwrap_or_default();
        let count_of = |kind: &str| self.objects.get(kind).copied().unwrap_or(0);
        let nodes = count_of("Node");
        let pods = count_of("Pod");
        let others = self.objects.values().sum::<u32>() - nodes - pods;

        let mut page = Page::default();
        page.row(["Source", &self.source]);
        if !snapshot.cluster_id.is_empty() {
            page.row(["Cluster", &snapshot.cluster_id]);
        }
        page.row(["Position", &format!("epoch {}, revision {}", snapshot.epoch, snapshot.revision)]);
        page.row(["Age", &format!("{} ({})", age(&snapshot), if snapshot.stale { "stale" } else { "fresh" })]);
        page.row(["Kubernetes", &self.kubernetes_version]);
        for gate in &self.feature_gates {
            page.row(["Feature gate", &feature_gate(gate)]);
        }
        if let Some(plugin) = &self.extended_resource_toleration {
            let state = if plugin.enabled { "on" } else { "off" };
            page.row(["Assumed", &format!("ExtendedResourceToleration is {state}: {}", plugin.reason)]);
        }
        page.row(["Objects", &format!("{nodes} nodes, {pods} pods, {others} others")]);
        page.line("");
        gpu_table(&mut page, &self.gpus);
        kind_table(&mut page, self);
        page.finish()
    }
}

fn feature_gate(FeatureGate { name, enabled, reason }: &FeatureGate) -> String {
    match reason {
        Some(feature_gate::Reason::SeenInKind(kind)) => format!("{name}={enabled} (a {kind} of the cluster uses it)"),
        Some(feature_gate::Reason::Flag(_)) => format!("{name}={enabled} (set by --feature-gates)"),
        None => format!("{name}={enabled}"),
    }
}

fn gpu_table(page: &mut Page, gpus: &[GpuStock]) {
    if gpus.is_empty() {
        page.styled(BOLD, "No node offers a GPU.");
        return;
    }
    page.header(["MODEL", "RESOURCE", "NODES", "FREE", "TOTAL"]);
    for stock in gpus.iter().sorted_by_key(|stock| Reverse(stock.total)) {
        let GpuStock { model, resource, nodes, total, free, .. } = stock;
        let model = if model.is_empty() { "(unlabelled)" } else { model };
        let total = match stock.unit() {
            GpuUnit::Partition => format!("{total} partitions"),
            GpuUnit::TimeSlice => format!("{total} time slices"),
            GpuUnit::Card | GpuUnit::Unspecified => total.to_string(),
        };
        page.row([model, resource, &nodes.to_string(), &free.to_string(), &total]);
    }
}

/// Lists the kinds by their state. A server of release 0.1 reports none.
fn kind_table(page: &mut Page, status: &StatusResponse) {
    if status.kinds.is_empty() {
        return;
    }
    page.line("");
    page.header(["STATE", "KINDS"]);

    let by_state = status.kinds.iter().into_group_map_by(|kind| state_name(kind, status));
    for (state, kinds) in by_state.into_iter().sorted_by_key(|&(state, _)| state) {
        for (index, row) in kinds.chunks(KINDS_PER_ROW).enumerate() {
            let label = if index == 0 { state } else { "" };
            page.row([label, &row.iter().map(|kind| &kind.kind).join(", ")]);
        }
    }
}

fn state_name(kind: &KindStatus, status: &StatusResponse) -> &'static str {
    // A name that two groups share is counted with its group after it.
    let qualified_name = format!("{}.{}", kind.kind, kind.group);
    let has_objects = status.objects.contains_key(&kind.kind) || status.objects.contains_key(&qualified_name);

    match kind.state() {
        KindState::Supplied if has_objects => "supplied",
        KindState::Supplied => "empty",
        KindState::NotInstalled => "not installed",
        KindState::UnsupportedVersion => "unsupported version",
        KindState::Forbidden => "forbidden",
        KindState::Unavailable => "unavailable",
        KindState::Unspecified => "unknown",
    }
}

//! The answer of `status`: the source and its freshness, then the cluster's GPUs by model.

use std::cmp::Reverse;

use itertools::Itertools;

use super::page::{BOLD, Page};
use super::{Answer, age};
use crate::proto::{FeatureGate, GpuStock, SnapshotInfo, StatusResponse, Warning, feature_gate};

impl Answer for StatusResponse {
    fn text(&self) -> String {
        let snapshot = self.snapshot.unwrap_or_default();
        let count_of = |kind: &str| self.objects.get(kind).copied().unwrap_or(0);
        let nodes = count_of("Node");
        let pods = count_of("Pod");
        let others = self.objects.values().sum::<u32>() - nodes - pods;

        let mut page = Page::default();
        page.row(["Source", &self.source]);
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
        page.finish()
    }

    fn snapshot(&self) -> Option<&SnapshotInfo> {
        self.snapshot.as_ref()
    }

    fn warnings(&self) -> &[Warning] {
        &self.warnings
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
    for GpuStock { model, resource, nodes, total, free } in gpus.iter().sorted_by_key(|row| Reverse(row.total)) {
        let model = if model.is_empty() { "(unlabelled)" } else { model };
        page.row([model, resource, &nodes.to_string(), &free.to_string(), &total.to_string()]);
    }
}

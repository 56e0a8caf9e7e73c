//! The handler of Gpus.

use std::cmp::Reverse;

use itertools::Itertools;
use landfall_core::budget::Budget;
use landfall_core::decide;
use landfall_core::decide::gpu_report::{self, GpuTypeReport, GpuUse, Stranding};
use landfall_core::index::{Slot, Snapshot};

use super::responses::count;
use super::status::gpu_unit;
use super::{CallError, Engine, requests};
use crate::proto::stranded_gpus::Reason;
use crate::proto::{self, GpuModel, GpuNode, GpusRequest, GpusResponse, NodeDetail, PodOnNode, StrandedGpus};

/// The sizes of pod for which nodes are counted.
const POD_SIZES: [u32; 4] = [1, 2, 4, 8];

impl Engine {
    pub fn gpus(&self, request: GpusRequest, budget: &Budget) -> Result<GpusResponse, CallError> {
        let (revision, snapshot_info) = self.view(request.freshness)?;
        let cluster = &revision.snapshot;
        let described = Some(&request.node).filter(|name| !name.is_empty()).cloned();
        let described = requests::nodes(cluster, described.as_slice())?;
        let reports = gpu_report::gpu_report(cluster, &self.settings);
        budget.check()?;

        let spread = reports.iter().filter(|report| report.nodes_lost_to_spreading > 0);
        // NodeResourcesFit does not score a DRA driver's devices, and a driver's name has no slash.
        let resources = spread.map(|report| report.gpu_type.resource.as_str()).filter(|name| name.contains('/'));
        let resources = resources.unique().collect_vec();
        Ok(GpusResponse {
            snapshot: Some(snapshot_info),
            warnings: self.encoder(cluster).warnings(decide::blind_spots(cluster)),
            packing_profile: if resources.is_empty() { String::new() } else { packing_profile(&resources) },
            models: reports.iter().map(|report| model(report, &request, cluster)).collect(),
            node: described.first().map(|&node| self.node_detail(node, cluster)),
        })
    }

    fn node_detail(&self, node: Slot, cluster: &Snapshot) -> NodeDetail {
        let record = cluster.nodes.get(node);
        let pods = cluster.pods_by_node.on(node).iter().map(|pod| PodOnNode {
            pod: Some(self.visibility.pod_ref(&pod.key)),
            gpus: count(cluster.gpus_held_by(pod)),
        });
        NodeDetail {
            name: record.name().to_string(),
            labels: record.metadata.labels.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect(),
            taints: record.spec.taints.iter().map(ToString::to_string).collect(),
            pods: pods
                .sorted_by_cached_key(|entry| (Reverse(entry.gpus), entry.pod.as_ref().map(ToString::to_string)))
                .collect(),
        }
    }
}

fn model(report: &GpuTypeReport, request: &GpusRequest, cluster: &Snapshot) -> GpuModel {
    let free_by_node = || report.by_node.iter().map(|(_, on_node)| count(on_node.free));
    let nodes = report.by_node.iter().filter(|_| request.by_node).map(|(node, on_node)| GpuNode {
        name: cluster.nodes.name(*node).to_string(),
        gpus: Some(gpu_use(on_node)),
        group: cluster.nodes.get(*node).label(&request.group_by).map(ToString::to_string).unwrap_or_default(),
    });
    GpuModel {
        model: report.gpu_type.model.to_string(),
        resource: report.gpu_type.resource.to_string(),
        unit: gpu_unit(report.gpu_type.unit).into(),
        gpus: Some(gpu_use(&report.in_all)),
        nodes_with_free: POD_SIZES
            .map(|size| (size, count(free_by_node().filter(|&free| free >= size).count())))
            .into(),
        largest_pod: free_by_node().max().unwrap_or(0),
        nodes_lost_to_spreading: count(report.nodes_lost_to_spreading),
        nodes: nodes.collect(),
    }
}

fn gpu_use(gpus: &GpuUse) -> proto::GpuTally {
    let reason = |stranding| match stranding {
        Stranding::Unhealthy => Reason::Unhealthy,
        Stranding::Cordoned => Reason::Cordoned,
        Stranding::Tainted => Reason::Tainted,
        Stranding::NoCpu => Reason::NoCpu,
        Stranding::NoMemory => Reason::NoMemory,
        Stranding::NoPodSlot => Reason::NoPodSlot,
    };
    let by_reason = gpus
        .stranded
        .iter()
        .map(|(&stranding, &gpus)| StrandedGpus { reason: reason(stranding).into(), count: count(gpus) });
    proto::GpuTally {
        total: count(gpus.total()),
        used: count(gpus.used),
        free: count(gpus.free),
        stranded: count(gpus.total() - gpus.used - gpus.free),
        stranded_by: by_reason.collect(),
    }
}

/// The scheduler's configuration that ranks as `RANKING_GPU_PACKING` does.
fn packing_profile(resources: &[&str]) -> String {
    let weights = resources
        .iter()
        .map(|name| format!("              - {{name: {}, weight: 10}}\n", serde_json::json!(name)))
        .join("");
    format!("{}{weights}", include_str!("packing_profile.yaml"))
}

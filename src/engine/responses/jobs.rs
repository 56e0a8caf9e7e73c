use landfall_core::decide::Verdict;
use landfall_core::decide::place::{Obstacle, Placement, Tally};
use landfall_core::index::Nodes;
use landfall_core::model::Text;

use super::{count, warnings};
use crate::proto;

pub fn placement(it: Placement, nodes: &Nodes, snapshot: proto::SnapshotInfo) -> proto::PlaceResponse {
    let name = |set: usize| it.sets[set].name.to_string();
    let assignments = it.assignments.iter().map(|it| proto::Assignment {
        pod_set: name(it.set),
        node: nodes.name(it.node).to_string(),
        count: it.count,
    });
    let domains = it.domains.into_iter().map(|it| proto::TopologyDomain {
        path: it
            .path
            .into_iter()
            .map(|(key, value)| proto::NodeLabel { key: key.into(), value: value.into() })
            .collect(),
        pods: it.pods.into_iter().map(|(set, pods)| (name(set), pods)).collect(),
    });
    let (assignments, domains) = (assignments.collect(), domains.collect());
    let sets = it.sets.into_iter().map(|set| proto::PodSetPlacement {
        name: set.name.into(),
        count: set.count,
        min_count: set.min_count,
        placed: set.placed,
        obstacle: set.obstacle.map(|it| obstacle(it, nodes)),
    });
    proto::PlaceResponse {
        snapshot: Some(snapshot),
        warnings: warnings(it.warnings),
        fits: it.verdict == Verdict::Fits,
        verdict: proto::Verdict::from(it.verdict).into(),
        proven: it.is_proven,
        assignments,
        pod_sets: sets.collect(),
        domains,
    }
}

fn obstacle(Obstacle { summary, reasons, closest }: Obstacle, nodes: &Nodes) -> proto::Obstacle {
    let (node, blockers) = closest.unzip();
    proto::Obstacle {
        summary,
        reasons: reasons
            .into_iter()
            .map(|(reason, nodes)| proto::ReasonCount { reason, nodes: count(nodes) })
            .collect(),
        closest_node: node.map(|node| nodes.name(node).to_string()).unwrap_or_default(),
        blockers: blockers.into_iter().flatten().map(Into::into).collect(),
    }
}

pub fn capacity_group((value, it): (Option<Text>, Tally)) -> proto::CapacityGroup {
    let gpus = proto::GpuUse {
        free: count(it.free_gpus),
        unusable: count(it.unusable_gpus),
        stranded: count(it.stranded_gpus),
    };
    proto::CapacityGroup {
        value: value.map(Into::into),
        count: count(it.pods),
        node_count: count(it.nodes),
        gpus: Some(gpus),
    }
}

//! Encodes the answers about whole jobs: a placement, a capacity, and what each node group could do.

use landfall_core::decide::Verdict;
use landfall_core::decide::place::{Assignment, CapacityCount, DomainUsage, Obstacle, ObstacleCause, Placement};
use landfall_core::decide::scale::{Assessment, Gap, GapKind, Outlook};
use landfall_core::model::Text;

use super::{Encoder, count, reason_counts};
use crate::engine::sentences;
use crate::proto::{self, MainCauseKind, group_assessment, template_gap};

same_variants! {
    GapKind => template_gap::Kind { Label, Taint, Resource }
    Outlook => group_assessment::Outlook {
        CanHelp, NoTemplate, AtMaximum, TemplateGap, Blocked, NotConsidered, Possible, PoolRefuses, Backoff,
    }
}

impl Encoder<'_> {
    pub fn placement(self, placement: Placement, snapshot: proto::SnapshotInfo) -> proto::PlaceResponse {
        let Placement { verdict, is_proven, assignments, sets, domains, warnings } = placement;
        let set_name = |set: usize| sets[set].name.to_string();
        let assignment = |Assignment { set, node, count }| proto::Assignment {
            pod_set: set_name(set),
            node: self.node_name(node),
            count,
        };
        let domain = |DomainUsage { path, pods }| proto::TopologyDomain {
            path: path
                .into_iter()
                .map(|(key, value)| proto::NodeLabel { key: key.into(), value: value.into() })
                .collect(),
            pods: pods.into_iter().map(|(set, count)| (set_name(set), count)).collect(),
        };
        let assignments = assignments.into_iter().map(assignment).collect();
        let domains = domains.into_iter().map(domain).collect();

        let pod_sets = sets.into_iter().map(|set| proto::PodSetPlacement {
            name: set.name.into(),
            count: set.count,
            min_count: set.min_count,
            placed: set.placed,
            obstacle: set.obstacle.map(|obstacle| self.obstacle(obstacle)),
        });
        proto::PlaceResponse {
            snapshot: Some(snapshot),
            warnings: self.warnings(warnings),
            fits: verdict == Verdict::Fits,
            verdict: proto::Verdict::from(&verdict).into(),
            proven: is_proven,
            assignments,
            pod_sets: pod_sets.collect(),
            domains,
            caveat: String::new(),
        }
    }

    pub(super) fn obstacle(self, Obstacle { cause, reasons, closest }: Obstacle) -> proto::Obstacle {
        let main_cause = match &cause {
            ObstacleCause::Anywhere(cause) | ObstacleCause::WithinTopology(cause) => MainCauseKind::from(cause),
            ObstacleCause::NoNodeHasTopologyLabels => MainCauseKind::NoNodes,
            ObstacleCause::PodGroup(_) => MainCauseKind::PodGroup,
        };
        let (closest_node, blockers) = closest.unzip();
        proto::Obstacle {
            summary: sentences::obstacle(&cause, self.visibility),
            main_cause: main_cause.into(),
            within_topology: !matches!(cause, ObstacleCause::Anywhere(_) | ObstacleCause::PodGroup(_)),
            reasons: reason_counts(&reasons),
            closest_node: closest_node.map(|node| self.node_name(node)).unwrap_or_default(),
            blockers: self.blockers(blockers.unwrap_or_default()),
        }
    }

    pub fn assessment(self, assessment: Assessment) -> proto::GroupAssessment {
        proto::GroupAssessment {
            reason: sentences::outlook(&assessment, self.visibility),
            outlook: group_assessment::Outlook::from(&assessment.outlook).into(),
            name: assessment.name.into(),
            live_nodes: count(assessment.live_nodes),
            can_help: assessment.useful_nodes > 0,
            blockers: self.blockers(assessment.blockers),
            gaps: assessment.gaps.iter().map(template_gap).collect(),
        }
    }
}

fn template_gap(gap: &Gap) -> proto::TemplateGap {
    proto::TemplateGap {
        kind: template_gap::Kind::from(&gap.kind).into(),
        message: sentences::gap(gap),
        name: gap.name.to_string(),
        needed_by_job: gap.is_needed,
        on_live_nodes: gap.is_on_live_nodes,
    }
}

/// `value` is that of the label that the nodes are grouped by.
pub fn capacity_group(value: Option<Text>, counted: CapacityCount) -> proto::CapacityGroup {
    let gpus = proto::GpuUse {
        free: count(counted.free_gpus),
        unusable: count(counted.unusable_gpus),
        stranded: count(counted.stranded_gpus),
    };
    proto::CapacityGroup {
        value: value.map(Into::into),
        count: count(counted.pods),
        node_count: count(counted.nodes),
        gpus: Some(gpus),
    }
}

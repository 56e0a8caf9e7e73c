//! For a pod that fits: where it lands, why that node wins, and how any other node compares.

use crate::decide::rank::Ranking;
use crate::decide::{Pipeline, Ranked};
use crate::index::Slot;
use crate::model::{Plugin, Text};

/// Where the pod lands.
pub enum Landing {
    /// The pod has a `nodeName`, and that node's kubelet would admit it.
    Kubelet {
        node: Text,
    },
    OnlyNode {
        node: Text,
    },
    /// The scheduler picks any of `tied` nodes, of which this is the first by name.
    Tie {
        node: Text,
        tied: usize,
    },
    Wins {
        node: Text,
        runner_up: Text,
        lead: Lead,
    },
}

/// How far the winner is ahead of another node.
pub struct Lead {
    pub winner_total: i64,
    pub other_total: i64,
    /// The plugin that gives the winner most of its lead, and how many points that is.
    pub plugin: Plugin,
    pub plugin_points: i64,
}

/// How one node fares.
pub enum Standing {
    /// It has blockers, which say the rest.
    Blocked,
    KubeletAdmits,
    First {
        total: i64,
    },
    TiedForFirst {
        total: i64,
    },
    Behind {
        winner: Text,
        lead: Lead,
    },
    NotCandidate,
    /// A plugin rejects the pod at PreFilter, in these words.
    NotExamined(String),
    /// The pod has preempted for this other node, and goes there.
    NominatedElsewhere(Text),
}

impl Landing {
    /// `None` if the pod fits nowhere.
    pub(super) fn of(pipeline: &Pipeline<'_>, ranking: &Ranking<'_>) -> Option<Self> {
        let name = |ranked: &Ranked| pipeline.cycle.nodes().name(ranked.node).clone();
        Some(match &ranking.best[..] {
            [] => return None,
            [only] if pipeline.skips_scheduler() => Self::Kubelet { node: name(only) },
            [only] => Self::OnlyNode { node: name(only) },
            [first, ..] if ranking.tied_for_first > 1 => Self::Tie { node: name(first), tied: ranking.tied_for_first },
            [first, second, ..] => {
                Self::Wins { node: name(first), runner_up: name(second), lead: Lead::of(first, second) }
            }
        })
    }
}

impl Lead {
    fn of(winner: &Ranked, other: &Ranked) -> Self {
        let pairs = winner.parts.iter().zip(&other.parts);
        let leads = pairs.map(|((plugin, ahead), (_, behind))| (ahead - behind, *plugin));
        let (plugin_points, plugin) = leads.max().unwrap_or((0, Plugin::NodeResourcesFit));
        Self { winner_total: winner.total, other_total: other.total, plugin, plugin_points }
    }
}

impl Standing {
    pub(super) fn of_feasible(node: &Ranked, pipeline: &Pipeline<'_>, ranking: &Ranking<'_>) -> Self {
        match ranking.best.first() {
            _ if pipeline.skips_scheduler() => Self::KubeletAdmits,
            Some(winner) if winner.total > node.total => {
                Self::Behind { winner: pipeline.cycle.nodes().name(winner.node).clone(), lead: Lead::of(winner, node) }
            }
            _ if ranking.tied_for_first > 1 => Self::TiedForFirst { total: node.total },
            _ => Self::First { total: node.total },
        }
    }

    /// For a node that has no blocker, and still is not feasible.
    pub(super) fn of_passed_over(node: Slot, pipeline: &Pipeline<'_>) -> Self {
        match &pipeline.pre_filter_rejection {
            _ if !pipeline.candidates.contains(node) => Self::NotCandidate,
            Some(rejection) => Self::NotExamined(rejection.message.clone()),
            None => Self::NominatedElsewhere(pipeline.cycle.pod.status.nominated_node_name.clone()),
        }
    }
}

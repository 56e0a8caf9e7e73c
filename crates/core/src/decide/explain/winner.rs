//! Why the winner wins, in a sentence.

use crate::decide::rank::Ranking;
use crate::decide::{Pipeline, Ranked};
use crate::index::Nodes;
use crate::model::Plugin;

pub fn summary(pipeline: &Pipeline<'_>, ranking: &Ranking<'_>) -> String {
    let name = |ranked: &Ranked| pipeline.cycle.nodes().name(ranked.node);
    match &ranking.best[..] {
        [only] if pipeline.skips_scheduler() => {
            format!("nodeName skips the scheduler, and the kubelet of {} would admit it.", name(only))
        }
        [only] => format!("It would land on {}, the only node that can take it.", name(only)),
        [first, ..] if ranking.tied_for_first > 1 => {
            format!(
                "It would land on any of {} nodes that tie for first, such as {}.",
                ranking.tied_for_first,
                name(first)
            )
        }
        [first, second, ..] => {
            format!("It would land on {}, which beats {} by {}.", name(first), name(second), margin(first, second))
        }
        [] => String::new(),
    }
}

/// The lead, and the plugin that gives most of it.
fn margin(winner: &Ranked, other: &Ranked) -> String {
    let leads = winner.parts.iter().zip(&other.parts).map(|((plugin, ahead), (_, behind))| (ahead - behind, *plugin));
    let (lead, plugin) = leads.max().unwrap_or((0, Plugin::NodeResourcesFit));
    let merit = match plugin {
        Plugin::TaintToleration => "fewer PreferNoSchedule taints",
        Plugin::NodeAffinity => "the preferred node affinity",
        Plugin::NodeResourcesBalancedAllocation => "more even use of its resources",
        Plugin::PodTopologySpread => "a more even spread",
        Plugin::InterPodAffinity => "the pods near it",
        Plugin::ImageLocality => "having the image",
        Plugin::DynamicResources => "the preferred devices",
        _ => "the room left on it",
    };
    format!("{} to {}, mainly for {merit} ({plugin} +{lead})", winner.total, other.total)
}

/// How a feasible node compares with the winner.
pub fn standing(node: &Ranked, ranking: &Ranking<'_>, nodes: &Nodes) -> String {
    match ranking.best.first() {
        Some(winner) if winner.total > node.total => {
            format!("fits, but {} wins by {}", nodes.name(winner.node), margin(winner, node))
        }
        _ if ranking.tied_for_first > 1 => format!("ties for first with {}", node.total),
        _ => format!("comes first with {}", node.total),
    }
}

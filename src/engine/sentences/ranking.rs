//! Words for a pod that fits: where it lands, why that node wins, and how another node compares.

use landfall_core::decide::explain::{Landing, Lead, Standing};
use landfall_core::model::Plugin;

pub fn landing(landing: &Landing) -> String {
    match landing {
        Landing::Kubelet { node } => format!("nodeName skips the scheduler, and the kubelet of {node} would admit it."),
        Landing::OnlyNode { node } => format!("It would land on {node}, the only node that can take it."),
        Landing::Tie { node, tied } => {
            format!("It would land on any of {tied} nodes that tie for first, such as {node}.")
        }
        Landing::Wins { node, runner_up, lead } => {
            format!("It would land on {node}, which beats {runner_up} by {}.", margin(lead))
        }
    }
}

/// It is empty for a node with blockers, which speak for themselves.
pub fn standing(standing: &Standing) -> String {
    match standing {
        Standing::Blocked => String::new(),
        Standing::KubeletAdmits => "its kubelet would admit the pod".into(),
        Standing::First { total } => format!("is the scheduler's first choice, with a score of {total}"),
        Standing::TiedForFirst { total } => {
            format!("is one of the scheduler's equal first choices, with a score of {total}")
        }
        Standing::Behind { winner, lead } => format!("fits, but {winner} wins by {}", margin(lead)),
        Standing::NotCandidate => "not among the candidates".into(),
        Standing::NotExamined(message) => message.clone(),
        Standing::NominatedElsewhere(node) => format!("the pod has preempted for {node}, and goes there"),
    }
}

fn margin(Lead { winner_total, other_total, plugin, plugin_points }: &Lead) -> String {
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
    format!("{winner_total} to {other_total}, mainly for {merit} ({plugin} +{plugin_points})")
}

//! The answers of `filter` and `score`: how many nodes fit, and a list of them.

use std::collections::BTreeSet;

use super::page::{BAD, CAUTION, GOOD, Page};
use super::{Answer, judged_pod, mention_other_sets};
use crate::proto::{FilterResponse, PodSetInfo, ScoreResponse, ScoredNode};

impl Answer for FilterResponse {
    fn text(&self) -> String {
        let mut page = headline(self.pod_set.as_ref(), self.feasible_count, self.unknown_count, self.candidate_count);
        for name in &self.nodes {
            page.line(name);
        }
        mention_unlisted(&mut page, self.nodes.len(), self.feasible_count);
        page.finish()
    }
}

impl Answer for ScoreResponse {
    fn text(&self) -> String {
        let mut page = headline(self.pod_set.as_ref(), self.feasible_count, self.unknown_count, self.candidate_count);
        if self.tied_for_first > 1 {
            page.line(format!("{} tie for first; the scheduler picks any of them.", self.tied_for_first));
        }
        if !self.nodes.is_empty() {
            score_table(&mut page, &self.nodes);
        }
        mention_unlisted(&mut page, self.nodes.len(), self.feasible_count);
        page.finish()
    }
}

fn headline(set: Option<&PodSetInfo>, feasible: u32, unknown: u32, candidates: u32) -> Page {
    let pod = judged_pod(set);
    let mut page = Page::default();
    if feasible == 0 && unknown > 0 {
        page.styled(
            CAUTION,
            format!("UNKNOWN: {pod} may fit on {unknown} of {candidates} nodes, but that is not settled."),
        );
    } else if unknown > 0 {
        page.styled(GOOD, format!("{pod} fits on {feasible} of {candidates} nodes, and may fit on {unknown} more."));
    } else if feasible == 0 {
        page.styled(BAD, format!("{pod} fits on none of {candidates} nodes; `landfall explain` says why."));
    } else {
        page.styled(GOOD, format!("{pod} fits on {feasible} of {candidates} nodes."));
    }
    mention_other_sets(&mut page, set);
    page
}

fn mention_unlisted(page: &mut Page, listed: usize, feasible: u32) {
    let unlisted = (feasible as usize).saturating_sub(listed);
    if unlisted > 0 {
        page.line(format!("... and {unlisted} more; raise --limit to see them."));
    }
}

fn score_table(page: &mut Page, nodes: &[ScoredNode]) {
    let scores_by_node: Vec<_> = nodes.iter().map(ScoredNode::scores_by_plugin).collect();
    let plugins: BTreeSet<_> = scores_by_node.iter().flat_map(|scores| scores.keys()).collect();
    page.header(["NODE".into(), "SCORE".into()].into_iter().chain(plugins.iter().map(|plugin| heading(plugin))));
    for (node, scores) in nodes.iter().zip(&scores_by_node) {
        let by_plugin = plugins.iter().map(|&plugin| scores.get(plugin).unwrap_or(&0).to_string());
        page.row([node.name.to_string(), node.score.to_string()].into_iter().chain(by_plugin));
    }
}

/// A plugin's name, short enough for a table that fits a terminal.
fn heading(plugin: &str) -> String {
    let short = match plugin {
        "TaintToleration" => "taints",
        "NodeAffinity" => "affinity",
        "NodeResourcesFit" => "resources",
        "NodeResourcesBalancedAllocation" => "balance",
        "PodTopologySpread" => "spread",
        "InterPodAffinity" => "pods",
        "ImageLocality" => "images",
        "DynamicResources" => "devices",
        other => other,
    };
    short.to_uppercase()
}

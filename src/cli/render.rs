//! Answers as text for people.

mod explain;
mod jobs;
mod page;
mod plan;

use std::collections::BTreeSet;
use std::time::Duration;

use itertools::Itertools;

use self::page::{BAD, BOLD, CAUTION, GOOD, Page, paint};
use crate::proto::{
    FilterResponse, ImpactResponse, PodSetInfo, ScoreResponse, ScoredNode, SnapshotInfo, StatusResponse, Warning,
};

pub trait Answer {
    fn text(&self) -> String;

    fn doubts(&self) -> (Option<SnapshotInfo>, &[Warning]);
}

/// Staleness and warnings, for standard error.
pub fn caveats(answer: &impl Answer) -> String {
    let (snapshot, warnings) = answer.doubts();
    let stale = snapshot
        .filter(|it| it.stale)
        .map(|it| format!("the answer is stale: its source was last heard from {} ago", age(it)));
    stale.iter().chain(warnings.iter().map(|it| &it.message)).map(|message| warning(message)).collect()
}

pub fn warning(message: &str) -> String {
    format!("{} {}\n", paint(CAUTION, "warning:"), page::plain(message))
}

pub fn error(error: &anyhow::Error) -> String {
    format!("{} {}", paint(BAD, "error:"), page::plain(&format!("{error:#}")))
}

fn age(snapshot: SnapshotInfo) -> impl std::fmt::Display {
    humantime::format_duration(Duration::from_secs(snapshot.age_ms / 1000))
}

/// The workload's name, and which of its pods the answer is about.
fn subject(set: Option<&PodSetInfo>) -> String {
    match set {
        Some(set) if set.count > 1 => format!("{} (the first of {} pods)", set.name, set.count),
        set => set.map(|set| set.name.clone()).unwrap_or_default(),
    }
}

fn other_sets(page: &mut Page, set: Option<&PodSetInfo>) {
    if let Some(set) = set.filter(|set| !set.others.is_empty()) {
        page.line(format!("The manifest also has {}; choose with --pod-set.", set.others.join(", ")));
    }
}

fn headline(set: Option<&PodSetInfo>, feasible: u32, candidates: u32) -> Page {
    let mut page = Page::default();
    match feasible {
        0 => page
            .styled(BAD, format!("{} fits on none of {candidates} nodes; `landfall explain` says why.", subject(set))),
        _ => page.styled(GOOD, format!("{} fits on {feasible} of {candidates} nodes.", subject(set))),
    }
    other_sets(&mut page, set);
    page
}

fn unlisted(page: &mut Page, listed: usize, feasible: u32) {
    if listed < feasible as usize {
        page.line(format!("... and {} more; raise --limit to see them.", feasible as usize - listed));
    }
}

impl Answer for FilterResponse {
    fn text(&self) -> String {
        let mut page = headline(self.pod_set.as_ref(), self.feasible_count, self.candidate_count);
        self.nodes.iter().for_each(|name| page.line(name));
        unlisted(&mut page, self.nodes.len(), self.feasible_count);
        page.finish()
    }

    fn doubts(&self) -> (Option<SnapshotInfo>, &[Warning]) {
        (self.snapshot, &self.warnings)
    }
}

/// Short enough for a table that fits a terminal.
fn plugin_heading(plugin: &str) -> String {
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

impl Answer for ScoreResponse {
    fn text(&self) -> String {
        let mut page = headline(self.pod_set.as_ref(), self.feasible_count, self.candidate_count);
        if self.tied_for_first > 1 {
            page.line(format!("{} tie for first; the scheduler picks any of them.", self.tied_for_first));
        }
        let by_node: Vec<_> = self.nodes.iter().map(ScoredNode::scores_by_plugin).collect();
        let plugins: BTreeSet<_> = by_node.iter().flat_map(|scores| scores.keys()).collect();
        if !self.nodes.is_empty() {
            page.header(["NODE".into(), "SCORE".into()].into_iter().chain(plugins.iter().map(|it| plugin_heading(it))));
        }
        for (node, scores) in self.nodes.iter().zip(&by_node) {
            let scores = plugins.iter().map(|&plugin| scores.get(plugin).unwrap_or(&0).to_string());
            page.row([node.name.to_string(), node.score.to_string()].into_iter().chain(scores));
        }
        unlisted(&mut page, self.nodes.len(), self.feasible_count);
        page.finish()
    }

    fn doubts(&self) -> (Option<SnapshotInfo>, &[Warning]) {
        (self.snapshot, &self.warnings)
    }
}

impl Answer for ImpactResponse {
    fn text(&self) -> String {
        let (mut page, evicted) = (Page::default(), self.evictions.len());
        match self.evictions.iter().filter(|it| it.lands_on.is_empty()).count() {
            _ if evicted == 0 => page.styled(GOOD, "No running pod would be evicted."),
            0 => page.styled(GOOD, format!("Pods evicted: {evicted}. Each fits elsewhere.")),
            stranded => page.styled(BAD, format!("Pods evicted: {evicted}. With nowhere to go: {stranded}.")),
        }
        if evicted > 0 {
            page.header(["POD", "NODE", "WHEN", "BY", "THEN"]);
        }
        for it in &self.evictions {
            let when = match it.after_seconds {
                0 => "at once".into(),
                seconds => format!("after {}", humantime::format_duration(Duration::from_secs(seconds.unsigned_abs()))),
            };
            let then = match (it.lands_on.as_str(), it.is_replaced) {
                ("", _) => format!("fits nowhere. {}", it.obstacle),
                (node, true) => format!("lands on {node}"),
                (node, false) => format!("would fit on {node}, but has no controller to make it again"),
            };
            page.row([&it.pod, &it.node, &when, &it.cause, &then]);
        }
        page.finish()
    }

    fn doubts(&self) -> (Option<SnapshotInfo>, &[Warning]) {
        (self.snapshot, &self.warnings)
    }
}

impl Answer for StatusResponse {
    fn text(&self) -> String {
        let (mut page, snapshot) = (Page::default(), self.snapshot.unwrap_or_default());
        let count = |kind| self.objects.get(kind).unwrap_or(&0);
        let others: u32 =
            self.objects.iter().filter(|(kind, _)| *kind != "Node" && *kind != "Pod").map(|(_, count)| count).sum();
        page.row(["Source", &self.source]);
        page.row(["Position", &format!("epoch {}, revision {}", snapshot.epoch, snapshot.revision)]);
        page.row(["Age", &format!("{} ({})", age(snapshot), if snapshot.stale { "stale" } else { "fresh" })]);
        page.row(["Kubernetes", &self.kubernetes_version]);
        page.row(["Objects", &format!("{} nodes, {} pods, {others} others", count("Node"), count("Pod"))]);
        page.line("");
        if self.gpus.is_empty() {
            page.styled(BOLD, "No node offers a GPU.");
        } else {
            page.header(["MODEL", "RESOURCE", "NODES", "FREE", "TOTAL"]);
        }
        for it in self.gpus.iter().sorted_by_key(|it| std::cmp::Reverse(it.total)) {
            let model = if it.model.is_empty() { "(unlabelled)" } else { &it.model };
            page.row([model, &it.resource, &it.nodes.to_string(), &it.free.to_string(), &it.total.to_string()]);
        }
        page.finish()
    }

    fn doubts(&self) -> (Option<SnapshotInfo>, &[Warning]) {
        (self.snapshot, &self.warnings)
    }
}

//! Whole jobs: the verdict on top, then the pod sets, then where they go or what stops them.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::Answer;
use super::page::{BAD, CAUTION, GOOD, Page};
use crate::proto::{CapacityResponse, GpuUse, PlaceResponse, PodSetPlacement, SnapshotInfo, Verdict, Warning};

/// `-o json` has them all.
const LISTED_ROWS: usize = 20;

fn plural(count: impl Into<u64>, noun: &str) -> String {
    let count = count.into();
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A table under its header, cut short if it is long.
fn table(page: &mut Page, header: &[&str], rows: Vec<Vec<String>>) {
    if rows.is_empty() {
        return;
    }
    page.line("");
    page.header(header);
    rows.iter().take(LISTED_ROWS).for_each(|row| page.row(row));
    if rows.len() > LISTED_ROWS {
        page.line(format!("... and {} more; -o json lists them all.", rows.len() - LISTED_ROWS));
    }
}

fn pods<'a>(by_set: impl IntoIterator<Item = (&'a String, &'a u32)>) -> String {
    by_set.into_iter().map(|(set, count)| format!("{count} {set}")).join(", ")
}

impl Answer for PlaceResponse {
    fn text(&self) -> String {
        let (mut page, mut by_node) = (Page::default(), BTreeMap::<_, BTreeMap<_, u32>>::new());
        for it in &self.assignments {
            *by_node.entry(&it.node).or_default().entry(it.pod_set.clone()).or_default() += it.count;
        }
        self.headline(&mut page, by_node.len());
        let sets = self.pod_sets.iter().map(|set| {
            let wanted = if set.min_count < set.count {
                format!("{} to {}", set.min_count, set.count)
            } else {
                set.count.to_string()
            };
            vec![set.name.clone(), set.placed.to_string(), wanted]
        });
        table(&mut page, &["POD SET", "FIT", "WANTED"], sets.collect());
        let domains = self.domains.iter().map(|domain| {
            vec![domain.path.iter().map(|it| format!("{}={}", it.key, it.value)).join(" "), pods(&domain.pods)]
        });
        table(&mut page, &[if self.fits { "DOMAIN" } else { "BEST DOMAINS" }, "HOLDS"], domains.collect());
        table(
            &mut page,
            &["NODE", "PODS"],
            by_node.iter().map(|(node, sets)| vec![node.to_string(), pods(sets)]).collect(),
        );
        for (set, obstacle) in
            self.pod_sets.iter().filter_map(|set| Some((set, set.obstacle.as_ref()?))).take(LISTED_ROWS)
        {
            page.line("");
            page.line(format!("Pod {} of {}: {}", set.placed + 1, set.name, obstacle.summary));
            obstacle.reasons.iter().for_each(|it| page.line(format!("  {} {}", it.nodes, it.reason)));
            if !obstacle.blockers.is_empty() {
                let blockers = obstacle.blockers.iter().map(|it| &it.message).join("; ");
                page.line(format!("  Closest is {}: {blockers}", obstacle.closest_node));
            }
        }
        page.finish()
    }

    fn doubts(&self) -> (Option<SnapshotInfo>, &[Warning]) {
        (self.snapshot, &self.warnings)
    }
}

impl PlaceResponse {
    fn headline(&self, page: &mut Page, nodes: usize) {
        let sum = |of: fn(&PodSetPlacement) -> u32| self.pod_sets.iter().map(|set| u64::from(of(set))).sum::<u64>();
        let (placed, needed, asked) = (sum(|set| set.placed), sum(|set| set.min_count), sum(|set| set.count));
        let (nodes, shortfall) =
            (plural(nodes as u64, "node"), format!("room for {placed} of {}", plural(needed, "pod")));
        match self.verdict() {
            Verdict::Fits if placed < asked => {
                page.styled(GOOD, format!("FITS: {placed} of up to {asked} pods, on {nodes}."))
            }
            Verdict::Fits => page.styled(GOOD, format!("FITS: {} on {nodes}.", plural(placed, "pod"))),
            Verdict::Never => {
                page.styled(BAD, format!("NEVER: {shortfall}, and too little even if every running pod left."))
            }
            _ if self.proven => page.styled(CAUTION, format!("NOT NOW: {shortfall}; no arrangement holds them all.")),
            _ => page.styled(CAUTION, format!("NOT NOW: found {shortfall}, though a better arrangement may exist.")),
        }
    }
}

impl Answer for CapacityResponse {
    fn text(&self) -> String {
        let (mut page, gpus) = (Page::default(), self.gpus.unwrap_or_default());
        let name = self.pod_set.as_ref().map_or("", |set| &set.name);
        let (copies, nodes) = (plural(self.count, "more pod"), plural(self.node_count, "node"));
        match self.count {
            0 => page.styled(BAD, format!("No room for another pod of {name}; `landfall explain` says why.")),
            _ if self.exact => page.styled(GOOD, format!("Room for {copies} of {name}, on {nodes}.")),
            _ => page.styled(GOOD, format!("Room for at least {copies} of {name}, on {nodes}.")),
        }
        if gpus.unusable > 0 {
            let GpuUse { free, unusable, stranded } = gpus;
            let (free, elsewhere) = (plural(free, "free GPU"), unusable - stranded);
            page.line(format!(
                "Of {free}, it cannot use {unusable}: {stranded} stranded, {elsewhere} on nodes that do not suit it."
            ));
        }
        super::other_sets(&mut page, self.pod_set.as_ref());
        let groups = self.groups.iter().sorted_by_key(|group| std::cmp::Reverse(group.count)).map(|group| {
            let GpuUse { free, unusable, stranded } = group.gpus.unwrap_or_default();
            let numbers = [group.count, group.node_count, free, unusable, stranded].map(|it| it.to_string());
            [group.value.clone().unwrap_or_else(|| "(no label)".into())].into_iter().chain(numbers).collect()
        });
        table(&mut page, &["VALUE", "PODS", "NODES", "FREE GPUS", "UNUSABLE", "STRANDED"], groups.collect());
        page.finish()
    }

    fn doubts(&self) -> (Option<SnapshotInfo>, &[Warning]) {
        (self.snapshot, &self.warnings)
    }
}

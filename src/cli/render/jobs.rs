//! The answers of `place` and `capacity`: the verdict on top, then where the pods go or what stops them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use itertools::Itertools;

use super::page::{BAD, CAUTION, GOOD, Page};
use super::{Answer, mention_other_sets, plural, write_headline};
use crate::proto::{
    CapacityGroup, CapacityResponse, GpuUse, MainCauseKind, Obstacle, PlaceResponse, PodSetPlacement, TopologyDomain,
    Verdict,
};

/// A longer table is cut short. `-o json` has every row.
const LISTED_ROWS: usize = 20;

/// How many pods, by the name of their set.
type PodCounts = BTreeMap<String, u32>;

impl Answer for PlaceResponse {
    fn text(&self) -> String {
        let mut by_node = BTreeMap::<&str, PodCounts>::new();
        for assignment in &self.assignments {
            *by_node.entry(&assignment.node).or_default().entry(assignment.pod_set.clone()).or_default() +=
                assignment.count;
        }

        let mut page = Page::default();
        self.headline(&mut page, by_node.len() as u64);
        table(&mut page, ["POD SET", "FIT", "WANTED"], self.pod_sets.iter().map(pod_set_row));
        let domain_heading = if self.fits { "DOMAIN" } else { "BEST DOMAINS" };
        table(&mut page, [domain_heading, "HOLDS"], self.domains.iter().map(domain_row));
        table(&mut page, ["NODE", "PODS"], by_node.iter().map(|(node, pods)| [node.to_string(), pod_counts(pods)]));

        let stopped = self.pod_sets.iter().filter_map(|set| Some((set, set.obstacle.as_ref()?)));
        for (set, obstacle) in stopped.unique_by(|(_, obstacle)| &obstacle.summary).take(LISTED_ROWS) {
            write_obstacle(&mut page, set, obstacle);
        }
        page.finish()
    }
}

impl PlaceResponse {
    fn headline(&self, page: &mut Page, node_count: u64) {
        let sum = |of: fn(&PodSetPlacement) -> u32| self.pod_sets.iter().map(|set| u64::from(of(set))).sum::<u64>();
        let placed = sum(|set| set.placed);
        let asked = sum(|set| set.count);
        let nodes = plural(node_count, "node");
        let room = format!("room for {placed} of {}", plural(sum(|set| set.min_count), "pod"));
        let mut obstacles = self.pod_sets.iter().filter_map(|set| set.obstacle.as_ref());
        let group_fault = obstacles.find(|obstacle| obstacle.main_cause() == MainCauseKind::PodGroup);
        let (style, text) = match self.verdict() {
            Verdict::Never if let Some(fault) = group_fault => (BAD, format!("NEVER: {}", fault.summary)),
            Verdict::Fits if placed < asked => (GOOD, format!("FITS: {placed} of up to {asked} pods, on {nodes}.")),
            Verdict::Fits => (GOOD, format!("FITS: {} on {nodes}.", plural(placed, "pod"))),
            Verdict::Never => (BAD, format!("NEVER: {room}, and too little even if every running pod left.")),
            Verdict::Unknown => (CAUTION, format!("UNKNOWN: found {room}, and could not tell whether some nodes fit.")),
            _ if self.proven => (CAUTION, format!("NOT NOW: {room}; no arrangement holds them all.")),
            _ => (CAUTION, format!("NOT NOW: found {room}, though a better arrangement may exist.")),
        };
        write_headline(page, style, &text, &self.caveat);
    }
}

fn pod_set_row(set: &PodSetPlacement) -> [String; 3] {
    let wanted =
        if set.min_count < set.count { format!("{} to {}", set.min_count, set.count) } else { set.count.to_string() };
    [set.name.clone(), set.placed.to_string(), wanted]
}

fn domain_row(domain: &TopologyDomain) -> [String; 2] {
    let path = domain.path.iter().map(|label| format!("{}={}", label.key, label.value)).join(" ");
    [path, pod_counts(&domain.pods)]
}

fn pod_counts(by_set: &PodCounts) -> String {
    by_set.iter().map(|(set, count)| format!("{count} {set}")).join(", ")
}

fn write_obstacle(page: &mut Page, set: &PodSetPlacement, obstacle: &Obstacle) {
    page.line("");
    page.line(format!("Pod {} of {}: {}", set.placed + 1, set.name, obstacle.summary));
    for counted in &obstacle.reasons {
        page.line(format!("  {} {}", counted.nodes, counted.reason));
    }
    if !obstacle.blockers.is_empty() {
        let blockers = obstacle.blockers.iter().map(|blocker| &blocker.message).join("; ");
        page.line(format!("  Closest is {}: {blockers}", obstacle.closest_node));
    }
}

impl Answer for CapacityResponse {
    fn text(&self) -> String {
        let name = self.pod_set.as_ref().map_or("", |set| &set.name);
        let mut page = Page::default();
        if self.count == 0 {
            page.styled(BAD, format!("No room for another pod of {name}; `landfall explain` says why."));
        } else {
            let bound = if self.exact { "" } else { "at least " };
            let pods = plural(self.count, "more pod");
            page.styled(GOOD, format!("Room for {bound}{pods} of {name}, on {}.", plural(self.node_count, "node")));
        }

        let GpuUse { free, unusable, stranded } = self.gpus.unwrap_or_default();
        if unusable > 0 {
            page.line(format!(
                "Of {}, it cannot use {unusable}: {stranded} stranded, {} on nodes that do not suit it.",
                plural(free, "free GPU"),
                unusable - stranded
            ));
        }
        mention_other_sets(&mut page, self.pod_set.as_ref());
        let roomiest_first = self.groups.iter().sorted_by_key(|group| Reverse(group.count));
        let header = ["VALUE", "PODS", "NODES", "FREE GPUS", "UNUSABLE", "STRANDED"];
        table(&mut page, header, roomiest_first.map(capacity_row));
        page.finish()
    }
}

fn capacity_row(group: &CapacityGroup) -> [String; 6] {
    let value = group.value.clone().unwrap_or_else(|| "(no label)".into());
    let GpuUse { free, unusable, stranded } = group.gpus.unwrap_or_default();
    [
        value,
        group.count.to_string(),
        group.node_count.to_string(),
        free.to_string(),
        unusable.to_string(),
        stranded.to_string(),
    ]
}

/// Writes a table under its header, or nothing if it has no rows.
fn table<const N: usize>(page: &mut Page, header: [&str; N], rows: impl ExactSizeIterator<Item = [String; N]>) {
    let row_count = rows.len();
    if row_count == 0 {
        return;
    }
    page.line("");
    page.header(header);
    for row in rows.take(LISTED_ROWS) {
        page.row(row);
    }
    if row_count > LISTED_ROWS {
        page.line(format!("... and {} more; -o json lists them all.", row_count - LISTED_ROWS));
    }
}

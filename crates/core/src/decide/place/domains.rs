//! Nodes grouped by their labels, and the order that fills the fewest groups.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::room::Room;
use crate::index::{LabelIndex, Slot};

/// The nodes by their value of one label, in order of value; and those without it. Nodes keep their order.
pub fn split(nodes: &[Slot], level: &LabelIndex) -> (Vec<Vec<Slot>>, Vec<Slot>) {
    let mut by_domain = HashMap::<_, Vec<Slot>>::default();
    nodes.iter().for_each(|&node| by_domain.entry(level.domain(node)).or_default().push(node));
    let unlabelled = by_domain.remove(&None).unwrap_or_default();
    let mut domains: Vec<_> = by_domain.into_values().collect();
    domains.sort_by_cached_key(|nodes| level.value_on(nodes[0]));
    (domains, unlabelled)
}

/// The nodes by their whole path through `levels`, in order of path. Those that lack a level are left out.
pub fn by_path(nodes: Vec<Slot>, levels: &[&LabelIndex]) -> Vec<Vec<Slot>> {
    levels.iter().fold(vec![nodes], |wider, level| wider.iter().flat_map(|nodes| split(nodes, level).0).collect())
}

/// Orders nodes, given by name, so that `wanted` pods take the fewest domains of each level, and then of nodes.
pub fn pack(nodes: Vec<Slot>, levels: &[&LabelIndex], room: &Room<'_>, mut wanted: u64) -> Vec<Slot> {
    let [level, narrower @ ..] = levels else {
        let bins = nodes.into_iter().map(|node| (room.on_node(node).into(), node)).collect();
        return best_fit(bins, wanted).map(|(_, node)| node).collect();
    };
    let (domains, unlabelled) = split(&nodes, level);
    let bins = domains.into_iter().map(|nodes| (room.total(nodes.iter().copied()), nodes)).collect();
    let mut order = Vec::with_capacity(nodes.len());
    for (size, nodes) in best_fit(bins, wanted) {
        order.extend(if wanted > 0 { pack(nodes, narrower, room, wanted) } else { nodes });
        wanted = wanted.saturating_sub(size);
    }
    order.extend(pack(unlabelled, &[], room, wanted));
    order
}

/// Largest first, except that the bin that finishes the job is the smallest that can. Equal bins keep their order.
fn best_fit<T>(mut bins: Vec<(u64, T)>, mut wanted: u64) -> impl Iterator<Item = (u64, T)> {
    bins.sort_by_key(|(size, _)| Reverse(*size));
    let mut last = 0;
    while let Some((size, _)) = bins.get(last).filter(|(size, _)| *size < wanted) {
        (wanted, last) = (wanted - size, last + 1);
    }
    let rest = &mut bins[last..];
    if let Some(&(tightest, _)) = rest[..rest.partition_point(|(size, _)| *size >= wanted)].last() {
        let first = rest.partition_point(|(size, _)| *size > tightest);
        rest[..=first].rotate_right(1);
    }
    bins.into_iter()
}

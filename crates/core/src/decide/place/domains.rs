//! Nodes grouped into topology domains by their labels, and the order of nodes that fills the fewest domains.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::room::Room;
use crate::index::{LabelIndex, Slot};

/// Nodes by their value of one label. Within each list they keep their order.
pub struct Split {
    /// In order of value.
    pub domains: Vec<Vec<Slot>>,
    pub unlabelled: Vec<Slot>,
}

pub fn split(nodes: &[Slot], label: &LabelIndex) -> Split {
    let mut by_domain = HashMap::<_, Vec<Slot>>::default();
    for &node in nodes {
        by_domain.entry(label.domain(node)).or_default().push(node);
    }
    let unlabelled = by_domain.remove(&None).unwrap_or_default();
    let mut domains: Vec<_> = by_domain.into_values().collect();
    domains.sort_by_cached_key(|nodes| label.value_on(nodes[0]));
    Split { domains, unlabelled }
}

/// Groups the nodes by their whole path through `levels`, in order of path. Those that lack a level are left out.
pub fn by_path(nodes: Vec<Slot>, levels: &[&LabelIndex]) -> Vec<Vec<Slot>> {
    let mut domains = vec![nodes];
    for level in levels {
        domains = domains.iter().flat_map(|wider| split(wider, level).domains).collect();
    }
    domains
}

/// Orders nodes, given by name, so that `wanted` pods take the fewest domains of each level, and then the fewest nodes.
pub fn pack(nodes: Vec<Slot>, levels: &[&LabelIndex], room: &Room<'_>, mut wanted: u64) -> Vec<Slot> {
    let [level, narrower @ ..] = levels else {
        let bins = nodes.into_iter().map(|node| Bin { size: room.on_node(node).into(), content: node }).collect();
        return best_fit(bins, wanted).into_iter().map(|bin| bin.content).collect();
    };
    let Split { domains, unlabelled } = split(&nodes, level);
    let bins =
        domains.into_iter().map(|nodes| Bin { size: room.total(nodes.iter().copied()), content: nodes }).collect();

    let mut order = Vec::with_capacity(nodes.len());
    for Bin { size, content: domain } in best_fit(bins, wanted) {
        order.extend(if wanted > 0 { pack(domain, narrower, room, wanted) } else { domain });
        wanted = wanted.saturating_sub(size);
    }
    order.extend(pack(unlabelled, &[], room, wanted));
    order
}

/// A node or a domain, and how many pods it can hold.
struct Bin<T> {
    size: u64,
    content: T,
}

/// Puts the largest first, except that the bin that finishes the job is the smallest that can. Equal bins keep their order.
fn best_fit<T>(mut bins: Vec<Bin<T>>, mut wanted: u64) -> Vec<Bin<T>> {
    bins.sort_by_key(|bin| Reverse(bin.size));
    let mut filled = 0;
    while let Some(bin) = bins.get(filled)
        && bin.size < wanted
    {
        wanted -= bin.size;
        filled += 1;
    }

    let rest = &mut bins[filled..];
    let large_enough = rest.partition_point(|bin| bin.size >= wanted);
    if let Some(tightest) = rest[..large_enough].last().map(|bin| bin.size) {
        let first_of_that_size = rest.partition_point(|bin| bin.size > tightest);
        rest[..=first_of_that_size].rotate_right(1);
    }
    bins
}

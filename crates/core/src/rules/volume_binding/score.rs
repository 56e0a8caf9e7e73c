//! VolumeBinding's score: by default it prefers the nodes on which the pod's unbound claims would take the smallest
//! share of the storage that is there for them.
//!
//! On a node where any claim finds an existing volume, only such claims count. Elsewhere, those count that would be
//! provisioned by a driver that publishes its capacity.

use foldhash::HashMap;
use itertools::Itertools;

use super::VolumeBinding;
use super::matching::{capacities_for, tracks_capacity};
use crate::index::{NodeSet, difference};
use crate::model::{Gate, Kind, Text, WarningKind};
use crate::rules::node_resources_fit::interpolate;
use crate::rules::{Cycle, Scores};

const FULL_UTILIZATION: i64 = 100;

/// The bytes that the claims of one StorageClass ask of one node, and the bytes that they would have there.
#[derive(Clone, Copy, Default)]
struct StorageUse {
    requested: i64,
    capacity: i64,
}

/// For each StorageClass, its use on each node, indexed by the node's slot. The use is `None` where none of the class's claims counts.
struct UseByClass<'a> {
    by_class: HashMap<&'a Text, Vec<Option<StorageUse>>>,
    /// The width of a node set, and so the length of each list.
    slot_count: usize,
}

pub fn score<'a>(cycle: &Cycle<'a>, feasible: &NodeSet) -> Option<Scores<'a>> {
    if !cycle.features.is_on(Gate::StorageCapacityScoring) {
        return None;
    }
    // There is nothing to score for a pod that PreFilter rejects, or that the plugin skips.
    let Ok(Some(rule)) = VolumeBinding::new(cycle) else { return None };
    if rule.delayed.is_empty() {
        return None;
    }

    let mut uses = UseByClass { by_class: HashMap::default(), slot_count: feasible.len() };
    let with_volumes = uses.add_existing_volumes(&rule, feasible);
    uses.add_new_volumes(&rule, &difference(feasible, &with_volumes));

    let by_class = uses.by_class.into_values().collect_vec();
    let shape = &cycle.profile.storage_shape;
    Some(Scores::per_node(move |node| {
        let mut sum = 0;
        let mut classes = 0;
        for storage in by_class.iter().filter_map(|by_slot| by_slot[node.slot]) {
            sum += interpolate(shape, storage.utilization());
            classes += 1;
        }
        // The mean is rounded to the nearest, and a half upward.
        if classes == 0 { 0 } else { (2 * sum + classes) / (2 * classes) }
    }))
}

impl StorageUse {
    fn utilization(self) -> i64 {
        if self.capacity <= 0 || self.requested > self.capacity {
            return FULL_UTILIZATION;
        }
        (i128::from(self.requested.max(0)) * i128::from(FULL_UTILIZATION) / i128::from(self.capacity)) as i64
    }
}

impl<'a> UseByClass<'a> {
    fn of_class(&mut self, class: &'a Text) -> &mut [Option<StorageUse>] {
        self.by_class.entry(class).or_insert_with(|| vec![None; self.slot_count])
    }

    /// Counts the volumes that the claims would be bound to. Returns the members of `nodes` on which there is any.
    fn add_existing_volumes(&mut self, rule: &VolumeBinding<'a>, nodes: &NodeSet) -> NodeSet {
        let mut with_volumes = rule.nodes.none();
        let mut taken = HashMap::default();
        for delayed in rule.delayed.iter().filter(|delayed| delayed.selected_node().is_none()) {
            let by_slot = self.of_class(&delayed.class.metadata.name);
            rule.match_volumes(delayed.claim, nodes, &mut taken, |volume, matched| {
                with_volumes.union_with(matched);
                for node in matched.ones() {
                    let storage = by_slot[node].get_or_insert_default();
                    storage.requested = storage.requested.saturating_add(delayed.claim.size().units());
                    storage.capacity = storage.capacity.saturating_add(volume.size().units());
                }
            });
        }
        with_volumes
    }

    /// Counts the published capacity on `nodes`, where every claim needs a new volume.
    fn add_new_volumes(&mut self, rule: &VolumeBinding<'a>, nodes: &NodeSet) {
        for delayed in rule.delayed.iter().filter(|delayed| tracks_capacity(rule.catalog, delayed.class)) {
            if rule.budget.spend(nodes.len() + rule.catalog.count(Kind::CsiStorageCapacity)).is_err() {
                return;
            }
            let class = &delayed.class.metadata.name;
            let by_slot = self.of_class(class);
            let mut counted = rule.nodes.none();
            let mut is_arbitrary = false;

            for (published, reaching) in capacities_for(rule.nodes, rule.catalog, delayed.claim, delayed.class) {
                let capacity = published.capacity.unwrap_or_default().units();
                for node in reaching.intersection(nodes) {
                    let storage = by_slot[node].get_or_insert_default();
                    let was_already_counted = counted.put(node);
                    if was_already_counted {
                        is_arbitrary |= storage.capacity != capacity;
                        continue;
                    }
                    // The claims of one class draw on the same capacity, so it is not added up.
                    storage.requested = storage.requested.saturating_add(delayed.claim.size().units());
                    storage.capacity = capacity;
                }
            }

            if is_arbitrary {
                let message = format!(
                    "a node has several CSIStorageCapacity objects of class {class}; the scheduler scores by any one \
                     of them, and this is the first by name"
                );
                rule.warning_log.warn(WarningKind::NotDeterministic, message);
            }
        }
    }
}

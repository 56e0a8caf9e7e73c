//! Topology-aware scheduling: the domains of a flavor's nodes, the room in each, and which of them a pod set gets.

mod descent;
mod layout;

use std::cell::RefCell;
use std::rc::Rc;

use foldhash::HashMap;
use itertools::Itertools;

use self::descent::{Ask, Descent};
use self::layout::Layout;
use super::flavors::{Assignment, groups_of};
use super::ledger::Ledger;
use super::{FlavorFault, FlavorReason, Head, SetRequest};
use crate::budget::Exhausted;
use crate::index::queues::Leaf;
use crate::model::kueue::{AdmissionCheck, ResourceFlavor, ResourceGroup, Topology};
use crate::model::{Amounts, Catalog, Text, names};

/// The layout of each flavor that a head has tried. Preemption asks about one many times.
#[derive(Default)]
pub struct Layouts(RefCell<HashMap<Text, Rc<Layout>>>);

/// The domains of one pod set.
pub struct PlacedSet {
    pub set: usize,
    /// Only the host name, where that is the lowest level.
    pub levels: Vec<Text>,
    /// Each domain's values at those levels, with its number of pods.
    pub domains: Vec<(Vec<Text>, u32)>,
}

/// The label keys of a flavor's topology, widest first. Empty if it has none.
fn levels_of(flavor: &ResourceFlavor, catalog: &Catalog) -> Vec<Text> {
    let topology = catalog.named::<Topology>(&flavor.spec.topology_name);
    topology.iter().flat_map(|topology| &topology.spec.levels).map(|level| level.node_label.clone()).collect()
}

/// In a queue whose flavors all have a topology, every pod set gets domains, whether or not it asks.
fn is_implied(head: &Head<'_>) -> bool {
    let has_topology = |name: &Text| {
        head.kueue
            .cluster
            .catalog
            .named::<ResourceFlavor>(name)
            .is_some_and(|flavor| !flavor.spec.topology_name.is_empty())
    };
    head.queue.flavor_names().all(has_topology)
}

pub fn mismatch(
    head: &Head<'_>,
    set: &SetRequest,
    flavor: &ResourceFlavor,
    group: &ResourceGroup,
) -> Option<FlavorFault> {
    let has_topology = !flavor.spec.topology_name.is_empty();
    if !set.topology.is_requested() {
        return (has_topology && !is_implied(head)).then_some(FlavorFault::NeedsTopology);
    }
    let suits = if has_topology {
        let levels = levels_of(flavor, &head.kueue.cluster.catalog);
        let asked = [&set.topology.required, &set.topology.preferred, &set.topology.pod_set_slice_required_topology];
        asked.into_iter().all(|level| level.is_empty() || levels.contains(level))
    } else {
        // A resource that is on no node, such as a licence, can come from any flavor.
        !set.spec.requests().keys().any(|resource| group.covered_resources.contains(resource))
    };
    (!suits).then_some(FlavorFault::LacksTopology)
}

/// Finds domains for each pod set whose flavor has a topology, with the room that `ledger` leaves.
pub fn assign(
    head: &Head<'_>,
    ledger: &Ledger<'_>,
    assignment: &Assignment,
) -> Result<Result<Vec<PlacedSet>, FlavorReason>, Exhausted> {
    let mut placed = Vec::new();
    let mut taken = HashMap::<Leaf, Amounts>::default();
    for (leaf, amounts) in ledger.released_room.iter().flat_map(|holder| &holder.room) {
        add_times(taken.entry(leaf.clone()).or_default(), amounts, -1);
    }

    for group in groups_of(&head.request.sets) {
        // Of a group's two pod sets, the smaller is its leader.
        let by_size =
            group.iter().copied().sorted_by_key(|&set| std::cmp::Reverse(assignment.sets[set].count)).collect_vec();
        let workers = by_size[0];
        let Some(flavor) = topology_flavor(head, assignment, workers).filter(|_| assignment.sets[workers].count > 0)
        else {
            continue;
        };
        let layout = head.layouts.of(head, flavor)?;
        head.kueue.budget.spend(layout.cost())?;

        let sets = &head.request.sets;
        let requests = by_size.iter().take(2).map(|&set| room_per_pod(&sets[set])).collect_vec();
        let ask = Ask::new(&sets[workers].topology, assignment.sets[workers].count, &layout.levels, requests.len() > 1);
        let room = layout.room_for(head, &sets[workers], &requests, &taken, ledger.is_empty);
        let shares = match Descent::new(&layout, &ask, room).run() {
            Ok(shares) => shares,
            Err(most) => {
                let fault = FlavorFault::Topology { level: layout.levels[ask.level].clone(), most, wanted: ask.count };
                return Ok(Err(FlavorReason { set: workers, flavor: flavor.metadata.name.clone(), fault }));
            }
        };

        for (role, (&set, per_pod)) in by_size.iter().zip(&requests).enumerate() {
            let counts =
                shares.iter().map(|share| (share.domain, if role == 0 { share.pods } else { share.has_leader.into() }));
            let mut domains = Vec::new();
            for (domain, count) in counts.filter(|&(_, count)| count > 0).sorted() {
                add_times(taken.entry(layout.leaf(domain)).or_default(), per_pod, count.into());
                domains.push((layout.reported(&layout.domains[domain].values).to_vec(), count));
            }
            placed.push(PlacedSet { set, levels: layout.reported(&layout.levels).to_vec(), domains });
        }
    }
    Ok(Ok(placed))
}

/// The pod set's flavor that has a topology, unless an admission check finds its nodes later.
fn topology_flavor<'a>(head: &Head<'a>, assignment: &Assignment, set: usize) -> Option<&'a ResourceFlavor> {
    let catalog = &head.kueue.cluster.catalog;
    let mut flavors = assignment.sets[set]
        .choices
        .iter()
        .filter_map(|choice| catalog.named::<ResourceFlavor>(&head.tree.pairs[choice.pair].flavor));
    let flavor =
        flavors.find(|flavor| !flavor.spec.topology_name.is_empty() && !levels_of(flavor, catalog).is_empty())?;
    let mut checks = head
        .queue
        .checks_for(|name| *name == flavor.metadata.name)
        .filter_map(|name| catalog.named::<AdmissionCheck>(name));
    (!checks.any(|check| check.provides_nodes())).then_some(flavor)
}

fn room_per_pod(set: &SetRequest) -> Amounts {
    let mut requests = set.spec.requests();
    requests.insert(names::PODS, 1);
    requests
}

fn add_times(total: &mut Amounts, amounts: &Amounts, times: i64) {
    for (resource, amount) in amounts.iter() {
        let sum = total.or_default(resource);
        *sum = sum.saturating_add(amount.saturating_mul(times));
    }
}

impl Layouts {
    fn of(&self, head: &Head<'_>, flavor: &ResourceFlavor) -> Result<Rc<Layout>, Exhausted> {
        if let Some(known) = self.0.borrow().get(&flavor.metadata.name) {
            return Ok(known.clone());
        }
        let resources =
            head.request.sets.iter().flat_map(|set| room_per_pod(set).keys().cloned().collect_vec()).unique().collect();
        let layout =
            Rc::new(Layout::new(head.kueue.cluster, flavor, levels_of(flavor, &head.kueue.cluster.catalog), resources));
        head.kueue.budget.spend(layout.cost())?;
        self.0.borrow_mut().insert(flavor.metadata.name.clone(), layout.clone());
        Ok(layout)
    }
}

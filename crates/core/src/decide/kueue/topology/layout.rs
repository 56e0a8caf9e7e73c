//! One flavor's nodes as a tree of domains, with what is free in each leaf.

use foldhash::HashMap;
use itertools::Itertools;

use crate::decide::kueue::{Head, SetRequest};
use crate::index::queues::Leaf;
use crate::index::{Slot, Snapshot};
use crate::model::kueue::ResourceFlavor;
use crate::model::{Amounts, RequirementRef, Text, Toleration, names};

const STEPS_PER_DOMAIN: usize = 20;

pub struct Layout {
    flavor: Text,
    tolerations: Vec<Toleration>,
    /// The label keys, widest first.
    pub levels: Vec<Text>,
    /// In order of their values, so a domain comes before those in it.
    pub domains: Vec<Domain>,
    /// The resources that the head asks for.
    resources: Vec<Text>,
}

pub struct Domain {
    /// Its label values, from the widest level down to its own.
    pub values: Vec<Text>,
    pub children: Vec<usize>,
    /// The rest is set for a leaf only. It pools the room of its nodes.
    nodes: Vec<Slot>,
    /// By resource: what its nodes have left after the pods that no topology assignment counts.
    capacity: Vec<i64>,
    /// By resource: what topology assignments take of that.
    assigned: Vec<i64>,
}

/// How many pods of a set fit in a domain.
#[derive(Clone, Copy, Default)]
pub struct Room {
    pub alone: u32,
    /// Once the leader is there too. `None` if the leader does not fit.
    pub with_leader: Option<u32>,
}

impl Layout {
    pub fn new(cluster: &Snapshot, flavor: &ResourceFlavor, levels: Vec<Text>, resources: Vec<Text>) -> Self {
        let nodes = &cluster.nodes;
        let labelled = nodes.passing(flavor.spec.node_labels.iter().map(RequirementRef::equals));
        let usable = labelled
            .ones()
            .filter(|&node| nodes.get(node).has_condition("Ready") && !nodes.get(node).spec.unschedulable);
        let path_of = |node: Slot| levels.iter().map(|key| nodes.get(node).label(key)).collect::<Option<Vec<_>>>();
        let paths = usable.filter_map(|node| Some((path_of(node)?, node))).sorted().collect_vec();

        let tolerations = flavor.spec.tolerations.clone();
        let mut layout =
            Self { flavor: flavor.metadata.name.clone(), tolerations, levels, domains: Vec::new(), resources };
        // The domains that the last node was in, by level.
        let mut open = Vec::<usize>::new();
        for (path, node) in paths {
            let shared = open
                .iter()
                .zip(&path)
                .take_while(|&(&domain, &value)| layout.domains[domain].values.last() == Some(value))
                .count();
            open.truncate(shared);
            for depth in shared..path.len() {
                let position = layout.domains.len();
                if let Some(&parent) = open.last() {
                    layout.domains[parent].children.push(position);
                }
                let values = path[..=depth].iter().copied().cloned().collect();
                layout.domains.push(Domain {
                    values,
                    children: Vec::new(),
                    nodes: Vec::new(),
                    capacity: Vec::new(),
                    assigned: Vec::new(),
                });
                open.push(position);
            }
            layout.domains.last_mut().expect("a topology has a level").nodes.push(node);
        }
        layout.measure_leaves(cluster);
        layout
    }

    fn measure_leaves(&mut self, cluster: &Snapshot) {
        let columns = self.resources.iter().map(|name| (name, cluster.resources.get(name))).collect_vec();
        for position in 0..self.domains.len() {
            if self.domains[position].nodes.is_empty() {
                continue;
            }
            let mut capacity = vec![0i64; columns.len()];
            for &node in &self.domains[position].nodes {
                let counted_twice = cluster.queues.assigned_pods(cluster.nodes.name(node));
                for (sum, (name, column)) in capacity.iter_mut().zip(&columns) {
                    *sum = sum
                        .saturating_add(column.free.at(node))
                        .saturating_add(counted_twice.map_or(0, |pods| pods.of(name)));
                }
            }
            let room = cluster.queues.assigned_room(&self.leaf(position));
            self.domains[position].assigned =
                columns.iter().map(|(name, _)| room.map_or(0, |room| room.of(name))).collect();
            self.domains[position].capacity = capacity;
        }
    }

    /// What one pass over it costs, in a budget's steps.
    pub fn cost(&self) -> usize {
        self.domains.len() * STEPS_PER_DOMAIN
    }

    fn ends_in_nodes(&self) -> bool {
        self.levels.last().is_some_and(|level| level == names::HOSTNAME)
    }

    /// The part of a leaf's path that an assignment has. A host name needs no other.
    pub fn reported<'p>(&self, path: &'p [Text]) -> &'p [Text] {
        if self.ends_in_nodes() { &path[path.len() - 1..] } else { path }
    }

    pub fn leaf(&self, domain: usize) -> Leaf {
        let values = &self.domains[domain].values;
        match values.last().filter(|_| self.ends_in_nodes()) {
            Some(host_name) => Leaf::Node(host_name.clone()),
            None => Leaf::Pool { flavor: self.flavor.clone(), values: values.clone() },
        }
    }

    /// The room in each leaf, by domain. `requests` are those of one worker and, if there is one, of the leader. `taken`
    /// is what has been assigned or released since the layout was made.
    pub fn room_for(
        &self,
        head: &Head<'_>,
        set: &SetRequest,
        requests: &[Amounts],
        taken: &HashMap<Leaf, Amounts>,
        is_empty: bool,
    ) -> Vec<Room> {
        // Kueue checks no rule between pods.
        let suitable = self.ends_in_nodes().then(|| head.kueue.cluster.nodes.suiting(&set.spec, &self.tolerations));
        let by_resource = |amounts: &Amounts| self.resources.iter().map(|name| amounts.of(name)).collect_vec();
        let worker = by_resource(&requests[0]);
        let leader = requests.get(1).map(by_resource);
        let count_in = |free: &[i64], pod: &[i64]| {
            let counts =
                free.iter().zip(pod).filter(|&(_, &needed)| needed > 0).map(|(free, needed)| (free / needed).max(0));
            u32::try_from(counts.min().unwrap_or(0)).unwrap_or(u32::MAX)
        };

        let mut free = Vec::new();
        let room_in = |(position, domain): (usize, &Domain)| {
            if domain.nodes.is_empty() || suitable.as_ref().is_some_and(|suitable| !suitable.contains(domain.nodes[0]))
            {
                return Room::default();
            }
            let change = if taken.is_empty() { None } else { taken.get(&self.leaf(position)) };
            free.clear();
            for (index, name) in self.resources.iter().enumerate() {
                let assigned = if is_empty { 0 } else { domain.assigned[index] };
                free.push(
                    domain.capacity[index]
                        .saturating_sub(assigned)
                        .saturating_sub(change.map_or(0, |change| change.of(name))),
                );
            }
            let alone = count_in(&free, &worker);
            let with_leader = leader.as_ref().filter(|leader| count_in(&free, leader) > 0).map(|leader| {
                free.iter_mut().zip(leader).for_each(|(free, needed)| *free -= needed);
                count_in(&free, &worker)
            });
            Room { alone, with_leader }
        };
        self.domains.iter().enumerate().map(room_in).collect()
    }
}

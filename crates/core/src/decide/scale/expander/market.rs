//! A request as numbers: the shapes of pod that wait, the groups on offer, and what growing one for some pods costs.
//!
//! A `shape` or a `group` here is a position in the [`Market`], and `waiting` says by shape how many pods have no node.

use std::cmp::Reverse;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use itertools::Itertools;
use smallvec::SmallVec;

use super::bill::{Bill, Share, millionths};
use super::{Expansion, PendingPod};
use crate::budget::{Budget, Exhausted};
use crate::decide::inventory::cards_on;
use crate::decide::scale::daemons::DaemonPods;
use crate::index::{Slot, Snapshot};
use crate::model::{Node, Settings, Text, names};

/// The slot of the new node, in the cluster that [`DaemonPods::on_new`] makes for it.
const NEW_NODE: Slot = 0;
/// What looking up one resource or label on the new node costs, in a budget's steps.
const STEPS_PER_LOOKUP: usize = 10;
/// Packing tries a pod on only this many of the latest runs of nodes, so that its time grows with the shapes alone.
const OPEN_RUNS: usize = 12;
/// The labels with which a template can say how many accelerators it has.
const GPU_COUNT_LABELS: [&str; 4] = [
    "nvidia.com/gpu.count",
    "cloud.google.com/gke-accelerator-count",
    "eks.amazonaws.com/instance-gpu-count",
    "karpenter.k8s.aws/instance-gpu-count",
];

/// An amount of each resource that any pod requests. The last two are DRA's accelerators, and pods.
type Size = SmallVec<[i64; 6]>;

pub struct Market {
    shapes: Vec<Shape>,
    pub groups: Vec<Group>,
}

/// Pending pods that are alike.
struct Shape {
    pod: Arc<PendingPod>,
    count: u32,
    size: Size,
    gpus: i64,
    cpu: f64,
    memory: f64,
}

/// The node group of one option.
pub struct Group {
    /// The shapes that it takes, largest first as the autoscaler packs them.
    pub shapes: Vec<Taken>,
    /// Set if the option leaves out some pods of a shape that it takes, which shows that the group is at its limit.
    pub max_nodes: Option<i64>,
    offered_nodes: i64,
    /// What a node has free beside its DaemonSet pods.
    room: Size,
    /// What one node costs.
    node: Bill,
}

/// A shape that a group takes.
pub struct Taken {
    pub shape: usize,
    /// How many of its pods the option lists.
    listed: u32,
    /// The weights of its preferred node affinity terms that the template meets.
    preference: i64,
}

/// One round of a scale-up.
pub struct Purchase {
    pub bill: Bill,
    /// The pods that still wait after it.
    pub waiting: Vec<u32>,
}

/// New nodes that have the same room left.
struct Run {
    room: Size,
    nodes: i64,
}

impl Market {
    pub fn new(
        cluster: &Snapshot,
        settings: &Settings,
        options: &[Expansion],
        budget: &Budget,
    ) -> Result<Self, Exhausted> {
        let mut seen = HashSet::default();
        let mut shape_of_pod = HashMap::default();
        let mut shape_by_value = HashMap::<&PendingPod, usize>::default();
        let mut counted = Vec::<(&Arc<PendingPod>, u32)>::new();
        for pod in options.iter().flat_map(|option| &option.pods).filter(|pod| seen.insert(Arc::as_ptr(pod))) {
            let shape = *shape_by_value.entry(pod).or_insert(counted.len());
            if shape == counted.len() {
                counted.push((pod, 0));
            }
            counted[shape].1 += 1;
            shape_of_pod.insert(Arc::as_ptr(pod), shape);
        }

        let resources = counted.iter().flat_map(|(pod, _)| pod.requests.keys()).unique().collect_vec();
        budget.spend(resources.len().saturating_mul(counted.len()).saturating_mul(options.len()))?;
        let shapes = counted.iter().map(|&(pod, count)| Shape::new(pod, count, &resources, cluster)).collect_vec();

        let daemons = DaemonPods::of(cluster, settings, budget);
        let are_all_priced = options.iter().all(|option| option.price.is_some());
        let mut groups = Vec::new();
        for option in options {
            let listed = option.pods.iter().map(|pod| shape_of_pod[&Arc::as_ptr(pod)]).counts();
            let new_node = daemons.on_new(option.template.clone(), budget);
            let mut group = Group::new(option, &new_node, &resources, cluster);
            group.node.price = option.price.filter(|_| are_all_priced);
            for (shape, listed) in listed.into_iter().sorted() {
                let preference = shapes[shape].preference_for(&new_node, budget)?;
                group.take(Taken { shape, listed: listed as u32, preference }, &shapes[shape]);
            }
            group.shapes.sort_by_cached_key(|taken| Reverse(shapes[taken.shape].share_of(&group.node)));
            groups.push(group);
        }
        Ok(Self { shapes, groups })
    }

    /// The option as the autoscaler offers it.
    pub fn offered_purchase(&self, group: usize) -> Purchase {
        let group = &self.groups[group];
        let mut purchase = Purchase {
            bill: group.bill_for(group.offered_nodes),
            waiting: self.shapes.iter().map(|shape| shape.count).collect(),
        };
        for taken in &group.shapes {
            self.serve(&mut purchase, taken, taken.listed);
        }
        purchase
    }

    /// The option that the autoscaler would offer in a later loop: first fit, for all the pods that the group takes.
    pub fn purchase(&self, group: usize, waiting: &[u32]) -> Purchase {
        let group = &self.groups[group];
        let mut purchase = Purchase { bill: Bill::default(), waiting: waiting.to_vec() };
        let mut runs = Vec::new();
        let mut nodes = 0;
        for taken in group.shapes.iter().filter(|taken| waiting[taken.shape] > 0) {
            let shape = &self.shapes[taken.shape];
            let mut left = shape.fill(&mut runs, waiting[taken.shape].into());
            if left > 0 {
                let per_node = shape.copies_in(&group.room).max(1);
                let needed = (left - 1) / per_node + 1;
                let added = needed.min(group.max_nodes.map_or(needed, |max| max - nodes));
                let mut new_runs = vec![Run { room: group.room.clone(), nodes: added }];
                left = shape.fill(&mut new_runs, left);
                runs.extend(new_runs.into_iter().filter(|run| run.nodes > 0));
                nodes += added;
            }
            runs.drain(..runs.len().saturating_sub(OPEN_RUNS));
            self.serve(&mut purchase, taken, waiting[taken.shape] - left as u32);
        }
        Purchase { bill: purchase.bill.plus(group.bill_for(nodes)), ..purchase }
    }

    /// The bill for leaving these pods without a node.
    pub fn unserved(&self, waiting: &[u32]) -> Bill {
        let of_gpu_pods = waiting.iter().zip(&self.shapes).filter(|(_, shape)| shape.gpus > 0);
        Bill {
            unserved_pods: waiting.iter().sum(),
            unserved_gpu_pods: of_gpu_pods.map(|(count, _)| count).sum(),
            ..Bill::default()
        }
    }

    fn serve(&self, purchase: &mut Purchase, taken: &Taken, pods: u32) {
        let shape = &self.shapes[taken.shape];
        let bill = &mut purchase.bill;
        purchase.waiting[taken.shape] -= pods;
        bill.used_gpus = bill.used_gpus.saturating_add(shape.gpus.saturating_mul(pods.into()));
        bill.preference = bill.preference.saturating_add(taken.preference.saturating_mul(pods.into()));
        bill.cpu.used += shape.cpu * f64::from(pods);
        bill.memory.used += shape.memory * f64::from(pods);
    }
}

impl Shape {
    fn new(pod: &Arc<PendingPod>, count: u32, resources: &[&Text], cluster: &Snapshot) -> Self {
        let requested = resources.iter().map(|name| pod.requests.of(name).max(0));
        Self {
            count,
            size: requested.chain([pod.claimed_gpus, 1]).collect(),
            gpus: cluster.accelerators.count(&pod.requests).saturating_add(pod.claimed_gpus),
            cpu: pod.requests.of(names::CPU) as f64,
            memory: pod.requests.of(names::MEMORY) as f64,
            pod: pod.clone(),
        }
    }

    fn preference_for(&self, new_node: &Snapshot, budget: &Budget) -> Result<i64, Exhausted> {
        let mut met = 0;
        for weighted in &self.pod.node_affinity.preferred {
            budget.spend((1 + weighted.preference.size()) * STEPS_PER_LOOKUP)?;
            if !new_node.nodes.matching_term(&weighted.preference).is_clear() {
                met += i64::from(weighted.weight);
            }
        }
        Ok(met)
    }

    /// The autoscaler's measure of a pod's size.
    fn share_of(&self, node: &Bill) -> i128 {
        millionths(self.cpu / node.cpu.bought.max(1.0) + self.memory / node.memory.bought.max(1.0))
    }

    fn copies_in(&self, room: &Size) -> i64 {
        if self.size.iter().zip(room).any(|(needed, free)| needed > free) {
            return 0;
        }
        let by_resource = self.size.iter().zip(room).filter_map(|(&needed, free)| free.checked_div(needed));
        if self.pod.keeps_apart { 1 } else { by_resource.min().unwrap_or(1) }
    }

    /// Puts up to `pods` on the runs' nodes, first fit, and returns how many are left.
    fn fill(&self, runs: &mut Vec<Run>, mut pods: i64) -> i64 {
        let after =
            |room: &Size, copies: i64| room.iter().zip(&self.size).map(|(free, each)| free - each * copies).collect();
        for position in 0..runs.len() {
            while pods > 0 && runs[position].nodes > 0 {
                let run = &mut runs[position];
                let per_node = self.copies_in(&run.room).min(pods);
                if per_node == 0 {
                    break;
                }
                let nodes = (pods / per_node).min(run.nodes);
                let filled = Run { room: after(&run.room, per_node), nodes };
                run.nodes -= nodes;
                pods -= nodes * per_node;
                runs.push(filled);
            }
        }
        runs.retain(|run| run.nodes > 0);
        pods
    }
}

impl Group {
    /// `new_node` is a cluster of one node from the option's template, with its DaemonSet pods.
    fn new(option: &Expansion, new_node: &Snapshot, resources: &[&Text], cluster: &Snapshot) -> Self {
        let allocatable = option.template.status.allocatable.amounts();
        // The autoscaler lists a pod for a resource that the template lacks only if it knows more than the template says.
        let free = |name: &str| match allocatable.get(name) {
            Some(_) => new_node.resources.get(name).free.at(NEW_NODE).max(0),
            None => i64::MAX,
        };
        let claimed = option.pods.iter().map(|pod| pod.claimed_gpus).fold(0, i64::saturating_add);
        let largest_claim = option.pods.iter().map(|pod| pod.claimed_gpus).max().unwrap_or(0);
        let fewest_devices =
            largest_claim.max(claimed.saturating_add(option.node_count - 1) / option.node_count.max(1));
        let devices = shown_devices(&option.template, cluster).max(fewest_devices);

        let bought = |name: &str| Share { bought: allocatable.of(name) as f64, used: 0.0 };
        let of_plugin = cluster.accelerators.count(&allocatable);
        Self {
            shapes: Vec::new(),
            max_nodes: None,
            offered_nodes: option.node_count,
            room: resources.iter().map(|name| free(name)).chain([devices, free(names::PODS)]).collect(),
            node: Bill {
                gpus: if of_plugin > 0 { of_plugin } else { devices },
                cpu: bought(names::CPU),
                memory: bought(names::MEMORY),
                ..Bill::default()
            },
        }
    }

    /// The autoscaler has checked every rule, but perhaps against other DaemonSets than those that will run.
    fn take(&mut self, taken: Taken, shape: &Shape) {
        if taken.listed < shape.count {
            self.max_nodes = Some(self.offered_nodes);
        }
        if shape.copies_in(&self.room) > 0 {
            self.shapes.push(taken);
        }
    }

    fn bill_for(&self, nodes: i64) -> Bill {
        let times = |share: Share| Share { bought: share.bought * nodes as f64, used: 0.0 };
        Bill {
            nodes,
            price: self.node.price.map(|price| price * nodes as f64),
            gpus: self.node.gpus.saturating_mul(nodes),
            cpu: times(self.node.cpu),
            memory: times(self.node.memory),
            ..Bill::default()
        }
    }
}

/// The autoscaler does not send a template's ResourceSlices. A label may give the number of its accelerators, or a live
/// node of the same instance type.
fn shown_devices(template: &Node, cluster: &Snapshot) -> i64 {
    let labelled = GPU_COUNT_LABELS.iter().find_map(|key| template.label(key)?.parse::<u16>().ok());
    let of_live_node = || {
        let instance_types = cluster.nodes.label_index(names::INSTANCE_TYPE);
        let alike = instance_types.members(instance_types.domain_named(template.label(names::INSTANCE_TYPE)?)?);
        let first = alike.within(cluster.nodes.all()).minimum()?;
        Some(cards_on(cluster, first).count() as i64)
    };
    labelled.map(i64::from).or_else(of_live_node).unwrap_or(0)
}

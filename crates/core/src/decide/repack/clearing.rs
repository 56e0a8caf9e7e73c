//! Chooses a node for each of the job's pods, and what must leave it. Where those pods go is not asked here.

use std::rc::Rc;

use foldhash::HashMap;
use itertools::Itertools;
use smol_str::format_smolstr;

use super::Need;
use super::mover::{Cost, Mover, Movers};
use super::opening::{self, Opening};
use crate::budget::Exhausted;
use crate::decide::{AdmittedPod, Fork, Pipeline, PodQuery, Reservation, Unanswered};
use crate::index::{NodeSet, Slot, Snapshot, intersection};
use crate::model::{PodInfo, PodInterners};

/// Once a node can be opened, only this many more are looked at for a cheaper one.
const MAX_RIVALS: usize = 64;

/// A node, and the movers whose leaving opens it.
type OpenedNode = (Slot, Vec<Rc<Mover>>);

/// The job's nodes, and the movers that make room on them.
#[derive(Clone)]
pub struct Clearing {
    pub nodes: NodeSet,
    /// Each with the node that it makes room on.
    pub movers: Vec<(Rc<Mover>, Slot)>,
}

impl Clearing {
    pub fn movers(&self) -> impl Iterator<Item = &Rc<Mover>> + Clone {
        self.movers.iter().map(|(mover, _)| mover)
    }
}

pub struct Clearer<'a> {
    query: PodQuery<'a>,
    needs: &'a [Need],
    movers: &'a Movers<'a>,
    /// By the node, and the needs of the job's pods on it, including the one to make room for.
    openings: HashMap<(Slot, Vec<usize>), Opening>,
    /// Whether a node was passed over for a reason that another choice might have avoided.
    pub has_doubts: bool,
}

impl<'a> Clearer<'a> {
    pub fn new(query: PodQuery<'a>, needs: &'a [Need], movers: &'a Movers<'a>) -> Self {
        Self { query, needs, movers, openings: HashMap::default(), has_doubts: needs.len() > 1 }
    }

    /// Gives each pod in turn a node that has room, or else the one that is cheapest to open.
    pub fn clear(&mut self, allowed: &NodeSet) -> Result<Option<Clearing>, Unanswered> {
        let mut clearing = Clearing { nodes: self.query.cluster.nodes.none(), movers: Vec::new() };
        let mut needs_on_node = HashMap::<Slot, Vec<usize>>::default();
        let mut cluster = self.query.cluster.clone();

        for (position, need) in self.needs.iter().enumerate() {
            for index in 0..need.set.required_count() {
                let mut pod = need.set.pod.clone();
                pod.metadata.name = format_smolstr!("{}[{position}.{index}]", pod.metadata.name);
                let admitted = AdmittedPod::of_pod(pod, PodQuery { cluster: &cluster, set: &need.set, ..self.query })?;
                let nodes = intersection(&need.suitable, allowed);
                let key_of = |node| {
                    let earlier = needs_on_node.get(&node).into_iter().flatten().copied();
                    (node, earlier.chain([position]).collect())
                };

                let mut fork = Fork::of(&admitted.cluster);
                let node = match node_with_room(&admitted, &nodes, &clearing.nodes) {
                    Some(node) => node,
                    None => {
                        let opened = self.cheapest_opening(&admitted, &nodes, &clearing, key_of)?;
                        let Some((node, leaving)) = opened else { return Ok(None) };
                        for pod in leaving.iter().flat_map(|mover| &mover.pods) {
                            fork.evict(&pod.key);
                        }
                        clearing.movers.extend(leaving.into_iter().map(|mover| (mover, node)));
                        node
                    }
                };

                let Some(reservation) = reserve(&admitted, fork.snapshot(), node) else {
                    self.has_doubts = true;
                    return Ok(None);
                };
                fork.bind(PodInfo::new(admitted.pod, &mut PodInterners::default()), node, reservation);
                cluster = fork.into_snapshot();
                clearing.nodes.insert(node);
                needs_on_node.entry(node).or_default().push(position);
            }
        }
        Ok(Some(clearing))
    }

    fn cheapest_opening(
        &mut self,
        admitted: &AdmittedPod<'_>,
        nodes: &NodeSet,
        so_far: &Clearing,
        key_of: impl Fn(Slot) -> (Slot, Vec<usize>),
    ) -> Result<Option<OpenedNode>, Exhausted> {
        let movers = self.movers;
        cheapest_opening(admitted, nodes, |node| {
            let opening = match self.openings.get(&key_of(node)) {
                Some(known) => known.clone(),
                None => opening::find(admitted, node, movers)?,
            };
            self.openings.insert(key_of(node), opening.clone());
            let Opening::Found(mut leaving) = opening else {
                self.has_doubts |= matches!(opening, Opening::NotFound);
                return Ok(None);
            };
            // A gang may have left already, to open another node.
            leaving.retain(|mover| admitted.cluster.pod(mover.key()).is_some());
            let is_allowed = movers.allow(so_far.movers().chain(&leaving));
            self.has_doubts |= !is_allowed;
            Ok(is_allowed.then_some(leaving))
        })
    }
}

/// Asks `open` about the nodes that lack fewest GPUs, until no later one can be cheaper.
pub fn cheapest_opening(
    admitted: &AdmittedPod<'_>,
    nodes: &NodeSet,
    mut open: impl FnMut(Slot) -> Result<Option<Vec<Rc<Mover>>>, Exhausted>,
) -> Result<Option<OpenedNode>, Exhausted> {
    admitted.cycle().budget.spend(10 * nodes.count_ones(..))?;
    let mut cheapest: Option<OpenedNode> = None;
    let mut rivals = 0;
    for (missing_gpus, node) in opening::nearest_first(&admitted.pod.spec.requests(), &admitted.cluster, nodes) {
        let to_beat = cheapest.as_ref().map(|(_, leaving)| Cost::of(leaving));
        rivals += usize::from(to_beat.is_some());
        if rivals > MAX_RIVALS || to_beat.is_some_and(|cost| cost <= Cost { gpus: missing_gpus, pods: 1 }) {
            break;
        }
        if let Some(leaving) = open(node)?
            && to_beat.is_none_or(|cost| Cost::of(&leaving) < cost)
        {
            cheapest = Some((node, leaving));
        }
    }
    Ok(cheapest)
}

/// Prefers a node that the job has already, and then the one with fewest GPUs to spare, to leave room for the movers.
fn node_with_room(admitted: &AdmittedPod<'_>, nodes: &NodeSet, taken: &NodeSet) -> Option<Slot> {
    let cluster = &*admitted.cluster;
    let feasible = Pipeline::new(&admitted.cycle(), nodes).feasible();
    let gpus = cluster.resources.offered().filter(|(name, _)| cluster.accelerators.is_gpu(name)).collect_vec();
    let free_gpus = |node| gpus.iter().map(|(_, resource)| resource.free.at(node)).fold(0, i64::saturating_add);
    cluster.nodes.in_order(&feasible).min_by_key(|&node| (!taken.contains(node), free_gpus(node)))
}

/// `None` if the pod does not fit on the node.
fn reserve(admitted: &AdmittedPod<'_>, cluster: &Snapshot, node: Slot) -> Option<Reservation> {
    let cycle = admitted.cycle_for(cluster, &admitted.pod);
    let pipeline = Pipeline::new(&cycle, &cluster.nodes.set_of([node]));
    pipeline.feasible().contains(node).then(|| Reservation::on(node, &pipeline, &admitted.pod.metadata.name))
}

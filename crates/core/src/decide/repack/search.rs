//! Tries clearings, cheapest first. One that fails leads to those that avoid one of its nodes, and to a chain in which
//! another move makes room for the pod that was stranded.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashSet;
use itertools::Itertools;

use super::clearing::{Clearer, Clearing, cheapest_opening};
use super::mover::{Cost, Mover, Movers};
use super::opening::{self, Opening};
use super::rehearsal::{Rehearsal, Rehearsed, with_replacement};
use super::{Need, NoPlanReason, RepackPlan};
use crate::decide::place::JobQuery;
use crate::decide::{Pipeline, Unanswered};
use crate::index::{NodeSet, difference};
use crate::model::{Key, PodInfo, Text, names};
use crate::rules::WarningLog;

/// With this many candidates waiting, the second half of the cycles is kept for rehearsing them.
const ENOUGH_CANDIDATES: usize = 32;
/// How many orders of its movers a clearing is tried in.
const MAX_ORDERS: usize = 6;
/// How many movers one plan may add to make room for others.
const MAX_CHAINED: usize = 3;
/// A plan that is not proven for every tie is kept in reserve for this many more candidates.
const CANDIDATES_AFTER_UNPROVEN: usize = 3;

/// A plan that has yet to be rehearsed.
#[derive(Clone)]
struct Candidate {
    /// The nodes that the clearing was chosen among.
    allowed: NodeSet,
    clearing: Clearing,
    /// These go first, and make room for the clearing's movers.
    chained: Vec<Rc<Mover>>,
}

impl Candidate {
    fn movers(&self) -> impl Iterator<Item = &Rc<Mover>> + Clone {
        self.chained.iter().chain(self.clearing.movers())
    }
}

/// A mover whose replacement got no node.
type Stranded = (Rc<Mover>, Arc<PodInfo>);

pub struct Search<'a> {
    job: &'a JobQuery<'a>,
    movers: &'a Movers<'a>,
    clearer: Clearer<'a>,
    warning_log: &'a WarningLog,
    /// By cost, and then by when each was found.
    queue: BTreeMap<(Cost, usize), Candidate>,
    seen: HashSet<(NodeSet, Vec<Key>)>,
    cycles: usize,
    max_cycles: usize,
}

impl<'a> Search<'a> {
    pub fn new(
        job: &'a JobQuery<'a>,
        needs: &'a [Need],
        movers: &'a Movers<'a>,
        max_cycles: usize,
        warning_log: &'a WarningLog,
    ) -> Self {
        let clearer = Clearer::new(job.query, needs, movers);
        Self {
            job,
            movers,
            clearer,
            warning_log,
            queue: BTreeMap::new(),
            seen: HashSet::default(),
            cycles: 0,
            max_cycles,
        }
    }

    pub fn run(&mut self) -> Result<Result<RepackPlan, NoPlanReason>, Unanswered> {
        let domains = self.domains();
        for domain in &domains {
            self.enqueue_among(domain.clone())?;
        }
        if self.queue.is_empty() && !self.clearer.has_doubts && domains.len() == 1 {
            return Ok(Err(NoPlanReason::Pinned));
        }

        let mut unproven = None;
        let mut candidates_left = usize::MAX;
        while candidates_left > 0
            && let Some((_, candidate)) = self.queue.pop_first()
        {
            candidates_left -= 1;
            match self.rehearse(&candidate)? {
                Ok(plan) if plan.holds_for_all_ties => return Ok(Ok(plan)),
                Ok(plan) => {
                    unproven.get_or_insert(plan);
                    candidates_left = candidates_left.min(CANDIDATES_AFTER_UNPROVEN);
                }
                Err(stranded) => self.enqueue_alternatives(&candidate, stranded)?,
            }
            if self.cycles >= self.max_cycles {
                break;
            }
        }
        Ok(unproven.ok_or(NoPlanReason::SearchRanOut))
    }

    /// The sets of nodes that the job may be confined to: each domain of the level that it requires, or all nodes.
    fn domains(&self) -> Vec<NodeSet> {
        let nodes = &self.job.query.cluster.nodes;
        let annotated = || self.job.sets.iter().find_map(|set| set.pod.metadata.kueue_annotation("required-topology"));
        let Some(level): Option<&Text> = self.job.topology.required.as_ref().or_else(annotated) else {
            return vec![nodes.all().clone()];
        };
        let label = nodes.label_index(level);
        label.values().sorted().map(|(_, domain)| label.members(domain).within(nodes.all())).collect()
    }

    fn enqueue_among(&mut self, allowed: NodeSet) -> Result<(), Unanswered> {
        let cycles_for_clearing =
            if self.queue.len() < ENOUGH_CANDIDATES { self.max_cycles } else { self.max_cycles / 2 };
        if self.cycles + self.job.pod_count() as usize > cycles_for_clearing {
            self.clearer.has_doubts = true;
            return Ok(());
        }
        self.cycles += self.job.pod_count() as usize;
        if let Some(clearing) = self.clearer.clear(&allowed)? {
            self.enqueue(Candidate { allowed, clearing, chained: Vec::new() });
        }
        Ok(())
    }

    fn enqueue(&mut self, candidate: Candidate) {
        let keys = candidate.movers().map(|mover| mover.key().clone()).sorted().collect();
        if self.seen.insert((candidate.clearing.nodes.clone(), keys)) {
            self.queue.insert((Cost::of(candidate.movers()), self.seen.len()), candidate);
        }
    }

    /// Tries the largest movers first. One that is stranded goes to the front for the next try.
    fn rehearse(&mut self, candidate: &Candidate) -> Result<Result<RepackPlan, Option<Stranded>>, Unanswered> {
        let size = |mover: &Rc<Mover>| Reverse((mover.gpus, mover.pods[0].shared.requests.of(names::CPU)));
        let own_movers = candidate.clearing.movers().cloned().sorted_by_key(size);
        let mut order = candidate.chained.iter().cloned().chain(own_movers).collect_vec();
        let front = candidate.chained.len();
        let cordon = &candidate.clearing.nodes;

        let mut stranded = None;
        for _ in 0..MAX_ORDERS {
            let mut rehearsal = Rehearsal::new(self.job, cordon, &order, self.warning_log);
            let rehearsed = rehearsal.run()?;
            self.cycles += rehearsal.cycles;
            match rehearsed {
                Rehearsed::Holds { moves, cluster, for_all_ties } => {
                    // A node that is cordoned already must stay so, and only a job that tolerates that can be on one.
                    let closed = difference(cordon, &cluster.nodes.cordoned().within(cordon));
                    let cordon = cluster.nodes.in_order(&closed).collect();
                    return Ok(Ok(RepackPlan { cordon, moves, holds_for_all_ties: for_all_ties, cluster: *cluster }));
                }
                Rehearsed::JobDoesNotFit => break,
                Rehearsed::Stranded { mover, replacement } => {
                    stranded = Some((order[mover].clone(), replacement));
                    if mover <= front {
                        break;
                    }
                    order[front..=mover].rotate_right(1);
                }
            }
        }
        Ok(Err(stranded))
    }

    fn enqueue_alternatives(&mut self, failed: &Candidate, stranded: Option<Stranded>) -> Result<(), Unanswered> {
        let mut hopeless_node = None;
        if let Some((mover, replacement)) = stranded {
            self.movers.note_no_room(&mover);
            let has_any_node = self.enqueue_chain(failed, &replacement)?;
            let its_node = failed.clearing.movers.iter().find(|(other, _)| Rc::ptr_eq(other, &mover));
            hopeless_node = its_node.filter(|_| !has_any_node).map(|&(_, node)| node);
        }
        if !failed.chained.is_empty() {
            return Ok(());
        }

        let opened = failed.clearing.movers.iter().map(|&(_, node)| node).unique();
        for node in opened.filter(|&node| hopeless_node.is_none_or(|hopeless| hopeless == node)) {
            let mut allowed = failed.allowed.clone();
            allowed.remove(node);
            self.enqueue_among(allowed)?;
        }
        Ok(())
    }

    /// Adds the cheapest moves that open one more node to the replacement. Returns whether any node of the cluster takes
    /// it as things are, but for the one that it comes from.
    fn enqueue_chain(&mut self, failed: &Candidate, replacement: &Arc<PodInfo>) -> Result<bool, Unanswered> {
        self.cycles += 1;
        let cluster = self.job.query.cluster;
        let movers = self.movers;
        let (has_any_node, opened) =
            with_replacement(replacement, self.job.query, &cluster.nodes.none(), |admitted| {
                let feasible = Pipeline::new(&admitted.cycle(), &admitted.candidates).feasible();
                let vacated = admitted.cluster.vacated();
                let mut donors =
                    Pipeline::new(&admitted.cycle_for(&vacated, &admitted.pod), &admitted.candidates).feasible();
                donors.difference_with(&feasible);
                donors.difference_with(&failed.clearing.nodes);

                let is_new = |mover: &Rc<Mover>| failed.movers().all(|planned| !Rc::ptr_eq(planned, mover));
                let opened = cheapest_opening(admitted, &donors, |node| {
                    let Opening::Found(leaving) = opening::find(admitted, node, movers)? else { return Ok(None) };
                    Ok((leaving.iter().all(is_new) && movers.allow(failed.movers().chain(&leaving))).then_some(leaving))
                });
                (!feasible.is_clear(), opened)
            })?;

        if let Some((_, leaving)) = opened?
            && failed.chained.len() + leaving.len() <= MAX_CHAINED
        {
            let chained = leaving.into_iter().chain(failed.chained.iter().cloned()).collect();
            self.enqueue(Candidate { chained, ..failed.clone() });
        }
        Ok(has_any_node)
    }
}

//! The smallest changes that make a pod fit. None is offered until deciding again has proven it.
//!
//! Each attempt aims at one node: it answers every blocker of that node with a remedy, decides again, and goes on while
//! the remedies uncover new blockers.

mod cluster;
mod devices;
mod requests;
mod step;
mod workload;

use std::borrow::Cow;
use std::cmp::Reverse;

use itertools::Itertools;
use serde_json::Value;

use self::step::{CostedStep, Remedy, cost};
pub use self::step::{FixStep, PodTermKind};
use super::closest::AlikeNodes;
use crate::decide::{AdmittedPod, Blocker, Diagnosis, Fork, GpuSlices, Pipeline, PodQuery, scale};
use crate::index::{Slot, Snapshot};
use crate::manifest::{Workload, text};
use crate::rules::{Cause, Cycle, Detail, DeviceShortfall};

const MAX_FIXES: usize = 4;
/// Each proof is one more decision, so this bounds the time.
const MAX_PROOFS: usize = 24;
/// How many times one attempt may find new blockers and remedy them.
const MAX_ROUNDS: usize = 5;
/// How many groups of alike nodes are aimed at.
const MAX_GROUPS: usize = 40;
/// A node with more blockers than this is not aimed at, since nobody would follow so long a fix.
const MAX_BLOCKERS: usize = 32;

/// Steps that together make the pod fit.
pub struct Fix {
    pub steps: Vec<FixStep>,
    /// How many nodes the pod then fits on.
    pub opens: usize,
    /// The changed manifest. It is set only for a fix that leaves the cluster alone.
    pub manifest: Option<String>,
    /// The steps to the workload, as a JSON Patch.
    pub patch: Option<String>,
    /// The workload and the cluster once the steps are taken.
    pub(in crate::decide) workload: Workload,
    pub(in crate::decide) cluster: Snapshot,
}

/// What an attempt may change.
#[derive(Clone, Copy, PartialEq)]
enum Scope {
    Workload,
    Cluster,
    /// The workload where a blocker is its own doing, and the cluster where it is a lack of room.
    Both,
}

/// The node that an attempt tries to open, and what it may change to do so.
#[derive(Clone, Copy)]
struct Aim {
    node: Slot,
    scope: Scope,
}

/// The pod's spec and the cluster, as an attempt has changed them so far.
struct Draft<'a> {
    spec: Value,
    /// The workload with the changes to its other documents, and with its spec as it was written.
    workload: Cow<'a, Workload>,
    fork: Fork,
    steps: Vec<CostedStep>,
}

/// A draft with which the pod fits.
struct ProvenFix {
    steps: Vec<CostedStep>,
    opens: usize,
    workload: Workload,
    cluster: Snapshot,
}

struct FixSearch<'a> {
    query: PodQuery<'a>,
    proofs_left: usize,
    /// The steps of each first round so far, so that none is proven twice.
    tried: Vec<Vec<CostedStep>>,
    found: Vec<ProvenFix>,
}

/// The best few fixes for a pod that fits nowhere. `groups` are its failing nodes, the nearest to fitting first.
pub fn find(query: PodQuery<'_>, diagnosis: &Diagnosis<'_>, groups: &[AlikeNodes]) -> Vec<Fix> {
    let mut search = FixSearch { query, proofs_left: MAX_PROOFS, tried: Vec::new(), found: Vec::new() };
    if diagnosis.pipeline.skips_scheduler() {
        let mut draft = search.draft();
        draft.steps.extend(workload::drop_node_name(&mut draft.spec));
        search.prove(draft, None);
    }

    let mut blockers_by_group = Vec::new();
    for (scope, wanted_fixes) in [(Scope::Workload, 3), (Scope::Cluster, 2), (Scope::Both, 1)] {
        let goal = search.found.len() + wanted_fixes;
        let proofs_kept_for_later = if scope == Scope::Workload { MAX_PROOFS / 3 } else { 0 };
        for (index, group) in groups.iter().take(MAX_GROUPS).enumerate() {
            if search.found.len() >= goal
                || search.proofs_left <= proofs_kept_for_later
                || query.budget.check().is_err()
            {
                break;
            }
            if blockers_by_group.len() == index {
                blockers_by_group.push(diagnosis.blockers(group.closest));
            }
            search.attempt(Aim { node: group.closest, scope }, &blockers_by_group[index], diagnosis.pipeline.cycle);
        }
    }
    search.try_adding_nodes();
    search.best()
}

impl Draft<'_> {
    /// Adds a step for each blocker. Returns false if one has no remedy within the aim's scope, or no step is new.
    fn remedy_all(&mut self, aim: Aim, blockers: &[Blocker], cycle: &Cycle<'_>) -> bool {
        if blockers.len() > MAX_BLOCKERS {
            return false;
        }
        let earlier_steps = self.steps.len();
        // Pod affinity terms fail together, and one fewer may be enough.
        let are_affinity_terms = |a: &&Blocker, b: &&Blocker| a.cause == Cause::PodAffinity && b.cause == a.cause;
        // The last goes first, so that removing an entry from a list does not move those that earlier blockers point to.
        for blocker in blockers.iter().rev().dedup_by(are_affinity_terms) {
            match self.remedy(aim, blocker, cycle) {
                Remedy::Impossible => return false,
                Remedy::Step(step) if !self.steps.contains(&step) => self.steps.push(step),
                Remedy::Step(_) | Remedy::AlreadyDone => {}
            }
        }
        self.steps[earlier_steps..].reverse();
        self.steps.len() > earlier_steps
    }

    fn remedy(&mut self, Aim { node, scope }: Aim, blocker: &Blocker, cycle: &Cycle<'_>) -> Remedy {
        let may_change_workload = scope == Scope::Workload || scope == Scope::Both && !blocker.cause.is_transient();
        if may_change_workload && let Some(step) = workload::remedy(&mut self.spec, &blocker.detail, node, cycle) {
            let is_for_label = matches!(blocker.detail, Detail::Label { .. });
            let gets_slices = is_for_label && GpuSlices::among(&cycle.nodes().set_of([node]), cycle).is_some();
            let surcharge = if gets_slices { cost::SETTLE_FOR_SLICES } else { 0 };
            return Remedy::Step(CostedStep { cost: step.cost + surcharge, ..step });
        }
        if may_change_workload
            && let Detail::Devices(shortfall) = &blocker.detail
            && let Some(step) = devices::tolerate_in_manifest(&mut self.workload, shortfall)
        {
            return Remedy::Step(step);
        }
        if scope == Scope::Workload {
            return Remedy::Impossible;
        }
        match &blocker.detail {
            Detail::Devices(shortfall) => {
                self.remedy_devices(node, &blocker.cause, shortfall, cycle).map_or(Remedy::Impossible, Remedy::Step)
            }
            detail => cluster::remedy(&mut self.fork, detail, node),
        }
    }

    /// Changes the cluster so that the node comes nearer to meeting a request for devices.
    fn remedy_devices(
        &mut self,
        node: Slot,
        cause: &Cause,
        shortfall: &DeviceShortfall,
        cycle: &Cycle<'_>,
    ) -> Option<CostedStep> {
        if cause.is_transient() {
            return devices::free_devices(&mut self.fork, shortfall, node, cycle);
        }
        devices::tolerate_in_cluster(&mut self.fork, shortfall, cycle)
            .or_else(|| devices::remove_taint(&mut self.fork, shortfall, node))
    }
}

impl<'a> FixSearch<'a> {
    fn draft(&self) -> Draft<'a> {
        let PodQuery { cluster, workload, set, .. } = self.query;
        Draft {
            spec: workload.written_spec(set),
            workload: Cow::Borrowed(workload),
            fork: Fork::of(cluster),
            steps: Vec::new(),
        }
    }

    fn attempt(&mut self, aim: Aim, blockers: &[Blocker], cycle: &Cycle<'_>) {
        let mut draft = self.draft();
        if !draft.remedy_all(aim, blockers, cycle) {
            return;
        }
        let is_new = !self.tried.contains(&draft.steps) && !self.found.iter().any(|fix| fix.outdoes(&draft.steps));
        if is_new {
            self.tried.push(draft.steps.clone());
            self.prove(draft, Some(aim));
        }
    }

    fn try_adding_nodes(&mut self) {
        let Some(addition) = scale::simplest_addition(self.query) else { return };
        let step = FixStep::AddNodes { group: addition.group, count: addition.count };
        let steps = vec![step.costing(cost::ADD_NODES)];
        let workload = self.query.workload.clone();
        self.found.push(ProvenFix { steps, opens: addition.opens, workload, cluster: addition.cluster });
    }

    /// Decides again with the draft's changes. With an `aim`, it goes on to remedy whatever still blocks that node.
    fn prove(&mut self, mut draft: Draft<'_>, aim: Option<Aim>) {
        for _ in 0..MAX_ROUNDS {
            if self.proofs_left == 0 || self.query.budget.check().is_err() {
                return;
            }
            self.proofs_left -= 1;

            // A remedy can make the spec invalid, and then it is no fix.
            let Ok(workload) = draft.workload.with_spec(self.query.set, draft.spec.clone()) else { return };
            let Some(set) = workload.pod_sets.iter().find(|set| set.name == self.query.set.name) else { return };
            let cluster = draft.fork.snapshot().clone();
            let query = PodQuery { cluster: &cluster, workload: &workload, set, ..self.query };
            let Ok(admitted) = AdmittedPod::new(query) else { return };

            let cycle = admitted.cycle();
            let opens = Pipeline::new(&cycle, &admitted.candidates).feasible().count_ones(..);
            if opens > 0 {
                self.found.push(ProvenFix {
                    steps: draft.steps,
                    opens,
                    workload: workload.clone(),
                    cluster: cluster.clone(),
                });
                return;
            }
            let Some(aim) = aim else { return };
            let on_aimed_node = Pipeline::new(&cycle, &cluster.nodes.set_of([aim.node]));
            if !draft.remedy_all(aim, &Diagnosis::new(&on_aimed_node).blockers(aim.node), &cycle) {
                return;
            }
        }
    }

    fn best(self) -> Vec<Fix> {
        let mut ranked = Vec::<ProvenFix>::new();
        for fix in self.found.into_iter().sorted_by_key(|fix| (total_cost(&fix.steps), Reverse(fix.opens))) {
            if !ranked.iter().any(|better| better.outdoes(&fix.steps)) {
                ranked.push(fix);
            }
        }
        // Whoever asks can change the workload, and perhaps not the cluster: keep one fix that they can apply.
        if let Some(first_of_workload) = ranked.iter().position(|fix| !fix.changes_cluster())
            && first_of_workload >= MAX_FIXES
        {
            ranked.swap(first_of_workload, MAX_FIXES - 1);
        }
        ranked.into_iter().take(MAX_FIXES).map(|fix| fix.into_fix(self.query)).collect()
    }
}

fn total_cost(steps: &[CostedStep]) -> u32 {
    steps.iter().map(|step| step.cost).sum()
}

impl ProvenFix {
    /// Whether `others` do all that this fix does, and stray at least as far from what the user meant.
    fn outdoes(&self, others: &[CostedStep]) -> bool {
        let is_among_others = |own: &CostedStep| others.iter().any(|other| other.step.is_variant_of(&own.step));
        self.steps.iter().all(is_among_others) && total_cost(&self.steps) <= total_cost(others)
    }

    fn changes_cluster(&self) -> bool {
        self.steps.iter().any(|costed| costed.step.changes_cluster())
    }

    fn into_fix(self, query: PodQuery<'_>) -> Fix {
        let steps = self.steps.into_iter().map(|costed| costed.step).collect();
        Fix { opens: self.opens, ..Fix::new(steps, query.workload, self.workload, self.cluster) }
    }
}

impl Fix {
    /// The steps turn the workload from `before` into `workload`, and leave the cluster as `cluster`.
    pub(in crate::decide) fn new(
        steps: Vec<FixStep>,
        before: &Workload,
        workload: Workload,
        cluster: Snapshot,
    ) -> Self {
        let all = workload.written.documents();
        let (documents, stored) = all.split_at(all.len() - workload.stored_documents);
        // An excerpt is not whole, so a change to one cannot be handed back.
        let is_writable = !workload.is_excerpt && before.written.documents().ends_with(stored);
        let pairs = before.written.documents().iter().zip(documents);
        let changed = pairs.filter(|(old, new)| old != new && is_writable).collect_vec();

        // A patch is of the one document that holds the pods, so it cannot hold a change to a claim.
        let changes_claim = |step: &FixStep| matches!(step, FixStep::TolerateDeviceTaint { is_in_manifest: true, .. });
        let patch = match changed[..] {
            [(old, new)] if !steps.iter().any(changes_claim) => Some(json_patch::diff(old, new).to_string()),
            _ => None,
        };
        let is_whole_fix = !changed.is_empty() && !steps.iter().any(FixStep::changes_cluster);
        let manifest = is_whole_fix.then(|| text::write(documents, workload.is_json));
        Self { steps, opens: 0, manifest, patch, workload, cluster }
    }
}

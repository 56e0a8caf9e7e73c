//! The smallest changes that make a pod fit. None is offered until deciding again has proven it.
//!
//! Each attempt aims at one node: it answers every blocker of that node with a remedy, decides again, and goes on while
//! the remedies uncover new blockers.

mod cluster;
mod requests;
mod workload;

use itertools::Itertools;
use serde_json::Value;

use super::closest::Group;
use crate::decide::{AdmittedPod, Blocker, Diagnosis, Pipeline, PodQuery, scale};
use crate::index::{Slot, Snapshot};
use crate::manifest::{Workload, text};
use crate::rules::{Cause, Cycle};

const MAX_FIXES: usize = 4;
/// Bounds the time: each is one more decision.
const MAX_PROOFS: usize = 24;
const MAX_ROUNDS: usize = 5;
const MAX_GROUPS: usize = 40;

pub struct Fix {
    pub steps: Vec<Step>,
    pub opens: usize,
    /// Only for a fix that leaves the cluster alone.
    pub manifest: Option<String>,
    pub patch: Option<String>,
}

#[derive(Clone, PartialEq)]
pub struct Step {
    pub description: String,
    pub changes_cluster: bool,
    pub command: Option<String>,
    cost: u32,
    /// Steps that differ only in how far they go share a topic.
    topic: String,
}

/// How far a step strays from what the user meant.
mod cost {
    pub const CORRECT: u32 = 10;
    pub const TOLERATE: u32 = 20;
    pub const RELAX: u32 = 45;
    pub const FREE_ROOM: u32 = 40;
    pub const UNCORDON: u32 = 50;
    pub const ADD_NODES: u32 = 48;
    /// To which up to 40 is added, by how much of the request is given up.
    pub const ASK_LESS: u32 = 50;
    pub const RECONFIGURE_NODE: u32 = 95;
}

impl Step {
    fn new(cost: u32, description: String) -> Self {
        Self { topic: description.clone(), description, changes_cluster: false, command: None, cost }
    }

    fn about(self, topic: String) -> Self {
        Self { topic, ..self }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Means {
    Workload,
    Cluster,
    /// The workload where a blocker is its own doing, and the cluster where it is a lack of room.
    Both,
}

/// The workload and the cluster, as an attempt has changed them so far.
struct Draft {
    spec: Value,
    cluster: Snapshot,
    steps: Vec<Step>,
}

struct Proven {
    steps: Vec<Step>,
    opens: usize,
    workload: Workload,
}

struct Search<'a> {
    query: PodQuery<'a>,
    proofs_left: usize,
    /// Steps that have been tried as a first round.
    tried: Vec<Vec<Step>>,
    found: Vec<Proven>,
}

pub fn find(query: PodQuery<'_>, diagnosis: &Diagnosis<'_>, groups: &[Group]) -> Vec<Fix> {
    let mut search = Search { query, proofs_left: MAX_PROOFS, tried: Vec::new(), found: Vec::new() };
    if diagnosis.pipeline.skips_scheduler() {
        let mut draft = search.draft();
        draft.steps.extend(workload::drop_node_name(&mut draft.spec));
        search.prove(draft, None);
    }
    let mut targets = Vec::new();
    for (means, enough) in [(Means::Workload, 3), (Means::Cluster, 2), (Means::Both, 1)] {
        let goal = search.found.len() + enough;
        // Leaves some proofs for the other means.
        let reserve = if means == Means::Workload { MAX_PROOFS / 3 } else { 0 };
        for (at, group) in groups.iter().take(MAX_GROUPS).enumerate() {
            if search.found.len() >= goal || search.proofs_left <= reserve {
                break;
            }
            if targets.len() == at {
                targets.push(diagnosis.blockers(group.closest));
            }
            search.attempt(means, group.closest, &targets[at], diagnosis.pipeline.cycle);
        }
    }
    search.add_nodes();
    search.best()
}

impl Draft {
    /// False if some blocker has no remedy by these means.
    fn remedy(&mut self, means: Means, node: Slot, blockers: &[Blocker], cycle: &Cycle<'_>) -> bool {
        let before = self.steps.len();
        // Last first, so that removing an entry from a list does not move those that earlier blockers point to.
        // Affinity terms fail together, and one fewer may be enough.
        let are_companions = |a: &&Blocker, b: &&Blocker| a.cause == Cause::PodAffinity && b.cause == a.cause;
        for blocker in blockers.iter().rev().dedup_by(are_companions) {
            let by_workload = means == Means::Workload || means == Means::Both && !blocker.cause.is_transient();
            let step = by_workload.then(|| workload::remedy(&mut self.spec, &blocker.detail, node, cycle)).flatten();
            let step = step.map(Some).or_else(|| {
                (means != Means::Workload)
                    .then(|| cluster::remedy(&mut self.cluster, &blocker.detail, node, &cycle.warning_log.visibility))?
            });
            let Some(step) = step else { return false };
            self.steps.extend(step.filter(|step| !self.steps.contains(step)));
        }
        self.steps[before..].reverse();
        self.steps.len() > before
    }
}

impl Search<'_> {
    fn draft(&self) -> Draft {
        let PodQuery { cluster, workload, set, .. } = self.query;
        Draft { spec: workload.written_spec(set), cluster: cluster.clone(), steps: Vec::new() }
    }

    fn attempt(&mut self, means: Means, node: Slot, blockers: &[Blocker], cycle: &Cycle<'_>) {
        let mut draft = self.draft();

        if draft.remedy(means, node, blockers, cycle)
            && !self.tried.contains(&draft.steps)
            && !self.found.iter().any(|it| it.outdoes(&draft.steps))
        {
            self.tried.push(draft.steps.clone());
            self.prove(draft, Some((means, node)));
        }
    }

    fn add_nodes(&mut self) {
        let Some((group, count, opens)) = scale::simplest_addition(self.query) else { return };
        let description = format!("Add {count} node{} to group {group}", if count == 1 { "" } else { "s" });
        let steps = vec![Step { changes_cluster: true, ..Step::new(cost::ADD_NODES, description) }];
        self.found.push(Proven { steps, opens, workload: self.query.workload.clone() });
    }

    /// With an `aim`, goes on to remedy whatever still blocks that node.
    fn prove(&mut self, mut draft: Draft, aim: Option<(Means, Slot)>) -> Option<()> {
        let PodQuery { workload: original, set, .. } = self.query;
        for _ in 0..MAX_ROUNDS {
            self.proofs_left = self.proofs_left.checked_sub(1)?;
            let (workload, cluster) = (original.with_spec(set, draft.spec.clone()).ok()?, draft.cluster.clone());
            let set = workload.pod_sets.iter().find(|it| it.name == set.name)?;
            let admitted =
                AdmittedPod::new(PodQuery { cluster: &cluster, workload: &workload, set, ..self.query }).ok()?;
            let cycle = admitted.cycle();
            let opens = Pipeline::new(&cycle, &admitted.candidates).feasible().count_ones(..);
            if opens > 0 {
                self.found.push(Proven { steps: draft.steps, opens, workload: workload.clone() });
                break;
            }
            let (means, node) = aim?;
            let pipeline = Pipeline::new(&cycle, &cluster.nodes.set_of([node]));
            draft.remedy(means, node, &Diagnosis::new(&pipeline).blockers(node), &cycle).then_some(())?;
        }
        Some(())
    }

    fn best(self) -> Vec<Fix> {
        let price = |it: &Proven| (total_cost(&it.steps), std::cmp::Reverse(it.opens));
        let mut ranked = Vec::<Proven>::new();
        for fix in self.found.into_iter().sorted_by_key(price) {
            if !ranked.iter().any(|better| better.outdoes(&fix.steps)) {
                ranked.push(fix);
            }
        }
        // Whoever asks can change the workload, and perhaps not the cluster: keep one fix that they can apply.
        if let Some(at) = ranked.iter().position(|it| !it.changes_cluster()).filter(|&at| at >= MAX_FIXES) {
            ranked.swap(at, MAX_FIXES - 1);
        }
        ranked.into_iter().take(MAX_FIXES).map(|proven| proven.into_fix(self.query)).collect()
    }
}

fn total_cost(steps: &[Step]) -> u32 {
    steps.iter().map(|step| step.cost).sum()
}

impl Proven {
    /// Whether `steps` do all that this fix does, and stray at least as far.
    fn outdoes(&self, steps: &[Step]) -> bool {
        let is_among = |own: &Step| steps.iter().any(|step| step.topic == own.topic);
        self.steps.iter().all(is_among) && total_cost(&self.steps) <= total_cost(steps)
    }

    fn changes_cluster(&self) -> bool {
        self.steps.iter().any(|step| step.changes_cluster)
    }

    fn into_fix(self, PodQuery { workload: original, set, .. }: PodQuery<'_>) -> Fix {
        let Workload { written, is_json, is_excerpt, .. } = &self.workload;
        let documents = written.documents();
        let is_edited = !is_excerpt && self.steps.iter().any(|step| !step.changes_cluster);
        Fix {
            manifest: (is_edited && !self.changes_cluster()).then(|| text::write(documents, *is_json)),
            patch: is_edited.then(|| {
                json_patch::diff(&original.written.documents()[set.document], &documents[set.document]).to_string()
            }),
            steps: self.steps,
            opens: self.opens,
        }
    }
}

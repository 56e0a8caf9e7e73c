//! A job as it is asked about, and as it is prepared for placing.

use std::cell::Cell;
use std::cmp::Reverse;

use itertools::Itertools;

use super::MAX_PODS;
use super::locality::{self, Group, Locality};
use super::member::Member;
use crate::cancellation::{Cancellation, Cancelled};
use crate::decide::Unanswered;
use crate::decide::{AdmittedPod, PodQuery};
use crate::index::{Nodes, Snapshot};
use crate::manifest::{Invalid, PodSet, Workload};
use crate::model::Warning;

pub struct Job<'a> {
    /// Its `set` is ignored.
    pub query: PodQuery<'a>,
    /// Never empty.
    pub sets: &'a [PodSet],
    /// Takes the place of Kueue's annotations on the sets that it covers.
    pub locality: &'a Locality,
    /// Its place in a queue, which keeps its pods apart from their namesakes in other jobs.
    pub position: usize,
}

impl<'a> Job<'a> {
    pub fn pod_count(&self) -> u64 {
        self.sets.iter().map(|set| u64::from(set.count)).sum()
    }

    pub fn check_size(pods: u64) -> Result<(), Invalid> {
        if pods > MAX_PODS.into() {
            let message = format_args!("has {pods} pods, and the limit for one request is {MAX_PODS}");
            return Err(Invalid::new("workload", message));
        }
        Ok(())
    }

    pub(super) fn prepare<R>(
        &self,
        cancellation: &Cancellation,
        work: impl FnOnce(Gang<'_>) -> Result<R, Cancelled>,
    ) -> Result<R, Unanswered> {
        Self::check_size(self.pod_count())?;
        let first = AdmittedPod::new(PodQuery { set: &self.sets[0], ..self.query })?;
        // The first has created the manifest's other objects, and has its warnings.
        let (cluster, workload, mut rest) = (&*first.cluster, &Workload::default(), Vec::new());
        for set in &self.sets[1..] {
            cancellation.check()?;
            rest.push(AdmittedPod::new(PodQuery { cluster, workload, set, ..self.query })?);
        }
        let admitted_pods = [&first].into_iter().chain(&rest);
        let members =
            self.sets.iter().zip(admitted_pods).map(|(set, it)| Member::new(set, it, self.position)).collect_vec();
        let mut groups = locality::groups(self, &members, &cluster.nodes)?;
        groups.iter_mut().for_each(|group| group.sets.sort_by_key(|&set| Reverse(members[set].bulk())));
        groups.sort_by_key(|group| Reverse(members[group.sets[0]].bulk()));
        Ok(work(Gang { members, groups, cluster, nodes: &cluster.nodes, cancellation, steps: Cell::new(0) })?)
    }
}

#[derive(Clone)]
pub struct Gang<'a> {
    pub members: Vec<Member<'a>>,
    /// Each member is in exactly one.
    pub groups: Vec<Group<'a>>,
    /// Before any pod is placed.
    pub cluster: &'a Snapshot,
    /// The same in every fork.
    pub nodes: &'a Nodes,
    pub cancellation: &'a Cancellation,
    /// How many times rules have been prepared: the measure of work, so that no answer depends on a clock.
    pub steps: Cell<usize>,
}

impl<'a> Gang<'a> {
    /// Complete only once the decision is made.
    pub fn warnings(&self) -> Vec<Warning> {
        let all = self.members.iter().flat_map(|member| member.admitted.warnings());
        all.unique_by(|warning| warning.message.clone()).collect()
    }

    pub fn min_counts(&self) -> Vec<u32> {
        self.members.iter().map(Member::min_count).collect()
    }

    pub fn group_of(&self, set: usize) -> &Group<'a> {
        self.groups.iter().find(|group| group.sets.contains(&set)).expect("each member is in a group")
    }

    pub fn step(&self) -> Result<(), Cancelled> {
        self.steps.set(self.steps.get() + 1);
        self.cancellation.check()
    }
}

//! A job as it is asked about ([`JobQuery`]), and as it is prepared for placing ([`Gang`]).

use std::cell::Cell;
use std::cmp::Reverse;

use itertools::Itertools;

use super::MAX_PODS;
use super::member::Member;
use super::pod_groups::{self, GroupFault, JobGroup};
use super::topology::{self, TopologyGroup, TopologyRequest};
use crate::budget::{Budget, Exhausted};
use crate::decide::{AdmittedPod, PodQuery, Unanswered};
use crate::index::{Nodes, Snapshot};
use crate::manifest::{Invalid, PodSet, Workload};
use crate::model::{Interner, PodInterners, Warning};

/// A question about all the pods of a job.
#[derive(Clone, Copy)]
pub struct JobQuery<'a> {
    /// Its `set` is ignored.
    pub query: PodQuery<'a>,
    /// Never empty.
    pub sets: &'a [PodSet],
    /// Takes the place of Kueue's annotations on the sets that it covers.
    pub topology: &'a TopologyRequest,
    /// The job's position in a queue, which keeps its pods apart from their namesakes in other jobs.
    pub position: usize,
}

impl<'a> JobQuery<'a> {
    pub fn pod_count(&self) -> u64 {
        self.sets.iter().map(|set| u64::from(set.count)).sum()
    }

    /// Refuses a request for more than [`MAX_PODS`].
    pub fn check_size(pods: u64) -> Result<(), Invalid> {
        if pods > MAX_PODS.into() {
            let message = format_args!("has {pods} pods, and the limit for one request is {MAX_PODS}");
            return Err(Invalid::new("workload", message));
        }
        Ok(())
    }

    /// The same job in another state of the cluster.
    pub fn in_cluster(&self, cluster: &'a Snapshot) -> Self {
        Self { query: PodQuery { cluster, ..self.query }, ..*self }
    }

    /// Admits each pod set, and gives `decide` the gang. That borrows the admitted pods, so it cannot be returned.
    pub(super) fn with_gang<R>(&self, decide: impl FnOnce(Gang<'_>) -> Result<R, Exhausted>) -> Result<R, Unanswered> {
        Self::check_size(self.pod_count())?;
        let budget = self.query.budget;
        let mut first = AdmittedPod::new(PodQuery { set: &self.sets[0], ..self.query })?;

        // Admitting the first set has created the manifest's other objects, and has taken its warnings.
        let cluster = &*first.cluster;
        let without_other_objects = Workload::default();
        let mut rest = Vec::new();
        // Admission copies a spec to change it. Sets from one template mostly end up equal again, and so share one.
        let mut specs = Interner::default();
        for set in &self.sets[1..] {
            budget.check()?;
            let mut admitted =
                AdmittedPod::new(PodQuery { cluster, workload: &without_other_objects, set, ..self.query })?;
            admitted.pod.spec = admitted.pod.spec.interned(&mut specs);
            rest.push(admitted);
        }
        let pod_groups = JobGroup::all_of([&first].into_iter().chain(&rest));
        for group in &pod_groups {
            group.confine(0, &mut first.candidates);
            for (index, admitted) in rest.iter_mut().enumerate() {
                group.confine(index + 1, &mut admitted.candidates);
            }
        }

        let admitted_sets = self.sets.iter().zip([&first].into_iter().chain(&rest));
        let mut interners = PodInterners::default();
        let members = admitted_sets
            .map(|(set, admitted)| Member::new(set, admitted, self.position, &mut interners))
            .collect_vec();

        let mut gang = Gang {
            groups: topology::groups(self, &members, &cluster.nodes)?,
            members,
            cluster,
            nodes: &cluster.nodes,
            budget,
            cycles: Cell::new(0),
            group_faults: Vec::new(),
            has_untried_mixes: false,
            goes_by_least_harm: false,
        };
        gang.sort_groups();
        pod_groups::apply(&pod_groups, &mut gang)?;

        let answer = decide(gang)?;
        budget.check()?;
        Ok(answer)
    }
}

/// The pod sets of a job, which are placed together or not at all.
#[derive(Clone)]
pub struct Gang<'a> {
    /// One for each pod set, in the job's order.
    pub members: Vec<Member<'a>>,
    /// Each member is in exactly one. The group with the largest pods is first.
    pub groups: Vec<TopologyGroup<'a>>,
    /// The cluster before any pod is placed.
    pub cluster: &'a Snapshot,
    /// These are the same in every fork.
    pub nodes: &'a Nodes,
    pub budget: &'a Budget,
    /// How many scheduling cycles have been run. The search is bounded by this, so that no answer depends on a clock.
    pub cycles: Cell<usize>,
    /// Each set that the scheduler would not try because of its pod group.
    pub group_faults: Vec<(usize, GroupFault)>,
    /// The sets' minimums are only one way to reach a pod group's `minCount`, so their not fitting proves nothing.
    pub has_untried_mixes: bool,
    /// Pods go one at a time to the node where each does least harm, rather than onto the fewest nodes.
    pub goes_by_least_harm: bool,
}

impl<'a> Gang<'a> {
    /// The list is complete only once the decision is made.
    pub fn warnings(&self) -> Vec<Warning> {
        let all = self.members.iter().flat_map(|member| member.admitted.warnings_within_job());
        all.unique_by(|warning| warning.message.clone()).collect()
    }

    /// Whether some cycle so far could not tell whether a node fits. Such a node takes no pod, though it might.
    pub fn has_unsettled_nodes(&self) -> bool {
        self.members.iter().any(|member| member.admitted.warning_log().has_unsettled_nodes())
    }

    /// Puts the largest pods first, within each topology group and among the groups.
    pub fn sort_groups(&mut self) {
        for group in &mut self.groups {
            group.sets.sort_by_key(|&set| Reverse(self.members[set].size()));
        }
        self.groups.sort_by_key(|group| Reverse(self.members[group.sets[0]].size()));
    }

    pub fn min_counts(&self) -> Vec<u32> {
        self.members.iter().map(Member::min_count).collect()
    }

    pub fn group_of(&self, set: usize) -> &TopologyGroup<'a> {
        self.groups.iter().find(|group| group.sets.contains(&set)).expect("each member is in a group")
    }

    /// Counts one more scheduling cycle, and pays for it.
    pub fn begin_cycle(&self) -> Result<(), Exhausted> {
        self.cycles.set(self.cycles.get() + 1);
        self.budget.spend(self.nodes.len())
    }
}

//! The reasons that the scheduler counts in "0/9 nodes are available: 3 Insufficient cpu, ...".

use std::collections::BTreeMap;

use crate::index::NodeSet;
use crate::model::{Behaviour, Features, Taint, Text};
use crate::rules::{Cause, Cycle};

/// One entry of the scheduler's message.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    Filter(Cause),
    /// The scheduler's earlier words for [`Cause::ClaimInUse`].
    NodeHasPodUsingClaim,
    /// The scheduler's earlier words for [`Cause::VolumeAffinity`].
    VolumeNodeAffinityConflict,
    /// The scheduler's earlier words for [`Cause::Taint`], which name a node's first untolerated taint.
    UntoleratedTaint {
        key: Text,
        value: Text,
    },
    /// A plugin rejected the pod at PreFilter, in these words.
    PreFilter(String),
    PreemptionNotHelpful,
    NoPreemptionVictims,
    /// The node is outside the domain that a whole job requires. This reason is Landfall's own.
    OutsideTopologyDomain,
}

impl Reason {
    pub fn of_cause(cause: Cause, features: Features) -> Self {
        match cause {
            Cause::TemporaryTaint => Self::Filter(Cause::Taint),
            Cause::ClaimInUse if !features.has(Behaviour::ClaimInUseIsReworded) => Self::NodeHasPodUsingClaim,
            Cause::VolumeAffinity if !features.has(Behaviour::VolumeAffinityIsReworded) => {
                Self::VolumeNodeAffinityConflict
            }
            cause => Self::Filter(cause),
        }
    }
}

/// How many nodes fail for each reason.
#[derive(Clone, Default)]
pub struct ReasonCounts(BTreeMap<Reason, usize>);

impl ReasonCounts {
    /// `reported` is what [`super::Diagnosis::reported`] gives for the cycle's pod.
    pub fn of(reported: &BTreeMap<Cause, NodeSet>, cycle: &Cycle<'_>) -> Self {
        let mut counts = Self::default();
        for (cause, nodes) in reported {
            if matches!(cause, Cause::Taint | Cause::TemporaryTaint)
                && !cycle.features.has(Behaviour::MessageHidesTaints)
            {
                counts.add_first_taints(nodes, cycle);
            } else {
                counts.add(Reason::of_cause(cause.clone(), cycle.features), nodes.count_ones(..));
            }
        }
        counts
    }

    /// As [`Self::of`], with only the reasons that the scheduler's own message has.
    pub fn of_message(reported: &BTreeMap<Cause, NodeSet>, cycle: &Cycle<'_>) -> Self {
        let mut counts = Self::of(reported, cycle);
        if !cycle.features.has(Behaviour::MessageCountsUnnamedNodes) {
            counts.0.remove(&Reason::Filter(Cause::NotNamed));
        }
        counts
    }

    fn add_first_taints(&mut self, nodes: &NodeSet, cycle: &Cycle<'_>) {
        let blocks = |taint: &&Taint| taint.blocks_scheduling() && !taint.is_tolerated_by(&cycle.pod.spec.tolerations);
        for node in nodes.ones() {
            let taints = &cycle.nodes().get(node).spec.taints;
            if cycle.budget.spend(taints.len() * cycle.pod.spec.tolerations.len()).is_err() {
                return;
            }
            if let Some(taint) = taints.iter().find(blocks) {
                self.add(Reason::UntoleratedTaint { key: taint.key.clone(), value: taint.value.clone() }, 1);
            }
        }
    }

    pub fn add(&mut self, reason: Reason, nodes: usize) {
        if nodes > 0 {
            *self.0.entry(reason).or_default() += nodes;
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Reason, usize)> {
        self.0.iter().map(|(reason, nodes)| (reason, *nodes))
    }
}

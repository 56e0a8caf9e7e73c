//! One application of a manifest to a fork of the cluster: the state that its workloads share.

use itertools::Itertools;
use serde_json::Value;

use super::gates::Backlog;
use crate::budget::Exhausted;
use crate::decide::kueue::Kueue;
use crate::decide::{Fork, PodQuery, QuotaRefusal};
use crate::index::Snapshot;
use crate::manifest::{Admission, PodSet, Workload};
use crate::model::{Coverage, Key, Kind, Object, QuotaCharge, Schema, Warning, WarningKind};
use crate::rules::WarningLog;

/// The kinds by which the scheduler spreads pods by default. They change where a pod lands, and not whether it does.
const ONLY_FOR_SCORES: [Kind; 4] = [Kind::Service, Kind::ReplicationController, Kind::ReplicaSet, Kind::StatefulSet];

/// How much a trial has to find out.
#[derive(Clone, Copy, PartialEq)]
pub enum Depth {
    /// Only whether each workload starts now, and which gate holds it first.
    Outcome,
    /// Also whether waiting can help, who is in the way, and whether new nodes would come.
    Reasons,
}

pub struct Trial<'a> {
    /// Its cluster is as it was before the manifest was applied.
    pub query: PodQuery<'a>,
    pub depth: Depth,
    /// Whether a workload that exists is deleted first, as a fix can advise.
    pub replaces: bool,
    pub fork: Fork,
    /// The manifest's claims that a quota has refused.
    pub refused_claims: Vec<(Kind, Key, QuotaRefusal)>,
    /// The cluster's Pending pods, once a workload has reached the scheduler.
    pub backlog: Option<Backlog>,
    pub warning_log: WarningLog,
    /// The kinds that a gate has looked at, whether or not the source has them.
    consulted: Vec<Kind>,
    /// Stands for the manifest in a question about the fork, where its other objects exist already.
    no_other_objects: Workload,
}

impl<'a> Trial<'a> {
    /// Creates the manifest's other objects. Claims come last, since the quotas among those objects apply to them.
    pub fn new(query: PodQuery<'a>, depth: Depth) -> Result<Self, Exhausted> {
        let mut trial = Self {
            query,
            depth,
            replaces: false,
            fork: Fork::of(query.cluster),
            refused_claims: Vec::new(),
            backlog: None,
            warning_log: WarningLog::default(),
            consulted: Vec::new(),
            no_other_objects: Workload::default(),
        };
        let companions = query.workload.companions.iter();
        let (claims, others): (Vec<_>, Vec<_>) = companions.partition(|object| QuotaCharge::of(object).is_some());
        let (owners, others): (Vec<_>, Vec<_>) = others.into_iter().partition(|object| object.kind().is_workload());
        others.into_iter().for_each(|object| trial.fork.create(object.clone()));

        for namespace in query.workload.pod_sets.iter().map(|set| &set.pod.metadata.namespace).unique() {
            trial.fork.count_quota_usage(namespace, query.budget)?;
        }
        owners.into_iter().for_each(|object| trial.fork.create(object.clone()));
        for claim in claims {
            if let Err(refusal) = trial.create_claim(claim.clone()) {
                trial.refused_claims.push((claim.kind(), claim.key(), refusal));
            }
        }
        Ok(trial)
    }

    /// Creates a volume claim or a device claim, unless it exists or a quota refuses it.
    pub fn create_claim(&mut self, claim: Object) -> Result<(), QuotaRefusal> {
        let Some(created) = Admission::create(&self.cluster().catalog, claim) else { return Ok(()) };
        if let Some(charge) = QuotaCharge::of(&created) {
            self.fork.charge(&created.key().namespace, &charge)?;
        }
        self.fork.put(created);
        Ok(())
    }

    /// The cluster as the manifest has changed it so far.
    pub fn cluster(&self) -> &Snapshot {
        self.fork.snapshot()
    }

    /// A question about a pod set in some state of the fork.
    pub fn query_about<'q>(&'q self, set: &'q PodSet, cluster: &'q Snapshot) -> PodQuery<'q> {
        PodQuery { cluster, workload: &self.no_other_objects, set, ..self.query }
    }

    pub fn kueue(&self) -> Kueue<'_> {
        Kueue { cluster: self.cluster(), config: self.query.settings.kueue.as_ref(), budget: self.query.budget }
    }

    pub fn document(&self, index: usize) -> &'a Value {
        &self.query.workload.written.documents()[index]
    }

    /// Records that objects of these kinds could hold the workload.
    pub fn consult(&mut self, kinds: &[Kind]) {
        self.consulted.extend(kinds);
    }

    /// Whether an object of the kind that the source lacks is sure not to exist.
    pub fn has_all(&mut self, kind: Kind) -> bool {
        self.consult(&[kind]);
        self.query.cluster.catalog.coverage(kind) == Coverage::Supplied
    }

    /// A dump that has no object of a kind is taken at its word. A source that failed to read it, or that is older than
    /// the kind, is not.
    pub fn unchecked_kinds(&self) -> Vec<Kind> {
        let catalog = &self.query.cluster.catalog;
        let is_unchecked = |kind: &Kind| match catalog.coverage(*kind) {
            Coverage::Supplied => false,
            Coverage::Denied => true,
            Coverage::Unknown => catalog.schema() < Schema::FORECAST && !kind.is_in_first_schema(),
        };
        self.consulted.iter().copied().unique().filter(is_unchecked).sorted().collect()
    }

    /// Keeps the warnings of a question about the nodes, except those about what a gate judges.
    pub fn keep_warnings(&self, log: &WarningLog) {
        let is_judged = |warning: &Warning| match warning.kind {
            WarningKind::SchedulingGated | WarningKind::SchedulerSkipped => true,
            WarningKind::UnknownName => warning.message.contains("no namespace"),
            _ => false,
        };
        self.warning_log.absorb(log, |warning| !is_judged(warning));
        self.warning_log.disregard(&ONLY_FOR_SCORES);
    }

    pub fn warnings(&self) -> Vec<Warning> {
        let catalog = &self.query.cluster.catalog;
        let of_manifest = self.query.workload.warnings.iter().cloned();
        let of_kinds = Warning::of_missing_kinds(catalog, &self.unchecked_kinds());
        of_manifest
            .chain(self.warning_log.warnings(catalog))
            .chain(of_kinds)
            .unique_by(|warning| warning.message.clone())
            .collect()
    }
}

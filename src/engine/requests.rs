//! From the wire to the model: the parts that requests have in common, read and checked against their limits.

mod what_if;
mod workload;

use std::borrow::Cow;

use landfall_core::budget::Budget;
use landfall_core::decide::place::{JobQuery, TopologyRequest};
use landfall_core::decide::{Candidates, PodQuery};
use landfall_core::index::{Slot, Snapshot};
use landfall_core::manifest::{Invalid, Workload};
use landfall_core::model::{Key, Pod, Settings, Text};
use landfall_core::words::quote_safely;

pub use self::what_if::{cluster_after, what_if};
use super::{CallError, Engine, PodVisibility};
use crate::proto;

const DEFAULT_LIMIT: usize = 20;
const MAX_LIMIT: u32 = 100_000;
const MAX_EXPLAINED_NODES: usize = 1000;

/// How many nodes to list.
pub fn limit(asked: u32) -> Result<usize, Invalid> {
    match asked {
        0 => Ok(DEFAULT_LIMIT),
        1..=MAX_LIMIT => Ok(asked as usize),
        _ => Err(Invalid::new("limit", format_args!("must be at most {MAX_LIMIT}"))),
    }
}

/// Whether reading these can take a question to the API server, about the caller's right to name a pod.
pub fn may_name_pods(workload: Option<&proto::Workload>, what_if: Option<&proto::WhatIf>) -> bool {
    let source = workload.and_then(|workload| workload.source.as_ref());
    what_if.is_some()
        || matches!(source, Some(proto::workload::Source::PendingPod(_) | proto::workload::Source::Object(_)))
}

/// The nodes that Explain is asked about.
pub fn nodes(cluster: &Snapshot, names: &[String]) -> Result<Vec<Slot>, CallError> {
    if names.len() > MAX_EXPLAINED_NODES {
        return Err(Invalid::new("nodes", format_args!("must have at most {MAX_EXPLAINED_NODES} entries")).into());
    }
    let slot = |name: &String| {
        let not_found = || CallError::not_found(format!("there is no node {}", quote_safely(name)));
        cluster.nodes.slot(name).ok_or_else(not_found)
    };
    names.iter().map(slot).collect()
}

/// Refuses a request that names a pod that its caller may not list, since its success would show that the pod exists.
fn check_may_name(pod: &Key, visibility: &PodVisibility) -> Result<(), CallError> {
    let rule = || format!("naming a pod needs permission to list the pods of {}", quote_safely(&pod.namespace));
    match visibility.permission(pod) {
        Some(true) => Ok(()),
        Some(false) => Err(CallError::permission_denied(rule())),
        None => Err(CallError::unavailable(format!("{}, which the API server could not check", rule()))),
    }
}

/// The parts that every request about a workload has. It owns what a [`PodQuery`] borrows.
pub struct ParsedRequest<'a> {
    settings: &'a Settings,
    budget: &'a Budget,
    /// With the request's what-if changes made.
    cluster: Cow<'a, Snapshot>,
    workload: Workload,
    /// The position of the pod set that the request is about.
    set: usize,
    candidates: Candidates,
}

impl<'a> ParsedRequest<'a> {
    pub fn new(
        engine: &'a Engine,
        cluster: &'a Snapshot,
        workload: Option<proto::Workload>,
        candidates: Option<proto::Candidates>,
        what_if: Option<proto::WhatIf>,
        budget: &'a Budget,
    ) -> Result<Self, CallError> {
        let cluster = cluster_after(cluster, what_if, &engine.visibility, budget)?;
        let proto::Workload { source, namespace, pod_set } = workload.unwrap_or_default();
        let workload = workload::read(source, &namespace, &cluster, engine, budget)?;
        let candidates = match candidates {
            Some(proto::Candidates { names, label_selector }) => {
                let selector =
                    label_selector.parse().map_err(|error| Invalid::new("candidates.label_selector", error))?;
                Candidates { names, selector }
            }
            None => Candidates::default(),
        };
        let set = workload.choose(&pod_set, &engine.settings.accelerators)?;
        Ok(Self { settings: &engine.settings, budget, cluster, workload, set, candidates })
    }

    pub fn query(&self) -> PodQuery<'_> {
        let Self { settings, budget, cluster, workload, set, candidates } = self;
        PodQuery { cluster, settings, workload, set: &workload.pod_sets[*set], candidates, budget }
    }

    /// Takes the pod out for [`AdmittedPod::of_pod`], which saves a copy of it. [`Self::query`] then has an empty one.
    ///
    /// [`AdmittedPod::of_pod`]: landfall_core::decide::AdmittedPod::of_pod
    pub fn take_pod(&mut self) -> Pod {
        std::mem::take(&mut self.workload.pod_sets[self.set].pod)
    }

    pub fn pod_set_info(&self) -> proto::PodSetInfo {
        let sets = &self.workload.pod_sets;
        let chosen = &sets[self.set];
        let others = sets.iter().filter(|set| set.name != chosen.name).map(|set| set.name.to_string()).collect();
        proto::PodSetInfo { name: chosen.name.to_string(), count: chosen.count, others }
    }
}

/// A request about a whole job. It owns what a [`JobQuery`] borrows.
pub struct ParsedJob<'a> {
    parsed: ParsedRequest<'a>,
    topology: TopologyRequest,
    /// The request names one pod set, and is about that one alone.
    is_about_one_set: bool,
}

impl<'a> ParsedJob<'a> {
    pub fn new(
        engine: &'a Engine,
        cluster: &'a Snapshot,
        job: proto::QueuedJob,
        what_if: Option<proto::WhatIf>,
        budget: &'a Budget,
    ) -> Result<Self, CallError> {
        let proto::TopologyRequest { levels, required, preferred, pod_sets } = job.topology.unwrap_or_default();
        let unless_empty = |key: String| (!key.is_empty()).then(|| Text::from(key));
        Ok(Self {
            is_about_one_set: job.workload.as_ref().is_some_and(|workload| !workload.pod_set.is_empty()),
            parsed: ParsedRequest::new(engine, cluster, job.workload, job.candidates, what_if, budget)?,
            topology: TopologyRequest {
                levels: levels.into_iter().map(Text::from).collect(),
                required: unless_empty(required),
                preferred: unless_empty(preferred),
                sets: pod_sets.into_iter().map(Text::from).collect(),
            },
        })
    }

    pub fn query(&self) -> JobQuery<'_> {
        let query = self.parsed.query();
        let sets = if self.is_about_one_set { std::slice::from_ref(query.set) } else { &query.workload.pod_sets };
        JobQuery { query, sets, topology: &self.topology, position: 0 }
    }
}

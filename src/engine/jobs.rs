//! The handlers for whole jobs.

use std::borrow::Cow;

use itertools::Itertools;
use landfall_core::cancellation::Cancellation;
use landfall_core::decide::place::{self, Job, Locality};
use landfall_core::decide::{self, PodQuery};
use landfall_core::index::Snapshot;
use landfall_core::manifest::Invalid;
use landfall_core::model::names;
use tonic::Status;

use super::requests::{self, Parsed};
use super::responses::{self, jobs};
use super::{CallError, Engine};
use crate::proto::{
    CapacityGroup, CapacityRequest, CapacityResponse, PlaceQueueRequest, PlaceQueueResponse, PlaceRequest,
    PlaceResponse, QueuedJob, QueuedJobOutcome, TopologyRequest, Verdict, WhatIf,
};

const MAX_QUEUED_JOBS: usize = 1000;

pub(super) struct ParsedJob<'a> {
    parsed: Parsed<'a>,
    locality: Locality,
    /// The request is about one pod set rather than all.
    is_partial: bool,
}

impl<'a> ParsedJob<'a> {
    pub(super) fn new(
        engine: &'a Engine,
        cluster: &'a Snapshot,
        job: QueuedJob,
        what_if: Option<WhatIf>,
    ) -> Result<Self, CallError> {
        let TopologyRequest { levels, required, preferred, pod_sets } = job.topology.unwrap_or_default();
        let level = |key: String| (!key.is_empty()).then(|| key.into());
        let texts = |all: Vec<String>| all.into_iter().map(Into::into).collect();
        Ok(Self {
            is_partial: job.workload.as_ref().is_some_and(|it| !it.pod_set.is_empty()),
            parsed: Parsed::new(engine, cluster, job.workload, job.candidates, what_if)?,
            locality: Locality {
                levels: texts(levels),
                required: level(required),
                preferred: level(preferred),
                sets: texts(pod_sets),
            },
        })
    }

    pub(super) fn job(&self) -> Job<'_> {
        let query = self.parsed.query();
        let sets = if self.is_partial { std::slice::from_ref(query.set) } else { &query.workload.pod_sets };
        Job { query, sets, locality: &self.locality, position: 0 }
    }
}

/// Says which job of a queue an error is about.
fn of_job(position: usize, error: impl Into<CallError>) -> CallError {
    let CallError(status) = error.into();
    let message = format!("jobs[{position}]: {}", status.message());
    CallError(Status::with_details(status.code(), message, status.details().to_vec().into()))
}

impl Engine {
    pub fn place(&self, request: PlaceRequest, cancellation: &Cancellation) -> Result<PlaceResponse, CallError> {
        self.place_if_changed(request, None, cancellation).map(|answer| answer.expect("any verdict differs from none"))
    }

    /// `None` if the verdict is still `known`, which takes much less work to learn than the whole answer.
    pub(crate) fn place_if_changed(
        &self,
        request: PlaceRequest,
        known: Option<Verdict>,
        cancellation: &Cancellation,
    ) -> Result<Option<PlaceResponse>, CallError> {
        let PlaceRequest { workload, topology, candidates, freshness, what_if } = request;
        let (revision, info) = self.view(freshness)?;
        let parsed = ParsedJob::new(self, &revision.snapshot, QueuedJob { workload, topology, candidates }, what_if)?;
        let job = parsed.job();
        if known.is_some() && known == Some(place::verdict(&job, cancellation)?.into()) {
            return Ok(None);
        }
        Ok(Some(jobs::placement(place::place(&job, cancellation, None)?, &job.query.cluster.nodes, info)))
    }

    pub fn place_queue(
        &self,
        request: PlaceQueueRequest,
        cancellation: &Cancellation,
    ) -> Result<PlaceQueueResponse, CallError> {
        if request.jobs.len() > MAX_QUEUED_JOBS {
            return Err(Invalid::new("jobs", format_args!("must have at most {MAX_QUEUED_JOBS} entries")).into());
        }
        let (revision, info) = self.view(request.freshness)?;
        let start = match request.what_if {
            Some(what_if) => Cow::Owned(requests::what_if_fork(&revision.snapshot, what_if, &self.visibility)?.cluster),
            None => Cow::Borrowed(&revision.snapshot),
        };
        let parse =
            |(position, job)| ParsedJob::new(self, &start, job, None).map_err(|status| of_job(position, status));
        let queue: Vec<_> = request.jobs.into_iter().enumerate().map(parse).try_collect()?;
        Job::check_size(queue.iter().map(|it| it.job().pod_count()).sum())?;
        let (mut cluster, mut is_blocked, mut outcomes) = (Snapshot::clone(&start), false, Vec::new());
        for (position, parsed) in queue.iter().enumerate() {
            let (before, job) = (cluster.clone(), parsed.job());
            let job = Job { query: PodQuery { cluster: &before, ..job.query }, position, ..job };
            let after = (!is_blocked && position + 1 < queue.len()).then_some(&mut cluster);
            let placement = place::place(&job, cancellation, after).map_err(|error| of_job(position, error))?;
            let starts = placement.verdict == decide::Verdict::Fits && !is_blocked;
            is_blocked = request.strict_order && !starts;
            outcomes.push(QueuedJobOutcome { starts, placement: Some(jobs::placement(placement, &start.nodes, info)) });
        }
        let warnings = outcomes.iter().flat_map(|it| &it.placement).flat_map(|it| &it.warnings).unique().cloned();
        Ok(PlaceQueueResponse { snapshot: Some(info), warnings: warnings.collect(), jobs: outcomes })
    }

    pub fn capacity(
        &self,
        request: CapacityRequest,
        cancellation: &Cancellation,
    ) -> Result<CapacityResponse, CallError> {
        let group_by = Some(request.group_by.as_str()).filter(|key| !key.is_empty());
        if !group_by.is_none_or(names::is_qualified_name) {
            return Err(Invalid::new("group_by", "is not a label's key").into());
        }
        let (revision, info) = self.view(request.freshness)?;
        let parsed = Parsed::new(self, &revision.snapshot, request.workload, request.candidates, request.what_if)?;
        let place::Capacity { total, is_exact, groups, warnings } =
            place::capacity(parsed.query(), group_by, cancellation)?;
        let CapacityGroup { count, node_count, gpus, .. } = jobs::capacity_group((None, total));
        Ok(CapacityResponse {
            snapshot: Some(info),
            warnings: responses::warnings(warnings),
            pod_set: Some(parsed.pod_set()),
            count,
            exact: is_exact,
            node_count,
            gpus,
            groups: groups.into_iter().map(jobs::capacity_group).collect(),
        })
    }
}

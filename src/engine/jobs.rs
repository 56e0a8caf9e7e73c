//! The handlers for whole jobs: Place, PlaceQueue and Capacity.

use std::borrow::Cow;

use itertools::Itertools;
use landfall_core::budget::Budget;
use landfall_core::decide::place::{self, Assignment, JobQuery};
use landfall_core::index::Snapshot;
use landfall_core::manifest::Invalid;
use landfall_core::model::names;
use tonic::Status;

use super::requests::{self, ParsedJob, ParsedRequest};
use super::responses::capacity_group;
use super::{CallError, Engine};
use crate::proto::{
    CapacityGroup, CapacityRequest, CapacityResponse, PlaceQueueRequest, PlaceQueueResponse, PlaceRequest,
    PlaceResponse, QueuedJob, QueuedJobOutcome, Verdict,
};

const MAX_QUEUED_JOBS: usize = 1000;

impl Engine {
    pub fn place(&self, request: PlaceRequest, budget: &Budget) -> Result<PlaceResponse, CallError> {
        let answer = self.place_if_changed(request, None, budget)?;
        Ok(answer.expect("any verdict differs from none"))
    }

    /// `None` if the verdict is still the `known` one, which takes much less work to learn than the whole answer.
    pub(crate) fn place_if_changed(
        &self,
        request: PlaceRequest,
        known: Option<Verdict>,
        budget: &Budget,
    ) -> Result<Option<PlaceResponse>, CallError> {
        let PlaceRequest { workload, topology, candidates, freshness, what_if, least_harm } = request;
        let (revision, snapshot_info) = self.view(freshness)?;
        let job = QueuedJob { workload, topology, candidates };
        let parsed = ParsedJob::new(self, &revision.snapshot, job, what_if, budget)?;
        let job = parsed.query();
        if let Some(known) = known
            && known == Verdict::from(&place::verdict(&job)?)
        {
            return Ok(None);
        }
        let placement = if least_harm { place::place_by_least_harm(&job)? } else { place::place(&job)? };
        let each_pod = |assignment: &Assignment| {
            std::iter::repeat_n((&job.sets[assignment.set].name, assignment.node), assignment.count as usize)
        };
        let landings = placement.assignments.iter().flat_map(each_pod).collect_vec();
        let caveat =
            if landings.is_empty() { String::new() } else { self.caveat(job.query, &landings, &placement.warnings)? };
        Ok(Some(PlaceResponse { caveat, ..self.encoder(job.query.cluster).placement(placement, snapshot_info) }))
    }

    pub fn place_queue(&self, request: PlaceQueueRequest, budget: &Budget) -> Result<PlaceQueueResponse, CallError> {
        if request.jobs.len() > MAX_QUEUED_JOBS {
            return Err(Invalid::new("jobs", format_args!("must have at most {MAX_QUEUED_JOBS} entries")).into());
        }
        let (revision, snapshot_info) = self.view(request.freshness)?;
        let start = requests::cluster_after(&revision.snapshot, request.what_if, &self.visibility, budget)?;
        let queue = self.parse_queue(request.jobs, &start, budget)?;

        let mut cluster = Cow::Borrowed(&*start);
        let mut is_blocked = false;
        let mut outcomes = Vec::new();
        for (position, parsed) in queue.iter().enumerate() {
            let job = JobQuery { position, ..parsed.query().in_cluster(&cluster) };
            // Binding a job's pods in the fork costs time, and only the jobs after it see the effect.
            let affects_later_jobs = !is_blocked && position + 1 < queue.len();
            let placed = if affects_later_jobs {
                place::place_and_start(&job)
            } else {
                place::place(&job).map(|placement| (placement, None))
            };
            let (placement, with_job_running) = placed.map_err(|error| about_job(position, error))?;
            if let Some(with_job_running) = with_job_running {
                cluster = Cow::Owned(with_job_running);
            }

            let placement = self.encoder(&start).placement(placement, snapshot_info.clone());
            let starts = placement.fits && !is_blocked;
            is_blocked = request.strict_order && !starts;
            outcomes.push(QueuedJobOutcome { starts, placement: Some(placement) });
        }

        let placements = outcomes.iter().flat_map(|outcome| &outcome.placement);
        let warnings = placements.flat_map(|placement| &placement.warnings).unique().cloned().collect();
        Ok(PlaceQueueResponse { snapshot: Some(snapshot_info), warnings, jobs: outcomes })
    }

    /// Fails as soon as the jobs so far have more pods than the limit, before the rest are parsed.
    fn parse_queue<'a>(
        &'a self,
        jobs: Vec<QueuedJob>,
        cluster: &'a Snapshot,
        budget: &'a Budget,
    ) -> Result<Vec<ParsedJob<'a>>, CallError> {
        let mut queue = Vec::new();
        let mut pod_count = 0;
        for (position, job) in jobs.into_iter().enumerate() {
            budget.check()?;
            let parsed =
                ParsedJob::new(self, cluster, job, None, budget).map_err(|error| about_job(position, error))?;
            pod_count += parsed.query().pod_count();
            JobQuery::check_size(pod_count)?;
            queue.push(parsed);
        }
        Ok(queue)
    }

    pub fn capacity(&self, request: CapacityRequest, budget: &Budget) -> Result<CapacityResponse, CallError> {
        let group_by = Some(request.group_by.as_str()).filter(|key| !key.is_empty());
        if group_by.is_some_and(|key| !names::is_qualified_name(key)) {
            return Err(Invalid::new("group_by", "is not a label's key").into());
        }
        let (revision, snapshot_info) = self.view(request.freshness)?;
        let cluster = &revision.snapshot;
        let parsed = ParsedRequest::new(self, cluster, request.workload, request.candidates, request.what_if, budget)?;

        let capacity = place::capacity(parsed.query(), group_by)?;
        let CapacityGroup { count, node_count, gpus, .. } = capacity_group(None, capacity.total);
        Ok(CapacityResponse {
            snapshot: Some(snapshot_info),
            warnings: self.encoder(cluster).warnings(capacity.warnings),
            pod_set: Some(parsed.pod_set_info()),
            count,
            exact: capacity.is_exact,
            node_count,
            gpus,
            groups: capacity.groups.into_iter().map(|(value, counted)| capacity_group(value, counted)).collect(),
        })
    }
}

/// Says which job of a queue an error is about.
fn about_job(position: usize, error: impl Into<CallError>) -> CallError {
    let CallError(status) = error.into();
    let message = format!("jobs[{position}]: {}", status.message());
    CallError(Status::with_details(status.code(), message, status.details().to_vec().into()))
}

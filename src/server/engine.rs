//! The handlers, with no transport: the gRPC services and the CLI call the same ones.

use std::sync::Arc;
use std::time::Duration;

use tonic::Status;

use super::expander::Choices;
use super::requests::{self, Parsed};
use super::responses::{self, count};
use crate::decide::place::Halt;
use crate::decide::{self, Pipeline, Subject};
use crate::index::{Position, Reader, Revision, STALE_AFTER, Snapshot, Writer};
use crate::model::{Audience, Kind, Settings};
use crate::proto::*;
use crate::rules::Notes;

/// How long a request waits for the revision that it asks for.
const CATCH_UP_LIMIT: Duration = Duration::from_secs(1);

/// Cheap to clone, as it is for a caller who may not see every name.
#[derive(Clone)]
pub struct Engine {
    pub(super) reader: Reader,
    pub(super) settings: Arc<Settings>,
    pub(super) source: Arc<str>,
    pub(super) expander_choices: Arc<Choices>,
    pub(super) audience: Audience,
}

fn has_reached(position: Position, wanted: crate::proto::Position) -> Result<bool, Status> {
    if wanted.epoch != 0 && wanted.epoch != position.epoch {
        return Err(Status::failed_precondition(format!(
            "the replica is in epoch {}, not {}",
            position.epoch, wanted.epoch
        )));
    }
    Ok(position.revision >= wanted.revision)
}

impl Engine {
    pub fn new(reader: Reader, settings: Settings, source: String) -> Self {
        let (expander_choices, audience) = Default::default();
        Self { reader, settings: settings.into(), source: source.into(), expander_choices, audience }
    }

    /// Answers from one snapshot that never changes.
    pub fn fixed(snapshot: Snapshot, settings: Settings, source: String) -> Self {
        let mut writer = Writer::default();
        writer.confirm_forever();
        writer.start(snapshot);
        Self::new(writer.reader().clone(), settings, source)
    }

    pub(super) async fn catch_up(&self, freshness: Option<Freshness>) {
        if let Some(wanted) = freshness.and_then(|it| it.at_least) {
            let settled = self.reader.wait_for(|revision| has_reached(revision.position, wanted).unwrap_or(true));
            // If time runs out, `view` refuses the request.
            let _ = tokio::time::timeout(CATCH_UP_LIMIT, settled).await;
        }
    }

    /// The one snapshot that a request sees.
    pub(super) fn view(&self, freshness: Option<Freshness>) -> Result<(Arc<Revision>, SnapshotInfo), Status> {
        let revision = self.reader.current().ok_or_else(|| Status::unavailable("the first snapshot is not in yet"))?;
        let (Freshness { refuse_stale, at_least }, age, position) =
            (freshness.unwrap_or_default(), self.reader.age(), revision.position);
        let stale = age > STALE_AFTER;
        if stale && refuse_stale {
            return Err(Status::unavailable(format!(
                "the snapshot is stale: its source was last heard from {} s ago",
                age.as_secs()
            )));
        }
        if let Some(wanted) = at_least
            && !has_reached(position, wanted)?
        {
            return Err(Status::unavailable(format!(
                "the replica is at revision {}, not yet {}",
                position.revision, wanted.revision
            )));
        }
        Ok((
            revision,
            SnapshotInfo { epoch: position.epoch, revision: position.revision, stale, age_ms: age.as_millis() as u64 },
        ))
    }

    pub fn filter(&self, request: FilterRequest) -> Result<FilterResponse, Status> {
        let (limit, (revision, info)) = (requests::limit(request.limit)?, self.view(request.freshness)?);
        let mut parsed = Parsed::new(self, &revision.snapshot, request.workload, request.candidates, request.what_if)?;
        let (pod_set, subject) = (Some(parsed.pod_set()), parsed.take_subject()?);
        let cycle = subject.cycle();
        let (feasible, nodes) = (subject.feasible(&Pipeline::new(&cycle, &subject.candidates)), cycle.nodes());
        Ok(FilterResponse {
            snapshot: Some(info),
            warnings: responses::warnings(subject.warnings()),
            pod_set,
            feasible_count: count(feasible.count_ones(..)),
            nodes: nodes.in_order(&feasible).take(limit).map(|node| nodes.name(node).to_string()).collect(),
            candidate_count: count(subject.candidates.count_ones(..)),
        })
    }

    pub fn score(&self, request: ScoreRequest) -> Result<ScoreResponse, Status> {
        let (limit, (revision, info)) = (requests::limit(request.limit)?, self.view(request.freshness)?);
        let mut parsed = Parsed::new(self, &revision.snapshot, request.workload, request.candidates, request.what_if)?;
        let (pod_set, mut subject) = (Some(parsed.pod_set()), parsed.take_subject()?);
        match Ranking::try_from(request.ranking) {
            Ok(Ranking::Unspecified) => {}
            Ok(Ranking::GpuPacking) => subject.rank_by_gpu_packing(),
            Err(_) => return Err(Status::invalid_argument("ranking: unknown value")),
        }
        let cycle = subject.cycle();
        let feasible = subject.feasible(&Pipeline::new(&cycle, &subject.candidates));
        let ranking = decide::rank(&cycle, &feasible, limit);
        Ok(ScoreResponse {
            snapshot: Some(info),
            warnings: responses::warnings(subject.warnings()),
            pod_set,
            feasible_count: count(feasible.count_ones(..)),
            nodes: ranking.best.iter().map(|ranked| responses::scored_node(ranked, cycle.nodes())).collect(),
            candidate_count: count(subject.candidates.count_ones(..)),
            tied_for_first: count(ranking.tied_for_first),
        })
    }

    pub fn explain(&self, request: ExplainRequest) -> Result<ExplainResponse, Status> {
        let (revision, info) = self.view(request.freshness)?;
        let parsed = Parsed::new(self, &revision.snapshot, request.workload, request.candidates, request.what_if)?;
        let question = parsed.question();
        let subject = Subject::new(question)?;
        let asked = requests::nodes(&subject.cluster, &request.nodes)?;
        let explanation = decide::explain(question, &subject, &asked);
        Ok(ExplainResponse {
            snapshot: Some(info),
            warnings: responses::warnings(subject.warnings()),
            pod_set: Some(parsed.pod_set()),
            candidate_count: count(subject.candidates.count_ones(..)),
            ..responses::explanation(explanation, &subject.cluster.nodes, &self.audience)
        })
    }

    pub fn impact(&self, request: ImpactRequest, halt: &Halt) -> Result<ImpactResponse, Status> {
        let (revision, info) = self.view(request.freshness)?;
        let hypothesis = requests::hypothesis(&revision.snapshot, request.what_if.unwrap_or_default(), &self.audience)?;
        let (displacements, warnings) = decide::impact(hypothesis, &self.settings, &self.audience, halt)?;
        let evictions = displacements.into_iter().map(|it| responses::eviction(it, &self.audience)).collect();
        Ok(ImpactResponse { snapshot: Some(info), warnings: responses::warnings(warnings), evictions })
    }

    pub fn status(&self) -> Result<StatusResponse, Status> {
        let ((revision, info), notes) = (self.view(None)?, Notes::default());
        let (cluster, catalog) = (&revision.snapshot, &revision.snapshot.catalog);
        let version = decide::cluster_version(cluster, &self.settings, &notes);
        let kinds = Kind::ALL.iter().copied().filter(|&kind| kind != Kind::ClusterInfo);
        decide::blind_spots(cluster, &self.audience).into_iter().for_each(|warning| notes.add(warning));
        let objects = kinds.map(|kind| (kind.to_string(), count(catalog.count(kind))));
        let gpus = decide::gpu_stock(cluster).into_iter().map(|((model, resource), stock)| GpuStock {
            model: model.into(),
            resource: resource.into(),
            nodes: count(stock.nodes.len()),
            total: count(stock.total),
            free: count(stock.free),
        });
        Ok(StatusResponse {
            snapshot: Some(info),
            warnings: responses::warnings(notes.warnings(catalog)),
            source: self.source.to_string(),
            kubernetes_version: version.to_string(),
            objects: objects.filter(|(_, count)| *count > 0).collect(),
            gpus: gpus.collect(),
            expander_choices: self.expander_choices.by_name(),
            skipped_objects: catalog.info().map_or(0, |info| info.skipped_count),
        })
    }
}

//! The handlers, with no transport: the gRPC services and the CLI call the same ones.

mod error;
mod expander;
mod jobs;
mod requests;
mod responses;
mod scale_up;

use std::sync::Arc;
use std::time::Duration;

use landfall_core::cancellation::Cancellation;
use landfall_core::decide::{self, AdmittedPod, Pipeline};
use landfall_core::index::Snapshot;
use landfall_core::manifest::Invalid;
use landfall_core::model::{Kind, Settings};
use landfall_core::rules::WarningLog;
use landfall_core::visibility::PodVisibility;

pub use self::error::CallError;
use self::expander::Choices;
use self::requests::Parsed;
use self::responses::count;
use crate::proto::{
    ExplainRequest, ExplainResponse, FilterRequest, FilterResponse, Freshness, GpuStock, ImpactRequest, ImpactResponse,
    Ranking, ScoreRequest, ScoreResponse, SnapshotInfo, StatusResponse,
};
use crate::store::{Position, Reader, Revision, STALE_AFTER, Writer};

/// How long a request waits for the revision that it asks for.
const CATCH_UP_LIMIT: Duration = Duration::from_secs(1);

/// Cheap to clone, as it is for a caller who may not see every name.
#[derive(Clone)]
pub struct Engine {
    pub(crate) reader: Reader,
    pub(crate) settings: Arc<Settings>,
    pub(crate) source: Arc<str>,
    pub(crate) expander_choices: Arc<Choices>,
    pub(crate) visibility: PodVisibility,
}

fn has_reached(position: Position, wanted: crate::proto::Position) -> Result<bool, CallError> {
    if wanted.epoch != 0 && wanted.epoch != position.epoch {
        return Err(CallError::failed_precondition(format!(
            "the replica is in epoch {}, not {}",
            position.epoch, wanted.epoch
        )));
    }
    Ok(position.revision >= wanted.revision)
}

impl Engine {
    pub fn new(reader: Reader, settings: Settings, source: String) -> Self {
        let (expander_choices, visibility) = Default::default();
        Self { reader, settings: settings.into(), source: source.into(), expander_choices, visibility }
    }

    /// Answers from one snapshot that never changes.
    pub fn fixed(snapshot: Snapshot, settings: Settings, source: String) -> Self {
        let mut writer = Writer::default();
        writer.confirm_forever();
        writer.start(snapshot);
        Self::new(writer.reader().clone(), settings, source)
    }

    pub(crate) async fn catch_up(&self, freshness: Option<Freshness>) {
        if let Some(wanted) = freshness.and_then(|it| it.at_least) {
            let settled = self.reader.wait_for(|revision| has_reached(revision.position, wanted).unwrap_or(true));
            // If time runs out, `view` refuses the request.
            let _ = tokio::time::timeout(CATCH_UP_LIMIT, settled).await;
        }
    }

    /// The one snapshot that a request sees.
    pub(crate) fn view(&self, freshness: Option<Freshness>) -> Result<(Arc<Revision>, SnapshotInfo), CallError> {
        let revision =
            self.reader.current().ok_or_else(|| CallError::unavailable("the first snapshot is not in yet"))?;
        let (Freshness { refuse_stale, at_least }, age, position) =
            (freshness.unwrap_or_default(), self.reader.age(), revision.position);
        let stale = age > STALE_AFTER;
        if stale && refuse_stale {
            return Err(CallError::unavailable(format!(
                "the snapshot is stale: its source was last heard from {} s ago",
                age.as_secs()
            )));
        }
        if let Some(wanted) = at_least
            && !has_reached(position, wanted)?
        {
            return Err(CallError::unavailable(format!(
                "the replica is at revision {}, not yet {}",
                position.revision, wanted.revision
            )));
        }
        Ok((
            revision,
            SnapshotInfo { epoch: position.epoch, revision: position.revision, stale, age_ms: age.as_millis() as u64 },
        ))
    }

    pub fn filter(&self, request: FilterRequest) -> Result<FilterResponse, CallError> {
        let (limit, (revision, info)) = (requests::limit(request.limit)?, self.view(request.freshness)?);
        let mut parsed = Parsed::new(self, &revision.snapshot, request.workload, request.candidates, request.what_if)?;
        let (pod_set, admitted) = (Some(parsed.pod_set()), parsed.take_admitted()?);
        let cycle = admitted.cycle();
        let (feasible, nodes) = (admitted.feasible(&Pipeline::new(&cycle, &admitted.candidates)), cycle.nodes());
        Ok(FilterResponse {
            snapshot: Some(info),
            warnings: responses::warnings(admitted.warnings()),
            pod_set,
            feasible_count: count(feasible.count_ones(..)),
            nodes: nodes.in_order(&feasible).take(limit).map(|node| nodes.name(node).to_string()).collect(),
            candidate_count: count(admitted.candidates.count_ones(..)),
        })
    }

    pub fn score(&self, request: ScoreRequest) -> Result<ScoreResponse, CallError> {
        let (limit, (revision, info)) = (requests::limit(request.limit)?, self.view(request.freshness)?);
        let mut parsed = Parsed::new(self, &revision.snapshot, request.workload, request.candidates, request.what_if)?;
        let (pod_set, mut admitted) = (Some(parsed.pod_set()), parsed.take_admitted()?);
        match Ranking::try_from(request.ranking) {
            Ok(Ranking::Unspecified) => {}
            Ok(Ranking::GpuPacking) => admitted.rank_by_gpu_packing(),
            Err(_) => return Err(Invalid::new("ranking", "unknown value").into()),
        }
        let cycle = admitted.cycle();
        let feasible = admitted.feasible(&Pipeline::new(&cycle, &admitted.candidates));
        let ranking = decide::rank(&cycle, &feasible, limit);
        Ok(ScoreResponse {
            snapshot: Some(info),
            warnings: responses::warnings(admitted.warnings()),
            pod_set,
            feasible_count: count(feasible.count_ones(..)),
            nodes: ranking.best.iter().map(|ranked| responses::scored_node(ranked, cycle.nodes())).collect(),
            candidate_count: count(admitted.candidates.count_ones(..)),
            tied_for_first: count(ranking.tied_for_first),
        })
    }

    pub fn explain(&self, request: ExplainRequest) -> Result<ExplainResponse, CallError> {
        let (revision, info) = self.view(request.freshness)?;
        let parsed = Parsed::new(self, &revision.snapshot, request.workload, request.candidates, request.what_if)?;
        let query = parsed.query();
        let admitted = AdmittedPod::new(query)?;
        let asked = requests::nodes(&admitted.cluster, &request.nodes)?;
        let explanation = decide::explain(query, &admitted, &asked);
        Ok(ExplainResponse {
            snapshot: Some(info),
            warnings: responses::warnings(admitted.warnings()),
            pod_set: Some(parsed.pod_set()),
            candidate_count: count(admitted.candidates.count_ones(..)),
            ..responses::explanation(explanation, &admitted.cluster.nodes, &self.visibility)
        })
    }

    pub fn impact(&self, request: ImpactRequest, cancellation: &Cancellation) -> Result<ImpactResponse, CallError> {
        let (revision, info) = self.view(request.freshness)?;
        let what_if_fork =
            requests::what_if_fork(&revision.snapshot, request.what_if.unwrap_or_default(), &self.visibility)?;
        let (displacements, warnings) = decide::impact(what_if_fork, &self.settings, &self.visibility, cancellation)?;
        let evictions = displacements.into_iter().map(|it| responses::eviction(it, &self.visibility)).collect();
        Ok(ImpactResponse { snapshot: Some(info), warnings: responses::warnings(warnings), evictions })
    }

    pub fn status(&self) -> Result<StatusResponse, CallError> {
        let ((revision, info), warning_log) = (self.view(None)?, WarningLog::default());
        let (cluster, catalog) = (&revision.snapshot, &revision.snapshot.catalog);
        let version = decide::cluster_version(cluster, &self.settings, &warning_log);
        let kinds = Kind::ALL.iter().copied().filter(|&kind| kind != Kind::ClusterInfo);
        decide::blind_spots(cluster, &self.visibility).into_iter().for_each(|warning| warning_log.add(warning));
        let objects = kinds.map(|kind| (kind.to_string(), count(catalog.count(kind))));
        let gpus = decide::gpu_inventory(cluster).into_iter().map(|((model, resource), stock)| GpuStock {
            model: model.into(),
            resource: resource.into(),
            nodes: count(stock.nodes.len()),
            total: count(stock.total),
            free: count(stock.free),
        });
        Ok(StatusResponse {
            snapshot: Some(info),
            warnings: responses::warnings(warning_log.warnings(catalog)),
            source: self.source.to_string(),
            kubernetes_version: version.to_string(),
            objects: objects.filter(|(_, count)| *count > 0).collect(),
            gpus: gpus.collect(),
            expander_choices: self.expander_choices.by_name(),
            skipped_objects: catalog.info().map_or(0, |info| info.skipped_count),
        })
    }
}

//! The handler of Status: what the replica knows of its cluster.

use landfall_core::decide::{self, GpuCount};
use landfall_core::index::{ChangedGate, GateReason};
use landfall_core::model::{Catalog, GpuUnit, Kind, KindState};
use landfall_core::rules::WarningLog;

use super::responses::count;
use super::{CallError, Engine};
use crate::proto::{self, FeatureGate, GpuStock, StatusResponse, feature_gate};

impl Engine {
    pub fn status(&self) -> Result<StatusResponse, CallError> {
        let (revision, snapshot_info) = self.view(None)?;
        let cluster = &revision.snapshot;
        let catalog = &cluster.catalog;

        let warning_log = WarningLog::default();
        for warning in cluster.feature_index.warnings().into_iter().chain(decide::blind_spots(cluster)) {
            warning_log.add(warning);
        }

        let kinds = Kind::ALL.iter().copied().filter(|&kind| kind != Kind::ClusterInfo && catalog.count(kind) > 0);
        let gpus = decide::gpu_inventory(cluster).into_iter().map(|(gpu_type, by_node)| {
            let in_all = by_node.values().copied().fold(GpuCount::default(), GpuCount::plus);
            GpuStock {
                model: gpu_type.model.into(),
                resource: gpu_type.resource.into(),
                unit: gpu_unit(gpu_type.unit).into(),
                nodes: count(by_node.values().filter(|on_node| on_node.total > 0).count()),
                total: count(in_all.total),
                free: count(in_all.free),
            }
        });
        Ok(StatusResponse {
            snapshot: Some(snapshot_info),
            warnings: self.encoder(cluster).warnings(warning_log.warnings(catalog)),
            source: self.source.to_string(),
            kubernetes_version: cluster.features().version().to_string(),
            feature_gates: cluster.feature_index.changed_gates().into_iter().map(feature_gate).collect(),
            objects: kinds.map(|kind| (kind.to_string(), count(catalog.count(kind)))).collect(),
            gpus: gpus.collect(),
            expander_choices: self.expander_choices.by_name(),
            extended_resource_toleration: Some(cluster.toleration_evidence.plugin(&self.settings).into()),
            kinds: Kind::watched().map(|kind| kind_status(kind, catalog)).collect(),
            schema: catalog.schema().0,
            skipped_objects: catalog.info().map_or(0, |snapshot_info| snapshot_info.skipped_count),
        })
    }
}

pub(super) fn gpu_unit(unit: GpuUnit) -> proto::GpuUnit {
    match unit {
        GpuUnit::Card => proto::GpuUnit::Card,
        GpuUnit::Partition => proto::GpuUnit::Partition,
        GpuUnit::TimeSlice => proto::GpuUnit::TimeSlice,
        GpuUnit::Fraction => proto::GpuUnit::Unspecified,
    }
}

fn feature_gate(ChangedGate { gate, is_on, reason }: ChangedGate) -> FeatureGate {
    let reason = match reason {
        GateReason::Flag => feature_gate::Reason::Flag(true),
        GateReason::StoredObject(kind) => feature_gate::Reason::SeenInKind(kind.to_string()),
    };
    FeatureGate { name: gate.to_string(), enabled: is_on, reason: Some(reason) }
}

fn kind_status(kind: Kind, catalog: &Catalog) -> proto::KindStatus {
    let state = match catalog.state(kind) {
        KindState::Supplied => proto::KindState::Supplied,
        KindState::NotInstalled => proto::KindState::NotInstalled,
        KindState::UnsupportedVersion => proto::KindState::UnsupportedVersion,
        KindState::Forbidden => proto::KindState::Forbidden,
        KindState::Unavailable => proto::KindState::Unavailable,
        KindState::Unknown => proto::KindState::Unspecified,
    };

    let reported = catalog.info().and_then(|info| info.status(kind));
    let served_versions = reported.iter().flat_map(|status| &status.served_versions).map(ToString::to_string).collect();
    proto::KindStatus {
        group: kind.group().into(),
        kind: kind.info().name.into(),
        state: state.into(),
        served_versions,
    }
}

//! The metrics of a replica's present state. They are read afresh for each scrape, so a GPU model that is gone leaves
//! no series.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use landfall_core::decide::scale::expander::Reason;
use landfall_core::words::quote_safely;
use metrics::{counter, describe_counter, describe_gauge, gauge};
use metrics_exporter_prometheus::PrometheusBuilder;

use crate::proto::{GpuModel, StatusResponse};
use crate::server::workers::WorkerLoad;

/// Models come from node labels, so nothing else bounds them. The rarest of too many are summed as `other`.
const MAX_GPU_SERIES: usize = 64;

/// The readings of one scrape.
pub struct Gauges {
    pub is_ready: bool,
    pub connections: usize,
    /// The calls that still have a caller waiting.
    pub open_calls: usize,
    /// Each pool of workers, with its name.
    pub workers: Vec<(&'static str, WorkerLoad)>,
    pub subscribers: usize,
    pub watches: usize,
    pub resyncs: u64,
    /// This is `None` before the first snapshot.
    pub status: Option<StatusResponse>,
    pub gpu_models: Vec<GpuModel>,
}

impl Gauges {
    /// Renders the readings in Prometheus' text format.
    pub fn render(self) -> String {
        let recorder = PrometheusBuilder::new().build_recorder();
        metrics::with_local_recorder(&recorder, || self.record());
        recorder.handle().render()
    }

    fn record(self) {
        record_gpu_use(self.gpu_models);
        set_gauge("landfall_ready", "1 while the replica passes its readiness probe.", self.is_ready.into());
        set_gauge("landfall_connections", "Open gRPC connections.", self.connections as f64);
        set_gauge("landfall_subscribers", "Open Subscribe streams.", self.subscribers as f64);
        set_gauge("landfall_watches", "Open Watch streams; a large request counts as several.", self.watches as f64);
        describe_counter!("landfall_resyncs_total", "Relists and snapshots that the source needed after its first.");
        counter!("landfall_resyncs_total").absolute(self.resyncs);

        describe_gauge!(
            "landfall_work_running",
            "Calls whose work runs on a worker thread, even if their callers have left."
        );
        describe_gauge!("landfall_work_waiting", "Calls that wait for a worker thread.");
        let mut calls_in_flight = self.open_calls;
        for (pool, load) in self.workers {
            gauge!("landfall_work_running", "pool" => pool).set(load.running as f64);
            gauge!("landfall_work_waiting", "pool" => pool).set(load.waiting as f64);
            calls_in_flight += load.abandoned;
        }
        set_gauge(
            "landfall_calls_in_flight",
            "Calls that have begun, and whose work has not ended.",
            calls_in_flight as f64,
        );

        if let Some(status) = self.status {
            record_cluster(status);
        }
    }
}

fn set_gauge(name: &'static str, help: &'static str, value: f64) {
    describe_gauge!(name, help);
    gauge!(name).set(value);
}

fn record_cluster(mut status: StatusResponse) {
    let info = status.snapshot.unwrap_or_default();
    set_gauge("landfall_revision", "The revision of the snapshot that answers come from.", info.revision as f64);
    set_gauge(
        "landfall_snapshot_age_seconds",
        "Time since the source was last heard from.",
        info.age_ms as f64 / 1000.0,
    );
    set_gauge("landfall_stale", "1 while answers are marked stale.", info.stale.into());
    set_gauge(
        "landfall_skipped_objects",
        "Objects left out because they cannot be decoded.",
        status.skipped_objects.into(),
    );

    describe_gauge!("landfall_objects", "Objects in the index.");
    for (kind, count) in status.objects {
        gauge!("landfall_objects", "kind" => kind).set(count);
    }

    describe_counter!("landfall_expander_choices_total", "The expander's choices, by what decided them.");
    for reason in Reason::ALL.map(Reason::name) {
        let count = status.expander_choices.get(reason).copied().unwrap_or(0);
        counter!("landfall_expander_choices_total", "reason" => reason).absolute(count);
    }

    describe_gauge!("landfall_gpus", "GPUs in the cluster.");
    describe_gauge!("landfall_gpus_free", "GPUs that no pod or claim holds, on cordoned and tainted nodes too.");
    status.gpus.sort_by_key(|inventory| Reverse(inventory.total));
    for (rank, inventory) in status.gpus.iter().enumerate() {
        let label = |text| if rank < MAX_GPU_SERIES { quote_safely(text) } else { "other".into() };
        let labels = [("model", label(&inventory.model)), ("resource", label(&inventory.resource))];
        gauge!("landfall_gpus", &labels).increment(inventory.total);
        gauge!("landfall_gpus_free", &labels).increment(inventory.free);
    }
}

fn record_gpu_use(mut models: Vec<GpuModel>) {
    describe_gauge!("landfall_gpus_used", "GPUs that pods or claims hold.");
    describe_gauge!("landfall_gpus_stranded", "GPUs that are unused, but not to be had.");
    describe_gauge!("landfall_gpu_nodes_with_free", "Nodes with at least this many GPUs to be had.");
    describe_gauge!("landfall_gpus_largest_pod", "The most GPUs that one pod could get now.");
    models.sort_by_key(|model| Reverse(model.gpus.as_ref().map(|gpus| gpus.total)));
    let mut largest_by_series = BTreeMap::new();
    for (rank, model) in models.into_iter().enumerate() {
        let label = |text| if rank < MAX_GPU_SERIES { quote_safely(text) } else { "other".into() };
        let labels = vec![("model", label(&model.model)), ("resource", label(&model.resource))];
        let with_label = |key, value| [labels.clone(), vec![(key, value)]].concat();
        let gpus = model.gpus.unwrap_or_default();

        gauge!("landfall_gpus_used", &labels).increment(gpus.used);
        for stranded in gpus.stranded_by {
            let reason = stranded.reason().as_str_name().trim_start_matches("REASON_").to_ascii_lowercase();
            gauge!("landfall_gpus_stranded", &with_label("reason", reason)).increment(stranded.count);
        }
        for (size, nodes) in model.nodes_with_free {
            gauge!("landfall_gpu_nodes_with_free", &with_label("gpus", size.to_string())).increment(nodes);
        }
        let largest = largest_by_series.entry(labels.clone()).or_insert(0);
        *largest = model.largest_pod.max(*largest);
        gauge!("landfall_gpus_largest_pod", &labels).set(*largest);
    }
}

//! Tests of the real `landfall` program, through its command line and over gRPC.
//!
//! They are modules of one test binary, so that the linker runs only once.

mod accelerators;
mod batch;
mod blockers;
mod cli;
mod cli_remote;
mod cluster_files;
mod connections;
mod devices;
mod devices_beta;
mod devices_extended;
mod devices_faults;
mod devices_partitions;
mod devices_unknown;
mod environment;
mod evictions;
mod explain_fixes;
mod explain_pitfalls;
mod explain_text;
mod explain_verdicts;
mod fairness;
mod feature_gates;
mod field_schemas;
mod forecast;
mod forecast_nodes;
mod forecast_queues;
mod forecast_updates;
mod framing;
mod gpus;
mod jobs;
mod jobs_kinds;
mod jobs_watch;
mod lifecycle;
mod manifest_expansion;
mod manifest_files;
mod manifest_text;
mod manifests;
mod operators;
mod overload;
mod pending;
mod pod_groups;
mod profiles;
mod repack;
mod replay;
mod scale_up;
mod service;
mod shared_gpus;
mod snapshots;
mod stream;
mod support;
mod telemetry;
mod temporary_taints;
mod tls;
mod toleration_default;
mod versions;
mod warnings;
mod what_if;
mod workloads;

#[allow(clippy::all, dead_code, reason = "generated")]
mod proto {
    tonic::include_proto!("landfall.v1");
    tonic::include_proto!("landfall.v1.serde");
}

//! The code that `build.rs` generates from `proto/`.

#![allow(clippy::all, dead_code, reason = "generated")]

mod caveats;
mod request_codec;
mod scored_node;

pub use self::caveats::Caveats;
pub use self::request_codec::{MAX_FIELDS, RequestCodec};
pub use self::scored_node::ScoredNode;

tonic::include_proto!("service/landfall.v1");
tonic::include_proto!("service/landfall.v1.serde");
tonic::include_proto!("servers/landfall.v1");

/// The descriptors of `landfall.v1`, for reflection.
pub const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("descriptors");

/// Cluster Autoscaler's protocol for an expander.
pub mod grpcplugin {
    tonic::include_proto!("grpcplugin");
}

impl ForecastResponse {
    /// Whether every workload starts now, by preempting or not.
    pub fn starts_now(&self) -> bool {
        matches!(self.outcome(), Outcome::Starts | Outcome::StartsByPreempting)
    }
}

//! The code that `build.rs` generates from `proto/`.

#![allow(clippy::all, dead_code, reason = "generated")]

mod scored_node;

pub use self::scored_node::ScoredNode;

tonic::include_proto!("service/landfall.v1");
tonic::include_proto!("service/landfall.v1.serde");

/// The descriptors of `landfall.v1`, for reflection.
pub const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("descriptors");

/// Cluster Autoscaler's protocol for an expander.
pub mod grpcplugin {
    tonic::include_proto!("grpcplugin");
}

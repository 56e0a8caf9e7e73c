//! The code that `build.rs` generates from `proto/`.

#![allow(clippy::all, dead_code, reason = "generated")]

tonic::include_proto!("landfall.v1");
tonic::include_proto!("landfall.v1.serde");

pub const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("descriptors");

pub mod grpcplugin {
    tonic::include_proto!("grpcplugin");
}

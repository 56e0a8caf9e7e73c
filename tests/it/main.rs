//! Tests of the real `landfall` program, through its command line and over gRPC. One binary links once.

mod replay;
mod support;

#[allow(clippy::all, dead_code, reason = "generated")]
mod proto {
    tonic::include_proto!("landfall.v1");
    tonic::include_proto!("landfall.v1.serde");
}

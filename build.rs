//! Generates the gRPC and JSON code for the files in `proto/`. It needs no `protoc`.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs};

use prost::Message;
use tonic_prost_build::{Builder, FileDescriptorSet};

/// A message for which a Rust type exists already, so that none is generated.
struct HandWritten {
    message: &'static str,
    rust_type: &'static str,
}

const SCORED_NODE: HandWritten =
    HandWritten { message: ".landfall.v1.ScoredNode", rust_type: "crate::proto::ScoredNode" };

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let out_dir = PathBuf::from(env::var("OUT_DIR")?);

    // The server offers these descriptors through reflection.
    let files = protox::compile(["landfall/v1/placement.proto", "landfall/v1/cluster.proto"], ["proto"])?;
    fs::write(out_dir.join("descriptors.bin"), files.encode_to_vec())?;

    let without_servers = tonic_prost_build::configure().build_server(false);
    generate(without_servers, &files, &out_dir.join("service"), &[SCORED_NODE])?;
    generate_servers(&files, &out_dir.join("servers"))?;
    // Tests and the load test get the code that any client would, so they check the hand-written encoding.
    generate(tonic_prost_build::configure(), &files, &out_dir, &[])?;

    // The expander is compiled apart, since reflection must not offer a service that is not on its listener.
    let expander = protox::compile(["grpcplugin/expander.proto"], ["proto"])?;
    tonic_prost_build::configure().build_client(false).bytes(".").compile_fds(expander)?;
    Ok(())
}

/// Writes only the servers. They have a codec of their own, whose limit on fields is too low for what clients receive.
fn generate_servers(files: &FileDescriptorSet, out_dir: &Path) -> Result<(), Box<dyn Error>> {
    fs::create_dir_all(out_dir)?;
    tonic_prost_build::configure()
        .out_dir(out_dir)
        .build_client(false)
        .extern_path(".landfall.v1", "crate::proto")
        .codec_path("crate::proto::RequestCodec")
        .compile_fds(files.clone())?;
    Ok(())
}

/// Writes the messages of `files` into `out_dir`, with their JSON form and the services that `grpc` is set to make.
fn generate(
    grpc: Builder,
    files: &FileDescriptorSet,
    out_dir: &Path,
    hand_written: &[HandWritten],
) -> Result<(), Box<dyn Error>> {
    // These versions of the well-known types have a JSON form.
    let grpc = grpc.compile_well_known_types(true).extern_path(".google.protobuf", "::pbjson_types");
    let mut grpc = grpc.out_dir(out_dir).btree_map(".");
    let mut json = pbjson_build::Builder::new();
    json.out_dir(out_dir).btree_map(["."]).emit_fields();
    for &HandWritten { message, rust_type } in hand_written {
        grpc = grpc.extern_path(message, rust_type);
        json.extern_path(message, rust_type).exclude([message]);
    }

    fs::create_dir_all(out_dir)?;
    grpc.compile_fds(files.clone())?;
    json.register_descriptors(&files.encode_to_vec())?.build(&[".landfall"])?;
    Ok(())
}

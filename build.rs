//! Generates the gRPC and JSON code for the files in `proto/`. It needs no `protoc`.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs};

use prost::Message;
use tonic_prost_build::FileDescriptorSet;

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

    generate(&files, &out_dir.join("service"), &[SCORED_NODE])?;
    // Tests and the load test get the code that any client would, so they check the hand-written encoding.
    generate(&files, &out_dir, &[])?;

    // The expander is compiled apart, since reflection must not offer a service that is not on its listener.
    let expander = protox::compile(["grpcplugin/expander.proto"], ["proto"])?;
    tonic_prost_build::configure().build_client(false).bytes(".").compile_fds(expander)?;
    Ok(())
}

/// Writes the messages, clients and servers of `files` into `out_dir`, with the messages' JSON form.
fn generate(files: &FileDescriptorSet, out_dir: &Path, hand_written: &[HandWritten]) -> Result<(), Box<dyn Error>> {
    let mut grpc = tonic_prost_build::configure().out_dir(out_dir).btree_map(".");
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

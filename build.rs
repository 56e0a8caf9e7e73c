use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let files = protox::compile(["landfall/v1/placement.proto", "landfall/v1/cluster.proto"], ["proto"])?;
    let descriptors = files.encode_to_vec();
    fs::write(PathBuf::from(env::var("OUT_DIR")?).join("descriptors.bin"), &descriptors)?;
    tonic_prost_build::configure().btree_map(".").compile_fds(files)?;
    pbjson_build::Builder::new()
        .register_descriptors(&descriptors)?
        .btree_map(["."])
        .emit_fields()
        .build(&[".landfall"])?;
    // Apart from the rest, since reflection must not offer a service that is not on its listener.
    let expander = protox::compile(["grpcplugin/expander.proto"], ["proto"])?;
    tonic_prost_build::configure().build_client(false).bytes(".").compile_fds(expander)?;
    Ok(())
}

use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let files = protox::compile(["landfall/v1/placement.proto", "landfall/v1/cluster.proto"], ["proto"])?;
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let descriptors = files.encode_to_vec();
    fs::write(out.join("descriptors.bin"), &descriptors)?;
    // Tests and the load test get the code that any client would, which checks the service's own `ScoredNode`.
    let own_types = [(".landfall.v1.ScoredNode", "crate::proto::ScoredNode")];
    for (out, own_types) in [(out.join("service"), &own_types[..]), (out, &[])] {
        fs::create_dir_all(&out)?;
        let (mut grpc, mut json) = (tonic_prost_build::configure(), pbjson_build::Builder::new());
        for &(name, path) in own_types {
            grpc = grpc.extern_path(name, path);
            json.extern_path(name, path).exclude([name]);
        }
        grpc.out_dir(&out).btree_map(".").compile_fds(files.clone())?;
        json.out_dir(out).register_descriptors(&descriptors)?.btree_map(["."]).emit_fields().build(&[".landfall"])?;
    }
    // Apart from the rest, since reflection must not offer a service that is not on its listener.
    let expander = protox::compile(["grpcplugin/expander.proto"], ["proto"])?;
    tonic_prost_build::configure().build_client(false).bytes(".").compile_fds(expander)?;
    Ok(())
}

//! Checks the protobuf reader against objects that a real API server gave in both encodings.

use std::path::PathBuf;

use serde_json::Value;

use super::{node, pod};

/// One object in both encodings.
struct Sample {
    json: Value,
    protobuf: Vec<u8>,
}

/// Reads the samples that `oracle/wire.py` recorded. `LANDFALL_ENCODINGS` can name another such file.
fn samples() -> Vec<Sample> {
    let committed = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/encodings.jsonl");
    let file = std::env::var_os("LANDFALL_ENCODINGS").map_or(committed, PathBuf::from);

    let mut samples = Vec::new();
    for line in std::fs::read_to_string(file).unwrap().lines() {
        let (json, hex): (Value, String) = serde_json::from_str(line).unwrap();
        let byte = |index: usize| u8::from_str_radix(&hex[index..index + 2], 16).unwrap();
        samples.push(Sample { json, protobuf: (0..hex.len()).step_by(2).map(byte).collect() });
    }
    samples
}

#[test]
fn protobuf_and_json_give_the_same_model() {
    let (pods, nodes): (Vec<_>, Vec<_>) = samples().into_iter().partition(|sample| sample.json["kind"] == "Pod");
    assert!(!pods.is_empty() && !nodes.is_empty());
    for Sample { json, protobuf } in pods {
        assert_eq!(pod(&protobuf).unwrap(), serde_json::from_value(json).unwrap());
    }
    for Sample { json, protobuf } in nodes {
        assert_eq!(node(&protobuf).unwrap(), serde_json::from_value(json).unwrap());
    }
}

#[test]
fn damaged_bytes_are_read_or_refused_without_a_panic() {
    let mut random = fastrand::Rng::with_seed(4);
    let samples = samples();
    let mut refused = 0;
    for _ in 0..3000 {
        let mut bytes = random.choice(&samples).unwrap().protobuf.clone();
        let index = random.usize(..bytes.len());
        if random.bool() {
            bytes[index] = random.u8(..);
        } else {
            bytes.truncate(index);
        }
        refused += usize::from(pod(&bytes).is_err() && node(&bytes).is_err());
    }
    assert!(refused > 1000, "{refused}");
}

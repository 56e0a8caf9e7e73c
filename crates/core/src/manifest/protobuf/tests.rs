use std::path::PathBuf;

use serde_json::Value;

use super::*;

/// Objects as a real API server gave them in both encodings, from `oracle/wire.py`.
/// `LANDFALL_ENCODINGS` names another such file.
fn recorded() -> Vec<(Value, Vec<u8>)> {
    let committed = || PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/encodings.jsonl");
    let text =
        std::fs::read_to_string(std::env::var_os("LANDFALL_ENCODINGS").map_or_else(committed, PathBuf::from)).unwrap();
    let pair = |line: &str| {
        let (object, hex): (Value, String) = serde_json::from_str(line).unwrap();
        (object, (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect())
    };
    text.lines().map(pair).collect()
}

#[test]
fn protobuf_and_json_give_the_same_model() {
    let (pods, nodes): (Vec<_>, Vec<_>) = recorded().into_iter().partition(|(object, _)| object["kind"] == "Pod");
    assert!(!pods.is_empty() && !nodes.is_empty());
    for (object, bytes) in pods {
        assert_eq!(pod(&bytes).unwrap(), serde_json::from_value(object).unwrap());
    }
    for (object, bytes) in nodes {
        assert_eq!(node(&bytes).unwrap(), serde_json::from_value(object).unwrap());
    }
}

#[test]
fn damaged_bytes_are_read_or_refused_without_a_panic() {
    let (mut random, samples, mut refused) = (fastrand::Rng::with_seed(4), recorded(), 0);
    for _ in 0..3000 {
        let mut bytes = random.choice(&samples).unwrap().1.clone();
        let at = random.usize(..bytes.len());
        if random.bool() {
            bytes[at] = random.u8(..)
        } else {
            bytes.truncate(at)
        }
        refused += usize::from(pod(&bytes).is_err() && node(&bytes).is_err());
    }
    assert!(refused > 1000, "{refused}");
}

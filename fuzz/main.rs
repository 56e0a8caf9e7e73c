//! Coverage-guided fuzzing of the parsers, and of the decisions behind them. `fuzz/run` builds and starts it.

#![no_main]

mod cost;
mod mutate;
mod targets;

use std::sync::LazyLock;

use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};

/// The target that `FUZZ_TARGET` names. One program serves them all, since each would otherwise link the whole crate.
static TARGET: LazyLock<fn(&[u8])> = LazyLock::new(|| match std::env::var("FUZZ_TARGET").as_deref() {
    Ok("quantity") => targets::quantity,
    Ok("manifest") => targets::manifest,
    Ok("settings") => targets::settings,
    Ok("protobuf") => targets::protobuf,
    Ok("stream") => targets::stream,
    _ => panic!("set FUZZ_TARGET to quantity, manifest, settings, protobuf or stream"),
});

fuzz_target!(|input: &[u8]| TARGET(input));

fuzz_mutator!(|input: &mut [u8], size: usize, max_size: usize, seed: u32| {
    let mut random = fastrand::Rng::with_seed(seed.into());
    // Three mutations in four edit the input as JSON, if it is JSON. The rest are libFuzzer's own.
    let edited = if random.u8(..4) > 0 { mutate::json(&input[..size], &mut random) } else { None };
    match edited.filter(|text| text.len() <= max_size) {
        Some(text) => {
            input[..text.len()].copy_from_slice(&text);
            text.len()
        }
        None => fuzzer_mutate(input, size, max_size),
    }
});

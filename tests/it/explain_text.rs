//! Tests of the text that `landfall explain` prints.
//!
//! The insta snapshots hold the whole screen. The phrases make sure that an updated snapshot still names the cause.

use serde_json::Value;

use crate::support::{assert_error, assert_mentions, landfall, landfall_reading, program};

/// Each entry has a recorded case, one of its pods, and the phrases that the first two lines must contain.
const EXPECTED_HEADLINES: [(&str, &str, &[&str]); 23] = [
    ("basics", "gpu-without-toleration", &["NEVER", "nvidia.com/gpu=present:NoSchedule", "does not tolerate"]),
    ("basics", "affinity-without-toleration", &["NEVER", "tainted", "does not tolerate"]),
    ("basics", "toleration-wrong-value", &["NEVER", "toleration has the value \"true\""]),
    ("basics", "toleration-wrong-effect", &["NEVER", "toleration has the effect NoExecute"]),
    ("basics", "taint-mistaken-for-label", &["NEVER", "gpu=true:NoSchedule is a taint"]),
    ("basics", "label-mistaken-for-taint", &["NEVER", "nvidia.com/gpu=present:NoSchedule"]),
    ("basics", "cordoned", &["NEVER", "cpu-cordoned, is cordoned"]),
    ("basics", "selector-is-and", &["NEVER", "disktype=ssd and topology.kubernetes.io/zone=zone-b"]),
    ("basics", "fragmented", &["NOT NOW", "11 free", "at most 6 on one node"]),
    ("basics", "never-fits", &["NEVER", "16 nvidia.com/gpu", "has 8"]),
    ("basics", "lands-then-evicted", &["FITS", "cpu-repair"]),
    ("report-affinity-terms-need-one-pod", "near-both", &["NEVER", "one pod has to match all the terms"]),
    ("report-ephemeral-storage-missing", "gpu-with-scratch", &["NEVER", "ephemeral-storage", "has none"]),
    ("report-gpu-fragmentation", "four-gpus", &["NOT NOW", "fragmented", "at most 2"]),
    ("report-hostport-taken-by-agent", "same-port", &["NOT NOW", "9400/TCP is held by agents/agent-a"]),
    ("report-init-peak-stays-reserved", "six-cores", &["NOT NOW", "default/idle-server", "init container"]),
    ("report-mig-mixed-profiles", "small-slice", &["NOT NOW", "nvidia.com/mig-1g.10gb", "taken"]),
    ("report-notin-terms-are-ored", "memory-above-40960", &["NEVER", "plain integers"]),
    ("report-odd-quantities", "cpu-1e3", &["NEVER", "1000 cpu"]),
    ("report-pod-level-resources", "limit-alone", &["NEVER", "4 cpu for the pod as a whole"]),
    ("report-preference-lands-on-spot", "large-prefers-reserved", &["FITS", "spot-a, the only node"]),
    ("report-spread-counts-old-revision", "counts-own-revision", &["FITS", "gpu-c, the only node"]),
    ("report-toleration-value-mismatch", "equal-present", &["NEVER", "toleration has the value \"present\""]),
];

#[test]
fn the_first_two_lines_name_the_real_cause() {
    for (case, name, phrases) in EXPECTED_HEADLINES {
        let folder = format!("{}/tests/cases/{case}", env!("CARGO_MANIFEST_DIR"));
        let pods: Value = serde_json::from_slice(&std::fs::read(format!("{folder}/pods.json")).unwrap()).unwrap();
        let pod = pods["items"].as_array().unwrap().iter().find(|pod| pod["metadata"]["name"] == name).unwrap();
        let cluster = format!("{folder}/cluster.json");
        let text = landfall_reading(pod.to_string(), &["explain", "-f", "-", "--cluster", &cluster]).stdout;

        assert_mentions(&text.lines().take(2).collect::<Vec<_>>().join("\n"), phrases);
        assert!(text.lines().count() <= 40, "more than a screen:\n{text}");
        insta::assert_snapshot!(name, text);
    }
}

#[test]
fn the_readme_shows_real_output() {
    let readme = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/README.md")).unwrap();
    let (_, shown) = readme.split_once("$ landfall forecast --demo -f examples/sweep.yaml\n").unwrap();
    let (shown, _) = shown.split_once("```").unwrap();
    assert_eq!(landfall(&["forecast", "--demo", "-f", "examples/sweep.yaml"]).stdout, shown);
}

#[test]
fn colour_needs_a_terminal_or_clicolor_force_and_yields_to_no_color() {
    let is_coloured = |variables: &[(&str, &str)]| {
        let mut command = program();
        command.args(["explain", "--demo", "-f", "examples/pretrain.yaml"]).env_remove("NO_COLOR");
        command.envs(variables.iter().copied()).output().unwrap().stdout.contains(&0x1b)
    };

    assert!(!is_coloured(&[]));
    assert!(is_coloured(&[("CLICOLOR_FORCE", "1")]));
    assert!(!is_coloured(&[("CLICOLOR_FORCE", "1"), ("NO_COLOR", "1")]));
}

#[test]
fn a_printed_fix_fits() {
    let fixed = landfall(&["explain", "--demo", "-f", "examples/pretrain.yaml", "--fix", "2"]);
    assert_eq!(fixed.code, 0, "{fixed:#?}");
    assert_eq!(landfall_reading(fixed.stdout, &["filter", "--demo", "-f", "-"]).code, 0);
    assert_error(
        &landfall(&["explain", "--demo", "-f", "examples/pretrain.yaml", "--fix", "1"]),
        &["changes the cluster"],
    );
}

#[test]
fn completions_know_the_commands_and_flags() {
    for shell in ["bash", "zsh", "fish"] {
        assert_mentions(&landfall(&["completions", shell]).stdout, &["explain", "pod-set"]);
    }
}

#[test]
fn kubectls_flags_may_come_before_the_command() {
    let answer = landfall(&["-n", "research", "explain", "--demo", "eval-0"]);
    assert_error(&answer, &["research/eval-0 is already scheduled"]);
}

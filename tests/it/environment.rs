//! Tests of the `LANDFALL_*` environment variables that stand for flags.

use crate::support::{Outcome, assert_error, assert_mentions, finish, landfall, program};

fn landfall_with(variables: &[(&str, &str)], arguments: &[&str]) -> Outcome {
    finish(program().envs(variables.iter().copied()).args(arguments))
}

#[test]
fn every_flag_of_every_command_names_its_variable() {
    let help = landfall(&["--help"]).stdout;
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let commands = listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let mut flags_seen = 0;

    for command in commands.filter(|name| !["", "help"].contains(name)) {
        let help = landfall(&[command, "--help"]).stdout;
        let flags = help.lines().filter(|line| line.get(6..8) == Some("--") && !line.contains("--help")).count();
        assert_eq!(help.matches("LANDFALL_").count(), flags, "{help}");
        flags_seen += flags;
    }

    assert!(flags_seen > 100);
}

#[test]
fn a_variable_stands_for_its_flag() {
    let by_flags = landfall(&["filter", "--demo", "-f", "examples/finetune.yaml", "--limit", "1"]);
    for yes in ["true", "1", "yes"] {
        let variables =
            [("LANDFALL_DEMO", yes), ("LANDFALL_FILENAME", "examples/finetune.yaml"), ("LANDFALL_LIMIT", "1")];
        assert_eq!(landfall_with(&variables, &["filter"]), by_flags);
    }
    assert_error(&landfall_with(&[("LANDFALL_MAX_CALLS", "lots")], &["serve", "--demo"]), &["--max-calls", "lots"]);
}

#[test]
fn a_flag_beats_a_variable_even_one_of_a_rival_flag_and_an_empty_or_false_variable_is_unset() {
    let arguments = ["status", "--cluster", "examples/cluster.yaml", "-o", "text"];
    for variable in [
        ("LANDFALL_OUTPUT", "json"),
        ("LANDFALL_SERVER", "127.0.0.1:1"),
        ("LANDFALL_CONTEXT", "prod"),
        ("LANDFALL_NODE_GROUPS", ""),
    ] {
        let outcome = landfall_with(&[variable], &arguments);
        assert_mentions(&outcome.stdout, &["file examples/cluster.yaml"]);
        assert!(!outcome.stdout.starts_with('{'));
    }

    let variables = [("LANDFALL_DEMO", "false"), ("LANDFALL_CLUSTER", "examples/cluster.yaml")];
    assert_mentions(&landfall_with(&variables, &["status"]).stdout, &["file examples/cluster.yaml"]);
}

#[test]
fn the_output_format_is_not_taken_for_the_name_of_a_snapshot() {
    assert_eq!(landfall_with(&[("LANDFALL_OUTPUT", "text")], &["snapshot", "--demo"]).json()["kind"], "List");
}

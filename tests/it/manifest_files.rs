//! Tests of `-f` with several files and with directories, and of what `-o json` lets through.

use std::fs;

use serde_json::json;
use tempfile::TempDir;

use crate::support::{Outcome, TempFile, assert_error, finish, landfall_reading, list, node, object, pod, program};

/// A directory with these files, whose names may have subdirectories.
fn directory(files: &[(&str, String)]) -> TempDir {
    let root = TempDir::new().unwrap();
    for (name, contents) in files {
        let path = root.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }
    root
}

fn run_in(root: &TempDir, arguments: &str) -> Outcome {
    let cluster = TempFile::new(list(&[node("a")]));
    finish(program().current_dir(root).args(arguments.split(' ')).args(["--cluster", cluster.path(), "-o", "json"]))
}

fn yaml_pod(name: &str) -> String {
    format!("kind: Pod\nmetadata: {{name: {name}, labels: {{a: 'yes'}}}}\nspec:\n  containers: [{{name: c, image: x}}]")
}

#[test]
fn files_and_directories_are_read_in_kubectls_order() {
    let root = directory(&[
        ("app/b.yaml", yaml_pod("b")),
        ("app/a.yml", yaml_pod("a")),
        ("app/c.json", format!("{}{}", pod("c1"), pod("c2"))),
        ("app/base/d.yaml", yaml_pod("d")),
        ("app/empty.yaml", String::new()),
        ("app/README.md", "Not: a: manifest".into()),
        ("extra.txt", yaml_pod("extra")),
    ]);

    for (arguments, expected) in [
        ("-f app/b.yaml -f app/a.yml", vec!["b", "a"]),
        ("-f app", vec!["a", "b", "c1", "c2"]),
        ("-R -f app", vec!["a", "b", "d", "c1", "c2"]),
        ("-f extra.txt -f app/base", vec!["extra", "d"]),
    ] {
        let answer = run_in(&root, &format!("place {arguments}")).json();
        let sets = answer["podSets"].as_array().unwrap().iter().map(|set| set["name"].as_str().unwrap());
        assert_eq!(sets.collect::<Vec<_>>(), expected, "{arguments}");
    }
}

#[test]
fn every_command_that_takes_a_manifest_takes_several_files() {
    let class = object("scheduling.k8s.io/v1", "PriorityClass", "high").with(json!({"value": 1000}));
    let job = pod("p").spec(json!({"priorityClassName": "high"}));
    let root = directory(&[("job.json", job.to_string()), ("classes/all/high.json", class.to_string())]);

    for command in ["filter", "score", "explain", "place", "capacity", "wait", "plan"] {
        assert_error(&run_in(&root, &format!("{command} -f job.json")), &["no PriorityClass"]);
        let outcome = run_in(&root, &format!("{command} -f job.json -f classes --recursive"));
        assert_eq!(outcome.code, 0, "{command}: {}", outcome.stderr);
    }
}

#[test]
fn among_several_files_the_faulty_one_is_named() {
    let root = directory(&[
        ("chart/pod.yaml", yaml_pod("p")),
        ("chart/values.yaml", "replicaCount: 2".into()),
        ("nested/deep/pod.yaml", yaml_pod("p")),
    ]);
    assert_error(&run_in(&root, "filter -f chart"), &["values.yaml", "document 1", "kind"]);
    assert_error(&run_in(&root, "filter -f nested"), &["nested", ".yaml", "-R"]);
    assert_error(&run_in(&root, "filter -f nested/deep -f missing.yaml"), &["missing.yaml"]);
    assert_error(&run_in(&root, "filter -f - -f -"), &["standard input"]);
}

#[test]
fn json_output_escapes_characters_that_would_mislead_a_terminal() {
    let name = "a\u{202e}b\u{9b}c\u{7f}d\u{200f}é";
    let cluster = TempFile::new(list(&[node(name)]));
    let outcome = landfall_reading(yaml_pod("p"), &["filter", "--cluster", cluster.path(), "-f", "-", "-o", "json"]);
    assert!(outcome.stdout.contains(r"a\u202eb\u009bc\u007fd\u200fé"), "{}", outcome.stdout);
    assert_eq!(outcome.json()["nodes"], json!([name]));
}

#[test]
fn a_list_with_commas_names_several_files_unless_one_file_has_that_name() {
    let class = json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "high"}, "value": 9});
    let job = pod("p").spec(json!({"priorityClassName": "high"}));
    let root =
        directory(&[("job.json", job.to_string()), ("high.json", class.to_string()), ("a,b.yaml", yaml_pod("p"))]);
    assert_eq!(run_in(&root, "filter -f job.json,high.json").code, 0);
    assert_eq!(run_in(&root, "filter -f a,b.yaml").code, 0);
    assert_error(&run_in(&root, "filter -f job.json,missing.yaml"), &["cannot read missing.yaml"]);
}

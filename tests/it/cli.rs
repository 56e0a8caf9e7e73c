//! Tests of the commands: their exit status, their standard streams and their flags.

use std::process::Stdio;

use itertools::Itertools;
use serde_json::json;

use crate::proto::ScoreResponse;
use crate::support::{
    Outcome, Server, TempFile, assert_error, assert_mentions, landfall, landfall_reading, list, message, node, pod,
    program,
};

const CLUSTER: &str = "examples/cluster.yaml";
const FITS: &str = "examples/finetune.yaml";
const DOES_NOT_FIT: &str = "examples/pretrain.yaml";
const COMMANDS: [&str; 3] = ["filter", "score", "explain"];

/// Runs a command line, split at its spaces, against the demo cluster.
fn on_demo(arguments: &str) -> Outcome {
    landfall(&arguments.split(' ').chain(["--demo"]).collect_vec())
}

#[test]
fn the_exit_status_is_0_if_it_fits_1_if_not_and_2_on_an_error() {
    for (command, format) in COMMANDS.into_iter().cartesian_product(["text", "json"]) {
        let ask = |file| on_demo(&format!("{command} -o {format} -f {file}"));
        assert_eq!((ask(FITS).code, ask(DOES_NOT_FIT).code), (0, 1), "{command} -o {format}");
        assert_error(&ask("no-such.yaml"), &["no-such.yaml"]);
    }
}

#[test]
fn the_demo_shows_a_job_that_fits_and_one_that_does_not() {
    let outcome = landfall(&["demo"]);
    assert_eq!((outcome.code, &*outcome.stderr), (0, ""));
    for file in [FITS, DOES_NOT_FIT] {
        assert_mentions(&outcome.stdout, &[file, &on_demo(&format!("forecast -f {file}")).stdout]);
    }
}

#[test]
fn filter_lists_names_and_score_aligns_a_table() {
    insta::assert_snapshot!(on_demo(&format!("filter -f {FITS}")).stdout, @"
    finetune fits on 5 of 9 nodes.
    a100-1
    a100-2
    h100-1
    h100-2
    l4-1
    ");
    insta::assert_snapshot!(on_demo(&format!("score -f {FITS}")).stdout, @"
    finetune fits on 5 of 9 nodes.
    2 tie for first; the scheduler picks any of them.
    NODE    SCORE  IMAGES  BALANCE  RESOURCES  TAINTS
    a100-2  482    0       97       85         300
    h100-1  482    0       99       83         300
    h100-2  475    0       100      75         300
    a100-1  450    0       100      50         300
    l4-1    432    0       83       49         300
    ");
}

#[test]
fn status_shows_the_source_and_the_gpus_by_model() {
    let words = landfall(&["status", "--cluster", CLUSTER]).stdout.split_whitespace().join(" ");
    assert_mentions(&words, &[CLUSTER, "revision 1", "9 nodes", "NVIDIA-H100-80GB-HBM3 nvidia.com/gpu 4 19 32"]);
}

#[test]
fn a_dash_reads_the_manifest_or_the_cluster_from_standard_input() {
    let expected = landfall(&["score", "--cluster", CLUSTER, "-f", FITS]);
    assert_eq!(expected.code, 0);
    let read = |path| std::fs::read(path).unwrap();
    assert_eq!(landfall_reading(read(FITS), &["score", "--cluster", CLUSTER, "-f", "-"]), expected);
    assert_eq!(landfall_reading(read(CLUSTER), &["score", "--cluster", "-", "-f", FITS]), expected);
    assert_error(&landfall(&["score", "--cluster", "-", "-f", "-"]), &["both", "standard input"]);
}

#[tokio::test]
async fn a_server_and_its_file_print_the_same() {
    let server = Server::start(&["--cluster", CLUSTER]).await;
    let misspelt = TempFile::new(pod("p").spec(json!({"nodeselector": {}})).to_string());
    let invalid = TempFile::new(pod("p").resource("cpu", "lots").to_string());

    for (command, file) in COMMANDS.into_iter().cartesian_product([FITS, DOES_NOT_FIT, misspelt.path(), invalid.path()])
    {
        let remote = landfall(&[command, "-f", file, "--server", &server.address]);
        assert_eq!(remote, landfall(&[command, "-f", file, "--cluster", CLUSTER]));
    }
}

#[tokio::test]
async fn json_output_is_the_grpc_response() {
    let server = Server::start(&["--demo"]).await;
    let printed = landfall(&["score", "-f", FITS, "-o", "json", "--server", &format!("http://{}", server.address)]);
    assert_eq!(message::<ScoreResponse>(printed.json()), server.score(std::fs::read_to_string(FITS).unwrap()).await);
}

#[test]
fn warnings_go_to_standard_error_or_into_the_json() {
    let misspelt = pod("p").spec(json!({"nodeselector": {}})).to_string();
    let ask = |format| landfall_reading(&misspelt, &["filter", "--demo", "-f", "-", "-o", format]);
    let text = ask("text");
    let json = ask("json");
    assert_mentions(&text.stderr, &["warning", "nodeselector"]);
    assert!(!text.stdout.contains("nodeselector"), "{text:#?}");
    assert_eq!((&json.json()["warnings"][0]["field"], &*json.stderr), (&json!("spec.nodeselector"), ""));
}

#[test]
fn flags_narrow_and_rank_as_the_requests_fields_do() {
    let nodes = |arguments| on_demo(&format!("{arguments} -f {FITS} -o json")).json()["nodes"].take();
    assert_eq!(nodes("filter --limit 2"), json!(["a100-1", "a100-2"]));
    assert_eq!(nodes("filter --candidates l4-1,cpu-1"), json!(["l4-1"]));
    assert_eq!(nodes("filter -l topology.kubernetes.io/zone=zone-b"), json!(["a100-2", "l4-1"]));
    assert_eq!(nodes("score")[0]["name"], "a100-2");
    assert_eq!(nodes("score --pack-gpus")[0]["name"], "a100-1");
    assert_eq!(nodes("explain --node h100-4")[0]["blockers"][0]["plugin"], "NodeUnschedulable");
}

#[test]
fn a_pending_pod_is_named_as_kubectl_would_name_it() {
    let cluster = list(&[node("a").gpus(4), pod("waiting").namespace("ml").gpus(8)]);
    for name in [&["ml/waiting"][..], &["waiting", "-n", "ml"], &["pod/waiting", "-n", "ml"]] {
        let outcome = landfall_reading(&cluster, &[&["explain", "--cluster", "-", "-o", "json"], name].concat());
        assert_eq!((outcome.code, &outcome.json()["podSet"]["name"]), (1, &json!("waiting")));
    }
}

#[test]
fn a_mistaken_command_line_says_what_is_wrong() {
    assert_error(&landfall(&["status"]), &["--cluster", "--demo"]);
    assert_error(&landfall(&["status", "--cluster", "no-such.json"]), &["no-such.json"]);
    assert_error(&on_demo("explain"), &["--filename"]);
    assert_error(&on_demo(&format!("status --cluster {CLUSTER}")), &["--cluster", "--demo"]);
}

#[tokio::test]
async fn a_server_cannot_be_given_settings_and_its_port_cannot_be_taken_twice() {
    let server = Server::start(&["--demo"]).await;
    let with_settings = landfall(&["status", "--server", &server.address, "--kubernetes-version", "1.36"]);
    assert_error(&with_settings, &["--server", "--kubernetes-version"]);
    assert_error(&on_demo(&format!("serve --listen {}", server.address)), &["cannot listen", &server.address]);
}

#[test]
fn a_reader_that_stops_early_is_no_error() {
    for arguments in [&["score", "--demo", "-f", FITS][..], &["snapshot", "--demo"]] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = program().args(arguments).stdout(writer).stderr(Stdio::piped()).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    }
}

#[test]
fn hostile_text_stays_text_on_a_terminal() {
    const HOSTILE: &str = "\u{1b}]0;title\u{7}\u{9b}2J\r\nforged";
    let model = node(HOSTILE).gpus(1).label("nvidia.com/gpu.product", HOSTILE);
    let cluster = TempFile::new(list(&[model, node("b").gpus(8).taint(HOSTILE, HOSTILE, "NoSchedule")]));
    let fitting = TempFile::new(pod("p").gpus(1).spec(json!({HOSTILE: 1})).to_string());
    let blocked = TempFile::new(pod("p").gpus(8).to_string());
    let invalid = TempFile::new(pod("p").resource(HOSTILE, "1").to_string());

    for arguments in [
        &["status"][..],
        &["filter", "-f", fitting.path()],
        &["score", "-f", fitting.path()],
        &["explain", "-f", blocked.path(), "--kubernetes-version", "1.34.1"],
        &["explain", "-f", invalid.path()],
    ] {
        // Into a pipe, escape sequences are stripped anyway. Forcing colour shows what a terminal would get.
        let mut command = program();
        command.args(arguments).args(["--cluster", cluster.path()]).env("CLICOLOR_FORCE", "1");
        let output = command.output().unwrap();
        let shown = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert_mentions(&shown, &["forged"]);
        for raw in ["\u{1b}]", "\u{7}", "\u{9b}", "\r", "\nforged"] {
            assert!(!shown.contains(raw), "{raw:?} in {shown:?}");
        }
    }
}

//! Replays what a real kube-scheduler said about the pods of each folder in `tests/cases`.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use futures::{StreamExt, stream};
use itertools::Itertools;
use serde::Deserialize;
use serde_json::value::RawValue;
use tonic::Code;

use crate::proto::FilterRequest;
use crate::support::{Server, TempFile, landfall_reading, manifest};

#[derive(Deserialize)]
struct Pods {
    items: Vec<Box<RawValue>>,
}

/// What the real scheduler said about one pod: a line of `verdicts.jsonl`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Verdict {
    pod: String,
    /// The API server's reason, if it refused the pod.
    invalid: Option<String>,
    feasible: Vec<String>,
    /// The scores by node and plugin. The scheduler does not score a lone feasible node.
    scores: BTreeMap<String, BTreeMap<String, i32>>,
    message: String,
    preemption: Option<Plan>,
}

/// The node and the victims that preemption chose.
#[derive(Debug, Deserialize, PartialEq)]
struct Plan {
    node: String,
    victims: Vec<String>,
}

/// Returns an error from the calling function if the two values differ.
macro_rules! agree {
    ($what:expr, $got:expr, $want:expr) => {
        let got = &$got;
        let want = &$want;
        anyhow::ensure!(got == want, "{} is {got:?}, want {want:?}", $what);
    };
}

/// Drops the scores of 0, since a plugin that the scheduler skips and one that scores 0 count as the same.
fn nonzero(plugins: &BTreeMap<String, i32>) -> Vec<(&String, &i32)> {
    plugins.iter().filter(|(_, score)| **score != 0).collect()
}

/// Asks Filter, Score and Explain about the pod, and returns the first difference from the scheduler's verdict.
async fn compare(server: &Server, pod: &str, verdict: &Verdict) -> anyhow::Result<()> {
    let request = FilterRequest { workload: manifest(pod), limit: 100_000, ..Default::default() };
    let filtered = server.placement().filter(request).await;
    if let Some(reason) = &verdict.invalid {
        agree!(
            format!("the error for {reason:?}"),
            filtered.err().map(|status| status.code()),
            Some(Code::InvalidArgument)
        );
        return Ok(());
    }
    let filtered = filtered?.into_inner();
    agree!("Filter's list", filtered.nodes, verdict.feasible);
    agree!("Filter's count", filtered.feasible_count as usize, verdict.feasible.len());

    let ranked = server.score(pod).await.nodes;
    agree!("Score's list", ranked.iter().map(|node| node.name.clone()).sorted().collect_vec(), verdict.feasible);
    anyhow::ensure!(ranked.is_sorted_by_key(|node| (-node.score, &node.name)), "out of order: {ranked:?}");

    for node in &ranked {
        let Some(plugins) = verdict.scores.get(&node.name) else { continue };
        let want = (plugins.values().sum::<i32>(), nonzero(plugins));
        agree!(format!("the score of {}", node.name), (node.score, nonzero(&node.plugins)), want);
    }

    let explained = server.explain(pod, &[]).await;
    agree!("the message", explained.scheduler_message, verdict.message);
    let plan = explained.preemption.map(|plan| Plan { node: plan.node, victims: plan.victims });
    agree!("the preemption", plan, verdict.preemption);
    Ok(())
}

/// Checks one pod in every `stride`, on the cluster file that `prepare` makes of the recorded one.
async fn disagreements(case: &Path, stride: usize, prepare: fn(String) -> String) -> Vec<String> {
    let read = |name| fs::read_to_string(case.join(name)).unwrap();
    let cluster = TempFile::new(prepare(read("cluster.json")));
    let config = case.join("scheduler.yaml");
    let mut flags = vec!["--cluster", cluster.path()];
    if config.exists() {
        flags.extend(["--scheduler-config", config.to_str().unwrap()]);
    }
    let release_flags = fs::read_to_string(case.join("flags")).unwrap_or_default();
    flags.extend(release_flags.split_whitespace());
    let server = Server::start(&flags).await;
    let pods: Pods = serde_json::from_str(&read("pods.json")).unwrap();
    let mut found = Vec::new();

    for (pod, line) in pods.items.iter().zip_eq(read("verdicts.jsonl").lines()).step_by(stride) {
        let verdict: Verdict = serde_json::from_str(line).unwrap();
        if let Err(error) = compare(&server, pod.get(), &verdict).await {
            found.push(format!("{} {}: {error}", case.file_name().unwrap().display(), verdict.pod));
        }
    }

    found
}

async fn assert_all_cases_agree(stride: usize, prepare: fn(String) -> String) {
    let entries = fs::read_dir("tests/cases").unwrap();
    let cases = entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()).sorted().collect_vec();
    assert!(!cases.is_empty());
    let found = stream::iter(&cases).map(|case| disagreements(case, stride, prepare)).buffered(4).concat().await;
    assert!(found.is_empty(), "{} pods disagree:\n{}", found.len(), found.iter().take(20).join("\n"));
}

#[tokio::test]
async fn every_recorded_pod_gets_the_real_schedulers_verdict() {
    assert_all_cases_agree(1, |cluster| cluster).await;
}

#[tokio::test]
async fn a_snapshot_of_each_recorded_cluster_gives_the_same_verdicts() {
    assert_all_cases_agree(5, |cluster| landfall_reading(cluster, &["snapshot", "--cluster", "-"]).stdout).await;
}

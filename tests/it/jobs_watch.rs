//! Tests of the Watch RPC and `landfall wait`, on a replica whose upstream is scripted.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use tonic::{Code, Streaming};

use crate::proto::subscribe_response::Body::{Delta, Snapshot};
use crate::proto::{PlaceResponse, Verdict, WatchRequest};
use crate::support::{
    Feed, Object, Server, TempFile, Upstream, apply, assert_mentions, delete, ending, eventually, job_of, landfall,
    manifest, node, pod, program,
};

fn job() -> Object {
    job_of(2, &pod("worker").gpus(8))
}

/// Starts a replica at revision 1, with two GPU nodes. A pod holds one GPU of node `a`, so [`job`] does not fit yet.
async fn half_taken() -> (Upstream, Feed, Server) {
    let mut upstream = Upstream::start();
    let server = Server::listening(&["--upstream", &upstream.url]).await;
    let feed = upstream.next_subscription().await;
    feed.send(1, Snapshot(ending([node("a").gpus(8), node("b").gpus(8), pod("old").gpus(1).on("a")].map(apply))));
    eventually("the replica is ready", async || server.is_serving().await.then_some(())).await;
    (upstream, feed, server)
}

/// Returns the verdict and the revision of a watch's next answer.
async fn next(watch: &mut Streaming<PlaceResponse>) -> (Verdict, u64) {
    let answer = watch.message().await.unwrap().unwrap();
    (answer.verdict(), answer.snapshot.unwrap().revision)
}

#[tokio::test]
async fn a_watch_answers_at_once_and_then_only_when_the_verdict_changes() {
    let (_upstream, feed, server) = half_taken().await;
    let open = async |job: Object| {
        let request = WatchRequest { workload: manifest(job), ..Default::default() };
        server.placement().watch(request).await.unwrap().into_inner()
    };
    let mut watch = open(job()).await;
    let mut small_watch = open(pod("small").gpus(8)).await;

    assert_eq!(next(&mut watch).await, (Verdict::NotNow, 1));
    assert_eq!(next(&mut small_watch).await, (Verdict::Fits, 1));

    // Revision 2 changes only the small pod's verdict. Its answer shows that the replica has judged that revision.
    feed.send(2, Delta(ending([apply(pod("other").gpus(1).on("b"))])));
    assert_eq!(next(&mut small_watch).await, (Verdict::NotNow, 2));

    feed.send(3, Delta(ending([delete("Pod", "default", "old"), delete("Pod", "default", "other")])));
    assert_eq!(next(&mut watch).await, (Verdict::Fits, 3));

    feed.send(4, Delta(ending([delete("Node", "", "a")])));
    assert_eq!(next(&mut watch).await, (Verdict::Never, 4));
    #[cfg(unix)]
    {
        assert_eq!(server.terminate().await, Some(0));
        assert_eq!(watch.message().await.unwrap_err().code(), Code::Unavailable);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn wait_exits_with_0_once_the_job_fits_and_with_1_at_its_timeout() {
    let (_upstream, feed, server) = half_taken().await;
    let file = TempFile::new(job().to_string());
    let wait = |timeout| ["wait", "--server", &server.address, "-f", file.path(), "--timeout", timeout];
    let outcome = landfall(&wait("50ms"));

    assert_eq!(outcome.code, 1);
    assert_mentions(&outcome.stderr, &["gave up after 50ms"]);

    let mut child = program().args(wait("1m")).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_mentions(&lines.next().unwrap(), &["NOT NOW"]);

    feed.send(2, Delta(ending([delete("Pod", "default", "old")])));
    assert_mentions(&lines.collect::<String>(), &["FITS: 2 pods on 2 nodes."]);
    assert_eq!(child.wait().unwrap().code(), Some(0));
}

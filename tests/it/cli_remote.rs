//! Tests of commands whose server or API server is down, frozen or stale, and of their default namespace.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use serde_json::json;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::proto::Heartbeat;
use crate::proto::subscribe_response::Body;
use crate::support::{
    Server, TempFile, Upstream, apply, assert_mentions, ending, eventually, finish, landfall, node, pod, program,
};

fn kubeconfig(api_server: &str, namespace: &str) -> TempFile {
    let config = json!({
        "current-context": "work",
        "contexts": [
            {"name": "other", "context": {"cluster": "test", "namespace": "elsewhere"}},
            {"name": "work", "context": {"cluster": "test", "namespace": namespace}},
        ],
        "clusters": [{"name": "test", "cluster": {"server": api_server}}],
    });
    TempFile::new(config.to_string())
}

/// A running `landfall wait` for a pod with one GPU. Dropping it kills the process.
struct Waiting {
    child: Child,
    /// Both standard output and standard error.
    output: watch::Receiver<String>,
    _manifest: TempFile,
}

impl Waiting {
    fn start(server: &str) -> Self {
        let manifest = TempFile::new(pod("p").gpus(1).to_string());
        let (reader, writer) = std::io::pipe().unwrap();
        let mut command = program();
        command.args(["wait", "--server", server, "-f", manifest.path()]).stdin(Stdio::null());
        let child = command.stdout(writer.try_clone().unwrap()).stderr(writer).spawn().unwrap();

        let (sender, output) = watch::channel(String::new());
        std::thread::spawn(move || {
            for line in BufReader::new(reader).lines().map_while(Result::ok) {
                sender.send_modify(|output| output.extend([&line, "\n"]));
            }
        });
        Self { child, output, _manifest: manifest }
    }

    async fn says(&self, phrase: &str) {
        eventually(&format!("wait says {phrase:?}"), async || self.output.borrow().find(phrase)).await;
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
        if std::thread::panicking() {
            eprintln!("wait said:\n{}", *self.output.borrow());
        }
    }
}

#[test]
fn wait_gives_up_at_its_timeout_when_the_api_server_never_answers() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let config = kubeconfig(&format!("http://{}", silent.local_addr().unwrap()), "default");
    let manifest = TempFile::new(pod("p").to_string());

    let outcome = landfall(&["wait", "--kubeconfig", config.path(), "-f", manifest.path(), "--timeout", "200ms"]);
    assert_eq!(outcome.code, 1, "{outcome:?}");
    assert_mentions(&outcome.stderr, &["gave up after 200ms with no verdict"]);

    let outcome = landfall(&["wait", "--demo", "-f", manifest.path(), "--timeout", "0s"]);
    assert_eq!(outcome.code, 0, "{outcome:?}");
}

#[tokio::test]
async fn wait_says_when_the_snapshot_goes_stale_and_when_it_is_fresh_again() {
    let mut upstream = Upstream::start();
    let server = Server::listening(&["--upstream", &upstream.url]).await;
    let feed = upstream.next_subscription().await;
    // A snapshot is stale at 20 s.
    feed.send_aged(1, 17_000, Body::Snapshot(ending([apply(node("a"))])));
    let server = server.ready().await;

    let waiting = Waiting::start(&server.address);
    waiting.says("the snapshot has gone stale").await;
    feed.send(1, Body::Heartbeat(Heartbeat {}));
    waiting.says("the snapshot is fresh again").await;
}

#[tokio::test]
async fn wait_says_when_its_server_freezes_and_goes_on_over_a_new_connection() {
    let frozen_server = Server::on(&[node("a")]).await;
    let next_server = Server::on(&[node("a").gpus(1)]).await;
    let proxy = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let waiting = Waiting::start(&proxy.local_addr().unwrap().to_string());

    let freeze = CancellationToken::new();
    let forwarding = async {
        let (mut client, _) = proxy.accept().await.unwrap();
        let mut server = TcpStream::connect(&frozen_server.address).await.unwrap();
        freeze.run_until_cancelled(tokio::io::copy_bidirectional(&mut client, &mut server)).await;

        // The first pair of sockets stays open, and passes nothing more.
        let (mut next_client, _) = proxy.accept().await.unwrap();
        let mut server = TcpStream::connect(&next_server.address).await.unwrap();
        let _ = tokio::io::copy_bidirectional(&mut next_client, &mut server).await;
        std::future::pending().await
    };
    let checking = async {
        waiting.says("NEVER").await;
        freeze.cancel();
        waiting.says("the server does not answer").await;
        waiting.says("FITS").await;
    };
    tokio::select! {
        () = forwarding => {}
        () = checking => {}
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn with_a_server_the_default_namespace_is_that_of_the_current_context() {
    let server = Server::on(&[node("a"), pod("stuck").namespace("team")]).await;
    let config = kubeconfig(&format!("http://{}", server.address), "team");
    let ask = |kubeconfig: &str, flags: &[&str]| {
        finish(
            program().env("KUBECONFIG", kubeconfig).args(["filter", "stuck", "--server", &server.address]).args(flags),
        )
    };

    assert_eq!(ask(config.path(), &[]).code, 0);
    assert_mentions(&ask(config.path(), &["-n", "lab"]).stderr, &["lab/stuck"]);
    assert_mentions(&ask("tests/no-such-kubeconfig", &[]).stderr, &["default/stuck"]);
}

//! Runs `landfall serve` on a loopback port, and gives tests its RPCs, probes, metrics and log.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::process::{Child, Stdio};
use std::time::Duration;

use tokio::sync::watch;
use tonic::transport::Channel;
use tonic_health::pb::{HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient};

use super::{Object, TempFile, list, manifest, program};
use crate::proto::{
    ExplainRequest, ExplainResponse, FilterRequest, FilterResponse, ScoreRequest, ScoreResponse, StatusRequest,
    StatusResponse, cluster_service_client::ClusterServiceClient, placement_service_client::PlacementServiceClient,
};

/// The flags that open the port for probes and metrics.
pub const ADMIN: [&str; 2] = ["--admin-listen", "127.0.0.1:0"];

/// The longest that a test waits for anything. Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

/// Calls `attempt` until it returns a value. `what` names the awaited condition in the message of a failure.
pub async fn eventually<T>(what: &str, mut attempt: impl AsyncFnMut() -> Option<T>) -> T {
    let poll = async {
        loop {
            match attempt().await {
                Some(found) => return found,
                None => tokio::time::sleep(Duration::from_millis(5)).await,
            }
        }
    };
    tokio::time::timeout(PATIENCE, poll).await.unwrap_or_else(|_| panic!("gave up waiting until {what}"))
}

/// A `landfall serve` process on a port of its own. Dropping it kills the process.
pub struct Server {
    /// The gRPC address, as HOST:PORT.
    pub address: String,
    pub channel: Channel,
    process: Process,
}

/// A child process, and all that it has logged so far.
struct Process {
    child: Child,
    log: watch::Receiver<String>,
}

impl Process {
    /// Waits until `mark` is in the log, and returns the log from there on.
    async fn logged(&self, mark: &str) -> String {
        let mut log = self.log.clone();
        let log = tokio::time::timeout(PATIENCE, log.wait_for(|log| log.contains(mark))).await.unwrap();
        let log = log.expect("the server has stopped");
        log[log.find(mark).unwrap()..].to_owned()
    }

    /// Returns the first loopback address that is logged after `mark`. The log may be text or JSON.
    async fn address_after(&self, mark: &str) -> String {
        let log = self.logged(mark).await;
        log.split([' ', '=', '"', '\n']).find(|word| word.starts_with("127.0.0.1:")).unwrap().to_owned()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
        if std::thread::panicking() {
            eprintln!("the server's log:\n{}", *self.log.borrow());
        }
    }
}

impl Server {
    /// Starts a server whose cluster is these objects, and waits until it is ready.
    pub async fn on(objects: &[Object]) -> Self {
        Self::configured(objects, &[]).await
    }

    /// Does the same as [`Self::on`], with more flags.
    pub async fn configured(objects: &[Object], flags: &[&str]) -> Self {
        let cluster = TempFile::new(list(objects));
        Self::start(&[&["--cluster", cluster.path()], flags].concat()).await
    }

    /// Starts a server whose source the flags name, and waits until it is ready.
    pub async fn start(flags: &[&str]) -> Self {
        Self::listening(flags).await.ready().await
    }

    /// Waits until the health service reports SERVING.
    pub async fn ready(self) -> Self {
        let ready = async || {
            assert!(self.process.log.has_changed().is_ok(), "the server has stopped");
            self.is_serving().await.then_some(())
        };
        eventually("the server is ready", ready).await;
        self
    }

    /// Starts a server and waits only for its port, so it may not have its first snapshot yet.
    pub async fn listening(flags: &[&str]) -> Self {
        Self::listening_with(&[], flags).await
    }

    /// Does the same as [`Self::listening`], with environment variables.
    pub async fn listening_with(variables: &[(&str, &str)], flags: &[&str]) -> Self {
        let mut command = program();
        command.args(["serve", "--listen", "127.0.0.1:0"]).args(flags).envs(variables.iter().copied());
        let mut child = command.stdin(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();

        let stderr = BufReader::new(child.stderr.take().unwrap());
        let (writer, log) = watch::channel(String::new());
        std::thread::spawn(move || {
            for line in stderr.lines().map_while(Result::ok) {
                writer.send_modify(|log| log.extend([&line, "\n"]));
            }
        });

        let process = Process { child, log };
        let address = process.address_after("listening").await;
        let channel = Channel::from_shared(format!("http://{address}")).unwrap().timeout(PATIENCE).connect_lazy();
        Self { address, channel, process }
    }

    pub async fn is_serving(&self) -> bool {
        let health = HealthClient::new(self.channel.clone()).check(HealthCheckRequest::default()).await;
        health.is_ok_and(|health| health.get_ref().status() == ServingStatus::Serving)
    }

    /// Waits until `mark` is in the log, and returns the whole log.
    pub async fn log_with(&self, mark: &str) -> String {
        self.process.logged(mark).await;
        self.process.log.borrow().clone()
    }

    /// Sends a GET to the port that `--admin-listen` opened, and returns the reply with its headers.
    async fn get(&self, path: &str) -> String {
        let mut socket = TcpStream::connect(self.process.address_after("serving probes").await).unwrap();
        write!(socket, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
        std::io::read_to_string(socket).unwrap()
    }

    /// Returns the HTTP status code of a probe such as `/readyz`.
    pub async fn probe(&self, path: &str) -> u16 {
        let reply = self.get(path).await;
        let status_code = reply.split(' ').nth(1).unwrap();
        status_code.parse().unwrap()
    }

    /// Returns the value of each series, keyed by its name and labels as they are written.
    pub async fn metrics(&self) -> BTreeMap<String, f64> {
        let reply = self.get("/metrics").await;
        let (_headers, body) = reply.split_once("\r\n\r\n").unwrap();

        let mut metrics = BTreeMap::new();
        for line in body.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
            let (series, value) = line.rsplit_once(' ').unwrap();
            metrics.insert(series.to_owned(), value.parse().unwrap());
        }

        metrics
    }

    pub async fn wait_for_metric(&self, series: &str, value: f64) {
        let has_value = async || (self.metrics().await.get(series) == Some(&value)).then_some(());
        eventually(&format!("{series} is {value}"), has_value).await;
    }

    /// The most memory that the process has held at any time, in bytes.
    #[cfg(target_os = "linux")]
    pub fn peak_memory(&self) -> usize {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.process.child.id())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        let kibibytes: usize = line.trim_end_matches("kB").trim().parse().unwrap();
        kibibytes << 10
    }

    /// Sends SIGTERM, and gives the exit code.
    #[cfg(unix)]
    pub async fn terminate(self) -> Option<i32> {
        self.send_sigterm();
        self.exit_code().await
    }

    #[cfg(unix)]
    pub fn send_sigterm(&self) {
        let kill = format!("kill -TERM {}", self.process.child.id());
        assert!(std::process::Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    pub async fn exit_code(mut self) -> Option<i32> {
        eventually("the server exits", async || self.process.child.try_wait().unwrap()).await.code()
    }

    /// Opens a new HTTP/2 connection, for requests that no gRPC client would send.
    pub async fn http2(&self) -> h2::client::SendRequest<bytes::Bytes> {
        let socket = tokio::net::TcpStream::connect(&self.address).await.unwrap();
        // With its default window, h2 takes a burst of small answers for an attack.
        let handshake = h2::client::Builder::new().initial_connection_window_size(4 << 20).handshake(socket);
        let (client, connection) = handshake.await.unwrap();
        tokio::spawn(connection);
        client.ready().await.unwrap()
    }

    pub fn placement(&self) -> PlacementServiceClient<Channel> {
        PlacementServiceClient::new(self.channel.clone())
    }

    pub fn cluster(&self) -> ClusterServiceClient<Channel> {
        ClusterServiceClient::new(self.channel.clone())
    }

    pub async fn status(&self) -> StatusResponse {
        self.cluster().status(StatusRequest {}).await.unwrap().into_inner()
    }

    pub async fn filter(&self, text: impl ToString) -> FilterResponse {
        let request = FilterRequest { workload: manifest(text), limit: 100_000, ..Default::default() };
        self.placement().filter(request).await.unwrap().into_inner()
    }

    pub async fn score(&self, text: impl ToString) -> ScoreResponse {
        let request = ScoreRequest { workload: manifest(text), limit: 100_000, ..Default::default() };
        self.placement().score(request).await.unwrap().into_inner()
    }

    /// Calls Explain about these nodes. If `nodes` is empty, the server picks those that come closest to fitting.
    pub async fn explain(&self, text: impl ToString, nodes: &[&str]) -> ExplainResponse {
        let nodes = nodes.iter().map(ToString::to_string).collect();
        let request = ExplainRequest { workload: manifest(text), nodes, ..Default::default() };
        self.placement().explain(request).await.unwrap().into_inner()
    }
}

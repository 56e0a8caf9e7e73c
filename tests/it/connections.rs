//! Tests that sockets which do nothing are closed on every port, and that requests may be compressed.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use tonic::Code;
use tonic::codec::CompressionEncoding::Gzip;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;

use crate::proto::{ExplainRequest, FilterRequest, ScoreRequest, StatusRequest, SubscribeRequest};
use crate::support::{ADMIN, Server, TempFile, eventually, manifest, node, pod};

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const EMPTY_SETTINGS: &[u8] = &[0, 0, 0, 4, 0, 0, 0, 0, 0];
const PART_OF_A_TLS_HELLO: &[u8] = &[22, 3, 1, 2, 0, 1];

/// Returns the address that the server logs after `mark`.
async fn logged_address(server: &Server, mark: &str) -> String {
    let log = server.log_with(mark).await;
    let (_, rest) = log.split_once(mark).unwrap();
    rest.split([' ', '=', '\n']).find(|word| word.starts_with("127.0.0.1:")).unwrap().to_owned()
}

fn connect_and_send(address: &str, bytes: &[u8]) -> TcpStream {
    let mut socket = TcpStream::connect(address).unwrap();
    socket.write_all(bytes).unwrap();
    socket
}

/// Reads until the server closes the socket. Only a failing test waits as long as the timeout.
fn is_closed_by_server(mut socket: TcpStream) -> bool {
    socket.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    match socket.read_to_end(&mut Vec::new()) {
        Ok(_) => true,
        Err(error) => error.kind() == ErrorKind::ConnectionReset,
    }
}

#[tokio::test]
async fn a_socket_that_stops_at_any_step_is_closed_on_every_port() {
    let certified = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    let cert = TempFile::new(certified.cert.pem());
    let key = TempFile::new(certified.signing_key.serialize_pem());
    let expander = ["--expander-listen", "127.0.0.1:0", "--expander-cert", cert.path(), "--expander-key", key.path()];
    let server = Server::listening(&[&["--demo", "--idle-timeout", "1s"], &expander[..], &ADMIN].concat()).await;
    let expander_address = logged_address(&server, "serving the expander").await;
    let admin_address = logged_address(&server, "serving probes").await;

    let whole_handshake = [PREFACE, EMPTY_SETTINGS].concat();
    let cases: [(&str, &[u8]); 8] = [
        (&server.address, b""),
        (&server.address, &PREFACE[..1]),
        (&server.address, PREFACE),
        (&server.address, &whole_handshake),
        (&expander_address, b""),
        (&expander_address, PART_OF_A_TLS_HELLO),
        (&admin_address, b""),
        (&admin_address, b"GET /healthz HTTP/1.1\r\n"),
    ];
    let sockets = cases.map(|(address, bytes)| connect_and_send(address, bytes));
    for (socket, case) in sockets.into_iter().zip(cases) {
        assert!(is_closed_by_server(socket), "{case:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_connection_without_calls_is_closed_and_one_with_an_open_stream_is_not() {
    let server = Server::start(&[&["--demo", "--idle-timeout", "2s"], &ADMIN[..]].concat()).await;
    let stream = server.cluster().subscribe(SubscribeRequest::default()).await.unwrap();
    // This client answers pings, so only its lack of calls can close it.
    let idle_client = server.http2().await;
    eventually("the idle connection is closed", async || idle_client.clone().ready().await.err()).await;
    assert_eq!(server.metrics().await["landfall_subscribers"], 1.0);

    drop(stream);
    server.wait_for_metric("landfall_connections", 0.0).await;
    assert_eq!(server.status().await.objects["Node"], 9);
}

#[tokio::test]
async fn idle_sockets_on_the_admin_port_make_way_for_a_probe() {
    let server = Server::start(&[&["--demo"], &ADMIN[..]].concat()).await;
    let address = logged_address(&server, "serving probes").await;
    let mut sockets = Vec::new();
    for _ in 0..6 {
        sockets.extend((0..50).map(|_| connect_and_send(&address, b"")));
        assert_eq!(server.probe("/healthz").await, 200);
    }

    // Its time for headers is 10 s, so the oldest socket has almost surely been closed to make way.
    let mut oldest = sockets.remove(0);
    oldest.set_nonblocking(true).unwrap();
    assert_eq!(oldest.read(&mut [0; 1]).map_err(|error| error.kind()), Ok(0));
}

#[cfg(target_os = "linux")]
#[test]
fn the_soft_limit_on_open_files_is_raised_as_far_as_the_hard_one_allows() {
    use std::io::{BufRead, BufReader};
    use std::process::{Command, Stdio};

    let script = r#"ulimit -Sn 100 && ulimit -Hn 900 && exec "$0" serve --demo --listen 127.0.0.1:0"#;
    let mut command = Command::new("/bin/sh");
    command.env_clear().args(["-c", script, env!("CARGO_BIN_EXE_landfall")]).stderr(Stdio::piped());
    let mut server = command.spawn().unwrap();
    let lines = BufReader::new(server.stderr.take().unwrap()).lines().map_while(Result::ok);
    let log: Vec<_> = lines.take_while(|line| !line.contains("ready=true")).collect();
    let limits = std::fs::read_to_string(format!("/proc/{}/limits", server.id()));
    server.kill().and_then(|()| server.wait()).unwrap();

    let limits = limits.unwrap();
    let open_files = limits.lines().find_map(|line| line.strip_prefix("Max open files")).unwrap();
    assert_eq!(open_files.split_whitespace().collect::<Vec<_>>(), ["900", "900", "files"]);
    assert!(log.iter().any(|line| line.contains("max_connections=450")), "{log:#?}");
}

#[tokio::test]
async fn every_service_takes_gzip_up_to_the_limit_on_a_request() {
    let server = Server::on(&[node("a")]).await;
    let mut placement = server.placement().send_compressed(Gzip);
    let workload = manifest(pod("p"));

    let filter = FilterRequest { workload: workload.clone(), ..Default::default() };
    assert_eq!(placement.filter(filter).await.unwrap().get_ref().nodes, ["a"]);
    let score = ScoreRequest { workload: workload.clone(), ..Default::default() };
    assert_eq!(placement.score(score).await.unwrap().get_ref().feasible_count, 1);
    let explain = ExplainRequest { workload, ..Default::default() };
    assert_eq!(placement.explain(explain).await.unwrap().get_ref().feasible_count, 1);
    let status = server.cluster().send_compressed(Gzip).status(StatusRequest {}).await.unwrap();
    assert_eq!(status.get_ref().objects["Node"], 1);
    let mut health = HealthClient::new(server.channel.clone()).send_compressed(Gzip);
    health.check(HealthCheckRequest::default()).await.unwrap();

    let too_large = FilterRequest { workload: manifest("x".repeat(5 << 20)), ..Default::default() };
    let refusal = placement.filter(too_large).await.unwrap_err();
    assert_eq!(refusal.code(), Code::ResourceExhausted);
    assert!(refusal.message().contains("4194304 bytes"), "{refusal}");
    let refusal = health.check(HealthCheckRequest { service: "x".repeat(1 << 20) }).await.unwrap_err();
    assert_eq!(refusal.code(), Code::ResourceExhausted);
}

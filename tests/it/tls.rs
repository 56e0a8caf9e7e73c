//! Tests of TLS and client certificates. Tokens need an API server, so they are tested in `tests/live`.

use itertools::izip;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use serde_json::json;
use tokio::task::JoinSet;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Identity};

use crate::proto::ExplainRequest;
use crate::proto::placement_service_client::PlacementServiceClient;
use crate::support::{
    ADMIN, Outcome, Server, TempFile, assert_error, assert_mentions, encodings, eventually, landfall, manifest,
    message, pod,
};

/// A certificate authority that is made for one test.
struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    cert: TempFile,
}

/// A certificate and its private key, as PEM files.
struct Issued {
    cert: TempFile,
    key: TempFile,
}

impl Authority {
    fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(rcgen::DnType::CommonName, format!("authority {}", fastrand::u64(..)));
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        Self { cert: TempFile::new(issuer.pem()), issuer }
    }

    fn issue(&self, name: &str) -> Issued {
        let key = KeyPair::generate().unwrap();
        let cert = CertificateParams::new([name.into()]).unwrap().signed_by(&key, &self.issuer).unwrap();
        Issued { cert: TempFile::new(cert.pem()), key: TempFile::new(key.serialize_pem()) }
    }

    /// Returns the flags with which a client trusts this authority.
    fn trusted(&self) -> [&str; 2] {
        ["--ca-cert", self.cert.path()]
    }
}

impl Issued {
    /// Returns the flags with which a server uses this certificate.
    fn served(&self) -> [&str; 4] {
        ["--tls-cert", self.cert.path(), "--tls-key", self.key.path()]
    }

    /// Returns the flags with which a client presents this certificate.
    fn presented(&self) -> [&str; 4] {
        ["--client-cert", self.cert.path(), "--client-key", self.key.path()]
    }
}

/// Starts a server of the demo cluster with these groups of flags, and waits until it is ready.
async fn secured(flags: &[&[&str]]) -> Server {
    let server = Server::listening(&[&["--demo"], &ADMIN[..], &flags.concat()].concat()).await;
    server.log_with("ready=true").await;
    server
}

/// Runs `landfall status` against the server over TLS, with these groups of flags.
fn ask(server: &Server, flags: &[&[&str]]) -> Outcome {
    landfall(&[&["status", "--server", &format!("https://{}", server.address)], &flags.concat()[..]].concat())
}

fn replace(file: &TempFile, with: &TempFile) {
    std::fs::copy(with.path(), file.path()).unwrap();
}

#[tokio::test]
async fn a_client_checks_the_authority_and_the_name() {
    let authority = Authority::new();
    let own = authority.issue("landfall.example");
    let server = secured(&[&own.served()]).await;
    let named = ["--server-name", "landfall.example"];

    assert_mentions(&ask(&server, &[&authority.trusted(), &named]).stdout, &["the demo cluster"]);
    assert_error(&ask(&server, &[&authority.trusted()]), &["not valid for name"]);
    assert_error(&ask(&server, &[&Authority::new().trusted(), &named]), &["UnknownIssuer"]);
    assert_error(&landfall(&["status", "--server", &server.address]), &["https://"]);
}

#[tokio::test]
async fn with_a_client_authority_only_its_certificates_get_in_and_a_follower_can_present_one() {
    let authority = Authority::new();
    let stranger = Authority::new();
    let own = authority.issue("127.0.0.1");
    let client = authority.issue("client");
    let trusted = authority.trusted();
    let server = secured(&[&own.served(), &["--client-ca", authority.cert.path()]]).await;

    assert_eq!(ask(&server, &[&trusted, &client.presented()]).code, 0);
    assert_error(&ask(&server, &[&trusted]), &["certificate"]);
    assert_error(&ask(&server, &[&trusted, &stranger.issue("client").presented()]), &["certificate"]);

    // A client may try more than once.
    let refused =
        async || server.metrics().await.remove("landfall_refused_handshakes_total").filter(|&count| count >= 2.0);
    eventually("both refusals are counted", refused).await;

    let url = format!("https://{}", server.address);
    let follower = Server::start(&[&["--upstream", &url], &trusted[..], &client.presented()].concat()).await;
    assert_eq!(follower.status().await.objects["Node"], 9);
}

#[tokio::test]
async fn the_connections_of_one_certificate_take_turns_as_one_caller() {
    let authority = Authority::new();
    let own = authority.issue("127.0.0.1");
    let client = authority.issue("client");
    let server = secured(&[&own.served(), &["--client-ca", authority.cert.path(), "--threads", "1"]]).await;
    let pem = |file: &TempFile| std::fs::read(file.path()).unwrap();
    let tls = ClientTlsConfig::new()
        .ca_certificate(Certificate::from_pem(pem(&authority.cert)))
        .identity(Identity::from_pem(pem(&client.cert), pem(&client.key)));
    let endpoint = Channel::from_shared(format!("https://{}", server.address)).unwrap().tls_config(tls).unwrap();

    let what_if = Some(message(json!({"changes": [{"copyNode": {"node": "h100-2", "count": 1000}}]})));
    let request = ExplainRequest { workload: manifest(pod("p")), what_if, ..Default::default() };
    let mut connections = JoinSet::new();
    for _ in 0..8 {
        let mut caller = PlacementServiceClient::new(endpoint.connect_lazy());
        let request = request.clone();
        connections.spawn(async move { while caller.explain(request.clone()).await.is_ok() {} });
    }

    // Eight callers would each get a slot. One has the four shared slots and a single spare one.
    server.wait_for_metric(r#"landfall_work_waiting{pool="pod"}"#, 3.0).await;
}

#[tokio::test]
async fn rotated_files_are_picked_up_once_they_belong_together() {
    let old = Authority::new();
    let new = Authority::new();
    let own = old.issue("127.0.0.1");
    let next = new.issue("127.0.0.1");
    let client_ca = TempFile::new(old.issuer.pem());
    let old_client = old.issue("client");
    let new_client = new.issue("client");
    let server = secured(&[&own.served(), &["--client-ca", client_ca.path()]]).await;

    replace(&own.cert, &next.cert);
    server.log_with("keeping the old certificates").await;
    assert_eq!(ask(&server, &[&old.trusted(), &old_client.presented()]).code, 0);

    replace(&client_ca, &new.cert);
    replace(&own.key, &next.key);
    server.wait_for_metric(r#"landfall_certificate_reloads_total{outcome="ok"}"#, 1.0).await;
    assert_eq!(ask(&server, &[&new.trusted(), &new_client.presented()]).code, 0);
    assert_eq!(ask(&server, &[&new.trusted(), &old_client.presented()]).code, 2);
}

#[tokio::test]
async fn pem_files_are_read_however_they_were_saved() {
    let authority = Authority::new();
    let own = authority.issue("127.0.0.1");
    let encoded = |file: &TempFile| encodings(&std::fs::read_to_string(file.path()).unwrap());
    let encoded_files = izip!(encoded(&own.cert), encoded(&own.key), encoded(&authority.cert));

    for ((name, cert), (_, key), (_, ca)) in encoded_files {
        let saved = Issued { cert: TempFile::new(cert), key: TempFile::new(key) };
        let server = secured(&[&saved.served()]).await;
        assert_eq!(ask(&server, &[&["--ca-cert", TempFile::new(ca).path()]]).code, 0, "{name}");
    }
}

#[test]
fn unusable_files_stop_the_start_and_are_named() {
    let authority = Authority::new();
    let junk = TempFile::new("two words");
    let own = authority.issue("a");
    let other = authority.issue("b");
    let serve = |flags: &[&str]| landfall(&[&["serve", "--listen", "127.0.0.1:0"], flags].concat());

    for (cert, key, phrases) in [
        (&own.cert, &other.key, [other.key.path(), "not a certificate and its key"]),
        (&junk, &own.key, [junk.path(), "no certificate"]),
        (&own.cert, &junk, [junk.path(), "no unencrypted private key"]),
    ] {
        assert_error(&serve(&["--demo", "--tls-cert", cert.path(), "--tls-key", key.path()]), &phrases);
    }

    assert_error(&serve(&["--upstream", "127.0.0.1:1", "--token-file", junk.path()]), &[junk.path(), "one token"]);
    assert_error(&serve(&["--upstream", "127.0.0.1:1", "--ca-cert", authority.cert.path()]), &["not https://"]);
    assert_error(&serve(&["--upstream", "https://127.0.0.1:1", "--ca-cert", junk.path()]), &["no certificate"]);
    assert_error(&serve(&["--demo", "--ca-cert", authority.cert.path()]), &["--upstream", "--client-ca"]);
}

/// None of these commands gets as far as opening a socket, because the node groups file does not exist.
#[test]
fn leaving_loopback_takes_authentication_or_a_flag() {
    let serve =
        |flags: &[&str]| landfall(&[&["serve", "--listen", "0.0.0.0:0", "--node-groups", "absent"], flags].concat());
    let own = Authority::new().issue("a");
    assert_error(&serve(&[]), &["--kubernetes-auth", "--client-ca", "--allow-unauthenticated"]);
    assert_error(&serve(&own.served()), &["--allow-unauthenticated"]);
    assert_error(&serve(&["--kubernetes-auth"]), &["unencrypted", "--allow-plaintext"]);

    for enough in [
        &["--allow-unauthenticated"][..],
        &["--kubernetes-auth", "--allow-plaintext"],
        &[&own.served()[..], &["--kubernetes-auth"]].concat(),
        &[&own.served()[..], &["--client-ca", own.cert.path()]].concat(),
    ] {
        assert_error(&serve(enough), &["cannot read absent"]);
    }
}

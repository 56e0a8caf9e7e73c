//! The `serve` command: its flags, the checks that they are safe together, and the signals that stop it.

use std::net::SocketAddr;
use std::num::NonZero;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::Args;
use http::Uri;
use humantime::parse_duration;

use super::arguments::{ClusterFlags, SettingsFlags, url};
use super::logging::{self, LogFormat};
use crate::server::{Certificates, ExpanderOptions, Reviewer, Server, ServerOptions, TlsFiles, Traces};
use crate::source::{Source, kubernetes};

/// The default `--max-connection-age` with `--kubernetes-auth`. A stream's token is checked only when it opens, so a
/// stream must not last for ever.
const CONNECTION_AGE_WITH_TOKENS: Duration = Duration::from_secs(30 * 60);

#[derive(Args)]
pub struct ServeCommand {
    /// Where to serve gRPC. Off loopback, callers must be authenticated
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7070")]
    listen: SocketAddr,
    /// Where to serve JSON over HTTP and the web page, with the same TLS and checks as gRPC [default: nowhere]
    #[arg(long, value_name = "ADDR")]
    http_listen: Option<SocketAddr>,
    /// Where to serve /healthz, /readyz and /metrics over HTTP [default: nowhere]
    #[arg(long, value_name = "ADDR")]
    admin_listen: Option<SocketAddr>,
    /// Turn unready when the source has not been heard from for this long
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = parse_duration)]
    max_staleness: Duration,
    /// RUST_LOG sets the level
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,
    /// Follow another replica; give several to fail over
    #[arg(id = "remote", long = "upstream", value_name = "URL", value_parser = url, value_delimiter = ',')]
    #[arg(group = "source", help_heading = "Cluster")]
    upstreams: Vec<Uri>,
    #[command(flatten)]
    cluster: ClusterFlags,
    #[command(flatten)]
    settings: SettingsFlags,
    #[command(flatten)]
    access: AccessFlags,
    #[command(flatten)]
    load: LoadFlags,
    #[command(flatten)]
    expander: ExpanderFlags,
}

#[derive(Args)]
#[command(next_help_heading = "Who may call")]
struct AccessFlags {
    /// Serve TLS with this certificate chain, in PEM. It is reloaded when it changes
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Its private key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Require a client certificate that one of these authorities has signed
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    client_ca: Option<PathBuf>,
    /// Require a Kubernetes bearer token, and the permission for each call
    #[arg(long)]
    kubernetes_auth: bool,
    /// The API server that checks tokens [default: the source, else as kubectl, then the pod's service account]
    #[arg(long, value_name = "FILE", requires = "kubernetes_auth")]
    auth_kubeconfig: Option<PathBuf>,
    /// Accept only tokens that were issued for one of these audiences [default: the API server's own]
    #[arg(long, value_name = "NAME", value_delimiter = ',', requires = "kubernetes_auth")]
    token_audience: Vec<String>,
    /// Answer whoever can reach the listener, even off loopback. Answers reveal taints and the names of pods
    #[arg(long)]
    allow_unauthenticated: bool,
}

impl AccessFlags {
    /// Off loopback, refuses to serve unknown callers or to take tokens in plaintext, unless a flag allows it.
    fn check(&self, listen: SocketAddr, allows_plaintext: bool) -> anyhow::Result<()> {
        let is_loopback = listen.ip().to_canonical().is_loopback();
        ensure!(
            is_loopback || self.kubernetes_auth || self.client_ca.is_some() || self.allow_unauthenticated,
            "anyone who can reach {listen} could read the cluster's taints and the names of its pods: \
             add --kubernetes-auth or --client-ca, or else --allow-unauthenticated"
        );
        ensure!(
            is_loopback || !self.kubernetes_auth || self.tls_cert.is_some() || allows_plaintext,
            "tokens would reach {listen} unencrypted: add --tls-cert and --tls-key, or else --allow-plaintext"
        );
        Ok(())
    }

    fn certificates(&self) -> anyhow::Result<Option<Arc<Certificates>>> {
        let Some((cert, key)) = self.tls_cert.clone().zip(self.tls_key.clone()) else { return Ok(None) };
        let files = TlsFiles { cert, key, client_ca: self.client_ca.clone() };
        Ok(Some(Certificates::load(files)?))
    }

    async fn reviewer(self, source: &Source) -> anyhow::Result<Option<Arc<Reviewer>>> {
        if !self.kubernetes_auth {
            return Ok(None);
        }
        let config = if let Some(path) = &self.auth_kubeconfig {
            kubernetes::config(Some(path), None).await?
        } else if let Source::Kubernetes(config) = source {
            kube::Config::clone(config)
        } else {
            let found = kubernetes::find_config(None, None);
            found.context("no API server to check tokens: give --auth-kubeconfig FILE")?
        };
        Ok(Some(Arc::new(Reviewer::new(config, self.token_audience)?)))
    }
}

#[derive(Args)]
#[command(next_help_heading = "Load and shutdown")]
struct LoadFlags {
    /// How many threads serve connections [default: one for each core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
    /// Refuse calls, as UNAVAILABLE, while this many are in flight. An open stream does not count
    #[arg(long, value_name = "N", default_value = "1024")]
    max_calls: NonZero<usize>,
    /// Ask a client to reconnect after about this long, so that new replicas get their share [default: 30m with
    /// --kubernetes-auth, else never]
    #[arg(long, value_name = "DURATION", value_parser = positive_duration)]
    max_connection_age: Option<Duration>,
    /// Close a connection that has had no call or stream for this long
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = positive_duration)]
    idle_timeout: Duration,
    /// On SIGTERM, turn unready and go on serving for this long, while proxies notice
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = parse_duration)]
    drain_delay: Duration,
    /// Then stop listening, end the streams, and give calls this long to finish
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = parse_duration)]
    drain_timeout: Duration,
}

fn positive_duration(text: &str) -> anyhow::Result<Duration> {
    let duration = parse_duration(text)?;
    ensure!(!duration.is_zero(), "must be more than zero");
    Ok(duration)
}

#[derive(Args)]
#[command(next_help_heading = "Cluster Autoscaler's expander")]
struct ExpanderFlags {
    /// Where to serve the expander, over TLS, and nothing else
    #[arg(long, value_name = "ADDR", requires_all = ["expander_cert", "expander_key"])]
    expander_listen: Option<SocketAddr>,
    /// Its certificate chain, in PEM. It is reloaded when it changes
    #[arg(long, value_name = "FILE", requires = "expander_listen")]
    expander_cert: Option<PathBuf>,
    /// Its private key, in PEM
    #[arg(long, value_name = "FILE", requires = "expander_listen")]
    expander_key: Option<PathBuf>,
    /// Return every option, and only log and count what the expander would have chosen
    #[arg(long, requires = "expander_listen")]
    expander_shadow: bool,
}

impl ExpanderFlags {
    fn read(self) -> anyhow::Result<Option<ExpanderOptions>> {
        let Self { expander_listen: Some(listen), expander_cert: Some(cert), expander_key: Some(key), .. } = self
        else {
            return Ok(None);
        };
        let certificates = Certificates::load(TlsFiles { cert, key, client_ca: None })?;
        Ok(Some(ExpanderOptions { listen, certificates, is_shadow: self.expander_shadow }))
    }
}

impl ServeCommand {
    pub async fn run(self) -> anyhow::Result<()> {
        logging::start(self.log_format);
        ensure!(
            !self.cluster.credentials.has_files() || !self.upstreams.is_empty(),
            "--ca-cert, --client-cert and --token-file are for reaching an --upstream; \
             this server's own are --tls-cert, --client-ca and --kubernetes-auth"
        );
        for address in [self.listen].into_iter().chain(self.http_listen) {
            self.access.check(address, self.cluster.credentials.allow_plaintext)?;
        }

        let settings = self.settings.read()?;
        let source = self.cluster.source(self.upstreams).await?;
        let LoadFlags { threads, max_calls, max_connection_age, idle_timeout, drain_delay, drain_timeout } = self.load;
        let default_age = if self.access.kubernetes_auth { CONNECTION_AGE_WITH_TOKENS } else { Duration::MAX };
        let threads = threads.and_then(|count| NonZero::new(count.into()));
        let options = ServerOptions {
            listen: self.listen,
            certificates: self.access.certificates()?,
            reviewer: self.access.reviewer(&source).await?,
            admin_listen: self.admin_listen,
            http_listen: self.http_listen,
            expander: self.expander.read()?,
            traces: Traces::from_environment()?,
            threads: threads.or(std::thread::available_parallelism().ok()).unwrap_or(NonZero::<usize>::MIN),
            max_calls,
            max_staleness: self.max_staleness,
            max_connection_age: max_connection_age.unwrap_or(default_age),
            idle_timeout,
            drain_delay,
            drain_timeout,
        };

        let stop = stop_signal()?;
        Server::bind(options).await?.run(source, settings, stop).await
    }
}

/// Returns a future that resolves on SIGTERM or SIGINT.
#[cfg(unix)]
pub fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};

    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

#[cfg(not(unix))]
pub fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    Ok(async { drop(tokio::signal::ctrl_c().await) })
}

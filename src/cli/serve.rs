use std::io::IsTerminal;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use tonic::transport::{Endpoint, Identity};
use tracing_subscriber::EnvFilter;

use super::arguments::{ClusterFlags, SettingsFlags, endpoint, read_text};
use crate::server::{Options, Server};

#[derive(Args)]
pub struct Serve {
    /// Where to serve gRPC. There is no authentication, so think before leaving loopback
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7070")]
    listen: SocketAddr,
    /// Where to serve /healthz and /readyz over HTTP [default: nowhere]
    #[arg(long, value_name = "ADDR")]
    admin_listen: Option<SocketAddr>,
    /// Turn unready when the source has not been heard from for this long
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = humantime::parse_duration)]
    max_staleness: Duration,
    /// Follow another replica; repeat it to fail over
    #[arg(id = "remote", long = "upstream", value_name = "URL", value_parser = endpoint, group = "source", help_heading = "Cluster")]
    upstreams: Vec<Endpoint>,
    #[command(flatten)]
    cluster: ClusterFlags,
    #[command(flatten)]
    settings: SettingsFlags,
    #[command(flatten)]
    expander: ExpanderFlags,
}

#[derive(Args)]
#[command(next_help_heading = "Cluster Autoscaler's expander")]
struct ExpanderFlags {
    /// Where to serve the expander, over TLS, and nothing else
    #[arg(long, value_name = "ADDR", requires_all = ["expander_cert", "expander_key"])]
    expander_listen: Option<SocketAddr>,
    /// Its certificate chain, in PEM
    #[arg(long, value_name = "FILE", requires = "expander_listen")]
    expander_cert: Option<PathBuf>,
    /// Its private key, in PEM
    #[arg(long, value_name = "FILE", requires = "expander_listen")]
    expander_key: Option<PathBuf>,
}

impl ExpanderFlags {
    fn read(self) -> anyhow::Result<Option<(SocketAddr, Identity)>> {
        let Self { expander_listen: Some(address), expander_cert: Some(cert), expander_key: Some(key) } = self else {
            return Ok(None);
        };
        Ok(Some((address, Identity::from_pem(read_text(&cert)?, read_text(&key)?))))
    }
}

impl Serve {
    pub async fn run(self) -> anyhow::Result<()> {
        // kube logs every failed request, and the source logs the same with more context.
        let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| "info,kube_client=off".into());
        tracing_subscriber::fmt()
            .with_env_filter(filter)
            .with_writer(std::io::stderr)
            .with_ansi(std::io::stderr().is_terminal())
            .init();
        let (settings, source) = (self.settings.read()?, self.cluster.source(self.upstreams).await?);
        let options = Options {
            listen: self.listen,
            admin_listen: self.admin_listen,
            max_staleness: self.max_staleness,
            expander: self.expander.read()?,
        };
        let stop = stop_signal()?;
        Server::bind(options).await?.run(source, settings, stop).await
    }
}

#[cfg(unix)]
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

#[cfg(not(unix))]
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    Ok(async { drop(tokio::signal::ctrl_c().await) })
}

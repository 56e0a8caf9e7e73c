//! Where a cluster comes from: a file, an API server or another replica. Each yields the same events.

mod builder;
mod courtesy;
pub mod file;
pub mod kubernetes;
mod skipped;
pub mod stream;
pub mod upstream;

use std::path::PathBuf;
use std::time::Duration;
use std::{fmt, thread};

use anyhow::Context;
use backon::{BackoffBuilder, ExponentialBuilder};
use itertools::Itertools;
use landfall_core::index::Snapshot;
use tokio::sync::oneshot;

use crate::client::Remote;
use crate::store::Writer;

pub enum Source {
    /// `-` is standard input.
    File(PathBuf),
    Demo,
    Kubernetes(Box<kube::Config>),
    /// Never empty.
    Upstreams(Vec<Remote>),
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => write!(f, "file {}", path.display()),
            Self::Demo => f.write_str("the demo cluster"),
            Self::Kubernetes(config) => write!(f, "API server {}", config.cluster_url),
            Self::Upstreams(upstreams) => write!(f, "upstream {}", upstreams.iter().map(|it| &it.url).format(", ")),
        }
    }
}

impl Source {
    /// The cluster as it is now, with no retries.
    pub async fn read_once(&self) -> anyhow::Result<Snapshot> {
        let snapshot = match self {
            Self::File(path) => file::open(path),
            Self::Demo => file::read(include_bytes!("../examples/cluster.yaml").as_slice()),
            Self::Kubernetes(config) => kubernetes::read_once(config).await,
            Self::Upstreams(upstreams) => upstream::read_once(&upstreams[0]).await,
        };
        snapshot.with_context(|| format!("cannot read {self}"))
    }

    /// Keeps the index current. Returns early only for a source that cannot change, or that will never work.
    pub async fn feed(&self, writer: &mut Writer) -> anyhow::Result<()> {
        match self {
            Self::Kubernetes(config) => {
                kubernetes::follow(config, writer).await.with_context(|| format!("cannot watch {self}"))
            }
            Self::Upstreams(upstreams) => upstream::follow(upstreams, writer).await,
            Self::File(_) | Self::Demo => {
                let snapshot = self.read_once().await?;
                writer.confirm_forever();
                writer.start(snapshot);
                Ok(())
            }
        }
    }

    /// Feeds `writer` from a thread of its own, so that decoding a whole cluster holds up no call.
    /// The thread stops when the returned future is dropped; the future resolves only if the source fails.
    pub fn spawn(self, mut writer: Writer) -> anyhow::Result<impl Future<Output = anyhow::Error>> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (mut report, outcome) = oneshot::channel();
        thread::Builder::new().name("source".into()).spawn(move || {
            runtime.block_on(async {
                tokio::select! {
                    Err(error) = self.feed(&mut writer) => drop(report.send(error)),
                    () = report.closed() => {}
                }
            });
        })?;
        Ok(async { outcome.await.unwrap_or_else(|_| anyhow::anyhow!("the source's thread panicked")) })
    }
}

/// Pauses between attempts to reconnect. Jitter keeps a fleet of replicas from coming back all at once.
struct Backoff(backon::ExponentialBackoff);

impl Default for Backoff {
    fn default() -> Self {
        let delays =
            ExponentialBuilder::new().with_min_delay(Duration::from_millis(50)).with_max_delay(Duration::from_secs(2));
        Self(delays.with_jitter().without_max_times().build())
    }
}

impl Backoff {
    async fn wait(&mut self) {
        tokio::time::sleep(self.0.next().unwrap_or_default()).await;
    }
}

//! Where a cluster comes from: a file, an API server or another replica. Each yields the same events.

mod backoff;
mod builder;
pub mod file;
pub mod kubernetes;
mod metrics;
mod skipped;
pub mod stream;
pub mod upstream;

use std::path::PathBuf;
use std::{fmt, thread};

use anyhow::{Context, anyhow};
use itertools::Itertools;
use landfall_core::index::Snapshot;
use tokio::sync::oneshot;

use self::kubernetes::Connection;
use crate::client::Remote;
use crate::store::Writer;

pub enum Source {
    /// A cluster file. The path `-` is standard input.
    File {
        path: PathBuf,
        observer: file::Observer,
    },
    Demo,
    Kubernetes(Box<kube::Config>),
    /// Other replicas, in the order in which they are tried. There is at least one.
    Upstreams(Vec<Remote>),
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File { path, .. } => write!(f, "file {}", path.display()),
            Self::Demo => f.write_str("the demo cluster"),
            Self::Kubernetes(config) => write!(f, "API server {}", config.cluster_url),
            Self::Upstreams(upstreams) => {
                write!(f, "upstream {}", upstreams.iter().map(|upstream| &upstream.url).format(", "))
            }
        }
    }
}

impl Source {
    /// Reads the cluster as it is now, with no retries.
    pub async fn read_once(&self) -> anyhow::Result<Snapshot> {
        let reading = async {
            match self {
                Self::File { path, observer } => file::open(path, *observer),
                Self::Demo => file::read(include_bytes!("../examples/cluster.yaml").as_slice()),
                Self::Kubernetes(config) => kubernetes::read_once(Connection::new(kube::Config::clone(config))?).await,
                Self::Upstreams(upstreams) => upstream::read_once(&upstreams[0]).await,
            }
        };
        reading.await.with_context(|| format!("cannot read {self}"))
    }

    /// Keeps the index current. Returns only for a source that cannot change, or that will never work.
    pub async fn feed(&self, writer: &mut Writer) -> anyhow::Result<()> {
        match self {
            Self::Kubernetes(config) => {
                let following =
                    async { kubernetes::follow(Connection::new(kube::Config::clone(config))?, writer).await };
                let Err(error) = following.await;
                Err(error.context(format!("cannot watch {self}")))
            }
            Self::Upstreams(upstreams) => upstream::follow(upstreams, writer).await,
            Self::File { .. } | Self::Demo => {
                let snapshot = self.read_once().await?;
                writer.confirm_forever();
                writer.start(snapshot);
                Ok(())
            }
        }
    }

    /// Feeds `writer` from a thread of its own, so that decoding a whole cluster holds up no call.
    ///
    /// The returned future resolves only if the source fails. Dropping it stops the thread.
    pub fn spawn(self, mut writer: Writer) -> anyhow::Result<impl Future<Output = anyhow::Error>> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (mut report_failure, failure) = oneshot::channel();

        let feed_until_dropped = async move {
            tokio::select! {
                Err(error) = self.feed(&mut writer) => drop(report_failure.send(error)),
                () = report_failure.closed() => {}
            }
        };
        thread::Builder::new().name("source".into()).spawn(move || runtime.block_on(feed_until_dropped))?;

        Ok(async { failure.await.unwrap_or_else(|_| anyhow!("the source's thread panicked")) })
    }
}

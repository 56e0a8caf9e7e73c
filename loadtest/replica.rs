//! Runs a `landfall serve` on loopback that follows an upstream, and measures it.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, ensure};
use tonic::transport::{Channel, Endpoint};
use tonic_health::pb::{HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient};

use crate::cpu;
use crate::fleet::PODS_PER_NODE;
use crate::generator::Generator;
use crate::options::Options;
use crate::process::{PATIENCE, Process};
use crate::proto::{SnapshotInfo, StatusRequest, StatusResponse, cluster_service_client::ClusterServiceClient};
use crate::tally::Tally;
use crate::upstream::Upstream;

pub const ANY_PORT: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 0);
/// A replica whose revision stays the same for this long is taken to have applied every delta.
const SETTLED_AFTER: Duration = Duration::from_millis(100);

pub struct Replica {
    pub address: SocketAddr,
    pub process: Process,
    channel: Channel,
}

impl Replica {
    /// Starts an upstream with a fleet of `nodes` and a replica that follows it, and waits until the replica is ready.
    pub async fn with_fleet(options: &Options, nodes: usize) -> anyhow::Result<(Self, Upstream)> {
        let upstream = Upstream::start(nodes)?;
        let replica = Self::start(options, upstream.address, ANY_PORT, &[]).await?;
        replica.verify_fleet(nodes).await?;
        Ok((replica, upstream))
    }

    /// Starts a replica, and waits until it is ready.
    pub async fn start(
        options: &Options,
        upstream: SocketAddr,
        listen: SocketAddr,
        flags: &[String],
    ) -> anyhow::Result<Self> {
        let mut command = Command::new(options.landfall()?);
        command.args(["serve", &format!("--listen={listen}"), &format!("--upstream=http://{upstream}")]).args(flags);
        let mut process = Process::start(command.env("RUST_LOG", "info"))?;
        let address = process.until("landfall listens", async |process| listening_address(&process.logged())).await?;
        let channel = channel_to(address)?;
        process.until("landfall is ready", async |_| is_ready(&channel).await.then_some(())).await?;
        Ok(Self { address, process, channel })
    }

    /// Checks that the replica holds the whole fleet. One that had skipped objects would seem faster and smaller.
    pub async fn verify_fleet(&self, nodes: usize) -> anyhow::Result<()> {
        let StatusResponse { objects, skipped_objects, warnings, .. } = status(&self.channel).await?;
        ensure!(skipped_objects == 0, "the replica has skipped objects: {warnings:?}");
        let has = |kind: &str, count: usize| objects.get(kind) == Some(&(count as u32));
        ensure!(has("Node", nodes) && has("Pod", nodes * PODS_PER_NODE), "the replica holds only {objects:?}");
        Ok(())
    }

    pub async fn snapshot(&self) -> anyhow::Result<SnapshotInfo> {
        status(&self.channel).await?.snapshot.context("the status names no snapshot")
    }

    /// Waits for the deltas that are on their way, and returns the replica's snapshot. The upstream must be quiet.
    pub async fn settled(&self) -> anyhow::Result<SnapshotInfo> {
        loop {
            let before = self.snapshot().await?;
            tokio::time::sleep(SETTLED_AFTER).await;
            if self.revisions_since(before.clone()).await? == 0 {
                return Ok(before);
            }
        }
    }

    pub async fn revisions_since(&self, earlier: SnapshotInfo) -> anyhow::Result<u64> {
        let now = self.snapshot().await?;
        ensure!(now.epoch == earlier.epoch, "the replica lost its upstream:\n{}", self.process.logged());
        Ok(now.revision - earlier.revision)
    }

    /// Offers load, and notes the CPU time that it takes at both ends.
    pub async fn measure(&self, generator: &mut Generator, rate: f64, duration: Duration) -> anyhow::Result<Tally> {
        let server_before = self.process.cpu()?;
        let generator_before = cpu::of_this_thread()?;
        let tally = generator.offer(rate, duration).await;
        let mut tally = tally.with_context(|| format!("landfall logged:\n{}", self.process.logged()))?;
        tally.generator_cpu = cpu::of_this_thread()? - generator_before;
        tally.server_cpu = self.process.cpu()?.since(&server_before);
        Ok(tally)
    }
}

fn listening_address(log: &str) -> Option<SocketAddr> {
    let (_, rest) = log.split_once("listening address=")?;
    // Until whitespace follows the address, its port may be only half written.
    let (address, _) = rest.split_once(char::is_whitespace)?;
    address.parse().ok()
}

pub fn channel_to(address: SocketAddr) -> anyhow::Result<Channel> {
    Ok(Endpoint::try_from(format!("http://{address}"))?.timeout(PATIENCE).connect_lazy())
}

pub async fn status(channel: &Channel) -> anyhow::Result<StatusResponse> {
    Ok(ClusterServiceClient::new(channel.clone()).status(StatusRequest {}).await?.into_inner())
}

async fn is_ready(channel: &Channel) -> bool {
    let answer = HealthClient::new(channel.clone()).check(HealthCheckRequest::default()).await;
    answer.is_ok_and(|health| health.get_ref().status() == ServingStatus::Serving)
}

//! Measures whether callers notice when replicas behind a proxy come and go.

use std::net::SocketAddr;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::ensure;
use tokio::{sync::oneshot, time::sleep};

use super::LOW_RATE;
use crate::replica::{ANY_PORT, Replica};
use crate::{generator::Generator, options::Options, report::Report, requests::Method};
use crate::{tally::Tally, traefik::Traefik, upstream::Upstream};

const REPLICAS: usize = 3;
/// How long a replica is stopped before it is killed, so that it holds some calls. A call is over so soon that a kill
/// alone would seldom catch one.
const FREEZE: Duration = Duration::from_millis(200);
/// An upper bound on the load's length. The load really ends with the disruption, each step of which has a timeout.
const LONGEST_LOAD: Duration = Duration::from_secs(3600);

pub async fn run(options: &Options, report: &mut Report) -> anyhow::Result<()> {
    let rate = options.rate_or(LOW_RATE);
    println!("proxy: the mix at {rate} calls a second through Traefik, on {} nodes", options.nodes);
    let mut deployment = Deployment::start(options).await?;
    let mut generator = Generator::connect(deployment.proxy.address, &Method::MIX, options).await?;

    let (tally, ()) = under_load(&mut generator, rate, deployment.restart_each()).await?;
    println!("  rolling restart of {REPLICAS} replicas\n{tally}");
    report.none("proxy: calls failed by a rolling restart", tally.failed());

    let (tally, dying) = under_load(&mut generator, rate, deployment.kill_one()).await?;
    let in_flight = tally.failures.iter().filter(|call| call.start < dying.end && call.end > dying.start).count();
    println!("  one replica killed\n{tally}\n    failed    {in_flight} that were in flight as it died");
    report.none("proxy: calls failed by a kill, though not in flight", tally.failed() - in_flight as u64);
    Ok(())
}

/// Offers load for as long as the disruption runs, and returns the results of both.
async fn under_load<T>(
    generator: &mut Generator,
    rate: f64,
    disruption: impl Future<Output = anyhow::Result<T>>,
) -> anyhow::Result<(Tally, T)> {
    let (disrupting, is_over) = oneshot::channel::<()>();
    let disruption = async {
        // Dropping the sender, when the disruption ends, resolves `is_over`.
        let _until_over = disrupting;
        disruption.await
    };
    tokio::try_join!(generator.offer_until(rate, LONGEST_LOAD, is_over), disruption)
}

/// Replicas of one upstream, behind the proxy.
struct Deployment<'a> {
    options: &'a Options,
    proxy: Traefik,
    replicas: Vec<Replica>,
    upstream: Upstream,
}

impl<'a> Deployment<'a> {
    async fn start(options: &'a Options) -> anyhow::Result<Self> {
        let upstream = Upstream::start(options.nodes)?;
        let mut replicas = Vec::new();
        for _ in 0..REPLICAS {
            replicas.push(start_replica(options, &upstream, ANY_PORT).await?);
        }
        Ok(Self { options, proxy: Traefik::start(&replicas).await?, replicas, upstream })
    }

    async fn restart_each(&mut self) -> anyhow::Result<()> {
        for replica in &mut self.replicas {
            sleep(self.options.duration / 2).await;
            replica.process.signal("TERM")?;
            let status = replica.process.exited().await?;
            ensure!(status.success(), "after SIGTERM, landfall ended with {status}:\n{}", replica.process.logged());
            *replica = start_replica(self.options, &self.upstream, replica.address).await?;
            self.proxy.until_routing_to(replica).await?;
        }

        Ok(())
    }

    /// Kills a replica, and returns the span from sending SIGKILL until the process was seen to be gone.
    async fn kill_one(&mut self) -> anyhow::Result<Range<Instant>> {
        let process = &mut self.replicas[0].process;
        sleep(self.options.duration / 2).await;
        process.signal("STOP")?;
        sleep(FREEZE).await;
        let killed = Instant::now();
        process.signal("KILL")?;
        process.exited().await?;
        let dying = killed..Instant::now();
        sleep(self.options.duration).await;
        Ok(dying)
    }
}

async fn start_replica(options: &Options, upstream: &Upstream, listen: SocketAddr) -> anyhow::Result<Replica> {
    let drain_delay = format!("--drain-delay={}ms", options.drain_delay.as_millis());
    Replica::start(options, upstream.address, listen, &[drain_delay]).await
}

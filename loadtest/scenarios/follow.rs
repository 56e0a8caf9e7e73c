//! Measures how fast a follower takes in a cluster, and changes to it.

use std::time::{Duration, Instant};

use itertools::Itertools;
use tokio::time::sleep;

use crate::replica::{ANY_PORT, Replica};
use crate::upstream::{Pace, Upstream};
use crate::{options::Options, report::Report};

/// The numbers of changes in each revision: the worst case, and about what a busy watcher publishes together.
const BATCHES: [usize; 2] = [1, 50];
/// A follower keeps up if it has applied this share of what was planned.
const KEEPING_UP: f64 = 0.98;
/// Each rate that is too high is followed by this share of it.
const STEP_DOWN: f64 = 0.9;
const MAX_STEPS: usize = 10;

pub async fn run(options: &Options, report: &mut Report) -> anyhow::Result<()> {
    println!("follow: on {} nodes", options.nodes);
    let (replica, upstream) = Replica::with_fleet(options, options.nodes).await?;
    let ready = median_time_until_ready(&replica, options).await?;
    report.at_most(2.0, "follow: seconds until a new follower is ready", ready.as_secs_f64());

    for batch in BATCHES {
        let rate = sustained_rate(&replica, &upstream, batch, options.duration).await?;
        report.at_least(50_000.0, format!("follow: changes a second, {batch} in each revision"), rate);
    }

    Ok(())
}

async fn median_time_until_ready(upstream: &Replica, options: &Options) -> anyhow::Result<Duration> {
    let mut times = Vec::new();
    for _ in 0..options.rounds {
        let began = Instant::now();
        let follower = Replica::start(options, upstream.address, ANY_PORT, &[]).await?;
        times.push(began.elapsed());
        follower.verify_fleet(options.nodes).await?;
    }

    println!("  a new follower is ready after {:.2?}", times.iter().format(", "));
    times.sort();
    Ok(times[times.len() / 2])
}

/// Finds the changes a second that the follower keeps up with, or zero if it never does. The search starts from what
/// the follower takes of a flood, and steps down.
async fn sustained_rate(
    follower: &Replica,
    upstream: &Upstream,
    batch: usize,
    duration: Duration,
) -> anyhow::Result<f64> {
    let applied_at = async |rate: f64| {
        let before = follower.settled().await?;
        let began = Instant::now();
        upstream.set_pace(Pace { rate, batch });
        sleep(duration).await;
        let revisions = follower.revisions_since(before).await?;
        let applied = revisions as f64 * batch as f64 / began.elapsed().as_secs_f64();
        upstream.set_pace(Pace::QUIET);
        let offered = if rate.is_finite() { format!("{rate:.0}") } else { "a flood".into() };
        println!("  {batch} in each revision: {applied:.0} changes a second applied, of {offered}");
        anyhow::Ok(applied)
    };
    let mut rate = applied_at(f64::INFINITY).await?;

    for _ in 0..MAX_STEPS {
        let applied = applied_at(rate).await?;
        if applied >= KEEPING_UP * rate {
            return Ok(applied.min(rate));
        }
        rate *= STEP_DOWN;
    }

    Ok(0.0)
}

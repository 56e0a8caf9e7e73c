//! Measures whether time and memory grow no faster than the cluster.

use super::{Comparison, LOW_RATE};
use crate::{generator::Generator, options::Options, replica::Replica, report::Report};
use crate::{requests::Method, tally::Tally};

/// How many times larger the second cluster is.
const FACTOR: usize = 10;
/// How many times more time and memory the larger cluster may take.
const MAX_GROWTH: f64 = 12.0;

pub async fn run(options: &Options, report: &mut Report) -> anyhow::Result<()> {
    let rate = options.rate_or(LOW_RATE);
    let few = options.nodes;
    let many = FACTOR * options.nodes;
    println!("scale: Score at {rate} calls a second");
    let (small, _small_upstream) = Replica::with_fleet(options, few).await?;
    let (large, _large_upstream) = Replica::with_fleet(options, many).await?;
    let connect = |replica: &Replica| Generator::connect(replica.address, Method::Score, options);
    let replicas = [&small, &large];
    let mut generators = [connect(&small).await?, connect(&large).await?];
    let measure = async |side: usize| replicas[side].measure(&mut generators[side], rate, options.duration).await;
    let names = [&*format!("{few} nodes"), &format!("{many} nodes")];
    let comparison = Comparison::of(names, options.rounds, measure).await?;
    let small_mib = small.process.resident_mib()?;
    let large_mib = large.process.resident_mib()?;
    println!("  resident memory: {small_mib:.0} MiB and {large_mib:.0} MiB");

    for (name, ratio) in [
        ("CPU per call", comparison.ratio("CPU", Tally::cpu_per_call)),
        ("median latency", comparison.ratio("medians", |tally| tally.latency.percentile(50.0))),
        ("resident memory", large_mib / small_mib),
    ] {
        report.at_most(MAX_GROWTH, format!("scale: {name} at {many} nodes / at {few}"), ratio);
    }

    report.none("scale: failed calls", comparison.failed());
    Ok(())
}

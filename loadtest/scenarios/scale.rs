//! Measures whether time and memory grow no faster than the cluster.

use super::{Comparison, LOW_RATE};
use crate::{generator::Generator, options::Options, replica::Replica, report::Report};
use crate::{requests::Method, tally::Tally};

/// How many times larger the second cluster is.
const FACTOR: usize = 10;
/// How many times more time and memory the larger cluster may take.
const MAX_GROWTH: f64 = 12.0;

const METHODS: [Method; 6] =
    [Method::Score, Method::Spread, Method::Filter, Method::Volume, Method::Claim, Method::Forecast];

pub async fn run(options: &Options, report: &mut Report) -> anyhow::Result<()> {
    let rate = options.rate_or(LOW_RATE);
    let few = options.nodes;
    let many = FACTOR * options.nodes;
    println!("scale: {rate} calls a second, on {few} and on {many} nodes");
    let (small, _small_upstream) = Replica::with_fleet(options, few).await?;
    let (large, _large_upstream) = Replica::with_fleet(options, many).await?;
    let replicas = [&small, &large];

    let mut failed = 0;
    for method in METHODS {
        let connect = async |replica: &Replica| Generator::connect(replica.address, &[method], options).await;
        let mut generators = [connect(&small).await?, connect(&large).await?];
        let measure = async |side: usize| replicas[side].measure(&mut generators[side], rate, options.duration).await;
        let names = [&*format!("{method:?}, {few} nodes"), &format!("{method:?}, {many} nodes")];
        let comparison = Comparison::of(names, options.rounds, measure).await?;

        let growth = comparison.ratio("CPU", Tally::cpu_per_call);
        report.at_most(MAX_GROWTH, format!("scale: {method:?}, CPU at {many} nodes / at {few}"), growth);
        failed += comparison.failed();
    }

    let small_mib = small.process.resident_mib()?;
    let large_mib = large.process.resident_mib()?;
    println!("  resident memory: {small_mib:.0} MiB and {large_mib:.0} MiB");
    report.at_most(MAX_GROWTH, format!("scale: resident memory at {many} nodes / at {few}"), large_mib / small_mib);
    report.none("scale: failed calls", failed);
    Ok(())
}

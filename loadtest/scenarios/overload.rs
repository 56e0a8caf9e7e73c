//! Measures whether a replica goes on working when it is asked for far more than it can do.

use std::time::Duration;

use itertools::Itertools;

use crate::tally::{Outcome, Tally};
use crate::{generator::Generator, options::Options, replica::Replica, report::Report, requests::Method};

/// The offered rate, as a multiple of the peak rate.
const EXCESS: f64 = 3.0;
/// The numbers of callers with which the peak rate is sought. A cheap call peaks with many in flight, which share reads
/// and writes. A costly one peaks with few, before any is shed.
const CONCURRENCIES: [usize; 3] = [8, 64, 512];
/// The most that memory may grow under overload and still count as bounded.
const MAX_GROWTH_MIB: f64 = 256.0;
const CONNECTIONS: [usize; 3] = [2, 32, 512];
const LOADS: [(&str, &[Method]); 3] =
    [("Score", &[Method::Score]), ("the mix", &Method::MIX), ("Explain", &[Method::Explain])];

pub async fn run(options: &Options, report: &mut Report) -> anyhow::Result<()> {
    let (replica, _upstream) = Replica::with_fleet(options, options.nodes).await?;
    let counts = if options.connections.is_some() { options.connections.as_slice() } else { &CONNECTIONS };
    for ((name, methods), &count) in LOADS.into_iter().cartesian_product(counts) {
        let mut on_connections = options.clone();
        on_connections.connections = Some(count);
        overload(&format!("{name} on {count} connections"), methods, &replica, &on_connections, report).await?;
    }
    Ok(())
}

async fn overload(
    load: &str,
    methods: &[Method],
    replica: &Replica,
    options: &Options,
    report: &mut Report,
) -> anyhow::Result<()> {
    println!("overload: {load}, at {EXCESS} times its peak rate, on {} nodes", options.nodes);
    let mut generator = Generator::connect(replica.address, methods, options).await?;
    replica.process.reset_peak()?;
    let resting_mib = replica.process.resident_mib()?;
    let mut pooled = Tally::default();
    let mut sum_of_peaks = 0.0;
    let completion_rate = |tally: &Tally| tally.ok_in_second_half as f64 / options.duration.as_secs_f64();

    for _ in 0..options.rounds {
        // The peak is measured again in each round, since the host's speed drifts.
        let peak = peak_rate(&mut generator, options.duration).await?;
        let tally = replica.measure(&mut generator, EXCESS * peak, 2 * options.duration).await?;
        let completed = completion_rate(&tally);
        let mib = replica.process.peak_mib()?;
        println!("  peak {peak:.0} a second; overloaded {completed:.0} a second; at most {mib:.0} MiB so far");
        sum_of_peaks += peak;
        pooled.add(&tally);
    }

    let peak_mib = replica.process.peak_mib()?;
    let planned = pooled.planned() as f64;
    println!("{pooled}\n    memory    {resting_mib:.0} MiB at rest, {peak_mib:.0} MiB at most");
    println!("    sent      {:.0}% of the planned calls", 100.0 * pooled.sent() as f64 / planned);
    let name = |figure| format!("overload: {load}, {figure}");
    report.at_least(0.8, name("OK in time / peak rate"), completion_rate(&pooled) / sum_of_peaks);
    report.at_most(MAX_GROWTH_MIB, name("MiB above rest"), peak_mib - resting_mib);
    report.none(name("calls that the generator missed"), pooled.of(Outcome::Missed));
    Ok(())
}

async fn peak_rate(generator: &mut Generator, duration: Duration) -> anyhow::Result<f64> {
    let mut peak = 0.0_f64;
    for concurrency in CONCURRENCIES {
        peak = peak.max(generator.saturate(concurrency, duration / CONCURRENCIES.len() as u32).await?);
    }
    anyhow::ensure!(peak > 0.0, "no call was completed, so there is no peak rate");
    Ok(peak)
}

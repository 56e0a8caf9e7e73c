//! Measures whether applying a stream of deltas slows the answers.

use std::time::Instant;

use super::{Comparison, USUAL_RATE};
use crate::{generator::Generator, options::Options, replica::Replica, report::Report};
use crate::{requests::Method, upstream::Pace};

const USUAL_DELTAS: u32 = 5000;

pub async fn run(options: &Options, report: &mut Report) -> anyhow::Result<()> {
    let rate = options.rate_or(USUAL_RATE);
    let deltas = f64::from(options.deltas.unwrap_or(USUAL_DELTAS));
    println!("deltas: Score at {rate} calls a second, on {} nodes", options.nodes);
    let (replica, upstream) = Replica::with_fleet(options, options.nodes).await?;
    let mut generator = Generator::connect(replica.address, &[Method::Score], options).await?;
    let paces = [Pace::QUIET, Pace::singly(deltas)];
    let mut planned = 0.0;
    let mut applied = 0;
    let measure = async |side: usize| {
        let before = replica.settled().await?;
        let began = Instant::now();
        upstream.set_pace(paces[side]);
        let tally = replica.measure(&mut generator, rate, options.duration).await?;
        upstream.set_pace(Pace::QUIET);
        planned += paces[side].rate * began.elapsed().as_secs_f64();
        applied += replica.revisions_since(before).await?;
        Ok(tally)
    };
    let busy = format!("{deltas} deltas a second");
    let comparison = Comparison::of(["no deltas", &busy], options.rounds, measure).await?;
    let p99 = comparison.ratio("p99", |tally| tally.latency.percentile(99.0));
    report.at_most(1.5, format!("deltas: p99 with {busy} / with none"), p99);
    // A replica could spare its callers by falling behind.
    report.at_least(0.95, "deltas: applied / planned", applied as f64 / planned);
    report.none("deltas: failed calls", comparison.failed());
    Ok(())
}

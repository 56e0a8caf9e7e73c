//! Measures how much more CPU a Score takes than a health check, which costs only the transport.

use super::{Comparison, USUAL_RATE};
use crate::{generator::Generator, options::Options, replica::Replica, report::Report};
use crate::{requests::Method, tally::Tally};

pub async fn run(options: &Options, report: &mut Report) -> anyhow::Result<()> {
    let rate = options.rate_or(USUAL_RATE);
    println!("cost: {rate} calls a second, on {} nodes", options.nodes);
    let (replica, _upstream) = Replica::with_fleet(options, options.nodes).await?;
    let connect = async |method| Generator::connect(replica.address, &[method], options).await;
    let mut generators = [connect(Method::Health).await?, connect(Method::Score).await?];
    let measure = async |side: usize| replica.measure(&mut generators[side], rate, options.duration).await;
    let comparison = Comparison::of(["health check", "Score"], options.rounds, measure).await?;
    report.at_most(3.0, "cost: CPU of a Score / of a health check", comparison.ratio("CPU", Tally::cpu_per_call));
    report.none("cost: failed calls", comparison.failed());
    Ok(())
}

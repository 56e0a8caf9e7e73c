//! Makes calls at one rate, for profiling and for trying things out.

use super::USUAL_RATE;
use crate::{generator::Generator, options::Options, replica::Replica, report::Report};
use crate::{requests::Method, upstream::Pace};

pub async fn run(method: Option<Method>, options: &Options, report: &mut Report) -> anyhow::Result<()> {
    let rate = options.rate_or(USUAL_RATE);
    let deltas = options.deltas.unwrap_or(0);
    let methods = if method.is_some() { method.as_slice() } else { &Method::MIX };
    println!("run: {methods:?} at {rate} calls and {deltas} deltas a second, on {} nodes", options.nodes);
    let (mut replica, upstream) = Replica::with_fleet(options, options.nodes).await?;
    let mut generator = Generator::connect(replica.address, methods, options).await?;
    let before = replica.snapshot().await?;
    upstream.set_pace(Pace::singly(deltas.into()));
    let tally = replica.measure(&mut generator, rate, options.duration).await?;
    println!("{tally}\n    memory    {:.0} MiB", replica.process.resident_mib()?);
    println!("    deltas    {} applied", replica.revisions_since(before).await?);
    report.none("run: failed calls", tally.failed());
    // An instrumented build writes its profile as it exits, which a killed process never does.
    replica.process.signal("TERM")?;
    replica.process.exited().await?;
    Ok(())
}

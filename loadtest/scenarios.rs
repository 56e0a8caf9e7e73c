//! The load test's subcommands. Each starts its own servers, prints what it measures, and adds figures to the report.

mod cost;
mod deltas;
mod follow;
mod overload;
mod plain;
mod proxy;
mod scale;

use std::time::Duration;

use clap::Subcommand;
use itertools::Itertools;

use crate::options::Options;
use crate::report::Report;
use crate::requests::Method;
use crate::tally::Tally;

/// The calls a second that two cores can both make and serve, with time to spare.
const USUAL_RATE: usize = 2000;
/// The rate to use where each call costs more: on a larger cluster, or through a proxy.
const LOW_RATE: usize = 500;

#[derive(Clone, Copy, Subcommand)]
pub enum Scenario {
    /// Make calls at one rate
    Run {
        /// The method to call [default: a mix, in which one call in ten is a Forecast]
        #[arg(long)]
        method: Option<Method>,
    },
    /// The CPU time of a Score against that of a health check
    Cost,
    /// Score's p99 while deltas stream in against its p99 with none
    Deltas,
    /// Time for each class of pod, and memory, on ten times the nodes and pods
    Scale,
    /// What is completed when three times the peak rate is offered
    Overload,
    /// A rolling restart and a killed replica behind Traefik, which must be on PATH
    Proxy,
    /// How many deltas a follower keeps up with, and how soon a new one is ready
    Follow,
    /// All the scenarios with a target, one after another
    All,
}

impl Scenario {
    pub async fn run(self, options: &Options, report: &mut Report) -> anyhow::Result<()> {
        match self {
            Self::Run { method } => plain::run(method, options, report).await,
            Self::Cost => cost::run(options, report).await,
            Self::Deltas => deltas::run(options, report).await,
            Self::Scale => scale::run(options, report).await,
            Self::Overload => overload::run(options, report).await,
            Self::Proxy => proxy::run(options, report).await,
            Self::Follow => follow::run(options, report).await,
            Self::All => {
                for scenario in [Self::Cost, Self::Deltas, Self::Scale, Self::Overload, Self::Proxy, Self::Follow] {
                    Box::pin(scenario.run(options, report)).await?;
                }
                Ok(())
            }
        }
    }
}

/// Two measurements that take turns, so that a host whose speed drifts favours neither.
#[derive(Default)]
struct Comparison {
    /// The tallies of the baseline and of the other side, in each round.
    rounds: Vec<[Tally; 2]>,
    /// The tallies of the two sides, over all rounds.
    pooled: [Tally; 2],
}

impl Comparison {
    /// Runs the rounds. `measure` is given 0 for the baseline and 1 for the other side, which take turns to go first.
    async fn of(
        names: [&str; 2],
        rounds: usize,
        mut measure: impl AsyncFnMut(usize) -> anyhow::Result<Tally>,
    ) -> anyhow::Result<Self> {
        let mut comparison = Self::default();
        for round in 0..rounds {
            let mut tallies = <[Tally; 2]>::default();
            for side in [round % 2, 1 - round % 2] {
                tallies[side] = measure(side).await?;
                comparison.pooled[side].add(&tallies[side]);
            }
            comparison.rounds.push(tallies);
        }

        for (name, tally) in names.iter().zip(&comparison.pooled) {
            println!("  {name}\n{tally}");
        }

        Ok(comparison)
    }

    /// Returns the other side's figure divided by the baseline's, over all calls. It prints the ratio of each round, to
    /// show how steady that is.
    fn ratio(&self, name: &str, figure: impl Fn(&Tally) -> Duration) -> f64 {
        let ratio = |[baseline, other]: &[Tally; 2]| figure(other).div_duration_f64(figure(baseline));
        println!("  ratio of {name} by round: {:.2}", self.rounds.iter().map(ratio).format(", "));
        ratio(&self.pooled)
    }

    /// Counts the failed calls. One is cheap and has no latency, so a ratio means nothing unless there are none.
    fn failed(&self) -> u64 {
        self.pooled.iter().map(Tally::failed).sum()
    }
}

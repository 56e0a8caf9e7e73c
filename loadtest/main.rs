//! Starts `landfall` on loopback, feeds it a generated cluster, calls it at a fixed rate, and sets the figures beside
//! their targets. `README.md` in this folder has the method.

mod churn;
mod cloud;
mod connections;
mod cpu;
mod fleet;
mod generator;
mod options;
mod pacer;
mod process;
mod replica;
mod report;
mod requests;
mod scenarios;
mod tally;
mod template;
mod traefik;
mod upstream;

#[allow(clippy::all, dead_code, reason = "generated")]
mod proto {
    tonic::include_proto!("landfall.v1");
}

use std::process::ExitCode;

use clap::Parser;

use self::{options::Options, report::Report, scenarios::Scenario};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Load-tests landfall on loopback
#[derive(Parser)]
#[command(after_help = "Exit status: 1 if --check finds a target missed, 2 on an error, otherwise 0.")]
struct Arguments {
    #[command(subcommand)]
    scenario: Scenario,
    /// Fail if a target is missed
    #[arg(long, global = true)]
    check: bool,
    #[command(flatten)]
    options: Options,
}

// One thread makes all the calls, to leave the other cores to the server.
#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let Arguments { scenario, check, options } = Arguments::parse();
    let mut report = Report::default();
    let outcome = scenario.run(&options, &mut report).await;
    print!("\n{report}");
    match outcome {
        Ok(()) if check && report.has_miss() => ExitCode::from(1),
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::from(2)
        }
    }
}

//! The commands, and how they show their answers.

mod arguments;
mod ask;
mod backend;
mod demo;
mod render;
mod serve;
mod snapshot;

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Tells where a Kubernetes GPU job would land before any pod exists; if nowhere, why.
#[derive(Parser)]
#[command(version, after_help = "Exit status: 0 if the workload fits, 1 if it does not, 2 on an error.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Say whether a workload fits and, if it does not, why
    Explain(ask::Explain),
    /// List the nodes that can take a workload
    Filter(ask::Filter),
    /// Rank those nodes as the scheduler would
    Score(ask::Score),
    /// Show the source, its freshness, and the GPUs by model
    Status(ask::Status),
    /// Write a cluster file with only what placement reads
    Snapshot(snapshot::Snapshot),
    /// Answer over gRPC
    Serve(serve::Serve),
    /// Start a server on a small built-in cluster, ask it about two jobs, and exit
    Demo,
}

const DOES_NOT_FIT: u8 = 1;
const ERROR: u8 = 2;

/// Runs the `landfall` command with the process's arguments.
pub fn main() -> ExitCode {
    let command = Cli::parse().command;
    let runtime = tokio::runtime::Runtime::new().map_err(Into::into);
    match runtime.and_then(|runtime| runtime.block_on(command.run())) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::from(DOES_NOT_FIT),
        Err(error) => {
            anstream::eprintln!("{}", render::error(&error));
            ExitCode::from(ERROR)
        }
    }
}

impl Command {
    /// False if the workload does not fit.
    async fn run(self) -> anyhow::Result<bool> {
        match self {
            Self::Explain(command) => command.run().await,
            Self::Filter(command) => command.run().await,
            Self::Score(command) => command.run().await,
            Self::Status(command) => command.run().await.map(|()| true),
            Self::Snapshot(command) => command.run().await.map(|()| true),
            Self::Serve(command) => command.run().await.map(|()| true),
            Self::Demo => demo::run().await.map(|()| true),
        }
    }
}

/// Prints with colour only where it is wanted. A reader that stops early, as `head` does, is no error.
fn print(text: &str) -> std::io::Result<()> {
    ignore_broken_pipe(anstream::stdout().write_all(text.as_bytes()))
}

fn ignore_broken_pipe(outcome: std::io::Result<()>) -> std::io::Result<()> {
    outcome.or_else(|error| if error.kind() == ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })
}

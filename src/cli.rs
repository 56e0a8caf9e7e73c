//! The commands, and how they show their answers.

mod arguments;
mod ask;
mod backend;
mod demo;
mod environment;
mod jobs;
mod logging;
mod plan;
mod render;
mod serve;
mod snapshot;
mod what_if;

use std::ffi::OsString;
use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

/// Tells where a Kubernetes GPU job would land before any pod exists; if nowhere, why.
#[derive(Parser)]
#[command(version, after_help = "Exit status: 0 if the workload fits, 1 if it does not, 2 on an error.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Say whether a workload fits and, if it does not, why and what would fix it
    Explain(ask::Explain),
    /// List the nodes that can take a workload
    Filter(ask::Filter),
    /// Rank those nodes as the scheduler would
    Score(ask::Score),
    /// Say whether all the pods of a job fit at once, and where
    Place(jobs::Place),
    /// Count how many more of a pod fit, and how many free GPUs it cannot use
    Capacity(jobs::Capacity),
    /// Wait until a whole job fits
    Wait(jobs::Wait),
    /// Say which node groups must grow, and by how much, for a whole job to fit
    Plan(plan::Plan),
    /// Say which pods a taint or a drain would evict, and whether each fits elsewhere; exit 1 if one does not
    Impact(ask::Impact),
    /// Show the source, its freshness, and the GPUs by model
    Status(ask::Status),
    /// Write a cluster file with only what placement reads
    Snapshot(snapshot::Snapshot),
    /// Answer over gRPC
    Serve(Box<serve::Serve>),
    /// Start a server on a small built-in cluster, ask it about two jobs, and exit
    Demo,
    /// Print a completion script, as in `source <(landfall completions bash)`
    Completions { shell: clap_complete::Shell },
}

const DOES_NOT_FIT: u8 = 1;
const ERROR: u8 = 2;

/// Runs the `landfall` command with the process's arguments.
pub fn main() -> ExitCode {
    let arguments = subcommand_first(std::env::args_os().collect());
    let matches = environment::with_variables(Cli::command(), &arguments).get_matches_from(arguments);
    let command = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit()).command;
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

/// kubectl takes its flags before the subcommand too, and so do people who run this as `kubectl landfall`.
fn subcommand_first(mut arguments: Vec<OsString>) -> Vec<OsString> {
    const KUBECTL_FLAGS: [&str; 4] = ["-n", "--namespace", "--context", "--kubeconfig"];
    let mut at = 1;
    while let Some(argument) = arguments.get(at).and_then(|argument| argument.to_str()) {
        match argument.split_once('=') {
            None if KUBECTL_FLAGS.contains(&argument) => at += 2,
            Some((flag, _)) if KUBECTL_FLAGS.contains(&flag) => at += 1,
            _ => {
                arguments[1..=at].rotate_right(1);
                break;
            }
        }
    }
    arguments
}

impl Command {
    /// False if the workload does not fit.
    async fn run(self) -> anyhow::Result<bool> {
        match self {
            Self::Explain(command) => command.run().await,
            Self::Filter(command) => command.run().await,
            Self::Score(command) => command.run().await,
            Self::Place(command) => command.run().await,
            Self::Capacity(command) => command.run().await,
            Self::Wait(command) => command.run().await,
            Self::Plan(command) => command.run().await,
            Self::Impact(command) => command.run().await,
            Self::Status(command) => command.run().await.map(|()| true),
            Self::Snapshot(command) => command.run().await.map(|()| true),
            Self::Serve(command) => command.run().await.map(|()| true),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "landfall", &mut script);
                Ok(print(&String::from_utf8(script)?).map(|()| true)?)
            }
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

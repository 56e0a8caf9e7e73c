//! The `landfall` command: its subcommands, its exit status, and how it prints.

mod arguments;
mod ask;
mod backend;
mod demo;
mod environment;
mod forecast;
mod gpus;
mod jobs;
mod logging;
mod output;
mod pending;
mod plan;
mod progress;
mod question;
mod render;
mod repack;
mod serve;
mod snapshot;
mod ui;
mod wait;
mod what_if;

use std::ffi::OsString;
use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

/// Tells whether a Kubernetes GPU job would start, before any pod exists; and if not, why.
#[derive(Parser)]
#[command(version, after_help = "Exit status: 0 if the workload starts or fits, 1 if it does not, 2 on an error.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Say whether a manifest starts if it is applied now and, if not, why, when, and what would fix it
    Forecast(forecast::ForecastCommand),
    /// List what waits now, by cause: Pending pods and queued Workloads
    Pending(pending::PendingCommand),
    /// Say which running pods would have to move for a whole job to fit
    Repack(repack::RepackCommand),
    /// Count the GPUs of each model that are used, free and stranded
    Gpus(gpus::GpusCommand),
    /// Say whether one pod fits on the nodes and, if it does not, why and what would fix it
    Explain(ask::ExplainCommand),
    /// List the nodes that can take a workload
    Filter(ask::FilterCommand),
    /// Rank those nodes as the scheduler would
    Score(ask::ScoreCommand),
    /// Say whether all the pods of a job fit at once, and where
    Place(jobs::PlaceCommand),
    /// Count how many more of a pod fit, and how many free GPUs it cannot use
    Capacity(jobs::CapacityCommand),
    /// Wait until a whole job fits or, with --forecast, until it would start
    Wait(wait::WaitCommand),
    /// Say which node groups must grow, and by how much, for a whole job to fit
    Plan(plan::PlanCommand),
    /// Say which pods a taint or a drain would evict, and whether each fits elsewhere; exit 1 if one does not
    Impact(ask::ImpactCommand),
    /// Show the source, its freshness, and the GPUs by model
    Status(ask::StatusCommand),
    /// Write a cluster file with only what placement reads
    Snapshot(snapshot::Snapshot),
    /// Serve the web page on loopback, and print its address
    Ui(ui::UiCommand),
    /// Answer over gRPC and, if asked to, HTTP
    Serve(Box<serve::ServeCommand>),
    /// Start a server on a small built-in cluster, ask it about three jobs, and exit
    Demo,
    /// Print a completion script, as in `source <(landfall completions bash)`
    Completions { shell: clap_complete::Shell },
}

/// How a command that met no error ended.
#[derive(Clone, Copy)]
enum Outcome {
    Success,
    DoesNotFit,
}

impl Outcome {
    fn from_fits(fits: bool) -> Self {
        if fits { Self::Success } else { Self::DoesNotFit }
    }
}

const EXIT_DOES_NOT_FIT: u8 = 1;
const EXIT_ERROR: u8 = 2;

/// Runs the `landfall` command with the process's arguments.
pub fn main() -> ExitCode {
    let arguments = subcommand_first(std::env::args_os().collect());
    let matches = environment::with_variables(Cli::command(), &arguments).get_matches_from(arguments);
    let command = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit()).command;

    let runtime = tokio::runtime::Runtime::new().map_err(Into::into);
    match runtime.and_then(|runtime| runtime.block_on(command.run())) {
        Ok(Outcome::Success) => ExitCode::SUCCESS,
        Ok(Outcome::DoesNotFit) => ExitCode::from(EXIT_DOES_NOT_FIT),
        Err(error) => {
            anstream::eprintln!("{}", render::error(&error));
            ExitCode::from(EXIT_ERROR)
        }
    }
}

/// Moves the subcommand in front of any of kubectl's flags. kubectl takes them before the subcommand too, so people who
/// run this as `kubectl landfall` write them there.
fn subcommand_first(mut arguments: Vec<OsString>) -> Vec<OsString> {
    const KUBECTL_FLAGS: [&str; 4] = ["-n", "--namespace", "--context", "--kubeconfig"];
    let mut index = 1;
    while let Some(argument) = arguments.get(index).and_then(|argument| argument.to_str()) {
        match argument.split_once('=') {
            None if KUBECTL_FLAGS.contains(&argument) => index += 2,
            Some((flag, _)) if KUBECTL_FLAGS.contains(&flag) => index += 1,
            _ => {
                arguments[1..=index].rotate_right(1);
                break;
            }
        }
    }
    arguments
}

impl Command {
    async fn run(self) -> anyhow::Result<Outcome> {
        match self {
            Self::Forecast(command) => command.run().await,
            Self::Pending(command) => command.run().await,
            Self::Repack(command) => command.run().await,
            Self::Gpus(command) => command.run().await,
            Self::Explain(command) => command.run().await,
            Self::Filter(command) => command.run().await,
            Self::Score(command) => command.run().await,
            Self::Place(command) => command.run().await,
            Self::Capacity(command) => command.run().await,
            Self::Wait(command) => command.run().await,
            Self::Plan(command) => command.run().await,
            Self::Impact(command) => command.run().await,
            Self::Status(command) => command.run().await.map(|()| Outcome::Success),
            Self::Snapshot(command) => command.run().await.map(|()| Outcome::Success),
            Self::Serve(command) => command.run().await.map(|()| Outcome::Success),
            Self::Ui(command) => command.run().await.map(|()| Outcome::Success),
            Self::Demo => demo::run().await.map(|()| Outcome::Success),
            Self::Completions { shell } => print_completions(shell).map(|()| Outcome::Success),
        }
    }
}

fn print_completions(shell: clap_complete::Shell) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "landfall", &mut script);
    Ok(print(&String::from_utf8(script)?)?)
}

/// Prints with colour only where it is wanted. A reader that stops early, as `head` does, is no error.
fn print(text: &str) -> std::io::Result<()> {
    ignore_broken_pipe(anstream::stdout().write_all(text.as_bytes()))
}

fn ignore_broken_pipe(outcome: std::io::Result<()>) -> std::io::Result<()> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        other => other,
    }
}

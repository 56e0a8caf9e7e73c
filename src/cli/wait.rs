//! The `wait` command, which watches a job until it fits.

use std::time::Duration;

use clap::Args;
use futures::StreamExt;
use tonic::{Code, Status};

use super::backend::{Backend, ClusterReading, plain_error};
use super::jobs::{POD_SET_HELP, TopologyFlags};
use super::output::OutputFlags;
use super::question::{CommonFields, Question, QuestionFlags};
use super::{Outcome, render};
use crate::proto::WatchRequest;

const RECONNECT_AFTER: Duration = Duration::from_secs(1);

#[derive(Args)]
#[command(mut_arg("pod_set", |argument| argument.help(POD_SET_HELP)))]
pub struct WaitCommand {
    /// Give up, with exit status 1, after this long, such as 90s or 1h [default: never]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    timeout: Option<Duration>,
    #[command(flatten)]
    topology: TopologyFlags,
    #[command(flatten)]
    question: QuestionFlags,
}

impl WaitCommand {
    pub async fn run(self) -> anyhow::Result<Outcome> {
        let Question { mut backend, fields, output } = self.question.read(ClusterReading::Continuously).await?;
        let CommonFields { workload, candidates, freshness, what_if } = fields;
        let request = WatchRequest { workload, topology: Some(self.topology.into()), candidates, freshness, what_if };

        let Some(updates) = backend.take_updates() else {
            return answer_once(&backend, request, output).await;
        };
        let timeout = self.timeout.unwrap_or(Duration::MAX);
        tokio::select! {
            outcome = until_it_fits(&backend, request, output) => outcome,
            error = updates => Err(error),
            () = tokio::time::sleep(timeout) => {
                warn(&format!("gave up after {}", humantime::format_duration(timeout)));
                Ok(Outcome::DoesNotFit)
            }
        }
    }
}

/// A cluster file never changes, so its first verdict is its last.
async fn answer_once(backend: &Backend, request: WatchRequest, output: OutputFlags) -> anyhow::Result<Outcome> {
    let first = backend.watch(request).await.next().await.unwrap_or_else(|| Err(watch_ended()));
    let answer = first.map_err(plain_error)?;
    output.show(&answer)?;
    Ok(Outcome::from_fits(answer.fits))
}

/// Shows each new verdict. Even "never" is waited out, since nodes can be added.
async fn until_it_fits(backend: &Backend, request: WatchRequest, output: OutputFlags) -> anyhow::Result<Outcome> {
    let mut shown_verdict = None;
    loop {
        let mut answers = backend.watch(request.clone()).await;
        let failure = loop {
            let answer = match answers.next().await {
                Some(Ok(answer)) => answer,
                Some(Err(status)) => break status,
                None => break watch_ended(),
            };
            // A watch that was opened again begins with the present verdict, which may have been shown already.
            if shown_verdict != Some(answer.verdict) {
                shown_verdict = Some(answer.verdict);
                output.show(&answer)?;
            }
            if answer.fits {
                return Ok(Outcome::Success);
            }
        };

        // A connection that breaks in mid-stream is reported under several codes.
        let connection_broke =
            shown_verdict.is_some() && matches!(failure.code(), Code::Unknown | Code::Internal | Code::Cancelled);
        if failure.code() != Code::Unavailable && !connection_broke {
            return Err(plain_error(failure));
        }
        warn(&format!("{}; trying again", failure.message()));
        tokio::time::sleep(RECONNECT_AFTER).await;
    }
}

fn watch_ended() -> Status {
    Status::unavailable("the server ended the watch")
}

fn warn(message: &str) {
    anstream::eprint!("{}", render::warning(message));
}

//! The `wait` command, which watches a job until it fits, or starts.

use std::convert::Infallible;
use std::error::Error;
use std::pin::pin;
use std::time::Duration;

use clap::Args;
use futures::StreamExt;
use serde::Serialize;
use tokio::time::sleep;
use tonic::{Code, Status};

use super::backend::{Backend, ClusterReading, RemoteWatch, plain_error};
use super::jobs::{POD_SET_HELP, TopologyFlags};
use super::output::OutputFlags;
use super::question::{CommonFields, Question, QuestionFlags};
use super::render::Answer;
use super::{Outcome, render};
use crate::proto::{ForecastRequest, ForecastResponse, WatchRequest};

const RECONNECT_AFTER: Duration = Duration::from_secs(1);
/// If the cluster has not been read within this time, the command says so.
const SLOW_START: Duration = Duration::from_secs(5);
/// A watch is silent while its verdict stays the same, so staleness is asked about separately, this often.
const STALENESS_CHECK_EVERY: Duration = Duration::from_secs(5);

#[derive(Args)]
#[command(mut_arg("pod_set", |argument| argument.help(POD_SET_HELP)))]
pub struct WaitCommand {
    /// Give up, with exit status 1, after this long, such as 90s or 1h [default: never]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    timeout: Option<Duration>,
    /// Wait until `landfall forecast` says that it starts, and not only until the nodes have room
    #[arg(long, conflicts_with_all = ["require", "prefer", "levels", "together", "pod_set"])]
    forecast: bool,
    #[command(flatten)]
    topology: TopologyFlags,
    #[command(flatten)]
    question: QuestionFlags,
}

impl WaitCommand {
    pub async fn run(self) -> anyhow::Result<Outcome> {
        let timeout = self.timeout.unwrap_or(Duration::MAX);
        let mut timed_out = pin!(sleep(timeout));
        let gave_up = format!("gave up after {}", humantime::format_duration(timeout));

        // A cluster file is read within the first poll, so it is answered whatever the timeout.
        let flags = if self.forecast { self.question.about_any_kind() } else { self.question };
        let Question { backend, fields, output } = tokio::select! {
            biased;
            question = flags.read(ClusterReading::Continuously) => question?,
            never = report_slow_start() => match never {},
            () = &mut timed_out => {
                warn(&format!("{gave_up} with no verdict: the cluster's server is down, or slow to list it"));
                return Ok(Outcome::DoesNotFit);
            }
        };
        let gives_up = async {
            timed_out.await;
            warn(&gave_up);
        };
        if self.forecast {
            return wait(backend, ForecastRequest::from(fields), ForecastResponse::starts_now, output, gives_up).await;
        }
        let CommonFields { workload, candidates, freshness, what_if } = fields;
        let request = WatchRequest { workload, topology: Some(self.topology.into()), candidates, freshness, what_if };
        wait(backend, request, |answer| answer.fits, output, gives_up).await
    }
}

/// Watches the request until `is_done` says so of an answer, or until `gives_up` resolves.
async fn wait<Q: RemoteWatch<Answer: Answer + Serialize>>(
    mut backend: Backend,
    request: Q,
    is_done: fn(&Q::Answer) -> bool,
    output: OutputFlags,
    gives_up: impl Future<Output = ()>,
) -> anyhow::Result<Outcome> {
    // A cluster file never changes, so its first verdict is its last.
    let Some(updates) = backend.take_updates() else {
        let first = backend.watch(request).await.next().await.unwrap_or_else(|| Err(watch_ended()));
        let answer = first.map_err(plain_error)?;
        output.show(&answer)?;
        return Ok(Outcome::from_fits(is_done(&answer)));
    };
    tokio::select! {
        outcome = show_each_verdict(&backend, request, is_done, output) => outcome,
        error = updates => Err(error),
        never = report_staleness(&backend) => match never {},
        () = gives_up => Ok(Outcome::DoesNotFit),
    }
}

async fn report_slow_start() -> Infallible {
    sleep(SLOW_START).await;
    warn("the cluster has not been read yet: its server is down, or slow to list it; still trying");
    std::future::pending().await
}

/// Says when the snapshot goes stale, and when it is fresh again.
async fn report_staleness(backend: &Backend) -> Infallible {
    let mut was_stale = false;
    loop {
        sleep(STALENESS_CHECK_EVERY).await;
        // The watch reports a server that cannot be reached.
        let Ok(status) = backend.status().await else { continue };
        let snapshot = status.snapshot.unwrap_or_default();

        if snapshot.stale && !was_stale {
            let age = humantime::format_duration(Duration::from_secs(snapshot.age_ms / 1000));
            warn(&format!("the snapshot has gone stale: its source was last heard from {age} ago; still waiting"));
        } else if was_stale && !snapshot.stale {
            warn("the snapshot is fresh again");
        }
        was_stale = snapshot.stale;
    }
}

/// Shows each new verdict. Even "never" is waited out, since nodes can be added.
async fn show_each_verdict<Q: RemoteWatch<Answer: Answer + Serialize>>(
    backend: &Backend,
    request: Q,
    is_done: fn(&Q::Answer) -> bool,
    output: OutputFlags,
) -> anyhow::Result<Outcome> {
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
            if shown_verdict != Some(Q::verdict_of(&answer)) {
                shown_verdict = Some(Q::verdict_of(&answer));
                output.show(&answer)?;
            }
            if is_done(&answer) {
                return Ok(Outcome::Success);
            }
        };

        // A connection that breaks in mid-stream is reported under several codes.
        let connection_broke =
            shown_verdict.is_some() && matches!(failure.code(), Code::Unknown | Code::Internal | Code::Cancelled);
        if failure.code() != Code::Unavailable && !connection_broke {
            return Err(plain_error(failure));
        }
        warn(&format!("{}; trying again", describe_failure(&failure)));
        sleep(RECONNECT_AFTER).await;
    }
}

/// A status that the transport made up has its reason in its innermost cause.
fn describe_failure(status: &Status) -> String {
    match std::iter::successors(status.source(), |error| (*error).source()).last() {
        Some(cause) => format!("the server does not answer ({cause})"),
        None => status.message().into(),
    }
}

fn watch_ended() -> Status {
    Status::unavailable("the server ended the watch")
}

fn warn(message: &str) {
    anstream::eprint!("{}", render::warning(message));
}

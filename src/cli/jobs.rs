//! The commands about whole jobs.

use std::time::Duration;

use clap::Args;
use futures::StreamExt;
use tonic::Code;

use super::ask::{Common, Output, Question};
use super::backend::{Backend, Target, plain_error};
use super::render;
use crate::proto;

const RECONNECT_AFTER: Duration = Duration::from_secs(1);

#[derive(Args)]
pub struct TopologyFlags {
    /// Keep all the pods within one value of this node label
    #[arg(long, value_name = "LABEL")]
    require: Option<String>,
    /// Keep them within one value of this node label if possible, and else within the fewest
    #[arg(long, value_name = "LABEL")]
    prefer: Option<String>,
    /// The labels of the topology, widest first, if a value means something only within a wider one
    #[arg(long, value_name = "LABEL,...", value_delimiter = ',')]
    levels: Vec<String>,
    /// Apply --require and --prefer only to these pod sets
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    together: Vec<String>,
}

impl From<TopologyFlags> for proto::TopologyRequest {
    fn from(TopologyFlags { require, prefer, levels, together }: TopologyFlags) -> Self {
        Self {
            levels,
            required: require.unwrap_or_default(),
            preferred: prefer.unwrap_or_default(),
            pod_sets: together,
        }
    }
}

pub const ONLY_THIS_SET: &str = "Place only this pod set of the manifest [default: all]";

#[derive(Args)]
#[command(mut_arg("pod_set", |argument| argument.help(ONLY_THIS_SET)))]
pub struct Place {
    #[command(flatten)]
    topology: TopologyFlags,
    #[command(flatten)]
    question: Question,
}

impl Place {
    pub async fn run(self) -> anyhow::Result<bool> {
        let (backend, Common { workload, candidates, freshness, what_if }, output) = self.question.prepare().await?;
        let topology = Some(self.topology.into());
        let answer = backend.place(proto::PlaceRequest { workload, topology, candidates, freshness, what_if }).await?;
        output.show(&answer).map(|()| answer.fits)
    }
}

#[derive(Args)]
pub struct Capacity {
    /// Break the count down by this node label
    #[arg(long, value_name = "LABEL")]
    by: Option<String>,
    #[command(flatten)]
    question: Question,
}

impl Capacity {
    pub async fn run(self) -> anyhow::Result<bool> {
        let (backend, Common { workload, candidates, freshness, what_if }, output) = self.question.prepare().await?;
        let group_by = self.by.unwrap_or_default();
        let answer =
            backend.capacity(proto::CapacityRequest { workload, group_by, candidates, freshness, what_if }).await?;
        output.show(&answer).map(|()| answer.count > 0)
    }
}

#[derive(Args)]
#[command(mut_arg("pod_set", |argument| argument.help(ONLY_THIS_SET)))]
pub struct Wait {
    /// Give up, with exit status 1, after this long, such as 90s or 1h [default: never]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    timeout: Option<Duration>,
    #[command(flatten)]
    topology: TopologyFlags,
    #[command(flatten)]
    question: Question,
}

impl Wait {
    pub async fn run(self) -> anyhow::Result<bool> {
        let (mut backend, Common { workload, candidates, freshness, what_if }, output) =
            self.question.prepare_with(Target::follow).await?;
        let request =
            proto::WatchRequest { workload, topology: Some(self.topology.into()), candidates, freshness, what_if };
        let (updates, limit) = (backend.updates(), self.timeout.unwrap_or(Duration::MAX));
        let watching = until_it_fits(&backend, request, output, updates.is_some());
        let Some(updates) = updates else { return watching.await };
        tokio::select! {
            outcome = watching => outcome,
            error = updates => Err(error),
            () = tokio::time::sleep(limit) => {
                anstream::eprint!("{}", render::warning(&format!("gave up after {}", humantime::format_duration(limit))));
                Ok(false)
            }
        }
    }
}

/// Shows each new verdict. Even "never" is waited out, since nodes can be added.
async fn until_it_fits(
    backend: &Backend,
    request: proto::WatchRequest,
    output: Output,
    can_change: bool,
) -> anyhow::Result<bool> {
    let mut shown = None;
    loop {
        let mut verdicts = backend.watch(request.clone()).await;
        let ending = loop {
            let answer = match verdicts.next().await {
                Some(Ok(answer)) => answer,
                Some(Err(status)) => break status,
                None => break tonic::Status::unavailable("the server ended the watch"),
            };
            if shown.replace(answer.verdict) != Some(answer.verdict) {
                output.show(&answer)?;
            }
            if answer.fits || !can_change {
                return Ok(answer.fits);
            }
        };
        // A connection that breaks in mid-stream is reported under several codes.
        let has_broken = shown.is_some() && matches!(ending.code(), Code::Unknown | Code::Internal | Code::Cancelled);
        if ending.code() != Code::Unavailable && !has_broken {
            return Err(plain_error(ending));
        }
        anstream::eprint!("{}", render::warning(&format!("{}; trying again", ending.message())));
        tokio::time::sleep(RECONNECT_AFTER).await;
    }
}

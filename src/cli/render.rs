//! Answers as text for people. Each kind of answer has a file that lays it out on a [`Page`].

mod explain;
mod forecast;
mod gpus;
mod impact;
mod jobs;
mod nodes;
mod page;
mod pending;
mod plan;
mod repack;
mod status;

use std::time::Duration;

use anstyle::Style;
use landfall_core::words::plural;

use self::page::{BAD, CAUTION, Page, paint};
use crate::proto::{Caveats, FixStep, PodSetInfo, SnapshotInfo, Warning};

/// A response that the command line can show.
pub trait Answer: Caveats {
    /// What goes to standard output.
    fn text(&self) -> String;

    /// The same under `-o wide`.
    fn wide_text(&self) -> String {
        self.text()
    }
}

/// Staleness and warnings, for standard error.
pub fn caveats(answer: &impl Caveats) -> String {
    let mut lines = String::new();
    if let Some(snapshot) = answer.snapshot().filter(|snapshot| snapshot.stale) {
        lines += &warning(&format!("the answer is stale: its source was last heard from {} ago", age(snapshot)));
    }
    for Warning { message, .. } in answer.warnings() {
        lines += &warning(message);
    }
    lines
}

pub fn warning(message: &str) -> String {
    format!("{} {}\n", paint(CAUTION, "warning:"), page::plain(message))
}

pub fn error(error: &anyhow::Error) -> String {
    format!("{} {}", paint(BAD, "error:"), page::plain(&format!("{error:#}")))
}

fn age(snapshot: &SnapshotInfo) -> impl std::fmt::Display + use<> {
    humantime::format_duration(Duration::from_secs(snapshot.age_ms / 1000))
}

/// A yes with a caveat is not shown in the colour of a plain yes.
fn write_headline(page: &mut Page, style: Style, verdict: &str, caveat: &str) {
    if caveat.is_empty() { page.styled(style, verdict) } else { page.styled(CAUTION, format!("{verdict} {caveat}")) }
}

fn step_text(step: &FixStep) -> String {
    if step.command.is_empty() { step.description.clone() } else { format!("{}  $ {}", step.description, step.command) }
}

/// The pod set's name, and which of its pods the answer is about.
fn judged_pod(set: Option<&PodSetInfo>) -> String {
    match set {
        Some(set) if set.count > 1 => format!("{} (the first of {} pods)", set.name, set.count),
        Some(set) => set.name.clone(),
        None => String::new(),
    }
}

fn mention_other_sets(page: &mut Page, set: Option<&PodSetInfo>) {
    if let Some(set) = set.filter(|set| !set.others.is_empty()) {
        page.line(format!("The manifest also has {}; choose with --pod-set.", set.others.join(", ")));
    }
}

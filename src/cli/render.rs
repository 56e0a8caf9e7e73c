//! Answers as text for people. Each kind of answer has a file that lays it out on a [`Page`].

mod explain;
mod impact;
mod jobs;
mod nodes;
mod page;
mod plan;
mod status;

use std::time::Duration;

use self::page::{BAD, CAUTION, Page, paint};
use crate::proto::{PodSetInfo, SnapshotInfo, Warning};

/// A response that the command line can show.
pub trait Answer {
    /// What goes to standard output.
    fn text(&self) -> String;

    fn snapshot(&self) -> Option<&SnapshotInfo>;

    fn warnings(&self) -> &[Warning];
}

/// Staleness and warnings, for standard error.
pub fn caveats(answer: &impl Answer) -> String {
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

fn plural(count: impl Into<u64>, noun: &str) -> String {
    match count.into() {
        1 => format!("1 {noun}"),
        count => format!("{count} {noun}s"),
    }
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

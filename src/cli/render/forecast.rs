//! The answer of `forecast` on one screen: the outcome, the gate that decides it, the numbers, and what to do.

use std::cmp::Reverse;

use anstyle::Style;
use itertools::Itertools;
use jiff::Timestamp;

use super::page::{BAD, BOLD, CAUTION, FAINT, GOOD, PLAIN, Page};
use super::{Answer, plural, step_text, write_headline};
use crate::proto::{Fix, ForecastResponse, Gate, Hold, Outcome, WorkloadForecast};

/// Longer lists are cut short. `-o json` has all of them.
const LISTED_NAMES: usize = 4;
const LISTED_HOLDS: usize = 3;
const LISTED_WORKLOADS: usize = 20;

impl Answer for ForecastResponse {
    fn text(&self) -> String {
        let mut page = Page::default();
        let caveat = match &self.unchecked[..] {
            unchecked if unchecked.is_empty() || self.outcome() >= Outcome::Waits => String::new(),
            unchecked => format!("Not checked: {}.", unchecked.join("; ")),
        };
        let (style, word) = verdict(self.outcome());
        let mut next_fix = 1;

        if let [only] = &self.workloads[..] {
            write_headline(&mut page, style, &format!("{word}: {}", only.summary), &caveat);
            write_details(&mut page, only, &mut next_fix);
        } else {
            write_headline(&mut page, style, &format!("{word}: {}", self.tally()), &caveat);
            self.write_each_workload(&mut page, &mut next_fix);
        }
        let mut fixes = self.workloads.iter().flat_map(|workload| &workload.fixes);
        if let Some(index) = fixes.position(|fix| !fix.manifest.is_empty()) {
            page.styled(FAINT, format!("  Add --fix {} to print that changed manifest.", index + 1));
        }
        page.finish()
    }
}

impl ForecastResponse {
    fn tally(&self) -> String {
        let total = self.workloads.len();
        match self.workloads.iter().filter(|workload| workload.outcome() > Outcome::StartsByPreempting).count() {
            0 => format!("all {total} workloads start now."),
            held => format!("{held} of {total} workloads would not start now."),
        }
    }

    fn write_each_workload(&self, page: &mut Page, next_fix: &mut usize) {
        page.line("");
        for workload in self.workloads.iter().sorted_by_key(|workload| Reverse(workload.outcome)).take(LISTED_WORKLOADS)
        {
            let (style, word) = verdict(workload.outcome());
            page.cells([(style, word), (PLAIN, workload.summary.as_str())]);
        }
        for workload in
            self.workloads.iter().filter(|workload| workload.outcome() != Outcome::Starts).take(LISTED_WORKLOADS)
        {
            page.line("");
            page.styled(BOLD, format!("{} {}/{}", workload.kind, workload.namespace, workload.name));
            write_details(page, workload, next_fix);
        }
    }
}

pub fn verdict(outcome: Outcome) -> (Style, &'static str) {
    match outcome {
        Outcome::Starts => (GOOD, "STARTS"),
        Outcome::StartsByPreempting => (CAUTION, "STARTS BY PREEMPTING"),
        Outcome::StartsAfterScaleUp => (CAUTION, "STARTS AFTER SCALE-UP"),
        Outcome::Waits => (CAUTION, "WAITS"),
        Outcome::Never | Outcome::Unspecified => (BAD, "NEVER"),
    }
}

pub fn gate_name(gate: Gate) -> &'static str {
    match gate {
        Gate::ApiServer => "API server",
        Gate::Controller => "Controller",
        Gate::Queue => "Queue",
        Gate::Scheduler => "Scheduler",
        Gate::Node | Gate::Unspecified => "Node",
    }
}

fn write_details(page: &mut Page, workload: &WorkloadForecast, next_fix: &mut usize) {
    let mut row = |title: &str, text: &str| page.cells([(BOLD, format!("  {title}")), (PLAIN, text.to_owned())]);
    if let Some(queue) = workload.queue.as_ref().filter(|queue| !queue.summary.is_empty()) {
        row("Queue", &queue.summary);
    }
    for hold in workload.holds.iter().unique_by(|hold| &hold.summary).take(LISTED_HOLDS) {
        row(gate_name(hold.gate()), &hold.summary);
        hold.notes.iter().cloned().chain(closest_node(hold)).for_each(|note| row("", &note));
    }
    if let Some(nodes) = &workload.new_nodes {
        row("New nodes", &nodes.summary);
    }
    if let Some(time) = workload.starts_by.and_then(|time| Timestamp::from_second(time.seconds).ok()) {
        row("When", &format!("By {time}, when running work has met its deadlines."));
    }
    if workload.holds.is_empty() && !workload.assignments.is_empty() {
        row("Nodes", &some_of(workload.assignments.iter().map(|assignment| &assignment.node).unique().collect()));
    }
    if !workload.victims.is_empty() {
        let victims = plural(workload.victims.len() as u64, "pod");
        row("Evicts", &format!("{victims}: {}", some_of(workload.victims.iter().collect())));
    }
    write_fixes(page, &workload.fixes, next_fix);
}

fn closest_node(hold: &Hold) -> Option<String> {
    let obstacle = hold.obstacle.as_ref().filter(|obstacle| !obstacle.blockers.is_empty())?;
    Some(format!(
        "Closest is {}: {}.",
        obstacle.closest_node,
        obstacle.blockers.iter().map(|blocker| &blocker.message).format("; ")
    ))
}

fn some_of(names: Vec<impl std::fmt::Display>) -> String {
    match names.len().saturating_sub(LISTED_NAMES) {
        0 => names.iter().join(", "),
        more => format!("{} and {more} more", names[..LISTED_NAMES].iter().format(", ")),
    }
}

/// Fixes are numbered through the whole answer, as `--fix` counts them.
fn write_fixes(page: &mut Page, fixes: &[Fix], next_fix: &mut usize) {
    if !fixes.is_empty() {
        page.line("");
        page.styled(BOLD, "Any one of these makes it start");
    }
    for fix in fixes {
        for (index, step) in fix.steps.iter().enumerate() {
            let lead = if index == 0 { format!("{next_fix}.") } else { "   +".into() };
            page.line(format!("  {lead} {}", step_text(step)));
        }
        *next_fix += 1;
    }
}

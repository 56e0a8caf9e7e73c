//! The answer of `explain` on one screen: the verdict and its cause on top, then the evidence, then what to do.

use itertools::Itertools;
use landfall_core::words::readable;

use super::page::{BAD, BOLD, CAUTION, FAINT, GOOD, PLAIN, Page};
use super::{Answer, judged_pod, mention_other_sets, plural, step_text, write_headline};
use crate::proto::contribution::{Role, Source};
use crate::proto::{
    Contribution, ExplainResponse, Fix, FunnelStage, NodeReport, Pitfall, Preemption, ResourceRequest, Verdict, blocker,
};

const BAR_WIDTH: u64 = 24;
const LISTED_VICTIMS: usize = 4;

impl Answer for ExplainResponse {
    fn text(&self) -> String {
        let mut page = Page::default();
        self.headline(&mut page);
        page.line(&self.summary);
        if let Some(plan) = &self.preemption {
            page.line(preemption(plan));
        }
        mention_other_sets(&mut page, self.pod_set.as_ref());
        page.line("");
        funnel(&mut page, &self.funnel);

        section(&mut page, "Requests", &self.requests, requests);
        section(&mut page, "Nodes", &self.nodes, nodes);
        section(&mut page, "Fixes", &self.fixes, fixes);
        let not_in_summary = self.pitfalls.iter().filter(|pitfall| pitfall.message != self.summary).collect_vec();
        section(&mut page, "Watch out", &not_in_summary, pitfalls);
        if !self.scheduler_filter_message.is_empty() {
            page.line("");
            page.styled(FAINT, format!("The scheduler would say: {}", self.scheduler_filter_message));
        }
        page.finish()
    }
}

impl ExplainResponse {
    fn headline(&self, page: &mut Page) {
        let pod = judged_pod(self.pod_set.as_ref());
        let (style, text) = match self.verdict() {
            Verdict::Fits => {
                (GOOD, format!("FITS: {pod} can run on {} of {} nodes.", self.feasible_count, self.candidate_count))
            }
            Verdict::FitsByPreempting => (CAUTION, format!("FITS BY PREEMPTING: {pod} would evict other pods.")),
            Verdict::NotNow => (CAUTION, format!("NOT NOW: {pod} does not fit at the moment.")),
            Verdict::Unknown => (
                CAUTION,
                format!("UNKNOWN: {pod} may fit on {}, but that is not settled.", plural(self.unknown_count, "node")),
            ),
            Verdict::Never | Verdict::Unspecified => {
                (BAD, format!("NEVER: {pod} cannot run on these nodes; waiting will not help."))
            }
        };
        write_headline(page, style, &text, &self.caveat);
    }
}

/// Writes the items under a title, unless there are none.
fn section<T>(page: &mut Page, title: &str, items: &[T], write: fn(&mut Page, &[T])) {
    if !items.is_empty() {
        page.line("");
        page.styled(BOLD, title);
        write(page, items);
    }
}

fn preemption(Preemption { node, victims, budget_violations, .. }: &Preemption) -> String {
    let mut sentence =
        format!("The scheduler would take {node} and evict {}", victims.iter().take(LISTED_VICTIMS).format(", "));
    if victims.len() > LISTED_VICTIMS {
        sentence += &format!(" and {} more", victims.len() - LISTED_VICTIMS);
    }
    if *budget_violations > 0 {
        sentence += &format!(", {budget_violations} of them against a disruption budget");
    }
    sentence + "."
}

fn funnel(page: &mut Page, stages: &[FunnelStage]) {
    let all = stages.first().map_or(0, |stage| stage.remaining);
    let digits = all.to_string().len();
    for FunnelStage { label, remaining, .. } in stages {
        // The bar is rounded up, so that one node in thousands still shows.
        let filled = (u64::from(*remaining) * BAR_WIDTH).div_ceil(u64::from(all).max(1)).min(BAR_WIDTH) as usize;
        let bar = format!("  {}{}", "█".repeat(filled), "·".repeat(BAR_WIDTH as usize - filled));
        let style = if *remaining == 0 { BAD } else { PLAIN };
        page.cells([(FAINT, bar), (style, format!("{remaining:digits$} {label}"))]);
    }
}

/// One line for all the requests that are as written, and one for each that is derived.
fn requests(page: &mut Page, requests: &[ResourceRequest]) {
    let amount =
        |request: &ResourceRequest| format!("{} {}", readable(&request.resource, request.amount), request.resource);
    let (as_written, derived): (Vec<_>, Vec<_>) = requests.iter().partition(|request| is_as_written(request));
    if !as_written.is_empty() {
        page.line(format!("  {}", as_written.into_iter().map(amount).join(", ")));
    }
    for request in derived {
        page.line(format!("  {}: {}", amount(request), request.contributions.iter().map(contribution).join(" + ")));
    }
}

/// An extended resource is usually written as a limit, so that needs no remark.
fn is_as_written(request: &ResourceRequest) -> bool {
    let is_extended = request.resource.contains('/');
    request.contributions.iter().all(|part| {
        let is_usual_field = part.source() == Source::Request || part.source() == Source::Limit && is_extended;
        part.role() == Role::Container && is_usual_field
    })
}

fn contribution(part: &Contribution) -> String {
    let contributor = match part.role() {
        Role::Container | Role::Unspecified => part.container.clone(),
        Role::Sidecar => format!("sidecar {}", part.container),
        Role::InitContainer => format!("init container {} at its peak", part.container),
        Role::Pod => "the whole pod".into(),
        Role::Overhead => "the RuntimeClass".into(),
    };
    let source = match part.source() {
        Source::Limit => " (its limit)",
        Source::LimitRange => " (a LimitRange default)",
        Source::Request | Source::Unspecified => "",
    };
    format!("{} for {contributor}{source}", part.quantity)
}

fn nodes(page: &mut Page, reports: &[NodeReport]) {
    for report in reports {
        let mut name = format!("  {}", report.name);
        if report.alike_count > 0 {
            name += &format!(" (closest of {})", report.alike_count + 1);
        }
        // Only a node's first row has its name.
        for line in lines_about(report) {
            page.row([std::mem::take(&mut name), line]);
        }
    }
}

fn lines_about(report: &NodeReport) -> Vec<String> {
    let mut lines = Vec::new();
    for blocker in &report.blockers {
        lines.push(blocker.message.clone());
        if let Some(blocker::Detail::Spread(spread)) = &blocker.detail
            && !spread.counts.is_empty()
        {
            let counts = spread.counts.iter().map(|(domain, count)| format!("{domain} {count}")).join(", ");
            lines.push(format!("  by domain: {counts}"));
        }
    }
    lines.dedup();
    if !report.remark.is_empty() {
        lines.push(report.remark.clone());
    }
    lines
}

fn fixes(page: &mut Page, fixes: &[Fix]) {
    for (number, fix) in (1..).zip(fixes) {
        for (index, step) in fix.steps.iter().enumerate() {
            let text = step_text(step);
            if index == 0 {
                page.row([format!("  {number}. opens {}", plural(fix.opens, "node")), text]);
            } else {
                page.row([String::new(), format!("+ {text}")]);
            }
        }
    }
    if let Some(index) = fixes.iter().position(|fix| !fix.manifest.is_empty()) {
        page.styled(FAINT, format!("  Add --fix {} to print that changed manifest.", index + 1));
    }
}

fn pitfalls(page: &mut Page, pitfalls: &[&Pitfall]) {
    for pitfall in pitfalls {
        page.line(format!("  - {}", pitfall.message));
    }
}

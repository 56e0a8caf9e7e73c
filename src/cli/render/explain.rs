//! An explanation on one screen: the verdict and its cause on top, then the evidence, then what to do.

use itertools::Itertools;
use landfall_core::words::readable;

use super::page::{BAD, BOLD, CAUTION, FAINT, GOOD, PLAIN, Page};
use super::{Answer, other_sets, subject};
use crate::proto::contribution::{Role, Source};
use crate::proto::{
    Blocker, Contribution, ExplainResponse, Fix, FunnelStage, NodeReport, Preemption, ResourceRequest, SnapshotInfo,
    Verdict, Warning, blocker,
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
        other_sets(&mut page, self.pod_set.as_ref());
        page.line("");
        funnel(&mut page, &self.funnel);
        page.section("Requests", &self.requests, requests);
        page.section("Nodes", &self.nodes, nodes);
        page.section("Fixes", &self.fixes, fixes);
        // The summary may have said the same already.
        let pitfalls = self.pitfalls.iter().filter(|it| it.message != self.summary).collect_vec();
        page.section("Watch out", &pitfalls, |page, all| {
            all.iter().for_each(|it| page.line(format!("  - {}", it.message)))
        });
        if let Some(sentence) = self.scheduler_message.split_inclusive(". ").next().filter(|it| it.starts_with("0/")) {
            page.line("");
            page.styled(FAINT, format!("The scheduler would say: {}", sentence.trim_end()));
        }
        page.finish()
    }

    fn doubts(&self) -> (Option<SnapshotInfo>, &[Warning]) {
        (self.snapshot, &self.warnings)
    }
}

impl ExplainResponse {
    fn headline(&self, page: &mut Page) {
        let name = subject(self.pod_set.as_ref());
        match self.verdict() {
            Verdict::Fits => page.styled(
                GOOD,
                format!("FITS: {name} can run on {} of {} nodes.", self.feasible_count, self.candidate_count),
            ),
            Verdict::FitsByPreempting => {
                page.styled(CAUTION, format!("FITS BY PREEMPTING: {name} would evict other pods."))
            }
            Verdict::NotNow => page.styled(CAUTION, format!("NOT NOW: {name} does not fit at the moment.")),
            Verdict::Never | Verdict::Unspecified => {
                page.styled(BAD, format!("NEVER: {name} cannot run on these nodes; waiting will not help."))
            }
        }
    }
}

fn preemption(Preemption { node, victims, budget_violations }: &Preemption) -> String {
    let more =
        victims.len().checked_sub(LISTED_VICTIMS).filter(|&more| more > 0).map(|more| format!(" and {more} more"));
    let breach = (*budget_violations > 0).then(|| format!(", {budget_violations} of them against a disruption budget"));
    let named = victims.iter().take(LISTED_VICTIMS).format(", ");
    format!(
        "The scheduler would take {node} and evict {named}{}{}.",
        more.unwrap_or_default(),
        breach.unwrap_or_default()
    )
}

fn funnel(page: &mut Page, stages: &[FunnelStage]) {
    let all = stages.first().map_or(0, |stage| stage.remaining);
    let digits = all.to_string().len();
    for FunnelStage { label, remaining } in stages {
        // Rounded up, so that one node in thousands still shows.
        let filled = (u64::from(*remaining) * BAR_WIDTH).div_ceil(u64::from(all).max(1)).min(BAR_WIDTH) as usize;
        let bar = format!("  {}{}", "█".repeat(filled), "·".repeat(BAR_WIDTH as usize - filled));
        page.cells([(FAINT, bar), (if *remaining == 0 { BAD } else { PLAIN }, format!("{remaining:digits$} {label}"))]);
    }
}

/// One line for those that are as written, and one for each that is not.
fn requests(page: &mut Page, requests: &[ResourceRequest]) {
    let amount = |it: &ResourceRequest| format!("{} {}", readable(&it.resource, it.amount), it.resource);
    let is_evident = |request: &&ResourceRequest| {
        let is_usual = |it: &Contribution| {
            it.source() == Source::Request || it.source() == Source::Limit && request.resource.contains('/')
        };
        request.contributions.iter().all(|it| it.role() == Role::Container && is_usual(it))
    };
    let (evident, derived): (Vec<_>, Vec<_>) = requests.iter().partition(is_evident);
    if !evident.is_empty() {
        page.line(format!("  {}", evident.into_iter().map(amount).join(", ")));
    }
    for request in derived {
        page.line(format!("  {}: {}", amount(request), request.contributions.iter().map(contribution).join(" + ")));
    }
}

fn contribution(it: &Contribution) -> String {
    let whose = match it.role() {
        Role::Container | Role::Unspecified => it.container.clone(),
        Role::Sidecar => format!("sidecar {}", it.container),
        Role::InitContainer => format!("init container {} at its peak", it.container),
        Role::Pod => "the whole pod".into(),
        Role::Overhead => "the RuntimeClass".into(),
    };
    let source = match it.source() {
        Source::Limit => " (its limit)",
        Source::LimitRange => " (a LimitRange default)",
        Source::Request | Source::Unspecified => "",
    };
    format!("{} for {whose}{source}", it.quantity)
}

fn nodes(page: &mut Page, reports: &[NodeReport]) {
    for report in reports {
        let alike = if report.alike_count > 0 { format!(" and {} like it", report.alike_count) } else { String::new() };
        let mut name = format!("  {}{alike}", report.name);
        let remark = Some(report.remark.clone()).filter(|remark| !remark.is_empty());
        for line in report.blockers.iter().flat_map(blocker).dedup().chain(remark) {
            page.row([std::mem::take(&mut name), line]);
        }
    }
}

fn blocker(it: &Blocker) -> impl Iterator<Item = String> {
    let counts = match &it.detail {
        Some(blocker::Detail::Spread(spread)) if !spread.counts.is_empty() => Some(format!(
            "  by domain: {}",
            spread.counts.iter().map(|(domain, count)| format!("{domain} {count}")).join(", ")
        )),
        _ => None,
    };
    [it.message.clone()].into_iter().chain(counts)
}

fn fixes(page: &mut Page, fixes: &[Fix]) {
    for (at, fix) in fixes.iter().enumerate() {
        let mut lead =
            [format!("  {}.", at + 1), format!("opens {} node{}", fix.opens, if fix.opens == 1 { "" } else { "s" })];
        for (index, step) in fix.steps.iter().enumerate() {
            let [number, opens] = std::mem::take(&mut lead);
            let command = if step.command.is_empty() { String::new() } else { format!("  $ {}", step.command) };
            page.row([
                format!("{number} {opens}"),
                format!("{}{}{command}", if index > 0 { "+ " } else { "" }, step.description),
            ]);
        }
    }
    if let Some(at) = fixes.iter().position(|fix| !fix.manifest.is_empty()) {
        page.styled(FAINT, format!("  Add --fix {} to print that changed manifest.", at + 1));
    }
}

impl Page {
    fn section<T>(&mut self, title: &str, items: &[T], body: impl FnOnce(&mut Self, &[T])) {
        if !items.is_empty() {
            self.line("");
            self.styled(BOLD, title);
            body(self, items);
        }
    }
}

//! The answer of `impact`: a headline, a row for each evicted pod, and what the drain would need.

use std::time::Duration;

use itertools::Itertools;

use super::Answer;
use super::page::{BAD, GOOD, Page};
use crate::proto::eviction::{Hold, Outcome};
use crate::proto::{DrainFlag, Eviction, ImpactResponse};

impl ImpactResponse {
    /// Whether every eviction can go ahead, and every pod that needs another node has one.
    pub fn is_harmless(&self) -> bool {
        !self.evictions.iter().any(|eviction| eviction.has_nowhere_to_go() || eviction.blocks_drain())
    }

    fn headline(&self, page: &mut Page) {
        let evicted = self.evictions.len();
        let stranded = self.evictions.iter().filter(|eviction| eviction.has_nowhere_to_go()).count();
        let blocking = self.evictions.iter().filter(|eviction| eviction.blocks_drain()).count();
        if blocking > 0 {
            page.styled(BAD, format!("The drain would not finish. Pods that a disruption budget holds: {blocking}."));
        }
        if stranded > 0 {
            page.styled(BAD, format!("Pods evicted: {evicted}. With nowhere to go: {stranded}."));
        } else if evicted == 0 {
            page.styled(GOOD, "No running pod would be evicted.");
        } else if blocking > 0 {
            page.line(format!("Pods to evict: {evicted}. Each fits elsewhere."));
        } else if self.evictions.iter().any(|eviction| eviction.outcome() == Outcome::NotNeeded) {
            page.styled(GOOD, format!("Pods evicted: {evicted}. Each fits elsewhere, or needs no other node."));
        } else {
            page.styled(GOOD, format!("Pods evicted: {evicted}. Each fits elsewhere."));
        }
    }

    fn drain_flag_line(&self, flag: DrainFlag) -> Option<String> {
        let needing = self.evictions.iter().filter(|eviction| eviction.drain_flags().any(|own| own == flag));
        let pods = needing.map(|eviction| &eviction.pod).collect_vec();
        let example = match pods[..] {
            [] => String::new(),
            [only] => only.clone(),
            [first, ..] => format!("{first} and {} more", pods.len() - 1),
        };
        Some(match flag {
            DrainFlag::IgnoreDaemonSets => "  --ignore-daemonsets, to leave the pods of DaemonSets".into(),
            DrainFlag::DeleteEmptyDirData => {
                format!("  --delete-emptydir-data, to lose the emptyDir data of {example}")
            }
            DrainFlag::Force => format!("  --force, to delete what has no controller: {example}"),
            DrainFlag::Unspecified => return None,
        })
    }
}

impl Answer for ImpactResponse {
    fn text(&self) -> String {
        let mut page = Page::default();
        self.headline(&mut page);
        if !self.evictions.is_empty() {
            page.header(["POD", "NODE", "WHEN", "BY", "THEN"]);
        }
        for eviction in &self.evictions {
            page.row([&eviction.pod, &eviction.node, &eviction.when(), &eviction.cause, &eviction.then()]);
        }
        if !self.drain_flags.is_empty() {
            page.line("");
            page.line("kubectl drain refuses to begin without:");
        }
        for line in self.drain_flags().filter_map(|flag| self.drain_flag_line(flag)) {
            page.line(line);
        }
        page.finish()
    }
}

impl Eviction {
    fn has_nowhere_to_go(&self) -> bool {
        self.lands_on.is_empty() && self.outcome() != Outcome::NotNeeded
    }

    fn blocks_drain(&self) -> bool {
        matches!(self.hold(), Hold::Blocked | Hold::SeveralBudgets)
    }

    fn when(&self) -> String {
        let budgets = self.disruption_budgets.join(" and ");
        match (self.hold(), self.after_seconds.unsigned_abs()) {
            (Hold::Delayed, _) => format!("once budget {budgets} recovers"),
            (Hold::Blocked, _) => format!("blocked by budget {budgets}"),
            (Hold::SeveralBudgets, _) => format!("blocked: budgets {budgets} overlap"),
            (Hold::Unspecified, 0) => "at once".into(),
            (Hold::Unspecified, seconds) => {
                format!("after {}", humantime::format_duration(Duration::from_secs(seconds)))
            }
        }
    }

    fn then(&self) -> String {
        let node = &self.lands_on;
        match self.outcome() {
            Outcome::NotNeeded => "needs no other node".into(),
            Outcome::JobFails => format!("is not replaced. {}", self.obstacle),
            Outcome::LandsByPreempting => format!("lands on {node} by preempting {}", self.victims.iter().format(", ")),
            _ if node.is_empty() => format!("fits nowhere. {}", self.obstacle),
            _ if self.is_replaced => format!("lands on {node}"),
            _ => format!("would fit on {node}, but has no controller to make it again"),
        }
    }
}

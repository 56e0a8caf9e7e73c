use itertools::Itertools;

use super::page::BOLD;
use super::{Answer, headline};
use crate::proto::*;

impl Answer for ExplainResponse {
    fn text(&self) -> String {
        let mut page = headline(self.pod_set.as_ref(), self.feasible_count, self.candidate_count);
        page.line(&self.scheduler_message);
        page.line(format!(
            "Requests {}",
            self.requests.iter().map(|it| format!("{} {}", it.quantity, it.resource)).join(", ")
        ));
        if let Some(plan) = &self.preemption {
            page.line(format!("It would preempt {} on {}.", plan.victims.join(", "), plan.node));
        }
        page.styled(BOLD, "Nodes");
        for node in &self.nodes {
            page.row([&node.name, &node.blockers.iter().map(|it| &it.message).join("; ")]);
        }
        page.finish()
    }

    fn doubts(&self) -> (Option<SnapshotInfo>, &[Warning]) {
        (self.snapshot, &self.warnings)
    }
}

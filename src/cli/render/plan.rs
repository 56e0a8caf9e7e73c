use itertools::Itertools;

use super::Answer;
use super::page::{BAD, CAUTION, GOOD, Page};
use crate::proto::{PlanScaleUpResponse, SnapshotInfo, Warning};

impl Answer for PlanScaleUpResponse {
    fn text(&self) -> String {
        let mut page = Page::default();
        let additions = self
            .additions
            .iter()
            .map(|it| format!("{} node{} to {}", it.nodes, if it.nodes == 1 { "" } else { "s" }, it.group));
        let price =
            self.price.map(|price| format!(", for a price of {}", (price * 1e4).round() / 1e4)).unwrap_or_default();
        match self.fits {
            true if self.additions.is_empty() => page.styled(GOOD, "FITS: the job needs no new node."),
            true => page.styled(CAUTION, format!("ADD {}{price}. The whole job then fits.", additions.format(" and "))),
            false if self.groups.is_empty() => {
                page.styled(BAD, "NO PLAN: no node has a pool label; give --groups FILE.")
            }
            false => page.styled(BAD, "NO PLAN: the job does not fit even with every group at its maximum."),
        }
        for set in self.placement.iter().flat_map(|placement| &placement.pod_sets) {
            if let Some(obstacle) = &set.obstacle {
                page.line(format!("{}: {} of {} pods fit. {}", set.name, set.placed, set.min_count, obstacle.summary));
            }
        }
        if !self.groups.is_empty() {
            page.line("");
            page.header(["GROUP", "LIVE", "ADD", "NOTES"]);
        }
        for group in &self.groups {
            let added = self.additions.iter().find(|it| it.group == group.name).map_or(0, |it| it.nodes);
            let outlook = if !group.can_help {
                &group.reason
            } else if added > 0 {
                ""
            } else {
                "could take pods too"
            };
            page.row([&group.name, &group.live_nodes.to_string(), &added.to_string(), outlook]);
            group.gaps.iter().filter(|gap| gap.message != outlook).for_each(|gap| page.row(["", "", "", &gap.message]));
        }
        page.finish()
    }

    fn doubts(&self) -> (Option<SnapshotInfo>, &[Warning]) {
        (self.snapshot, &self.warnings)
    }
}

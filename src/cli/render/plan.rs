//! The answer of `plan`: the nodes to add, then a row for each node group.

use itertools::Itertools;

use super::page::{BAD, CAUTION, GOOD, Page};
use super::{Answer, plural};
use crate::proto::group_assessment::Outlook;
use crate::proto::{GroupAssessment, PlanScaleUpResponse};

impl Answer for PlanScaleUpResponse {
    fn text(&self) -> String {
        let mut page = Page::default();
        self.headline(&mut page);
        for set in self.placement.iter().flat_map(|placement| &placement.pod_sets) {
            if let Some(obstacle) = &set.obstacle {
                page.line(format!("{}: {} of {} pods fit. {}", set.name, set.placed, set.min_count, obstacle.summary));
            }
        }
        if !self.groups.is_empty() {
            page.line("");
            page.header(["GROUP", "LIVE", "ADD", "NOTES"]);
        }
        let is_grown = |group: &GroupAssessment| self.additions.iter().any(|added| added.group == group.name);
        for group in self.groups.iter().sorted_by_key(|group| (!is_grown(group), !group.can_help, group.blockers.len()))
        {
            self.group_rows(&mut page, group);
        }
        page.finish()
    }
}

impl PlanScaleUpResponse {
    fn headline(&self, page: &mut Page) {
        if !self.fits && self.groups.is_empty() {
            page.styled(BAD, "NO PLAN: no node has a pool label; give --groups FILE.");
        } else if !self.fits && self.groups.iter().any(|group| group.outlook() == Outlook::Possible) {
            page.styled(CAUTION, "NO PROVEN PLAN: Karpenter may launch nodes for the job, of a kind that is not live.");
        } else if !self.fits {
            page.styled(BAD, "NO PLAN: the job does not fit even with every group at its maximum.");
        } else if self.additions.is_empty() {
            page.styled(GOOD, "FITS: the job needs no new node.");
        } else {
            let additions =
                self.additions.iter().map(|added| format!("{} to {}", plural(added.nodes, "node"), added.group));
            let mut plan = additions.format(" and ").to_string();
            if let Some(price) = self.price {
                let to_four_places = (price * 1e4).round() / 1e4;
                plan += &format!(", for a price of {to_four_places}");
            }
            page.styled(CAUTION, format!("ADD {plan}. The whole job then fits."));
        }
    }

    fn group_rows(&self, page: &mut Page, group: &GroupAssessment) {
        let addition = self.additions.iter().find(|added| added.group == group.name);
        let note = match addition {
            // One blocker is enough to rule a group out. `-o json` has them all.
            _ if !group.can_help => group.reason.split("; ").next().unwrap_or_default(),
            Some(_) => "",
            None => "could take pods too",
        };
        let added = addition.map_or(0, |added| added.nodes);
        page.row([&group.name, &group.live_nodes.to_string(), &added.to_string(), note]);
        for gap in group.gaps.iter().filter(|gap| gap.message != note) {
            page.row(["", "", "", &gap.message]);
        }
    }
}

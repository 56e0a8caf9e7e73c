//! The answer of `repack`: the moves and their commands, or what pins the nearest nodes.

use super::Answer;
use super::page::{BAD, BOLD, CAUTION, GOOD, Page};
use crate::proto::PlanRepackResponse;

impl Answer for PlanRepackResponse {
    fn text(&self) -> String {
        let mut page = Page::default();
        let (style, word) = match (self.fits, self.proven) {
            (true, _) if self.moves.is_empty() => (GOOD, "FITS"),
            (true, true) => (GOOD, "PLAN"),
            (true, false) => (CAUTION, "PLAN"),
            (false, _) => (BAD, "NO PLAN"),
        };
        page.styled(style, format!("{word}: {}", self.summary));
        self.write_moves(&mut page);
        self.write_pins(&mut page);
        page.finish()
    }
}

impl PlanRepackResponse {
    fn write_moves(&self, page: &mut Page) {
        if self.moves.is_empty() {
            return;
        }
        page.line(format!("Cordon first: {}", self.cordon.join(", ")));
        page.line("");
        page.header(["POD", "GPUS", "FROM", "TO"]);
        for one in &self.moves {
            let gang = if one.with_previous { " (same gang)" } else { "" };
            let ties =
                if one.tied_nodes > 1 { format!(", or {} more that tie", one.tied_nodes - 1) } else { String::new() };
            page.row([
                format!("{}{gang}", one.pod),
                one.gpus.to_string(),
                one.from.clone(),
                format!("{}{ties}", one.to),
            ]);
        }
        if !self.commands.is_empty() {
            page.line("");
            page.styled(BOLD, "Landfall runs none of these. Let each replacement get its node before you go on.");
            self.commands.iter().for_each(|command| page.line(format!("  {command}")));
        }
    }

    fn write_pins(&self, page: &mut Page) {
        for node in &self.nearest {
            page.line("");
            match node.missing_gpus {
                0 => page.styled(BOLD, format!("{} has the GPUs, but not the rest", node.name)),
                missing => page.styled(BOLD, format!("{} is {missing} short of the GPUs", node.name)),
            }
            for pinned in &node.pods {
                page.line(format!("  {} {}", pinned.pod.clone().unwrap_or_default(), pinned.description));
            }
        }
    }
}

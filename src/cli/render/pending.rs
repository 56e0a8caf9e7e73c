//! The answer of `pending`: a block for each cause, the one that holds most GPUs first.

use std::time::{Duration, SystemTime};

use itertools::Itertools;

use super::page::{BAD, BOLD, CAUTION, GOOD, PLAIN, Page};
use super::{Answer, plural, step_text};
use crate::proto::{PendingGroup, PendingOwner, PendingResponse};

const LISTED_OWNERS: usize = 3;

impl Answer for PendingResponse {
    fn text(&self) -> String {
        self.page(write_first_owners).finish()
    }

    fn wide_text(&self) -> String {
        let mut page = self.page(write_each_owner);
        if !self.queues.is_empty() {
            page.line("");
            page.header(["QUEUE", "PENDING", "FLAVOR", "RESOURCE", "USED", "NOMINAL"]);
        }
        for queue in &self.queues {
            for quota in &queue.quotas {
                page.row([
                    &queue.name,
                    &queue.pending_workloads.to_string(),
                    &quota.flavor,
                    &quota.resource,
                    &quota.used,
                    &quota.nominal,
                ]);
            }
        }
        page.finish()
    }
}

impl PendingResponse {
    fn page(&self, write_owners: fn(&mut Page, &PendingGroup)) -> Page {
        let mut page = Page::default();
        match self.pods {
            0 => page.styled(GOOD, "Nothing waits."),
            pods => page.styled(BOLD, format!("Waiting: {}, for {}.", plural(pods, "pod"), plural(self.gpus, "GPU"))),
        }
        for group in &self.groups {
            let (style, word) = if group.lasting { (BAD, "NEVER") } else { (CAUTION, "WAITS") };
            let longest = waited(group.since).map(|time| format!(", for up to {time}")).unwrap_or_default();
            page.line("");
            page.styled(
                style,
                format!("{word}: {}, {}{longest}", plural(group.pods, "pod"), plural(group.gpus, "GPU")),
            );
            page.cells([(BOLD, "  Cause"), (PLAIN, &group.summary)]);
            if let Some(fix) = &group.fix {
                page.cells([(BOLD, "  Fix"), (PLAIN, &fix.steps.iter().map(step_text).join(" + "))]);
            }
            write_owners(&mut page, group);
        }
        if self.unlisted_pods > 0 {
            page.line("");
            page.line(format!(
                "Not listed: {}, beyond the limit or in namespaces that you may not list.",
                plural(self.unlisted_pods, "pod")
            ));
        }
        page
    }
}

fn owner_name(owner: &PendingOwner) -> String {
    format!("{} {}/{}", owner.kind, owner.namespace, owner.name)
}

fn write_first_owners(page: &mut Page, group: &PendingGroup) {
    let mut names = group
        .owners
        .iter()
        .take(LISTED_OWNERS)
        .map(|owner| format!("{} ({})", owner_name(owner), owner.pods))
        .join(", ");
    if group.owner_count as usize > LISTED_OWNERS {
        names += &format!(" and {} more", group.owner_count as usize - LISTED_OWNERS);
    }
    page.cells([(BOLD, "  Owners"), (PLAIN, &names)]);
}

fn write_each_owner(page: &mut Page, group: &PendingGroup) {
    page.line("");
    page.header(["  OWNER", "PODS", "GPUS", "WAITED"]);
    for owner in &group.owners {
        page.row([
            format!("  {}", owner_name(owner)),
            owner.pods.to_string(),
            owner.gpus.to_string(),
            waited(owner.since).unwrap_or_default(),
        ]);
    }
}

/// In its largest unit, as kubectl gives an age.
fn waited(since: Option<pbjson_types::Timestamp>) -> Option<String> {
    let start = SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(since?.seconds.try_into().ok()?))?;
    let whole_seconds = Duration::from_secs(start.elapsed().ok()?.as_secs());
    humantime::format_duration(whole_seconds).to_string().split(' ').next().map(String::from)
}

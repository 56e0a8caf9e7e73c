//! The handler of Pending. What has the same cause in the same words is one group.

use std::cmp::Reverse;

use itertools::Itertools;
use landfall_core::budget::Budget;
use landfall_core::decide::pending::{PendingQuery, WaitCause, Waiting};
use landfall_core::index::Snapshot;
use landfall_core::model::Quantity;
use landfall_core::model::kueue::{ClusterQueue, LocalQueue};

use super::responses::{count, timestamp};
use super::{CallError, Engine, sentences};
use crate::proto::{Gate, PendingGroup, PendingOwner, PendingRequest, PendingResponse, QueueQuota, QueueUse};

const MAX_JUDGED: usize = 1000;
const MAX_GROUPS: usize = 50;
const MAX_OWNERS: usize = 50;
const MAX_QUEUES: usize = 1000;

impl Engine {
    pub fn pending(&self, request: PendingRequest, budget: &Budget) -> Result<PendingResponse, CallError> {
        let (revision, snapshot_info) = self.view(request.freshness)?;
        let cluster = &revision.snapshot;
        let namespace = Some(request.namespace.as_str()).filter(|namespace| !namespace.is_empty());
        let query = PendingQuery { cluster, settings: &self.settings, budget };
        let all = query.waiting(namespace)?;

        // A cause tells of a pod's spec, so nothing is said of pods that the caller may not list.
        let mut judged = Vec::new();
        for waiting in all.iter().filter(|waiting| self.visibility.may_see(&waiting.owner)).take(MAX_JUDGED) {
            let cause = query.cause(waiting)?;
            judged.push((sentences::pending::cause(&cause, &self.visibility), (waiting, cause)));
        }
        let by_cause = judged.into_iter().into_group_map().into_iter();
        let largest_first = by_cause
            .map(|(summary, members)| (group(summary, &members), members))
            .sorted_by_cached_key(|(group, _)| (Reverse((group.gpus, group.pods)), group.summary.clone()));

        let mut groups = Vec::new();
        for (mut group, members) in largest_first.take(MAX_GROUPS) {
            if let Some((waiting, WaitCause::Unschedulable { .. } | WaitCause::Kueue { .. })) = members.first() {
                group.fix = query.first_fix(waiting)?.map(|fix| self.encoder(cluster).fix(fix));
            }
            groups.push(group);
        }
        budget.check()?;
        let pods: u64 = all.iter().map(|waiting| waiting.pods).sum();
        Ok(PendingResponse {
            snapshot: Some(snapshot_info),
            warnings: self.encoder(cluster).warnings(landfall_core::decide::blind_spots(cluster)),
            pods,
            gpus: all.iter().map(|waiting| waiting.gpus.unsigned_abs()).fold(0, u64::saturating_add),
            unlisted_pods: pods - groups.iter().map(|group| group.pods).sum::<u64>(),
            groups,
            queues: queues(cluster, namespace),
        })
    }
}

fn group(summary: String, members: &[(&Waiting, WaitCause)]) -> PendingGroup {
    let owners = members.iter().map(|(waiting, _)| PendingOwner {
        kind: waiting.owner_kind.to_string(),
        namespace: waiting.owner.namespace.to_string(),
        name: waiting.owner.name.to_string(),
        pods: waiting.pods,
        gpus: waiting.gpus.unsigned_abs(),
        since: waiting.since.map(timestamp),
    });
    let is_lasting = |cause: &WaitCause| match cause {
        WaitCause::Unschedulable { is_lasting, .. } => *is_lasting,
        WaitCause::Kueue { refusal, .. } => refusal.as_ref().is_some_and(|refusal| refusal.is_lasting),
        _ => false,
    };
    let is_in_queue = members.iter().any(|(_, cause)| matches!(cause, WaitCause::Kueue { .. }));
    PendingGroup {
        gate: if is_in_queue { Gate::Queue } else { Gate::Scheduler }.into(),
        summary,
        lasting: members.iter().all(|(_, cause)| is_lasting(cause)),
        pods: owners.clone().map(|owner| owner.pods).sum(),
        gpus: owners.clone().map(|owner| owner.gpus).fold(0, u64::saturating_add),
        since: members.iter().filter_map(|(waiting, _)| waiting.since).min().map(timestamp),
        owner_count: count(members.len()),
        owners: owners.take(MAX_OWNERS).collect(),
        fix: None,
    }
}

fn queues(cluster: &Snapshot, namespace: Option<&str>) -> Vec<QueueUse> {
    let catalog = &cluster.catalog;
    let local_queues = catalog.all::<LocalQueue>().into_group_map_by(|local| &local.spec.cluster_queue);
    let use_of = |queue: &ClusterQueue| {
        let name = &queue.metadata.name;
        let locals = local_queues.get(name).map_or(&[][..], Vec::as_slice);
        if namespace.is_some_and(|namespace| locals.iter().all(|local| local.metadata.namespace != namespace)) {
            return None;
        }
        let usage = cluster.queues.use_of(name).map_or(&[][..], |used| &used.usage);
        let flavors = queue.spec.resource_groups.iter().flat_map(|group| &group.flavors);
        let quotas = flavors.flat_map(|flavor| flavor.resources.iter().map(|quotas| (&flavor.name, quotas))).map(
            |(flavor, quotas)| {
                let used = usage
                    .iter()
                    .find(|(pair, _)| pair.flavor == *flavor && pair.resource == quotas.name)
                    .map_or(0, |&(_, amount)| amount);
                QueueQuota {
                    flavor: flavor.to_string(),
                    resource: quotas.name.to_string(),
                    used: Quantity::from_amount(&quotas.name, used).to_string(),
                    nominal: quotas.nominal_quota.to_string(),
                    fullness: used as f64 / quotas.nominal_quota.amount(&quotas.name).max(1) as f64,
                }
            },
        );
        Some(QueueUse {
            name: name.to_string(),
            cohort: queue.cohort_name().to_string(),
            pending_workloads: count(
                locals.iter().map(|local| cluster.queues.pending_count(&local.key())).sum::<usize>(),
            ),
            quotas: quotas.collect(),
        })
    };
    catalog.all::<ClusterQueue>().filter_map(|queue| use_of(queue)).take(MAX_QUEUES).collect()
}

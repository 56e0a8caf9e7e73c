//! Remedies for a workload that Kueue does not admit.

use itertools::Itertools;
use serde_json::Value;

use super::{Remedies, put};
use crate::decide::forecast::fixes::{Draft, GateStep};
use crate::decide::kueue::{FlavorFault, FlavorReason, Kueue, QueueFault, Refusal, Request, Shortage};
use crate::model::kueue::{ClusterQueue, LocalQueue};
use crate::model::{Kind, Quantity, Text, names};

const MAX_OTHER_QUEUES: usize = 8;

impl Remedies<'_> {
    pub(super) fn for_kueue(&self, refusal: &Refusal) -> Vec<Option<Draft>> {
        let mut drafts = self.use_other_queues();
        if let QueueFault::NoQuota(reasons) = &refusal.fault {
            let fewer_pods = self.most_admitted().and_then(|count| self.run_fewer_pods(count));
            drafts.extend([self.prefer_topology(reasons), fewer_pods, self.raise_nominal_quota(reasons)]);
        }
        drafts
    }

    fn request(&self) -> Option<&Request> {
        self.submission.queue.as_ref()?.request.as_ref()
    }

    /// Asking Kueue alone is much cheaper than a forecast, so it sifts the remedies first.
    fn is_admitted(&self, request: &Request) -> bool {
        let kueue = Kueue {
            cluster: self.query.cluster,
            config: self.query.settings.kueue.as_ref(),
            budget: self.query.budget,
        };
        kueue.decide(request).is_ok_and(|decision| decision.result.is_ok())
    }

    pub(super) fn use_other_queues(&self) -> Vec<Option<Draft>> {
        let id = &self.submission.id;
        let current = self.submission.queue.as_ref().map(|queue| &queue.local_queue);
        let queues =
            self.query.cluster.catalog.in_namespace::<LocalQueue>(&id.key.namespace).map(|queue| &queue.metadata.name);
        let others = queues.filter(|name| Some(*name) != current && self.draft.rounds == 0).take(MAX_OTHER_QUEUES);
        let admits = |name: &&Text| {
            self.request()
                .is_none_or(|request| self.is_admitted(&Request { local_queue: (*name).clone(), ..request.clone() }))
        };

        let job = if id.is(Kind::CronJob) { "/spec/jobTemplate" } else { "" };
        let label = format!("{job}/metadata/labels/{}", LocalQueue::LABEL.replace('/', "~1"));
        let field = if id.is(Kind::KueueWorkload) { "/spec/queueName" } else { &label };
        let use_queue = |name: &Text| {
            self.edit_workload(GateStep::UseQueue(name.clone()), |workload| put(workload, field, name.as_str().into()))
        };
        others.filter(admits).map(use_queue).collect()
    }

    /// The most pods of the held set with which Kueue admits the workload.
    fn most_admitted(&self) -> Option<u32> {
        let request = self.request()?;
        let position = request.sets.iter().position_max_by_key(|set| set.count)?;
        // Pods that are admitted one by one have been counted already.
        if request.sets[position].count < self.set.count {
            return Some(self.progress.bound);
        }
        let is_admitted_with = |count: &u32| {
            let mut smaller = request.clone();
            smaller.sets[position].count = *count;
            smaller.sets[position].min_count = *count;
            self.is_admitted(&smaller)
        };
        Some((1..self.set.count).collect_vec().partition_point(is_admitted_with) as u32)
    }

    fn prefer_topology(&self, reasons: &[FlavorReason]) -> Option<Draft> {
        reasons.iter().find(|reason| matches!(reason.fault, FlavorFault::Topology { .. }))?;
        let level = self.set.pod.metadata.kueue_annotation("required-topology")?;
        let annotation = |name: &str| {
            format!("{}/metadata/annotations/{}{name}", self.set.pointer, names::KUEUE_POD_SET.replace('/', "~1"))
        };
        self.draft.edited(GateStep::PreferTopology(level.clone()).into(), self.set.document, |document| {
            put(document, &annotation("required-topology"), Value::Null)?;
            put(document, &annotation("preferred-topology"), level.as_str().into())
        })
    }

    /// Raises what the flavor that lacks least is short of.
    fn raise_nominal_quota(&self, reasons: &[FlavorReason]) -> Option<Draft> {
        let shortages = reasons.iter().filter_map(|reason| match &reason.fault {
            FlavorFault::Quota(shortage) => Some((&reason.flavor, shortage)),
            _ => None,
        });
        let lacking = |shortage: &Shortage| shortage.requested - shortage.available;
        let part_lacking = |shortages: &[&Shortage]| {
            shortages
                .iter()
                .map(|shortage| 1000 * i128::from(lacking(shortage)) / i128::from(shortage.requested.max(1)))
                .sum::<i128>()
        };
        let (flavor, shortages) = shortages
            .into_group_map()
            .into_iter()
            .min_by_key(|(flavor, shortages)| (part_lacking(shortages), *flavor))?;

        let name = &self.submission.queue.as_ref()?.cluster_queue;
        let mut queue = ClusterQueue::clone(self.query.cluster.catalog.named::<ClusterQueue>(name)?);
        let flavors = queue.spec.resource_groups.iter_mut().flat_map(|group| &mut group.flavors);
        let mut steps = Vec::new();
        for quotas in flavors.filter(|quotas| quotas.name == *flavor).flat_map(|quotas| &mut quotas.resources) {
            let Some(shortage) = shortages.iter().find(|shortage| shortage.resource == quotas.name) else { continue };
            let old = quotas.nominal_quota;
            quotas.nominal_quota = old + Quantity::from_amount(&quotas.name, lacking(shortage));
            let step = GateStep::RaiseNominalQuota {
                cluster_queue: name.clone(),
                flavor: flavor.clone(),
                resource: quotas.name.clone(),
                old,
                new: quotas.nominal_quota,
            };
            steps.push(step.into());
        }
        let mut draft = self.draft.with_steps(steps);
        draft.fork.put(queue);
        Some(draft)
    }
}

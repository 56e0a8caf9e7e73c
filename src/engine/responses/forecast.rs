//! Encodes a forecast.

use itertools::Itertools;
use jiff::Timestamp;
use landfall_core::decide::forecast::{
    Certainty, Change, Forecast, Gate, Hazard, Hold, HoldCause, NewNodes, Outcome, QueueDecision, SetProgress,
    Submission, WorkloadForecast,
};
use landfall_core::decide::{QuotaFault, QuotaRefusal};
use landfall_core::model::Key;

use super::{Encoder, count};
use crate::engine::sentences::forecast as sentences;
use crate::proto::{self, hold, new_nodes, workload_forecast};

/// A hold names at most this many pods.
const MAX_NAMED_PODS: usize = 20;

same_variants! {
    Outcome => proto::Outcome { Starts, StartsByPreempting, StartsAfterScaleUp, Waits, Never }
    Change => workload_forecast::Change { Creates, KeepsPods, ReplacesPods }
    Gate => proto::Gate { ApiServer, Controller, Queue, Scheduler, Node }
    Certainty => new_nodes::Certainty { ProvenNo, Possible, Likely, OnItsWay }
    HoldCause => hold::Cause {
        Missing, Immutable, Finished, Refused, PodSecurity, Quota, NoQuotaForPriority, Suspended, SchedulingGates,
        Unschedulable, OnNode, Kueue, GangScheduler,
    }
}

impl Encoder<'_> {
    pub fn forecast(self, forecast: Forecast, snapshot: proto::SnapshotInfo) -> proto::ForecastResponse {
        let Forecast { workloads, unchecked, warnings } = forecast;
        let worst = workloads.iter().map(|workload| workload.submission.outcome()).max().unwrap_or(Outcome::Starts);
        proto::ForecastResponse {
            snapshot: Some(snapshot),
            unchecked: sentences::unchecked(&unchecked, &warnings),
            warnings: self.warnings(warnings),
            outcome: proto::Outcome::from(&worst).into(),
            workloads: workloads.into_iter().map(|workload| self.workload_forecast(workload)).collect(),
        }
    }

    pub fn workload_forecast(
        self,
        WorkloadForecast { submission, starts_by, fixes }: WorkloadForecast,
    ) -> proto::WorkloadForecast {
        let quota_refusal = submission.holds.iter().find_map(|hold| match &hold.cause {
            HoldCause::Quota(quota) => Some(quota.refusal.to_string()),
            _ => None,
        });
        let counts = proto::WorkloadForecast {
            outcome: proto::Outcome::from(&submission.outcome()).into(),
            change: workload_forecast::Change::from(&submission.change).into(),
            summary: sentences::progress(&submission),
            wanted_pods: submission.total(|set| set.set.count),
            needed_pods: submission.total(|set| set.needed),
            created_pods: submission.total(|set| set.created),
            started_pods: submission.total(|set| set.bound),
            running_pods: submission.total(|set| set.running),
            queue: submission.queue.as_ref().map(|queue| self.queue_decision(queue, &submission.holds)),
            quota_message: quota_refusal.unwrap_or_default(),
            ..Default::default()
        };

        let deciding = submission
            .holds
            .iter()
            .position(|hold| submission.deciding_hold().is_some_and(|first| std::ptr::eq(first, hold)));
        let Submission { id, sets, mut holds, victims, new_nodes, queue, .. } = submission;
        if let Some(position) = deciding {
            holds[..=position].rotate_right(1);
        }
        proto::WorkloadForecast {
            kind: id.kind.into(),
            namespace: id.key.namespace.into(),
            name: id.key.name.into(),
            starts_by: starts_by.map(timestamp),
            holds: holds.into_iter().map(|hold| self.hold(hold, &sets, queue.as_ref())).collect(),
            assignments: sets.iter().flat_map(|set| self.assignments(set)).collect(),
            victims: victims.iter().map(|pod| self.visibility.pod_ref(pod)).collect(),
            new_nodes: new_nodes.map(|nodes| self.new_nodes(nodes)),
            fixes: fixes.into_iter().map(|fix| self.fix(fix)).collect(),
            ..counts
        }
    }

    fn assignments(self, progress: &SetProgress) -> impl Iterator<Item = proto::Assignment> {
        let names = progress.nodes.iter().map(|&node| self.cluster.nodes.name(node));
        names.sorted().dedup_with_count().map(|(pods, node)| proto::Assignment {
            pod_set: progress.set.name.to_string(),
            node: node.to_string(),
            count: count(pods),
        })
    }

    fn hold(self, hold: Hold, sets: &[SetProgress], queue: Option<&QueueDecision>) -> proto::Hold {
        let pod_refs =
            |keys: Vec<&Key>| keys.into_iter().take(MAX_NAMED_PODS).map(|key| self.visibility.pod_ref(key)).collect();
        let mut encoded = proto::Hold {
            gate: proto::Gate::from(&hold.cause.gate()).into(),
            cause: hold::Cause::from(&hold.cause).into(),
            lasting: hold.is_lasting,
            pod_set: hold.set.map(|set| sets[set].set.name.to_string()).unwrap_or_default(),
            summary: sentences::hold(&hold, queue, self.visibility),
            notes: sentences::notes(&hold, self.visibility),
            ..Default::default()
        };
        match hold.cause {
            HoldCause::Quota(quota) => {
                encoded.limits = limits(&quota.refusal);
                encoded.pods = pod_refs(quota.holders.iter().map(|pod| &pod.key).collect());
            }
            HoldCause::Unschedulable(unschedulable) => {
                encoded.pods = pod_refs(unschedulable.terminating.iter().chain(&unschedulable.taken_by).collect());
                encoded.obstacle = Some(self.obstacle(unschedulable.obstacle));
            }
            HoldCause::Kueue(refusal) => encoded.limits = super::queue::limits(&refusal),
            HoldCause::OnNode { node, hazard } => {
                encoded.node = node.into();
                if let Hazard::VolumeAttachedElsewhere { holder, .. } = hazard {
                    encoded.pods = pod_refs(holder.iter().collect());
                }
            }
            _ => {}
        }
        encoded
    }

    fn new_nodes(self, nodes: NewNodes) -> proto::NewNodes {
        proto::NewNodes {
            certainty: new_nodes::Certainty::from(&nodes.certainty).into(),
            summary: sentences::new_nodes(&nodes, self.visibility),
            additions: nodes
                .additions
                .into_iter()
                .map(|(group, nodes)| proto::GroupAddition { group: group.into(), nodes })
                .collect(),
            groups: nodes.assessments.into_iter().map(|assessment| self.assessment(assessment)).collect(),
        }
    }
}

fn limits(refusal: &QuotaRefusal) -> Vec<proto::Limit> {
    let QuotaFault::Exceeded(excesses) = &refusal.fault else { return Vec::new() };
    let limits = excesses.iter().map(|excess| proto::Limit {
        name: refusal.quota.metadata.name.to_string(),
        resource: excess.resource.to_string(),
        requested: excess.print(excess.requested),
        used: excess.print(excess.used),
        limit: excess.print(excess.hard),
        borrowable: String::new(),
    });
    limits.collect()
}

pub fn timestamp(time: Timestamp) -> pbjson_types::Timestamp {
    pbjson_types::Timestamp { seconds: time.as_second(), nanos: 0 }
}

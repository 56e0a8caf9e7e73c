//! For each hold, the changes that might lift it, with those that keep closest to what the user meant first.

mod queue;

use itertools::Itertools;
use serde_json::{Value, json};

use super::{Draft, GateStep};
use crate::decide::explain::{self, Fix, FixStep};
use crate::decide::forecast::{Hazard, HoldCause, QuotaHold, SetProgress, Submission, Unschedulable};
use crate::decide::place::{JobQuery, TopologyRequest};
use crate::decide::repack::{self, RepackOptions, RepackOutcome};
use crate::decide::{Excess, Fork, PodQuery, QuotaFault, scale};
use crate::manifest::PodSet;
use crate::model::{Key, Kind, Meta, Namespace, Quantity, ResourceQuota, ServiceAccount, Text, names};

/// The fields that hold a count of pods, beside a template.
const COUNT_FIELDS: [&str; 3] = ["parallelism", "completions", "replicas"];

/// A forecast is meant to be quick, so its search for a repack is far shorter than that of PlanRepack.
const REPACK_CYCLES: usize = 200;

/// The held pod set of one workload, in a draft.
struct Remedies<'a> {
    draft: &'a Draft,
    submission: &'a Submission,
    progress: &'a SetProgress,
    /// The set as the draft's manifest has it.
    set: &'a PodSet,
    /// About that set, in the draft's cluster.
    query: PodQuery<'a>,
}

/// `submission` is the forecast of `draft`.
pub fn for_first_hold(draft: &Draft, submission: &Submission, query: PodQuery<'_>) -> Vec<Draft> {
    let Some(hold) = submission.holds.first() else { return Vec::new() };
    let progress = &submission.sets
        [hold.set.or_else(|| submission.sets.iter().position_max_by_key(|set| set.set.count)).unwrap_or(0)];
    let Some(set) = draft.workload.pod_sets.iter().find(|set| set.name == progress.set.name) else { return Vec::new() };
    let query = PodQuery { cluster: draft.fork.snapshot(), workload: &draft.workload, set, ..query };
    let remedies = Remedies { draft, submission, progress, set, query };
    // Deleting the workload's own pods by hand is what a change of strategy does better.
    let spares_old_pods =
        |draft: &Draft| submission.old_pods.iter().all(|pod| draft.fork.snapshot().pod(&pod.key).is_some());
    remedies
        .for_rollout()
        .into_iter()
        .chain(remedies.for_cause(&hold.cause))
        .flatten()
        .filter(spares_old_pods)
        .collect()
}

impl Remedies<'_> {
    fn for_cause(&self, cause: &HoldCause) -> Vec<Option<Draft>> {
        match cause {
            HoldCause::Missing { kind, name } => vec![self.create(*kind, name)],
            HoldCause::Immutable | HoldCause::Finished => {
                vec![Some(self.draft.with_steps([GateStep::DeleteFirst.into()]))]
            }
            HoldCause::Refused(_) => [names::CPU, names::MEMORY].map(|resource| self.set_limit(resource)).into(),
            HoldCause::PodSecurity { violations, .. } => {
                // The last goes first, so that removing an item of a list does not move the others.
                let mend = |spec: &mut Value| {
                    violations
                        .iter()
                        .rev()
                        .try_for_each(|violation| put(spec, &violation.pointer, violation.allowed.clone()?))
                };
                vec![self.edit_spec(GateStep::MeetPodSecurity(violations.clone()), mend)]
            }
            HoldCause::Quota(hold) => self.for_quota(hold),
            HoldCause::NoQuotaForPriority(_) => {
                vec![self.remove_from_spec(GateStep::RemovePriorityClass, "/priorityClassName")]
            }
            HoldCause::Suspended(field) => {
                vec![self.edit_workload(GateStep::Resume(field), |workload| put(workload, field, Value::Null))]
            }
            HoldCause::Kueue(refusal) => self.for_kueue(refusal),
            HoldCause::GangScheduler(_) => Vec::new(),
            HoldCause::SchedulingGates(_) => {
                vec![self.remove_from_spec(GateStep::RemoveSchedulingGates, "/schedulingGates")]
            }
            HoldCause::Unschedulable(hold) => [self.repack()].into_iter().chain(self.for_unschedulable(hold)).collect(),
            HoldCause::OnNode { node, hazard } => self.for_hazard(node, hazard),
        }
    }

    fn edit_workload(&self, step: GateStep, edit: impl FnOnce(&mut Value) -> Option<()>) -> Option<Draft> {
        self.draft.edited(step.into(), self.submission.document, edit)
    }

    fn edit_spec(&self, step: impl Into<FixStep>, edit: impl FnOnce(&mut Value) -> Option<()>) -> Option<Draft> {
        self.draft
            .edited(step.into(), self.set.document, |document| edit(document.pointer_mut(&self.set.spec_pointer())?))
    }

    fn remove_from_spec(&self, step: impl Into<FixStep>, pointer: &str) -> Option<Draft> {
        self.edit_spec(step, |spec| put(spec, pointer, Value::Null))
    }

    fn change_cluster(&self, step: impl Into<FixStep>, change: impl FnOnce(&mut Fork)) -> Option<Draft> {
        let mut draft = self.draft.with_steps([step.into()]);
        change(&mut draft.fork);
        Some(draft)
    }

    /// A Deployment's new pods may be waiting for what its old ones hold.
    fn for_rollout(&self) -> Vec<Option<Draft>> {
        if self.submission.old_pods.is_empty() || !self.submission.id.is(Kind::Deployment) || self.draft.rounds > 0 {
            return Vec::new();
        }
        let with_strategy =
            |step, strategy: Value| self.edit_workload(step, |workload| put(workload, "/spec/strategy", strategy));
        let without_surge = json!({"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}});
        // With one replica the two are the same.
        let keeps_serving = with_strategy(GateStep::RollWithoutSurge, without_surge).filter(|_| self.set.count > 1);
        vec![keeps_serving, with_strategy(GateStep::UseRecreate, json!({"type": "Recreate"}))]
    }

    fn create(&self, kind: Kind, name: &Text) -> Option<Draft> {
        let object = match kind {
            Kind::Namespace => Namespace { metadata: Meta::named("", name) }.into(),
            Kind::ServiceAccount => {
                ServiceAccount { metadata: Meta::named(&self.submission.id.key.namespace, name) }.into()
            }
            _ => return None,
        };
        self.change_cluster(GateStep::Create { kind, name: name.clone() }, |fork| fork.create(object))
    }

    fn set_limit(&self, resource: &str) -> Option<Draft> {
        self.edit_spec(GateStep::SetLimit(resource.into()), |spec| {
            let lacks_limit = |resources: &&mut Value| {
                resources["limits"][resource].is_null() && !resources["requests"][resource].is_null()
            };
            let lacking = resources_of(spec).filter(|resources| resources.is_object()).collect_vec();
            let mut has_changed = false;
            for resources in lacking.into_iter().filter(lacks_limit) {
                let request = resources["requests"][resource].clone();
                has_changed |= put(resources, &format!("/limits/{resource}"), request).is_some();
            }
            has_changed.then_some(())
        })
    }

    fn run_fewer_pods(&self, new: u32) -> Option<Draft> {
        let old = self.set.count;
        let (owner, _template) = self.set.pointer.rsplit_once('/').filter(|_| 0 < new && new < old)?;
        let step = GateStep::RunFewerPods { set: self.set.name.clone(), old, new };
        self.draft.edited(step.into(), self.set.document, |document| {
            let fields = document.pointer_mut(owner)?.as_object_mut()?.iter_mut();
            let counts = fields.filter(|(key, count)| COUNT_FIELDS.contains(&key.as_str()) && **count == old);
            counts.map(|(_, count)| *count = new.into()).last()
        })
    }

    fn for_quota(&self, hold: &QuotaHold) -> Vec<Option<Draft>> {
        match &hold.refusal.fault {
            QuotaFault::Unstated(missing) => missing
                .iter()
                .filter_map(|(resource, _)| resource.strip_prefix("limits."))
                .map(|name| self.set_limit(name))
                .take(1)
                .collect(),
            QuotaFault::Exceeded(excesses) => {
                let pending =
                    hold.holders.iter().filter(|pod| !pod.is_bound()).map(|pod| pod.key.clone()).collect_vec();
                let evict_all = |fork: &mut Fork| pending.iter().for_each(|pod| drop(fork.evict(pod)));
                let without_pending = self.change_cluster(GateStep::DeletePendingPods(pending.clone()), evict_all);
                let raised = excesses
                    .iter()
                    .try_fold(self.draft.clone(), |draft, excess| self.raise_quota(&draft, hold, excess));
                vec![
                    raised.map(|draft| Draft { rounds: self.draft.rounds + 1, ..draft }),
                    self.run_fewer_pods(self.progress.created),
                    without_pending.filter(|_| !pending.is_empty()),
                ]
            }
        }
    }

    fn raise_quota(&self, draft: &Draft, hold: &QuotaHold, excess: &Excess) -> Option<Draft> {
        let is_for_each_pod = hold.subject == "Pod" || !self.set.stateful_claims.is_empty();
        let objects = if is_for_each_pod && self.submission.old_pods.is_empty() {
            self.progress.needed.saturating_sub(self.progress.created)
        } else {
            1
        };
        let new = excess.used + excess.requested.times(objects.max(1));

        let key = hold.refusal.quota.metadata.key();
        let is_the_quota =
            |document: &Value| document["kind"] == "ResourceQuota" && document["metadata"]["name"] == key.name.as_str();
        let document = draft.workload.written.documents().iter().position(is_the_quota);
        let resource = excess.resource.clone();
        let step = GateStep::RaiseQuota {
            quota: key.clone(),
            resource: resource.clone(),
            old: excess.hard,
            new,
            is_in_manifest: document.is_some(),
        };
        if let Some(document) = document {
            let pointer = format!("/spec/hard/{}", resource.replace('/', "~1"));
            return draft.edited(step.into(), document, |quota| put(quota, &pointer, excess.print(new).into()));
        }

        let mut quota =
            ResourceQuota::clone(draft.fork.snapshot().catalog.get::<ResourceQuota>(&key.namespace, &key.name)?);
        quota.spec.hard = quota.hard().clone();
        quota.spec.hard.insert(&resource, new);
        let mut draft = draft.with_steps([step.into()]);
        draft.fork.put(quota);
        Some(draft)
    }

    /// A new workload is repacked for as it is written. If a gate changes its pods, the fix's own forecast judges that.
    fn repack(&self) -> Option<Draft> {
        if self.draft.rounds > 0 || !self.submission.old_pods.is_empty() || self.submission.holds[0].is_lasting {
            return None;
        }
        let own_sets = self.draft.workload.pod_sets.iter().filter(|set| set.document == self.set.document);
        let sets = own_sets.cloned().collect_vec();
        let job = JobQuery { query: self.query, sets: &sets, topology: &TopologyRequest::default(), position: 0 };
        let options = RepackOptions { max_cycles: REPACK_CYCLES, ..RepackOptions::default() };
        let RepackOutcome::Plan(plan) = repack::plan(&job, &options).ok()?.outcome else { return None };
        if plan.moves.is_empty() || !plan.holds_for_all_ties {
            return None;
        }
        let cordon = plan.cordon.iter().map(|&node| plan.cluster.nodes.name(node).clone()).collect();
        let step = GateStep::Repack { cordon, moves: plan.moves };
        Some(Draft { fork: Fork::of(&plan.cluster), ..self.draft.with_steps([step.into()]) })
    }

    fn for_unschedulable(&self, hold: &Unschedulable) -> Vec<Option<Draft>> {
        let adopt = |fix: Fix| {
            Some(Draft { workload: fix.workload, fork: Fork::of(&fix.cluster), ..self.draft.with_steps(fix.steps) })
        };
        let fewer_pods = self.run_fewer_pods(self.progress.bound);
        // Kueue has chosen the flavor, which no edit of the template's own selectors undoes.
        if self.submission.queue.is_some() {
            return [fewer_pods].into_iter().chain(self.use_other_queues()).collect();
        }
        if let Some(fixes) = explain::fixes_for(self.query) {
            return fixes.into_iter().map(adopt).chain([fewer_pods]).collect();
        }

        // The first pod fits. Of the fixes for the one that does not, only those to the workload can be tried afresh.
        let for_later_pod = explain::fixes_for(PodQuery { cluster: &hold.cluster, ..self.query }).into_iter().flatten();
        let to_workload = for_later_pod.filter(|fix| !fix.steps.iter().any(FixStep::changes_cluster));
        let (smaller_pods, more_nodes): (Vec<_>, Vec<_>) = to_workload
            .map(|fix| Fix { cluster: self.query.cluster.clone(), ..fix })
            .partition(|fix| fix.steps.iter().any(|step| matches!(step, FixStep::RequestLess { .. })));
        let added_nodes = scale::simplest_addition(self.query).filter(|addition| addition.count > 0).map(|addition| {
            let step = FixStep::AddNodes { group: addition.group, count: addition.count };
            Draft { fork: Fork::of(&addition.cluster), ..self.draft.with_steps([step]) }
        });
        more_nodes
            .into_iter()
            .map(adopt)
            .chain([fewer_pods, added_nodes])
            .chain(smaller_pods.into_iter().map(adopt))
            .collect()
    }

    fn for_hazard(&self, node: &Text, hazard: &Hazard) -> Vec<Option<Draft>> {
        let elsewhere = if self.set.pod.spec.node_name.is_empty() {
            self.avoid(node)
        } else {
            self.remove_from_spec(FixStep::RemoveNodeName, "/nodeName")
        };
        match hazard {
            Hazard::VolumeAttachedElsewhere { holder: Some(holder), .. } => vec![self.move_pod(holder)],
            Hazard::SeveralMpsShares { resource, requested } => {
                vec![elsewhere, self.request_less(resource, *requested, 1)]
            }
            Hazard::SplitAcrossNuma { resource, requested, most_free, .. } => {
                vec![elsewhere, self.request_less(resource, *requested, *most_free)]
            }
            _ => vec![elsewhere],
        }
    }

    fn move_pod(&self, pod: &Key) -> Option<Draft> {
        self.query.cluster.pod(pod)?;
        self.change_cluster(FixStep::MovePod(pod.clone()), |fork| drop(fork.evict(pod)))
    }

    fn avoid(&self, node: &Text) -> Option<Draft> {
        let nodes = &self.query.cluster.nodes;
        let host_name = nodes.get(nodes.slot(node)?).label(names::HOSTNAME)?;
        let requirement = json!({"key": names::HOSTNAME, "operator": "NotIn", "values": [host_name]});
        self.edit_spec(GateStep::AvoidNode(node.clone()), |spec| {
            let pointer = "/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms";
            let mut terms = spec.pointer(pointer).and_then(Value::as_array).cloned().unwrap_or_else(|| vec![json!({})]);
            for term in &mut terms {
                let earlier = term["matchExpressions"].as_array().into_iter().flatten().cloned();
                let requirements = earlier.chain([requirement.clone()]).collect();
                put(term, "/matchExpressions", requirements)?;
            }
            put(spec, pointer, terms.into())
        })
    }

    fn request_less(&self, resource: &Text, old: i64, new: i64) -> Option<Draft> {
        let step = (new > 0).then(|| FixStep::RequestLess { resource: resource.clone(), old, new })?;
        self.edit_spec(step, |spec| {
            let lists =
                resources_of(spec).filter_map(Value::as_object_mut).flat_map(|resources| resources.values_mut());
            let amounts = lists.filter_map(|list| list.get_mut(resource.as_str()));
            let is_too_much = |amount: &Value| {
                serde_json::from_value::<Quantity>(amount.clone()).is_ok_and(|amount| amount.units() > new)
            };
            amounts.filter(|amount| is_too_much(amount)).map(|amount| *amount = new.into()).last()
        })
    }
}

/// The `resources` of each container of a written pod spec.
fn resources_of(spec: &mut Value) -> impl Iterator<Item = &mut Value> {
    let lists = spec
        .as_object_mut()
        .into_iter()
        .flatten()
        .filter(|(key, _)| ["containers", "initContainers"].contains(&key.as_str()));
    lists.filter_map(|(_, list)| list.as_array_mut()).flatten().filter_map(|container| container.get_mut("resources"))
}

/// Sets the value at a JSON pointer, and makes the maps that lead to it. Null removes the field or the item.
fn put(root: &mut Value, pointer: &str, value: Value) -> Option<()> {
    let (parent, step) = pointer.rsplit_once('/')?;
    if root.pointer(parent).is_none_or(Value::is_null) {
        put(root, parent, json!({}))?;
    }
    let key = step.replace("~1", "/");
    match root.pointer_mut(parent)? {
        Value::Object(fields) if value.is_null() => drop(fields.shift_remove(&key)),
        Value::Object(fields) => drop(fields.insert(key, value)),
        Value::Array(items) if value.is_null() => {
            drop(items.remove(key.parse().ok().filter(|&index| index < items.len())?))
        }
        _ => return None,
    }
    Some(())
}

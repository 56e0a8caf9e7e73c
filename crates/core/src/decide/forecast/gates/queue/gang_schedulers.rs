//! The checks of Volcano, KAI and coscheduling that are certain. Passing them means only that nothing was found.

use serde_json::Value;

use crate::budget::Exhausted;
use crate::decide::forecast::trial::Trial;
use crate::decide::forecast::{Change, Hold, HoldCause, Submission};
use crate::manifest::Admission;
use crate::model::{
    Catalog, CoschedulingPodGroup, GangSpec, KaiQueue, KaiShare, Kind, Labels, Quantity, ResourceList, Text,
    VolcanoPodGroup, VolcanoQueue, names,
};

const KAI_QUEUE: &str = "kai.scheduler/queue";
/// KAI does not preempt a job of this priority or above, and so keeps it within its queue's quota.
const KAI_NON_PREEMPTIBLE: i32 = 100;
/// A longer chain of parents is taken for a cycle.
const MAX_QUEUE_DEPTH: usize = 16;

pub struct GangHold {
    /// `Volcano`, `KAI` or `Coscheduling`.
    pub scheduler: &'static str,
    /// The queue or the pod group that is at fault.
    pub name: Text,
    pub fault: GangFault,
}

pub enum GangFault {
    NoQueue,
    QueueNotOpen(Text),
    /// Only a queue without children takes jobs.
    QueueHasChildren,
    NoPodGroup,
    TooFewPods {
        min_member: u32,
        pods: u32,
    },
    /// `bound` is the name of the queue's field: `capability`, `limit` or `quota`.
    OverBound {
        bound: &'static str,
        resource: Text,
        requested: Quantity,
        used: Quantity,
        most: Quantity,
    },
}

/// The name of what is at fault, and its fault.
type Finding = (Text, GangFault);

pub fn check(trial: &mut Trial<'_>, submission: &mut Submission) -> Result<(), Exhausted> {
    let pod = &submission.sets[0].set.pod;
    // A job that runs is counted in its queue already.
    if submission.change != Change::Creates && submission.sets.iter().any(|set| set.bound > 0) {
        return Ok(());
    }
    let (scheduler, finding) = match pod.spec.scheduler_name.as_str() {
        "volcano" => ("Volcano", check_volcano(trial, submission)?),
        names::KAI_SCHEDULER => ("KAI", check_kai(trial, submission)),
        _ if pod.metadata.labels.contains(names::COSCHEDULING_GROUP) => {
            ("Coscheduling", check_coscheduling(trial, submission)?)
        }
        _ => return Ok(()),
    };
    if let Some((name, fault)) = finding {
        let is_lasting = match &fault {
            GangFault::OverBound { requested, most, .. } => requested > most,
            fault => !matches!(fault, GangFault::QueueNotOpen(_)),
        };
        submission.holds.push(Hold {
            cause: HoldCause::GangScheduler(GangHold { scheduler, name, fault }),
            is_lasting,
            set: None,
        });
    }
    Ok(())
}

/// What the fewest pods with which the job starts request in all.
fn least_requests(submission: &Submission) -> ResourceList {
    let mut total = ResourceList::new();
    for progress in &submission.sets {
        let requests = progress.set.pod.spec.container_requests();
        // Each pod of a Deployment is a gang of its own.
        let pods = if submission.id.is(Kind::Deployment) { progress.needed.min(1) } else { progress.needed };
        total.add(&requests.iter().map(|(name, request)| (name.clone(), request.times(pods))).collect());
    }
    total
}

/// Compares a pod group's minimum with the pods that name it, and lowers what an only pod set needs to that minimum.
fn check_members(
    trial: &Trial<'_>,
    submission: &mut Submission,
    name: &Text,
    group: &GangSpec,
    is_member: impl Fn(&Labels, Option<&Text>) -> bool,
) -> Result<Option<Finding>, Exhausted> {
    let namespace = &submission.id.key.namespace;
    let sets = trial.query.workload.pod_sets.iter().filter(|set| set.pod.metadata.namespace == *namespace);
    let in_manifest =
        sets.filter(|set| is_member(&set.pod.metadata.labels, set.pod.metadata.annotation(names::VOLCANO_GROUP)));
    let in_cluster = trial
        .query
        .cluster
        .pods_in(namespace, trial.query.budget)?
        .into_iter()
        .filter(|pod| is_member(&pod.labels, pod.annotation(names::VOLCANO_GROUP)));
    let own_existing = submission.total(|set| set.created) as usize + submission.old_pods.len();
    let pods = in_manifest.map(|set| set.count).sum::<u32>() + in_cluster.count().saturating_sub(own_existing) as u32;

    if let [only] = &mut submission.sets[..]
        && only.set.count == pods
    {
        only.needed = only.needed.min(group.min_member.max(1));
    }
    Ok((pods < group.min_member).then(|| (name.clone(), GangFault::TooFewPods { min_member: group.min_member, pods })))
}

fn check_coscheduling(trial: &mut Trial<'_>, submission: &mut Submission) -> Result<Option<Finding>, Exhausted> {
    let name = submission.sets[0].set.pod.metadata.labels.get(names::COSCHEDULING_GROUP).cloned().unwrap_or_default();
    match trial.cluster().catalog.get::<CoschedulingPodGroup>(&submission.id.key.namespace, &name) {
        Some(group) => check_members(trial, submission, &name, &group.spec, |labels, _| {
            labels.get(names::COSCHEDULING_GROUP) == Some(&name)
        }),
        None => Ok(trial.has_all(Kind::CoschedulingPodGroup).then_some((name, GangFault::NoPodGroup))),
    }
}

fn check_volcano(trial: &mut Trial<'_>, submission: &mut Submission) -> Result<Option<Finding>, Exhausted> {
    let document = trial.document(submission.document);
    let metadata = submission.sets[0].set.pod.metadata.clone();
    let written = ["/spec/queue", "/spec/runPolicy/schedulingPolicy/queue"]
        .into_iter()
        .find_map(|field| document.pointer(field)?.as_str());
    let annotated = document["metadata"]["annotations"][names::VOLCANO_QUEUE].as_str();
    let mut queue = written.or(annotated).map(Text::from).or(metadata.annotation(names::VOLCANO_QUEUE).cloned());

    if let Some(name) = metadata.annotation(names::VOLCANO_GROUP) {
        let Some(group) = trial.cluster().catalog.get::<VolcanoPodGroup>(&metadata.namespace, name).cloned() else {
            return Ok(trial.has_all(Kind::VolcanoPodGroup).then(|| (name.clone(), GangFault::NoPodGroup)));
        };
        if let Some(finding) = check_members(trial, submission, name, &group.spec, |_, group| group == Some(name))? {
            return Ok(Some(finding));
        }
        queue = Some(group.spec.queue.clone());
    }
    let name = queue.filter(|name| !name.is_empty()).unwrap_or_else(|| "default".into());
    if trial.cluster().catalog.named::<VolcanoQueue>(&name).is_none() {
        // Volcano makes the queue `default` itself.
        return Ok((trial.has_all(Kind::VolcanoQueue) && name != "default").then_some((name, GangFault::NoQueue)));
    }
    Ok(check_volcano_queue(&trial.cluster().catalog, &name, &least_requests(submission)))
}

fn check_volcano_queue(catalog: &Catalog, name: &Text, requests: &ResourceList) -> Option<Finding> {
    let queue = catalog.named::<VolcanoQueue>(name)?;
    if !["", "Open"].contains(&queue.status.state.as_str()) {
        return Some((name.clone(), GangFault::QueueNotOpen(queue.status.state.clone())));
    }
    if catalog.all::<VolcanoQueue>().any(|other| other.spec.parent == *name) {
        return Some((name.clone(), GangFault::QueueHasChildren));
    }
    let with_ancestors = std::iter::successors(Some(queue), |queue| catalog.named::<VolcanoQueue>(&queue.spec.parent));
    with_ancestors.take(MAX_QUEUE_DEPTH).find_map(|queue| {
        // For CPU and memory, 0 is no limit.
        let is_limit =
            |resource: &str, most: Quantity| most > Quantity::ZERO || !matches!(resource, names::CPU | names::MEMORY);
        let mut limits = queue.spec.capability.iter().filter(|&(resource, &most)| is_limit(resource, most));
        let fault = limits.find_map(|(resource, &most)| {
            over_bound("capability", resource, most, requests, &queue.status.allocated)
        })?;
        Some((queue.metadata.name.clone(), fault))
    })
}

fn over_bound(
    bound: &'static str,
    resource: &str,
    most: Quantity,
    requests: &ResourceList,
    allocated: &ResourceList,
) -> Option<GangFault> {
    let requested = *requests.get(resource).filter(|requested| **requested > Quantity::ZERO)?;
    let used = allocated.get(resource).copied().unwrap_or_default();
    (used + requested > most).then(|| GangFault::OverBound { bound, resource: resource.into(), requested, used, most })
}

fn check_kai(trial: &mut Trial<'_>, submission: &Submission) -> Option<Finding> {
    let pod = &submission.sets[0].set.pod;
    let of_owner = trial.document(submission.document)["metadata"]["labels"].get(KAI_QUEUE).and_then(Value::as_str);
    let name: Text =
        of_owner.or(pod.metadata.labels.get(KAI_QUEUE).map(Text::as_str)).unwrap_or("default-queue").into();
    let has_all_queues = trial.has_all(Kind::KaiQueue);
    let catalog = &trial.cluster().catalog;
    let Some(queue) = catalog.named::<KaiQueue>(&name) else {
        return has_all_queues.then_some((name, GangFault::NoQueue));
    };
    if catalog.all::<KaiQueue>().any(|other| other.spec.parent_queue == name) {
        return Some((name, GangFault::QueueHasChildren));
    }

    let requests = least_requests(submission);
    let is_preemptible = match pod.metadata.labels.get("kai.scheduler/preemptibility") {
        Some(stated) => stated == "preemptible",
        None => Admission::priority_of(&pod.spec, catalog) < KAI_NON_PREEMPTIBLE,
    };
    let with_ancestors =
        std::iter::successors(Some(queue), |queue| catalog.named::<KaiQueue>(&queue.spec.parent_queue));
    with_ancestors.take(MAX_QUEUE_DEPTH).find_map(|queue| {
        let shares = &queue.spec.resources;
        let by_resource = [
            (names::NVIDIA_GPU, &shares.gpu, 1e3),
            (names::CPU, &shares.cpu, 1.0),
            (names::MEMORY, &shares.memory, 1e9),
        ];
        let fault = by_resource.into_iter().find_map(|(resource, KaiShare { quota, limit }, millis_per_unit)| {
            let over = |bound, most: &Quantity, allocated| {
                let most = (*most >= Quantity::ZERO)
                    .then(|| Quantity::from_millis((most.as_f64() * millis_per_unit) as i64))?;
                over_bound(bound, resource, most, &requests, allocated)
            };
            over("limit", limit, &queue.status.allocated)
                .or_else(|| over("quota", quota, &queue.status.allocated_non_preemptible).filter(|_| !is_preemptible))
        })?;
        Some((queue.metadata.name.clone(), fault))
    })
}

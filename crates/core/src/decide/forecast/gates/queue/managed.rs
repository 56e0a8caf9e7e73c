//! Whether Kueue manages a workload, and the Workloads that it makes of it.

use std::cmp::Reverse;
use std::sync::Arc;

use itertools::Itertools;
use jiff::Timestamp;
use serde_json::Value;
use smol_str::format_smolstr;

use crate::decide::forecast::trial::Trial;
use crate::decide::forecast::{Change, Submission};
use crate::decide::kueue::{QueueFault, Request, SetRequest};
use crate::index::queues::QueueOrder;
use crate::manifest::{Admission, PodSet};
use crate::model::kueue::{KueueWorkload, LocalQueue, PodSetTopology, WorkloadPriorityClass};
use crate::model::{Amounts, Container, Coverage, Key, Kind, KindState, PodSpec, Text, WarningKind, names};

const PRIORITY_CLASS: &str = "kueue.x-k8s.io/priority-class";
const LWS_GROUP: &str = "leaderworkerset.sigs.k8s.io/group-index";

/// When Kueue holds a kind's pods back.
#[derive(Clone, Copy, PartialEq)]
enum Holds {
    /// Before they exist, by suspending the job.
    Job,
    /// After they exist, with a scheduling gate.
    Pods,
}

/// Each kind that Kueue can manage: its group, its name, and its name among `integrations.frameworks`.
const FRAMEWORKS: &[(&str, &str, &str, Holds)] = &[
    ("batch", "Job", "batch/job", Holds::Job),
    ("batch", "CronJob", "batch/job", Holds::Job),
    ("jobset.x-k8s.io", "JobSet", "jobset.x-k8s.io/jobset", Holds::Job),
    ("kubeflow.org", "PyTorchJob", "kubeflow.org/pytorchjob", Holds::Job),
    ("kubeflow.org", "MPIJob", "kubeflow.org/mpijob", Holds::Job),
    ("kubeflow.org", "TFJob", "kubeflow.org/tfjob", Holds::Job),
    ("kubeflow.org", "XGBoostJob", "kubeflow.org/xgboostjob", Holds::Job),
    ("kubeflow.org", "PaddleJob", "kubeflow.org/paddlejob", Holds::Job),
    ("kubeflow.org", "JAXJob", "kubeflow.org/jaxjob", Holds::Job),
    ("trainer.kubeflow.org", "TrainJob", "trainer.kubeflow.org/trainjob", Holds::Job),
    ("ray.io", "RayJob", "ray.io/rayjob", Holds::Job),
    ("ray.io", "RayCluster", "ray.io/raycluster", Holds::Job),
    ("ray.io", "RayService", "ray.io/rayservice", Holds::Job),
    ("workload.codeflare.dev", "AppWrapper", "workload.codeflare.dev/appwrapper", Holds::Job),
    ("kueue.x-k8s.io", "Workload", "", Holds::Job),
    ("", "Pod", "pod", Holds::Pods),
    ("apps", "Deployment", "deployment", Holds::Pods),
    ("apps", "StatefulSet", "statefulset", Holds::Pods),
    ("leaderworkerset.x-k8s.io", "LeaderWorkerSet", "leaderworkerset.x-k8s.io/leaderworkerset", Holds::Pods),
];

/// How Kueue manages one submission.
#[derive(Clone)]
pub struct Managed {
    /// Empty if it names none, and is managed all the same.
    pub local_queue: Text,
    /// Whether its pods are made first, and then admitted.
    pub gates_pods: bool,
    /// The name of its WorkloadPriorityClass, if it has one.
    priority_class: Option<Text>,
    /// How many groups a LeaderWorkerSet has.
    replicas: u32,
}

impl Managed {
    /// `None` if the cluster has no Kueue, or Kueue leaves the workload alone.
    pub fn of(trial: &mut Trial<'_>, submission: &Submission) -> Option<Self> {
        let id = &submission.id;
        let &(_, _, framework, holds) =
            FRAMEWORKS.iter().find(|&&(group, kind, ..)| id.group == group && id.kind == kind)?;
        let document = trial.document(submission.document);
        let job = if id.is(Kind::CronJob) { &document["spec"]["jobTemplate"] } else { document };
        let template_labels = &submission.sets[0].set.pod.metadata.labels;
        let label = |key: &str| {
            job["metadata"]["labels"][key]
                .as_str()
                .map(Text::from)
                .or_else(|| template_labels.get(key).filter(|_| holds == Holds::Pods).cloned())
        };
        let named = if framework.is_empty() {
            job["spec"]["queueName"].as_str().map(Text::from)
        } else {
            label(LocalQueue::LABEL)
        };
        if named.is_some() {
            trial.consult(&[Kind::LocalQueue]);
        }

        let catalog = &trial.cluster().catalog;
        let config = trial.query.settings.kueue.as_ref();
        let is_installed =
            [Kind::LocalQueue, Kind::ClusterQueue].into_iter().any(|kind| catalog.state(kind) == KindState::Supplied);
        let is_enabled = config.is_none_or(|config| {
            framework.is_empty()
                || config.frameworks.is_empty()
                || config.frameworks.iter().any(|name| name == framework)
        });
        let namespace = &id.key.namespace;
        let is_in_scope = match config.and_then(|config| config.managed_namespaces.as_ref()) {
            Some(selector) => selector.matches(catalog.namespace_labels(namespace)),
            None => namespace != names::SYSTEM_NAMESPACE && namespace != "kueue-system",
        };
        if !is_installed && named.is_some() && catalog.state(Kind::LocalQueue) == KindState::Unknown {
            let message =
                format!("{} names a queue, and the source has no localqueues: add Kueue's objects to the dump", id.key);
            trial.warning_log.warn(WarningKind::MissingKind, message);
        }
        // A pod that another job has made, or that is past Kueue's webhook, is not queued by itself.
        let is_past_kueue = id.is(Kind::Pod)
            && submission.sets[0].set.passed_api_admission
            && !submission.sets[0].to_bind.iter().any(super::is_gated_by_kueue);
        if !is_installed
            || !is_enabled
            || !is_in_scope
            || is_past_kueue
            || catalog.coverage(Kind::LocalQueue) == Coverage::Denied
        {
            return None;
        }

        let is_new = submission.change == Change::Creates;
        let default_queue =
            catalog.get::<LocalQueue>(namespace, "default").filter(|_| is_new).map(|queue| queue.metadata.name.clone());
        let unnamed = config.is_some_and(|config| config.manages_jobs_without_queue).then(Text::default);
        Some(Self {
            local_queue: named.or(default_queue).or(unnamed)?,
            gates_pods: holds == Holds::Pods,
            priority_class: label(PRIORITY_CLASS),
            replicas: job["spec"]["replicas"].as_u64().map_or(1, |replicas| replicas.clamp(1, u32::MAX.into()) as u32),
        })
    }

    /// The Workload that Kueue has made already, of the submission or of its first pod that waits.
    pub fn existing_workload(&self, trial: &Trial<'_>, submission: &Submission) -> Option<Arc<KueueWorkload>> {
        let id = &submission.id;
        let cluster = trial.cluster();
        if id.is(Kind::KueueWorkload) {
            return cluster.catalog.get(&id.key.namespace, &id.key.name).cloned();
        }
        let waiting_pod = submission.sets.iter().flat_map(|set| &set.to_ungate).find_map(|pods| pods.front());
        let of_pod = || cluster.workloads_of("Pod", &waiting_pod?.key).find(|workload| workload.is_pending());
        cluster.workloads_of(&id.kind, &id.key).find(|_| !id.is(Kind::LeaderWorkerSet)).or_else(of_pod).cloned()
    }

    /// The pods that are admitted together with the next one of the set at this position, as a count for each set.
    pub fn unit_with(&self, position: usize, submission: &Submission) -> Vec<(usize, u32)> {
        let sets = submission.sets.iter().map(|progress| &progress.set).enumerate();
        if submission.id.is(Kind::StatefulSet) {
            return sets.map(|(position, set)| (position, set.count)).collect();
        }
        if !submission.id.is(Kind::LeaderWorkerSet) {
            return vec![(position, 1)];
        }
        // Either each group has sets of its own, or each set has the pods of all groups.
        let group_of = |set: &PodSet| set.pod.metadata.labels.get(LWS_GROUP).cloned();
        let groups_per_set = if sets.clone().map(|(_, set)| group_of(set)).all_equal() { self.replicas } else { 1 };
        let of_group = sets.filter(|(_, set)| group_of(set) == group_of(&submission.sets[position].set));
        of_group.map(|(position, set)| (position, set.count.div_ceil(groups_per_set))).collect()
    }

    pub fn request(
        &self,
        trial: &Trial<'_>,
        submission: &Submission,
        unit: &[(usize, u32)],
    ) -> Result<Request, QueueFault> {
        let id = &submission.id;
        let existing = self.existing_workload(trial, submission).filter(|workload| workload.reservation().is_none());
        if self.local_queue.is_empty() {
            return Err(QueueFault::NoQueueName);
        }
        if existing.as_ref().is_some_and(|workload| !workload.is_active()) {
            return Err(QueueFault::Deactivated);
        }

        let allows_partial = id.is(Kind::Job) || id.is(Kind::KueueWorkload);
        let set_request = |&(position, count): &(usize, u32)| {
            let set = &submission.sets[position].set;
            SetRequest {
                name: if unit.len() == 1 && !id.is(Kind::KueueWorkload) && set.name == id.key.name {
                    "main".into()
                } else {
                    set.name.to_lowercase().into()
                },
                count,
                min_count: set.min_count.filter(|_| allows_partial).unwrap_or(count),
                spec: as_written(set, trial.document(set.document)),
                topology: PodSetTopology::of_template(&set.pod.metadata),
                quota_per_pod: Amounts::new(),
            }
        };
        let order = match existing {
            Some(workload) => QueueOrder::of(&workload),
            None => {
                // No real Workload can have this name.
                let earlier_pods =
                    submission.queue.iter().flat_map(|queue| &queue.sets).map(|(_, set)| set.count).sum::<u32>();
                let key =
                    Key { name: format_smolstr!("{}/{}[{earlier_pods}]", id.kind, id.key.name), ..id.key.clone() };
                QueueOrder {
                    priority: Reverse(self.priority(trial, submission)?),
                    queued_at: Timestamp::MAX,
                    uid: Text::default(),
                    key,
                }
            }
        };
        Ok(Request::new(order, self.local_queue.clone(), unit.iter().map(set_request).collect(), trial.kueue()))
    }

    fn priority(&self, trial: &Trial<'_>, submission: &Submission) -> Result<i32, QueueFault> {
        let catalog = &trial.cluster().catalog;
        if let Some(name) = &self.priority_class {
            let class = catalog.named::<WorkloadPriorityClass>(name);
            return class.map(|class| class.value).ok_or_else(|| QueueFault::NoPriorityClass(name.clone()));
        }
        let stated = trial.document(submission.document)["spec"]["priority"]
            .as_i64()
            .filter(|_| submission.id.is(Kind::KueueWorkload));
        let specs = submission.sets.iter().map(|progress| &progress.set.pod.spec);
        let of_pods = specs
            .find_or_first(|spec| !spec.priority_class_name.is_empty())
            .map_or(0, |spec| Admission::priority_of(spec, catalog));
        Ok(stated.and_then(|priority| priority.try_into().ok()).unwrap_or(of_pods))
    }
}

/// The set's pod spec without the requests that were only filled in from limits.
fn as_written(set: &PodSet, document: &Value) -> PodSpec {
    let mut spec = PodSpec::clone(&set.pod.spec);
    let Some(written) = document.pointer(&set.spec_pointer()).filter(|_| !set.passed_api_admission) else {
        return spec;
    };
    let undo = |containers: &mut [Container], written: &Value| {
        for (container, written) in containers.iter_mut().zip(written.as_array().into_iter().flatten()) {
            let resources = &written["resources"];
            for name in resources["limits"].as_object().into_iter().flat_map(|limits| limits.keys()) {
                if resources["requests"][name].is_null()
                    && container.resources.requests.get(name) == container.resources.limits.get(name)
                {
                    container.resources.requests.remove(name);
                }
            }
        }
    };
    undo(&mut spec.containers, &written["containers"]);
    undo(&mut spec.init_containers, &written["initContainers"]);
    spec
}

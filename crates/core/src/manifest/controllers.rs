//! The pods that each kind of workload makes.

mod builtin;
mod document;
mod job_set;
mod kubeflow;
mod leader_worker_set;
mod ray;
mod train_job;
mod volcano;

use itertools::Itertools;

pub use self::document::Document;
use super::invalid::Path;
use super::{Invalid, Workload, fields};

type Reader = fn(&Document<'_>, &mut Workload) -> Result<(), Invalid>;

struct Controller {
    kind: &'static str,
    group: &'static str,
    /// The fields outside its templates, where they are known.
    fields: Option<&'static fields::Level>,
    read: Reader,
}

static CONTROLLERS: &[Controller] = &[
    Controller { kind: "Pod", group: "", fields: None, read: builtin::pod },
    Controller { kind: "Deployment", group: "apps", fields: Some(&fields::DEPLOYMENT), read: builtin::deployment },
    Controller { kind: "ReplicaSet", group: "apps", fields: Some(&fields::DEPLOYMENT), read: builtin::replica_set },
    Controller { kind: "StatefulSet", group: "apps", fields: Some(&fields::STATEFUL_SET), read: builtin::stateful_set },
    Controller { kind: "Job", group: "batch", fields: Some(&fields::JOB), read: builtin::job },
    Controller { kind: "CronJob", group: "batch", fields: Some(&fields::CRON_JOB), read: builtin::cron_job },
    Controller { kind: "JobSet", group: "jobset.x-k8s.io", fields: None, read: job_set::read },
    Controller { kind: "PyTorchJob", group: "kubeflow.org", fields: None, read: kubeflow::pytorch_job },
    Controller { kind: "MPIJob", group: "kubeflow.org", fields: None, read: kubeflow::mpi_job },
    Controller { kind: "TrainJob", group: "trainer.kubeflow.org", fields: None, read: train_job::read },
    Controller { kind: "RayCluster", group: "ray.io", fields: None, read: ray::cluster },
    Controller { kind: "RayJob", group: "ray.io", fields: None, read: ray::job },
    Controller {
        kind: "LeaderWorkerSet",
        group: "leaderworkerset.x-k8s.io",
        fields: None,
        read: leader_worker_set::read,
    },
    Controller { kind: "Job", group: "batch.volcano.sh", fields: None, read: volcano::job },
];

/// Labels that controllers give different values within one pod set. The set's pod has the first one's.
pub const PER_POD_LABELS: [&str; 10] = [
    "apps.kubernetes.io/pod-index",
    "batch.kubernetes.io/job-completion-index",
    "jobset.sigs.k8s.io/job-index",
    "jobset.sigs.k8s.io/job-key",
    "leaderworkerset.sigs.k8s.io/group-index",
    "leaderworkerset.sigs.k8s.io/group-key",
    "leaderworkerset.sigs.k8s.io/worker-index",
    "statefulset.kubernetes.io/pod-name",
    "training.kubeflow.org/replica-index",
    "volcano.sh/task-index",
];
/// Bounds the work of one request, whatever its documents multiply out to.
const MAX_POD_SETS: usize = 1000;

/// Adds the document's pod sets to `workload`. False if it is not of a kind that makes pods.
pub fn read(document: &Document<'_>, workload: &mut Workload) -> Result<bool, Invalid> {
    let group = document.api_version.split_once('/').map_or("", |(group, _)| group);
    let mut namesakes = CONTROLLERS.iter().filter(|controller| controller.kind == document.kind).peekable();
    let Some(&likely) = namesakes.peek() else {
        return Ok(false);
    };
    let Some(controller) = namesakes.find(|controller| controller.group == group || document.api_version.is_empty())
    else {
        let message = format!("Landfall reads a {} of the API group {:?}", likely.kind, likely.group);
        return Err(Invalid::new("apiVersion", message));
    };
    if let Some(level) = controller.fields {
        level.check(document.root().value, Path::ROOT, &mut workload.warnings)?;
    }
    (controller.read)(document, workload)?;
    if workload.pod_sets.len() > MAX_POD_SETS {
        return Err(Invalid::new("", format_args!("the manifest has more than the limit of {MAX_POD_SETS} pod sets")));
    }
    Ok(true)
}

pub fn kind_names() -> String {
    CONTROLLERS.iter().map(|controller| controller.kind).unique().join(", ")
}

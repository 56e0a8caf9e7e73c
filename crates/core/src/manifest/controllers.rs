//! The pods that each kind of workload makes. A kind that only holds templates and counts is a row of
//! `kinds.yaml`. One whose operator does more has a row in `CONTROLLERS`, and a function that reads it.

mod additions;
mod argo;
mod builtin;
mod document;
mod job_set;
mod kserve;
mod kubeflow;
mod kueue;
mod leader_worker_set;
mod min_available;
mod ray;
mod spark;
mod table;
mod train_job;
mod unknown;
mod volcano;

pub use self::document::{Document, GENERATED, Manifest};
pub use self::table::KindTable;
pub use self::unknown::guess;
use super::fields::{self, Schema};
use super::invalid::Path;
use super::{Invalid, Workload};

/// Adds a document's pod sets to the workload, with any warnings and owners.
type Reader = fn(&Document<'_>, &mut Workload) -> Result<(), Invalid>;

/// A kind of object that makes pods.
struct Controller {
    kind: &'static str,
    group: &'static str,
    /// The kind's fields outside its pod templates, where Landfall knows them all.
    schema: Option<&'static Schema>,
    reader: Reader,
}

static CONTROLLERS: &[Controller] = &[
    Controller::new("Pod", "", builtin::pod),
    Controller::new("Deployment", "apps", builtin::deployment).with_schema(&fields::DEPLOYMENT),
    Controller::new("ReplicaSet", "apps", builtin::replica_set).with_schema(&fields::DEPLOYMENT),
    Controller::new("StatefulSet", "apps", builtin::stateful_set).with_schema(&fields::STATEFUL_SET),
    Controller::new("DaemonSet", "apps", builtin::daemon_set),
    Controller::new("Job", "batch", builtin::job).with_schema(&fields::JOB),
    Controller::new("CronJob", "batch", builtin::cron_job).with_schema(&fields::CRON_JOB),
    Controller::new("JobSet", "jobset.x-k8s.io", job_set::read),
    Controller::new("PyTorchJob", "kubeflow.org", kubeflow::pytorch_job),
    Controller::new("MPIJob", "kubeflow.org", kubeflow::mpi_job),
    Controller::new("TrainJob", "trainer.kubeflow.org", train_job::read),
    Controller::new("RayCluster", "ray.io", ray::cluster),
    Controller::new("RayJob", "ray.io", ray::job),
    Controller::new("LeaderWorkerSet", "leaderworkerset.x-k8s.io", leader_worker_set::read),
    Controller::new("Job", "batch.volcano.sh", volcano::job),
    Controller::new("Workload", "kueue.x-k8s.io", kueue::workload),
    Controller::new("CronJob", "batch.volcano.sh", volcano::cron_job),
    Controller::new("RayService", "ray.io", ray::service),
    Controller::new("RayCronJob", "ray.io", ray::cron_job),
    Controller::new("AppWrapper", "workload.codeflare.dev", app_wrapper),
    Controller::new("InferenceService", "serving.kserve.io", kserve::inference_service),
    Controller::new("InferenceService", "serving.kubeflow.org", kserve::inference_service),
    Controller::new("LLMInferenceService", "serving.kserve.io", kserve::llm_inference_service),
    Controller::new("SparkApplication", "sparkoperator.k8s.io", spark::application),
    Controller::new("ScheduledSparkApplication", "sparkoperator.k8s.io", spark::scheduled_application),
    Controller::new("Workflow", "argoproj.io", argo::workflow),
    Controller::new("CronWorkflow", "argoproj.io", argo::cron_workflow),
];

/// The labels whose values differ among the pods of one set. The set's pod has the first pod's values.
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
/// This bounds the work of one request, whatever its documents multiply out to.
const MAX_POD_SETS: usize = 1000;

/// Adds the document's pod sets to `workload`, and returns whether it is of a kind that Landfall knows to make pods.
/// The operator's own table comes first, so that it can correct a built-in kind.
pub fn read(document: &Document<'_>, workload: &mut Workload) -> Result<bool, Invalid> {
    let earlier_sets = workload.pod_sets.len();
    let custom_kinds = workload.custom_kinds.clone();
    if let Some(row) = custom_kinds.find(document) {
        row.read(document, workload)?;
    } else if let Some(controller) = find(document)? {
        controller.read(document, workload)?;
    } else if let Some(row) = KindTable::built_in().find(document) {
        row.read(document, workload)?;
    } else {
        return Ok(false);
    }
    claim_new_sets(document, workload, earlier_sets).map(|()| true)
}

/// Marks the pod sets after the first `earlier_sets` as the document's.
fn claim_new_sets(document: &Document<'_>, workload: &mut Workload, earlier_sets: usize) -> Result<(), Invalid> {
    for set in &mut workload.pod_sets[earlier_sets..] {
        set.owner_document = document.index;
    }
    check_pod_set_count(workload.pod_sets.len())
}

/// An AppWrapper creates the objects that it holds, all together.
fn app_wrapper(document: &Document<'_>, workload: &mut Workload) -> Result<(), Invalid> {
    let namespace = document.metadata(workload)?.namespace;
    let of_manifest = std::mem::replace(&mut workload.namespace, namespace);
    for component in document.root().get("spec/components").required()?.items()? {
        workload.add(&document.embedded(component.get("template")))?;
    }
    workload.namespace = of_manifest;
    Ok(())
}

/// Finds the document's controller, or `None` if it is of no kind that Landfall reads. A document without an
/// `apiVersion` is taken for the first kind of its name.
fn find(document: &Document<'_>) -> Result<Option<&'static Controller>, Invalid> {
    let of_kind = || CONTROLLERS.iter().filter(|controller| controller.kind == document.kind);
    let Some(first) = of_kind().next() else {
        return Ok(None);
    };
    if document.api_version.is_empty() {
        return Ok(Some(first));
    }

    let group = document.group();
    match of_kind().find(|controller| controller.group == group) {
        Some(controller) => Ok(Some(controller)),
        // A custom resource, whose group has a dot, may have any kind's name. Any other group is a mistake.
        None if group.contains('.') => Ok(None),
        None => {
            let message = format_args!("Landfall reads a {} of the API group {:?}", first.kind, first.group);
            Err(Invalid::new("apiVersion", message))
        }
    }
}

/// The API group in which a document of this kind is taken to be, if it has no `apiVersion`.
pub fn default_group(kind: &str) -> &'static str {
    CONTROLLERS.iter().find(|controller| controller.kind == kind).map_or("", |controller| controller.group)
}

impl Controller {
    const fn new(kind: &'static str, group: &'static str, reader: Reader) -> Self {
        Self { kind, group, schema: None, reader }
    }

    const fn with_schema(self, schema: &'static Schema) -> Self {
        Self { schema: Some(schema), ..self }
    }

    /// Adds the document's pod sets to `workload`.
    fn read(&self, document: &Document<'_>, workload: &mut Workload) -> Result<(), Invalid> {
        if let Some(schema) = self.schema {
            schema.check(document.root().value, Path::ROOT, &mut workload.warnings)?;
        }
        (self.reader)(document, workload)
    }
}

fn check_pod_set_count(count: usize) -> Result<(), Invalid> {
    if count > MAX_POD_SETS {
        return Err(Invalid::new("", format_args!("the manifest has more than the limit of {MAX_POD_SETS} pod sets")));
    }
    Ok(())
}

//! The Spark operator's SparkApplication: a driver, and executors whose requests follow from Spark's own settings.

use super::document::{Cursor, Document};
use crate::manifest::{Invalid, PodSet, Workload};
use crate::model::{Container, Labels, Meta, Quantity, Resources, Text, names};

const DEFAULT_MEMORY: i64 = 1 << 30;
const MIN_OVERHEAD: i64 = 384 << 20;
/// The part of its heap that a pod gets besides. Python and R need more, since they run outside the JVM.
const JVM_OVERHEAD_FACTOR: f64 = 0.1;
const OTHER_OVERHEAD_FACTOR: f64 = 0.4;

pub fn application(document: &Document<'_>, workload: &mut Workload) -> Result<(), Invalid> {
    read(&document.root().get("spec"), &document.metadata(workload)?, workload)
}

pub fn scheduled_application(document: &Document<'_>, workload: &mut Workload) -> Result<(), Invalid> {
    read(&document.root().get("spec/template"), &document.metadata(workload)?, workload)
}

fn read(spec: &Cursor<'_>, owner: &Meta, workload: &mut Workload) -> Result<(), Invalid> {
    let mut executors = spec.get("executor/instances").count()?;
    let mut fewest = None;
    if spec.get("dynamicAllocation/enabled").value.is_true() {
        fewest = Some(spec.get("dynamicAllocation/minExecutors").count()?.unwrap_or(0).max(1));
        executors = executors.max(spec.get("dynamicAllocation/initialExecutors").count()?).max(fewest);
    }
    let driver = pods_of(spec, "driver", 1, owner, workload)?;
    let executors = PodSet { min_count: fewest, ..pods_of(spec, "executor", executors.unwrap_or(1), owner, workload)? };
    workload.pod_sets.extend([driver, executors]);
    Ok(())
}

fn pods_of(
    spec: &Cursor<'_>,
    role_name: &str,
    count: u32,
    owner: &Meta,
    workload: &mut Workload,
) -> Result<PodSet, Invalid> {
    let role = spec.get(role_name);
    let template = role.get("template");
    let mut set = if template.is_set() {
        template.template(owner, role_name, count, workload)?
    } else {
        role.bare_spec(owner, role_name, count)?
    };
    set.pod.metadata.labels.fill_from(&role.get("labels").read::<Labels>()?);
    set.add_labels("", &[("spark-role", role_name), ("sparkoperator.k8s.io/app-name", &owner.name)]);

    let pod = &mut set.pod.spec;
    pod.node_selector.fill_from(&spec.get("nodeSelector").read()?);
    if pod.scheduler_name.is_empty() {
        pod.scheduler_name = spec.get("batchScheduler").read()?;
    }
    if pod.containers.is_empty() {
        pod.containers.push(Container::default());
    }
    let Resources { requests, limits, .. } = resources_of(spec, &role, role_name)?;
    let own = &mut pod.containers[0].resources;
    own.requests.extend(requests.iter().map(|(name, &amount)| (name.clone(), amount)));
    own.limits.extend(limits.iter().map(|(name, &amount)| (name.clone(), amount)));
    pod.containers.extend(role.get("sidecars").read::<Vec<Container>>()?);
    set.complete_containers();
    Ok(set)
}

fn resources_of(spec: &Cursor<'_>, role: &Cursor<'_>, role_name: &str) -> Result<Resources, Invalid> {
    let setting = |name: &str| spec.get("sparkConf").entry(&format!("spark.{role_name}.{name}"));
    let field_or_setting = |name: &str| Some(role.get(name)).filter(Cursor::is_set).unwrap_or_else(|| setting(name));
    let quantity = |cursor: Cursor<'_>| cursor.read::<Option<Quantity>>();

    let heap = jvm_bytes(&field_or_setting("memory"))?.unwrap_or(DEFAULT_MEMORY);
    let default_factor = if matches!(spec.value["type"].as_str(), Some("Python" | "R")) {
        OTHER_OVERHEAD_FACTOR
    } else {
        JVM_OVERHEAD_FACTOR
    };
    let factor = quantity(spec.get("memoryOverheadFactor"))?.map_or(default_factor, Quantity::as_f64);
    let overhead = jvm_bytes(&field_or_setting("memoryOverhead"))?
        .unwrap_or((((heap >> 20) as f64 * factor) as i64).saturating_mul(1 << 20).max(MIN_OVERHEAD));
    let memory = Quantity::from_units(heap.saturating_add(overhead));
    let cpu =
        quantity(role.get("coreRequest"))?.or(quantity(field_or_setting("cores"))?).unwrap_or(Quantity::from_units(1));

    let mut resources = Resources::default();
    resources.requests.extend([(names::CPU, cpu), (names::MEMORY, memory)]);
    resources.limits.insert(names::MEMORY, memory);
    resources.limits.extend(quantity(role.get("coreLimit"))?.map(|limit| (names::CPU, limit)));
    if let Some(count) = quantity(role.get("gpu/quantity"))? {
        resources.limits.insert(&role.get("gpu/name").required()?.read::<Text>()?, count);
    } else if let Some((vendor, count)) =
        setting("resource.gpu.vendor").value.as_str().zip(quantity(setting("resource.gpu.amount"))?)
    {
        resources.limits.insert(&format!("{vendor}/gpu"), count);
    }
    Ok(resources)
}

/// Reads a size as the JVM writes it, such as `512m` or `4g`. A bare number is in mebibytes.
fn jvm_bytes(field: &Cursor<'_>) -> Result<Option<i64>, Invalid> {
    let Some(text) = field.read::<Option<Text>>()? else { return Ok(None) };
    let text = text.to_ascii_lowercase();
    let (digits, unit) = text.split_at(text.find(|character: char| !character.is_ascii_digit()).unwrap_or(text.len()));
    let shift = match unit.trim_end_matches('b') {
        "k" => Some(10),
        "m" | "" => Some(20),
        "g" => Some(30),
        "t" => Some(40),
        _ => None,
    };
    let bytes = digits.parse::<i64>().ok().zip(shift).map(|(number, shift)| number.saturating_mul(1 << shift));
    bytes.map(Some).ok_or_else(|| Invalid::new(field.path(), "must be a size as Spark writes it, such as 512m or 4g"))
}

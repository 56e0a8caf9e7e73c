//! The objects of a manifest that make no pods, but that its pods may need: claims, classes, a namespace and the like.
//! They count as created along with the workload.

use super::controllers::{Document, is_training_runtime};
use super::expansion::size_of_tree;
use super::invalid::Path;
use super::{Decoder, Invalid, Tree, Workload, fields, validate};
use crate::model::{Event, Kind, Warning, WarningKind};
use crate::words::quote_safely;

const COMPANION_KINDS: &[Kind] = &[
    Kind::Namespace,
    Kind::ServiceAccount,
    Kind::ResourceQuota,
    Kind::PriorityClass,
    Kind::RuntimeClass,
    Kind::LimitRange,
    Kind::Service,
    Kind::StorageClass,
    Kind::PersistentVolume,
    Kind::PersistentVolumeClaim,
    Kind::DeviceClass,
    Kind::ResourceClaim,
    Kind::ResourceClaimTemplate,
    Kind::SchedulingWorkload,
    Kind::PodGroup,
    Kind::ResourceFlavor,
    Kind::Topology,
    Kind::WorkloadPriorityClass,
    Kind::Cohort,
    Kind::ClusterQueue,
    Kind::LocalQueue,
    Kind::VolcanoQueue,
    Kind::VolcanoPodGroup,
    Kind::KaiQueue,
    Kind::CoschedulingPodGroup,
];

/// Filling in a LimitRange's defaults takes time in the square of their number. This leaves room for hundreds.
const MAX_LIMIT_RANGE_BYTES: usize = 32 << 10;

/// Adds the document to the workload's companions if it is of such a kind. Any other kind is passed over, with a
/// warning if it seems to make pods.
pub fn read(document: &Document<'_>, workload: &mut Workload) -> Result<(), Invalid> {
    let root = document.root().value;
    let namesakes = COMPANION_KINDS.iter().copied().filter(|kind| kind.info().name == document.kind);
    let Some(kind) = namesakes.min_by_key(|kind| kind.group() != document.group()) else {
        // A training runtime has containers too, but its pods are read through the TrainJob that names it.
        if has_containers(root) && !is_training_runtime(document) {
            let kind = quote_safely(document.kind);
            let api_version = quote_safely(document.api_version);
            let message =
                format!("Landfall does not read the kind {kind:?} of {api_version:?}, so its pods are left out");
            workload.warnings.push(Warning::new(WarningKind::NotModelled, message));
        }
        return Ok(());
    };

    let is_unknown_api_version = Kind::of_object(document.api_version, document.kind) != Some(kind);
    if is_unknown_api_version {
        // Other API groups have kinds of these names, which are other things.
        let is_common_name = matches!(document.kind, "Service" | "Workload" | "PodGroup" | "Queue" | "Topology");
        if !is_common_name || document.group() == kind.info().group() {
            let found = document.api_version;
            let known = kind.info().api_version;
            let message = format!("the {kind} of {found:?} in the manifest is not evaluated: Landfall reads {known}");
            workload.warnings.push(Warning::new(WarningKind::NotModelled, message));
        }
        return Ok(());
    }

    if let Some(schema) = fields::of_companion(kind, document.api_version) {
        schema.check(root, Path::ROOT, &mut workload.warnings)?;
    }
    // The copy that is made below counts against the limit on the manifest's size in memory.
    document.expansion().charge(size_of_tree(root))?;
    if kind == Kind::LimitRange && size_of_tree(&root["spec"]) > MAX_LIMIT_RANGE_BYTES {
        return Err(Invalid::new("spec", format_args!("is over the limit of {} KiB", MAX_LIMIT_RANGE_BYTES >> 10)));
    }

    let mut json = root.to_value();
    if let Some(metadata) = json["metadata"].as_object_mut() {
        metadata.entry("namespace").or_insert_with(|| workload.namespace.as_str().into());
    }
    if let Event::Apply(object) = Decoder::default().decode(kind, &json.to_string())? {
        validate::companion(&object)?;
        workload.companions.push(object);
    }
    Ok(())
}

/// Whether there is a list called `containers` anywhere in the value.
fn has_containers(value: &Tree<'_>) -> bool {
    matches!(value["containers"], Tree::List(_))
        || value.items().iter().any(has_containers)
        || value.fields().iter().any(|(_, field)| has_containers(field))
}

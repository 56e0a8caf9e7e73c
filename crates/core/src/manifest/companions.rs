//! The objects of a manifest that make no pods, but that its pods may need: claims, classes, a namespace and the like.
//! They count as created along with the workload.

use super::controllers::Document;
use super::expansion::size_of_tree;
use super::invalid::Path;
use super::{Decoder, Invalid, Workload, fields, validate};
use crate::model::{DeviceAsk, DeviceRequest, Event, Kind, Meta, ResourceClaimTemplate, Text, Warning, WarningKind};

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

const COMPUTE_DOMAIN_CHANNEL: &str = "compute-domain-default-channel.nvidia.com";

/// Filling in a LimitRange's defaults takes time in the square of their number. This leaves room for hundreds.
const MAX_LIMIT_RANGE_BYTES: usize = 32 << 10;

/// Adds the document to the workload's companions, and returns whether it is of such a kind.
pub fn read(document: &Document<'_>, workload: &mut Workload) -> Result<bool, Invalid> {
    if document.kind == "ComputeDomain" && document.group() == "resource.nvidia.com" {
        return compute_domain(document, workload).map(|()| true);
    }
    let root = document.root().value;
    let namesakes = COMPANION_KINDS.iter().copied().filter(|kind| kind.info().name == document.kind);
    let Some(kind) = namesakes.min_by_key(|kind| kind.group() != document.group()) else {
        return Ok(false);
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
            return Ok(true);
        }
        return Ok(false);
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
    Ok(true)
}

/// NVIDIA's driver makes a ResourceClaimTemplate for a ComputeDomain, by which each pod claims its node's channel.
fn compute_domain(document: &Document<'_>, workload: &mut Workload) -> Result<(), Invalid> {
    let name: Text = document.root().get("spec/channel/resourceClaimTemplate/name").required()?.read()?;
    let channel = DeviceAsk { device_class_name: COMPUTE_DOMAIN_CHANNEL.into(), count: 1, ..DeviceAsk::default() };
    let mut template = ResourceClaimTemplate {
        metadata: Meta::named(&document.metadata(workload)?.namespace, &name),
        ..Default::default()
    };
    template.spec.spec.devices.requests.push(DeviceRequest {
        name: "channel".into(),
        exactly: Some(channel),
        ..Default::default()
    });
    workload.companions.push(template.into());
    Ok(())
}

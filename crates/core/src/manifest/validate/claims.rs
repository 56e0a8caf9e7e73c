//! Validation of volumes and device claims, in a pod and as objects beside it.

use foldhash::HashSet;

use super::{check_dns_subdomain, check_label_selector, check_unique_name};
use crate::manifest::Invalid;
use crate::manifest::invalid::Path;
use crate::model::{
    AllocationMode, DeviceAsk, DeviceClaim, DeviceSelector, DeviceToleration, Disk, Object, Pod, PodSpec, Quantity,
    Text, TolerationOperator, VolumeClaimSpec, names,
};

const ACCESS_MODES: [&str; 4] = ["ReadWriteOnce", "ReadOnlyMany", "ReadWriteMany", "ReadWriteOncePod"];

// The API server's limits on a ResourceClaim.
const MAX_REQUESTS: usize = 32;
const MAX_CONSTRAINTS: usize = 32;
const MAX_SUBREQUESTS: usize = 8;
const MAX_TOLERATIONS: usize = 16;
const MAX_SELECTORS: usize = 32;
const MAX_EXPRESSION_BYTES: usize = 10 * 1024;

pub fn check_volumes(pod: &Pod, spec_path: Path<'_>, invalid: &mut Invalid) {
    let volumes = &pod.spec.volumes;
    let ephemeral = volumes.iter().filter(|volume| volume.ephemeral.is_some());
    let ephemeral_claims: HashSet<Text> =
        ephemeral.filter_map(|volume| volume.claim_name(&pod.metadata.name)).collect();

    let mut names = HashSet::default();
    for (path, volume) in spec_path.field("volumes").each(volumes) {
        check_unique_name(&volume.name, &mut names, path, invalid);

        if let Some(source) = &volume.persistent_volume_claim {
            let path = path.field("persistentVolumeClaim.claimName");
            invalid.require(!source.claim_name.is_empty(), path, "is required");
            if ephemeral_claims.contains(&source.claim_name) {
                invalid.add(path, "is the claim of one of the pod's ephemeral volumes");
            }
        }

        let disks = [&volume.gce_persistent_disk, &volume.aws_elastic_block_store, &volume.iscsi, &volume.rbd];
        invalid.require(disks.into_iter().flatten().all(|disk| is_identified(disk)), path, "must say which disk it is");

        if let Some(source) = &volume.ephemeral {
            let path = path.field("ephemeral.volumeClaimTemplate");
            match &source.volume_claim_template {
                Some(claim) => check_volume_claim(&claim.spec, path.field("spec"), invalid),
                None => invalid.add(path, "is required"),
            }
        }
    }
}

/// Each kind of disk has its identifier in another field.
fn is_identified(disk: &Disk) -> bool {
    [&disk.pd_name, &disk.volume_id, &disk.iqn, &disk.image].iter().any(|identifier| !identifier.is_empty())
}

pub fn check_resource_claims(spec: &PodSpec, spec_path: Path<'_>, invalid: &mut Invalid) {
    let mut names = HashSet::default();
    for (path, claim) in spec_path.field("resourceClaims").each(&spec.resource_claims) {
        check_unique_name(&claim.name, &mut names, path, invalid);
        match (&claim.resource_claim_name, &claim.resource_claim_template_name) {
            (Some(name), None) => check_dns_subdomain(name, path.field("resourceClaimName"), invalid),
            (None, Some(name)) => check_dns_subdomain(name, path.field("resourceClaimTemplateName"), invalid),
            _ => invalid.add(path, "needs exactly one of resourceClaimName and resourceClaimTemplateName"),
        }
    }
}

/// Validates an object that comes in the same manifest as the workload.
pub fn companion(object: &Object) -> Result<(), Invalid> {
    let spec_name = format!("{} {}: spec", object.kind(), object.key().name);
    let path = Path::ROOT.field(&spec_name);
    let mut invalid = Invalid::default();
    match object {
        Object::PersistentVolumeClaim(claim) => check_volume_claim(&claim.spec, path, &mut invalid),
        Object::ResourceClaim(claim) => check_device_claim(&claim.spec.devices, path.field("devices"), &mut invalid),
        Object::ResourceClaimTemplate(template) => {
            check_device_claim(&template.spec.spec.devices, path.field("spec.devices"), &mut invalid);
        }
        Object::SchedulingWorkload(workload) => super::pod_groups::check_workload(&workload.spec, path, &mut invalid),
        Object::PodGroup(group) => super::pod_groups::check_pod_group(&group.spec, path, &mut invalid),
        Object::DeviceClass(class) => check_device_selectors(&class.spec.selectors, path, &mut invalid),
        _ => {}
    }
    invalid.into_result()
}

fn check_volume_claim(spec: &VolumeClaimSpec, path: Path<'_>, invalid: &mut Invalid) {
    check_access_modes(&spec.access_modes, path.field("accessModes"), invalid);

    let has_known_mode = spec.volume_mode.as_ref().is_none_or(|mode| mode == "Block" || mode == "Filesystem");
    invalid.require(has_known_mode, path.field("volumeMode"), "must be Block or Filesystem");
    if let Some(class) = &spec.storage_class_name
        && !class.is_empty()
    {
        check_dns_subdomain(class, path.field("storageClassName"), invalid);
    }
    let has_size = spec.resources.requests.get("storage").is_some_and(|size| *size > Quantity::ZERO);
    invalid.require(has_size, path.field("resources.requests[storage]"), "must be greater than zero");
    if let Some(selector) = &spec.selector {
        check_label_selector(selector, path.field("selector"), invalid);
    }
}

fn check_access_modes(modes: &[Text], path: Path<'_>, invalid: &mut Invalid) {
    invalid.require(!modes.is_empty(), path, "is required");
    for (path, mode) in path.each(modes) {
        invalid.require(ACCESS_MODES.contains(&mode.as_str()), path, format_args!("must be one of {ACCESS_MODES:?}"));
    }

    let is_once_pod = |mode: &Text| mode == "ReadWriteOncePod";
    if modes.iter().any(is_once_pod) && !modes.iter().all(is_once_pod) {
        invalid.add(path, "ReadWriteOncePod cannot be combined with another mode");
    }
}

fn check_length<T>(items: &[T], limit: usize, path: Path<'_>, invalid: &mut Invalid) {
    invalid.require(items.len() <= limit, path, format_args!("must have at most {limit} entries"));
}

fn check_device_claim(claim: &DeviceClaim, path: Path<'_>, invalid: &mut Invalid) {
    check_length(&claim.requests, MAX_REQUESTS, path.field("requests"), invalid);
    check_length(&claim.constraints, MAX_CONSTRAINTS, path.field("constraints"), invalid);

    let mut request_names = HashSet::default();
    for (path, request) in path.field("requests").each(&claim.requests).take(MAX_REQUESTS) {
        check_unique_name(&request.name, &mut request_names, path, invalid);
        let has_one_form = request.exactly.is_some() == request.first_available.is_empty();
        invalid.require(has_one_form, path, "needs exactly one of exactly and firstAvailable");
        check_length(&request.first_available, MAX_SUBREQUESTS, path.field("firstAvailable"), invalid);

        if let Some(exactly) = &request.exactly {
            check_device_request(exactly, path.field("exactly"), invalid);
        }
        for (path, subrequest) in path.field("firstAvailable").each(&request.first_available) {
            check_device_request(subrequest, path, invalid);
        }
    }

    for (path, constraint) in path.field("constraints").each(&claim.constraints) {
        let attribute = constraint.match_attribute.as_ref().or(constraint.distinct_attribute.as_ref());
        let is_qualified = attribute.is_some_and(|name| name.contains('/'));
        let is_distinct = constraint.match_attribute.is_none() && constraint.distinct_attribute.is_some();
        let field = if is_distinct { "distinctAttribute" } else { "matchAttribute" };
        invalid.require(is_qualified, path.field(field), "must be domain/name");

        for (path, reference) in path.field("requests").each(&constraint.requests) {
            // A reference is `request` or `request/subrequest`.
            let request = reference.split('/').next().unwrap_or_default();
            invalid.require(request_names.contains(request), path, "is not a request of this claim");
        }
    }
}

/// Checks a request's `exactly`, or one entry of its `firstAvailable`.
fn check_device_request(request: &DeviceAsk, path: Path<'_>, invalid: &mut Invalid) {
    check_dns_subdomain(&request.device_class_name, path.field("deviceClassName"), invalid);
    let count_path = path.field("count");
    match request.allocation_mode {
        // A count of 0 is one that was left out, and means 1.
        AllocationMode::ExactCount => invalid.require(request.count >= 0, count_path, "must be greater than zero"),
        AllocationMode::All => invalid.require(request.count == 0, count_path, "cannot be set with allocationMode All"),
    }
    check_device_selectors(&request.selectors, path, invalid);

    check_length(&request.tolerations, MAX_TOLERATIONS, path.field("tolerations"), invalid);
    for (path, toleration) in path.field("tolerations").each(&request.tolerations).take(MAX_TOLERATIONS) {
        check_device_toleration(toleration, path, invalid);
    }
    let has_negative_amount = request.capacity.requests.iter().any(|(_, amount)| *amount < Quantity::ZERO);
    invalid.require(!has_negative_amount, path.field("capacity.requests"), "must not have a negative amount");
}

fn check_device_toleration(toleration: &DeviceToleration, path: Path<'_>, invalid: &mut Invalid) {
    let DeviceToleration { key, operator, value, effect } = toleration;
    invalid.require(key.is_empty() || names::is_qualified_name(key), path.field("key"), "is not a taint's key");
    match operator {
        TolerationOperator::Exists => {
            invalid.require(value.is_empty(), path.field("value"), "must be empty with Exists")
        }
        TolerationOperator::Equal => {
            invalid.require(names::is_label_value(value), path.field("value"), "is not a taint's value")
        }
        TolerationOperator::Gt | TolerationOperator::Lt => {
            invalid.add(path.field("operator"), "must be Equal or Exists")
        }
    }
    let is_known_effect = matches!(effect.as_str(), "" | "None" | "NoSchedule" | "NoExecute");
    invalid.require(is_known_effect, path.field("effect"), "must be NoSchedule, NoExecute or None");
}

fn check_device_selectors(selectors: &[DeviceSelector], parent_path: Path<'_>, invalid: &mut Invalid) {
    let path = parent_path.field("selectors");
    check_length(selectors, MAX_SELECTORS, path, invalid);
    for (path, selector) in path.each(selectors) {
        if !(1..=MAX_EXPRESSION_BYTES).contains(&selector.cel.expression.len()) {
            invalid.add(path.field("cel.expression"), format_args!("must have 1 to {MAX_EXPRESSION_BYTES} bytes"));
        }
    }
}

//! Volumes and device claims, in a pod and as objects beside it.

use super::{Invalid, Path, label_selector, object_name, unique_name};
use crate::model::{
    AllocationMode, DeviceAsk, DeviceClaim, DeviceSelector, Disk, Object, Pod, Quantity, VolumeClaimSpec,
};

const ACCESS_MODES: [&str; 4] = ["ReadWriteOnce", "ReadOnlyMany", "ReadWriteMany", "ReadWriteOncePod"];
const MAX_REQUESTS: usize = 32;
const MAX_OPTIONS: usize = 8;
const MAX_SELECTORS: usize = 32;
const MAX_EXPRESSION_BYTES: usize = 10 * 1024;

pub fn of_pod(Pod { metadata, spec, .. }: &Pod, at: Path<'_>, invalid: &mut Invalid) {
    let mut names = Vec::new();
    let ephemeral = spec.volumes.iter().filter(|volume| volume.ephemeral.is_some());
    let own_claims: Vec<_> = ephemeral.filter_map(|volume| volume.claim_name(&metadata.name)).collect();
    for (at, volume) in at.field("volumes").each(&spec.volumes) {
        unique_name(&volume.name, &mut names, at, invalid);
        if let Some(source) = &volume.persistent_volume_claim {
            let field = at.field("persistentVolumeClaim.claimName");
            invalid.require(!source.claim_name.is_empty(), field, "is required");
            invalid.require(
                !own_claims.contains(&source.claim_name),
                field,
                "is the claim of one of the pod's ephemeral volumes",
            );
        }
        let disks = [&volume.gce_persistent_disk, &volume.aws_elastic_block_store, &volume.iscsi, &volume.rbd];
        let is_named = |it: &Disk| [&it.pd_name, &it.volume_id, &it.iqn, &it.image].iter().any(|name| !name.is_empty());
        invalid.require(disks.into_iter().flatten().all(is_named), at, "must say which disk it is");
        let template = at.field("ephemeral.volumeClaimTemplate");
        match volume.ephemeral.as_ref().map(|source| &source.volume_claim_template) {
            Some(Some(claim)) => volume_claim(&claim.spec, template.field("spec"), invalid),
            Some(None) => invalid.add(template, "is required"),
            None => {}
        }
    }
    names.clear();
    for (at, claim) in at.field("resourceClaims").each(&spec.resource_claims) {
        unique_name(&claim.name, &mut names, at, invalid);
        match (&claim.resource_claim_name, &claim.resource_claim_template_name) {
            (Some(name), None) => object_name(name, at.field("resourceClaimName"), invalid),
            (None, Some(name)) => object_name(name, at.field("resourceClaimTemplateName"), invalid),
            _ => invalid.add(at, "needs exactly one of resourceClaimName and resourceClaimTemplateName"),
        }
    }
}

/// Checks an object that comes in the same manifest as the workload.
pub fn companion(object: &Object) -> Result<(), Invalid> {
    let (mut found, place) = (Invalid::default(), format!("{} {}: spec", object.kind(), object.key().name));
    let (invalid, at) = (&mut found, Path::ROOT.field(&place));
    match object {
        Object::PersistentVolumeClaim(claim) => volume_claim(&claim.spec, at, invalid),
        Object::ResourceClaim(claim) => device_claim(&claim.spec.devices, at.field("devices"), invalid),
        Object::ResourceClaimTemplate(it) => device_claim(&it.spec.spec.devices, at.field("spec.devices"), invalid),
        Object::DeviceClass(class) => selectors(&class.spec.selectors, at, invalid),
        _ => {}
    }
    found.into_result()
}

fn volume_claim(spec: &VolumeClaimSpec, at: Path<'_>, invalid: &mut Invalid) {
    let (modes, field) = (&spec.access_modes, at.field("accessModes"));
    invalid.require(!modes.is_empty(), field, "is required");
    for (at, mode) in field.each(modes) {
        invalid.require(ACCESS_MODES.contains(&mode.as_str()), at, format_args!("must be one of {ACCESS_MODES:?}"));
    }
    let is_mixed =
        modes.iter().any(|mode| mode == "ReadWriteOncePod") && modes.iter().any(|mode| mode != "ReadWriteOncePod");
    invalid.require(!is_mixed, field, "ReadWriteOncePod cannot be combined with another mode");
    let is_known_mode = spec.volume_mode.as_ref().is_none_or(|mode| mode == "Block" || mode == "Filesystem");
    invalid.require(is_known_mode, at.field("volumeMode"), "must be Block or Filesystem");
    if let Some(class) = spec.storage_class_name.as_ref().filter(|class| !class.is_empty()) {
        object_name(class, at.field("storageClassName"), invalid);
    }
    let has_size = spec.resources.requests.get("storage").is_some_and(|size| *size > Quantity::ZERO);
    invalid.require(has_size, at.field("resources.requests[storage]"), "must be greater than zero");
    if let Some(selector) = &spec.selector {
        label_selector(selector, at.field("selector"), invalid);
    }
}

fn at_most<T>(limit: usize, items: &[T], at: Path<'_>, invalid: &mut Invalid) {
    invalid.require(items.len() <= limit, at, format_args!("must have at most {limit} entries"));
}

fn device_claim(claim: &DeviceClaim, at: Path<'_>, invalid: &mut Invalid) {
    at_most(MAX_REQUESTS, &claim.requests, at.field("requests"), invalid);
    at_most(MAX_REQUESTS, &claim.constraints, at.field("constraints"), invalid);
    let mut names = Vec::new();
    for (at, request) in at.field("requests").each(&claim.requests[..claim.requests.len().min(MAX_REQUESTS)]) {
        unique_name(&request.name, &mut names, at, invalid);
        let is_one_form = request.exactly.is_some() == request.first_available.is_empty();
        invalid.require(is_one_form, at, "needs exactly one of exactly and firstAvailable");
        at_most(MAX_OPTIONS, &request.first_available, at.field("firstAvailable"), invalid);
        if let Some(it) = &request.exactly {
            ask(it, at.field("exactly"), invalid);
        }
        for (at, option) in at.field("firstAvailable").each(&request.first_available) {
            ask(option, at, invalid);
        }
    }
    for (at, constraint) in at.field("constraints").each(&claim.constraints) {
        let attribute = constraint.match_attribute.as_ref().or(constraint.distinct_attribute.as_ref());
        invalid.require(
            attribute.is_some_and(|name| name.contains('/')),
            at.field("matchAttribute"),
            "must be domain/name",
        );
        for (at, name) in at.field("requests").each(&constraint.requests) {
            let request = name.split('/').next().unwrap_or_default();
            invalid.require(names.iter().any(|known| *known == request), at, "is not a request of this claim");
        }
    }
}

fn ask(ask: &DeviceAsk, at: Path<'_>, invalid: &mut Invalid) {
    object_name(&ask.device_class_name, at.field("deviceClassName"), invalid);
    match ask.allocation_mode {
        AllocationMode::ExactCount => invalid.require(ask.count >= 0, at.field("count"), "must be greater than zero"),
        AllocationMode::All => {
            invalid.require(ask.count == 0, at.field("count"), "cannot be set with allocationMode All")
        }
    }
    selectors(&ask.selectors, at, invalid);
}

fn selectors(selectors: &[DeviceSelector], at: Path<'_>, invalid: &mut Invalid) {
    at_most(MAX_SELECTORS, selectors, at.field("selectors"), invalid);
    for (at, selector) in at.field("selectors").each(selectors) {
        let is_within = (1..=MAX_EXPRESSION_BYTES).contains(&selector.cel.expression.len());
        invalid.require(
            is_within,
            at.field("cel.expression"),
            format_args!("must have 1 to {MAX_EXPRESSION_BYTES} bytes"),
        );
    }
}

//! Drops the fields of a new pod whose feature gate is off, as the API server does before it validates the pod.

use super::invalid::Path;
use crate::model::{Behaviour, Features, Gate, PodSpec, Resources, Warning, WarningKind};

/// Returns a warning for each dropped field that would have decided where the pod can run.
pub fn drop_disabled(spec: &mut PodSpec, spec_path: Path<'_>, features: Features) -> Vec<Warning> {
    let mut warnings = Vec::new();

    if !features.is_on(Gate::PodLevelResources) && spec.resources != Resources::default() {
        spec.resources = Resources::default();
        warnings.push(dropped(spec_path.field("resources"), Gate::PodLevelResources, features));
    }

    if !features.is_on(Gate::DynamicResourceAllocation) {
        if !std::mem::take(&mut spec.resource_claims).is_empty() {
            warnings.push(dropped(spec_path.field("resourceClaims"), Gate::DynamicResourceAllocation, features));
        }
        for container in spec.all_containers_mut() {
            container.resources.claims.clear();
        }
    }

    if !features.is_on(Gate::UserNamespacesSupport) {
        spec.host_users = None;
    }
    if !features.is_on(Gate::GenericWorkload) {
        if spec.scheduling_group.take().is_some() {
            warnings.push(dropped(spec_path.field("schedulingGroup"), Gate::GenericWorkload, features));
        }
        if spec.workload_ref.take().is_some() {
            warnings.push(dropped(spec_path.field("workloadRef"), Gate::GenericWorkload, features));
        }
    } else if features.has(Behaviour::PodGroupsReplaceWorkloadRef) && spec.workload_ref.take().is_some() {
        let path = spec_path.field("workloadRef");
        let message = format!("{path} has no effect in {}: name a PodGroup in schedulingGroup", features.version());
        warnings.push(Warning::new(WarningKind::UnknownField, message).at(path.to_string()));
    }

    if !features.is_on(Gate::ImageVolume) {
        for volume in &mut spec.volumes {
            volume.image = None;
        }
    }

    if !features.is_on(Gate::ContainerRestartRules) && features.has(Behaviour::DisabledRestartPolicyIsDropped) {
        let ordinary_init = spec.init_containers.iter_mut().filter(|container| !container.is_sidecar());
        for container in ordinary_init.chain(&mut spec.containers) {
            container.restart_policy = None;
        }
    }
    for container in spec.all_containers_mut() {
        if !features.is_on(Gate::ContainerRestartRules) {
            container.restart_policy_rules.clear();
        }
        if !features.is_on(Gate::VolumeBindMountOptions) {
            container.volume_mounts.clear();
        }
    }
    warnings
}

#[cold]
fn dropped(path: Path<'_>, gate: Gate, features: Features) -> Warning {
    let message = format!(
        "{path} has no effect: the API server drops it, since the feature gate {gate} is off in this cluster of {}. \
         If the gate is on, run with --feature-gates {gate}=true",
        features.version()
    );
    Warning::new(WarningKind::UnknownField, message).at(path.to_string())
}

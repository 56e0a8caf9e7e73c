//! What the API server's admission plugins do to a new pod, in their order: LimitRanger, Priority,
//! DefaultTolerationSeconds, ExtendedResourceToleration and RuntimeClass. DefaultStorageClass does the same for claims.

use std::cmp::Reverse;
use std::sync::Arc;

use super::invalid::Path;
use super::{Invalid, PodSet, defaults, gated_fields, limit_range, validate};
use crate::model::{
    Catalog, Coverage, Effect, Features, Gate, Kind, LimitRange, Object, Operator, PersistentVolume,
    PersistentVolumeClaim, Phase, Pod, PodSpec, PreemptionPolicy, PriorityClass, ResourceList, RuntimeClass,
    StorageClass, Stored, Toleration, Warning, names,
};

/// The PriorityClasses that every cluster has, even if a dump leaves them out.
const BUILT_IN_PRIORITIES: [(&str, i32); 2] =
    [("system-cluster-critical", 2_000_000_000), ("system-node-critical", 2_000_001_000)];

/// The admission chain of one cluster.
pub struct Admission<'a> {
    pub catalog: &'a Catalog,
    /// Whether the API server runs ExtendedResourceToleration. It runs the other plugins by default.
    pub tolerates_extended_resources: bool,
    pub features: Features,
    /// Admission adds the kinds that the outcome depends on, so that the caller can warn if the source lacks one.
    pub consulted: &'a mut Vec<Kind>,
    /// It also adds a warning for each field that it drops and that matters.
    pub warnings: &'a mut Vec<Warning>,
}

impl Admission<'_> {
    /// Turns a pod of the set into what the scheduler would receive, or refuses it as the API server would.
    pub fn admit(&mut self, pod: &mut Pod, set: &PodSet) -> Result<(), Invalid> {
        if set.passed_api_admission {
            defaults::pod_level_requests_for_limits(&mut pod.spec);
            return Ok(());
        }
        let pod_path = set.path();
        let spec_path = pod_path.field("spec");
        let limit_ranges: Vec<&Arc<LimitRange>> = self.catalog.in_namespace(&pod.metadata.namespace).collect();

        let defaults_late = self.features.is_on(Gate::PodLevelResourcesFixDefaulting);
        if !defaults_late {
            defaults::pod_level_requests_for_limits(&mut pod.spec);
        }

        // Mutating admission.
        for range in &limit_ranges {
            limit_range::apply_defaults(range, &mut pod.spec);
        }
        self.resolve_priority(&mut pod.spec, spec_path)?;
        add_default_tolerations(&mut pod.spec);
        if self.tolerates_extended_resources {
            Self::tolerate_extended_resources(&mut pod.spec);
        }
        self.apply_runtime_class(&mut pod.spec, spec_path)?;

        // The API server's own preparation and validation.
        self.warnings.extend(gated_fields::drop_disabled(&mut pod.spec, spec_path, self.features));
        if defaults_late {
            defaults::pod_level_requests_and_limits(&mut pod.spec);
        }
        merge_label_keys(pod, self.features);
        validate::pod(pod, pod_path, self.features).map_err(|invalid| naming_defaults(invalid, pod, &limit_ranges))?;

        // Validating admission.
        limit_ranges.iter().try_for_each(|range| limit_range::enforce(range, &pod.spec, spec_path))
    }

    /// Refuses the set's pod only for what is wrong in itself, whatever objects a cluster has.
    pub fn check_alone(set: &PodSet, features: Features) -> Result<(), Invalid> {
        if set.passed_api_admission {
            return Ok(());
        }
        let mut pod = set.pod.clone();
        gated_fields::drop_disabled(&mut pod.spec, set.path().field("spec"), features);
        defaults::pod_level_requests_for_limits(&mut pod.spec);
        merge_label_keys(&mut pod, features);
        validate::pod(&pod, set.path(), features)
    }

    /// The priority that admission would give a pod of this spec, or 0 if it would refuse it.
    pub fn priority_of(spec: &PodSpec, catalog: &Catalog) -> i32 {
        let name = &spec.priority_class_name;
        let built_in = BUILT_IN_PRIORITIES.iter().find(|(built_in, _)| built_in == name).map(|&(_, value)| value);
        let class = if name.is_empty() { default_class(catalog) } else { catalog.named::<PriorityClass>(name) };
        spec.priority.or(built_in).or(class.map(|class| class.value)).unwrap_or(0)
    }

    /// The ExtendedResourceToleration plugin: the pod tolerates a taint named after each extended resource it requests.
    pub fn tolerate_extended_resources(spec: &mut PodSpec) {
        let requests = spec.container_requests();
        let extended = requests.keys().filter(|name| names::is_extended(name));
        spec.tolerations.extend(extended.map(|name| Toleration::of_key(name, Effect::NoSchedule)));
    }

    /// Returns the object as the API server would store it. Returns `None` for a claim or volume that exists already,
    /// since applying it again leaves it bound.
    pub fn create(catalog: &Catalog, object: Object) -> Option<Object> {
        let can_be_bound =
            matches!(object, Object::PersistentVolumeClaim(_) | Object::PersistentVolume(_) | Object::ResourceClaim(_));
        if can_be_bound && catalog.object(object.kind(), &object.key()).is_some() {
            return None;
        }

        Some(match object {
            Object::PersistentVolumeClaim(claim) => with_default_class(catalog, Arc::unwrap_or_clone(claim)).into(),
            Object::PersistentVolume(volume) => {
                // The volume controller marks a new volume as available at once.
                PersistentVolume { status: Phase { phase: "Available".into() }, ..Arc::unwrap_or_clone(volume) }.into()
            }
            other => other,
        })
    }

    /// Finds the PriorityClass or RuntimeClass that a pod names, and refuses the pod if there is none. Returns `None`
    /// if the source may not read the kind: then nothing can be said, and a warning says so.
    fn find_class<T: Stored>(&mut self, name: &str, path: Path<'_>) -> Result<Option<Arc<T>>, Invalid> {
        let kind = T::KIND;
        self.consulted.push(kind);
        if let Some(class) = self.catalog.named::<T>(name) {
            return Ok(Some(class.clone()));
        }

        let hint = match self.catalog.coverage(kind) {
            Coverage::Denied => return Ok(None),
            Coverage::Supplied => String::new(),
            Coverage::Unknown => {
                format!("; the source has no {kind} at all, so add {} to the dump", kind.info().plural)
            }
        };
        Err(Invalid::new(path, format_args!("no {kind} named {name:?} was found{hint}")))
    }

    /// The Priority plugin: sets `priority` and `preemptionPolicy` from the pod's class, or from the default class.
    fn resolve_priority(&mut self, spec: &mut PodSpec, path: Path<'_>) -> Result<(), Invalid> {
        let name = &spec.priority_class_name;
        let resolved = if name.is_empty() {
            let Some(class) = default_class(self.catalog) else { return resolve_to(Priority::of_value(0), spec, path) };
            spec.priority_class_name = class.metadata.name.clone();
            Priority::of_class(class)
        } else if let Some(&(_, value)) = BUILT_IN_PRIORITIES.iter().find(|(built_in, _)| built_in == name) {
            Priority::of_value(value)
        } else if let Some(class) = self.find_class::<PriorityClass>(name, path.field("priorityClassName"))? {
            Priority::of_class(&class)
        } else {
            return Ok(());
        };
        resolve_to(resolved, spec, path)
    }

    /// The RuntimeClass plugin: gives the pod its class's overhead, node selector and tolerations.
    fn apply_runtime_class(&mut self, spec: &mut PodSpec, path: Path<'_>) -> Result<(), Invalid> {
        let Some(name) = &spec.runtime_class_name else {
            return set_overhead(spec, ResourceList::new(), path);
        };
        let Some(class) = self.find_class::<RuntimeClass>(name, path.field("runtimeClassName"))? else {
            return Ok(());
        };

        let overhead = class.overhead.as_ref().map(|overhead| overhead.pod_fixed.clone());
        set_overhead(spec, overhead.unwrap_or_default(), path)?;

        for (key, required) in class.scheduling.node_selector.iter() {
            if spec.node_selector.get(key).is_some_and(|own| own != required) {
                let name = &class.metadata.name;
                let message = format_args!("conflicts with RuntimeClass {name}, which requires {required:?}");
                return Err(Invalid::new(path.field("nodeSelector").entry(key), message));
            }
        }
        spec.node_selector.fill_from(&class.scheduling.node_selector);
        spec.tolerations.extend_from_slice(&class.scheduling.tolerations);
        Ok(())
    }
}

/// Says which LimitRange a container has its limit from, if that is below its request. The API server does not.
fn naming_defaults(invalid: Invalid, pod: &Pod, limit_ranges: &[&Arc<LimitRange>]) -> Invalid {
    match limit_ranges.iter().find_map(|range| limit_range::default_below_request(range, &pod.spec)) {
        Some(remark) => invalid.followed_by(&remark),
        None => invalid,
    }
}

/// If several classes claim to be the default, the lowest is.
fn default_class(catalog: &Catalog) -> Option<&Arc<PriorityClass>> {
    catalog.all::<PriorityClass>().filter(|class| class.global_default).min_by_key(|class| class.value)
}

/// What a PriorityClass gives a pod.
struct Priority {
    value: i32,
    policy: PreemptionPolicy,
}

impl Priority {
    fn of_value(value: i32) -> Self {
        Self { value, policy: PreemptionPolicy::PreemptLowerPriority }
    }

    fn of_class(class: &PriorityClass) -> Self {
        Self { value: class.value, policy: class.preemption_policy.unwrap_or(PreemptionPolicy::PreemptLowerPriority) }
    }
}

/// A pod may state its priority and its policy itself, but only with the values that it would get anyway.
fn resolve_to(resolved: Priority, spec: &mut PodSpec, path: Path<'_>) -> Result<(), Invalid> {
    let value = *spec.priority.get_or_insert(resolved.value);
    let policy = *spec.preemption_policy.get_or_insert(resolved.policy);
    let message = "comes from the PriorityClass: leave it out, and set priorityClassName";
    let mut invalid = Invalid::default();
    invalid.require(value == resolved.value, path.field("priority"), message);
    invalid.require(policy == resolved.policy, path.field("preemptionPolicy"), message);
    invalid.into_result()
}

/// A pod may state its overhead itself, but only as its RuntimeClass does.
fn set_overhead(spec: &mut PodSpec, overhead: ResourceList, path: Path<'_>) -> Result<(), Invalid> {
    if !spec.overhead.is_empty() && spec.overhead != overhead {
        return Err(Invalid::new(path.field("overhead"), "comes from the RuntimeClass: leave it out"));
    }
    spec.overhead = overhead;
    Ok(())
}

/// The DefaultStorageClass plugin. If several classes claim to be the default, the newest is.
fn with_default_class(catalog: &Catalog, mut claim: PersistentVolumeClaim) -> PersistentVolumeClaim {
    if claim.spec.storage_class_name.is_none() {
        let defaults = catalog
            .all::<StorageClass>()
            .filter(|class| class.metadata.annotation(names::DEFAULT_STORAGE_CLASS).is_some_and(|flag| flag == "true"));
        let newest = defaults.min_by_key(|class| Reverse(class.metadata.creation_timestamp));
        claim.spec.storage_class_name = newest.map(|class| class.metadata.name.clone());
    }
    claim
}

/// The DefaultTolerationSeconds plugin: a pod stays for five minutes on a node that is not ready or unreachable.
fn add_default_tolerations(spec: &mut PodSpec) {
    for key in [names::NOT_READY, names::UNREACHABLE] {
        // The plugin looks at key and effect only, so a toleration with the wrong value also suppresses the default.
        let has_own = spec.tolerations.iter().any(|toleration| {
            (toleration.key == key || toleration.key.is_empty())
                && matches!(toleration.effect, Effect::NoExecute | Effect::Any)
        });
        if !has_own {
            let toleration_seconds = Some(Toleration::DEFAULT_SECONDS);
            spec.tolerations.push(Toleration { toleration_seconds, ..Toleration::of_key(key, Effect::NoExecute) });
        }
    }
}

/// Writes `matchLabelKeys` and `mismatchLabelKeys` into the label selectors, with the pod's own values.
fn merge_label_keys(pod: &mut Pod, features: Features) {
    let labels = &pod.metadata.labels;
    for term in pod.spec.affinity.pod_terms_mut() {
        if let Some(selector) = &mut term.label_selector {
            selector.require_values_of(labels, &term.match_label_keys, Operator::In);
            selector.require_values_of(labels, &term.mismatch_label_keys, Operator::NotIn);
        }
    }
    // Without the gate, it is the scheduler that merges a spread constraint's keys.
    if !features.is_on(Gate::MatchLabelKeysInPodTopologySpreadSelectorMerge) {
        return;
    }
    for constraint in &mut pod.spec.topology_spread_constraints {
        if let Some(selector) = &mut constraint.label_selector {
            selector.require_values_of(labels, &constraint.match_label_keys, Operator::In);
        }
    }
}

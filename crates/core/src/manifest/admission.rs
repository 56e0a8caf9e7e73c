//! What the API server's default admission plugins do to a new pod, in their order.

use std::sync::Arc;

use super::invalid::Path;
use super::{Invalid, PodSet, limit_range, validate};
use crate::model::{
    Catalog, Container, Coverage, Effect, Kind, LimitRange, Object, Operator, PersistentVolume, PersistentVolumeClaim,
    Phase, Pod, PodSpec, PreemptionPolicy, PriorityClass, RuntimeClass, Settings, StorageClass, Stored, Toleration,
    Version, names,
};

const BUILT_IN_PRIORITIES: [(&str, i32); 2] =
    [("system-cluster-critical", 2_000_000_000), ("system-node-critical", 2_000_001_000)];
const DEFAULT_TOLERATION_SECONDS: i64 = 300;

pub struct Admission<'a> {
    pub catalog: &'a Catalog,
    pub settings: &'a Settings,
    pub version: Version,
    /// Collects the kinds that the outcome depends on.
    pub consulted: &'a mut Vec<Kind>,
}

impl Admission<'_> {
    /// Makes a pod of the set what the scheduler would receive.
    pub fn admit(&mut self, pod: &mut Pod, set: &PodSet) -> Result<(), Invalid> {
        if set.is_admitted {
            return Ok(());
        }
        let root = set.path();
        let at = root.field("spec");
        let ranges: Vec<&Arc<LimitRange>> = self.catalog.in_namespace(&pod.metadata.namespace).collect();
        let lacks_request = |container: &Container| {
            [names::CPU, names::MEMORY].iter().any(|name| !container.resources.requests.contains(name))
        };
        if pod.spec.all_containers().any(lacks_request) {
            self.consulted.push(Kind::LimitRange);
        }
        ranges.iter().for_each(|range| limit_range::fill(range, &mut pod.spec));
        self.resolve_priority(&mut pod.spec, at)?;
        add_default_tolerations(&mut pod.spec);
        if self.settings.extended_resource_toleration {
            Self::tolerate_extended_resources(&mut pod.spec);
        }
        self.apply_runtime_class(&mut pod.spec, at)?;
        merge_label_keys(pod);
        validate::pod(pod, root, self.version)?;
        ranges.iter().try_for_each(|range| limit_range::enforce(range, &pod.spec, at))
    }

    pub fn tolerate_extended_resources(spec: &mut PodSpec) {
        let requests = spec.container_requests();
        let extended = requests.keys().filter(|name| names::is_extended(name));
        spec.tolerations.extend(extended.map(|name| Toleration::of_key(name, Effect::NoSchedule)));
    }

    /// The object as it would be stored. `None` for a claim or volume that exists: applying it again leaves it bound.
    pub fn create(catalog: &Catalog, object: Object) -> Option<Object> {
        let holds_state =
            matches!(object, Object::PersistentVolumeClaim(_) | Object::PersistentVolume(_) | Object::ResourceClaim(_));
        if holds_state && catalog.object(object.kind(), &object.key()).is_some() {
            return None;
        }
        Some(match object {
            Object::PersistentVolumeClaim(claim) => with_default_class(catalog, Arc::unwrap_or_clone(claim)).into(),
            Object::PersistentVolume(volume) => {
                // The volume controller marks it so at once.
                PersistentVolume { status: Phase { phase: "Available".into() }, ..Arc::unwrap_or_clone(volume) }.into()
            }
            other => other,
        })
    }

    /// `None` when the source may not read the kind: then nothing can be said, and a warning says so.
    fn class<T: Stored>(&mut self, name: &str, field: Path<'_>) -> Result<Option<Arc<T>>, Invalid> {
        let (kind, plural) = (T::KIND, T::KIND.info().plural);
        self.consulted.push(kind);
        let hint = match (self.catalog.named::<T>(name), self.catalog.coverage(kind)) {
            (Some(class), _) => return Ok(Some(class.clone())),
            (None, Coverage::Denied) => return Ok(None),
            (None, Coverage::Supplied) => String::new(),
            (None, Coverage::Unknown) => format!("; the source has no {kind} at all, so add {plural} to the dump"),
        };
        Err(Invalid::new(field, format_args!("no {kind} named {name:?} was found{hint}")))
    }

    fn resolve_priority(&mut self, spec: &mut PodSpec, at: Path<'_>) -> Result<(), Invalid> {
        let name = &spec.priority_class_name;
        let of_class = |class: &PriorityClass| (class.value, class.preemption_policy);
        let (priority, policy) = if name.is_empty() {
            let defaults = self.catalog.all::<PriorityClass>().filter(|class| class.global_default);
            defaults.min_by_key(|class| class.value).map_or((0, None), |class| of_class(class))
        } else if let Some(&(_, value)) = BUILT_IN_PRIORITIES.iter().find(|(built_in, _)| built_in == name) {
            (value, None)
        } else {
            let Some(class) = self.class::<PriorityClass>(name, at.field("priorityClassName"))? else { return Ok(()) };
            of_class(&class)
        };
        let policy = policy.unwrap_or(PreemptionPolicy::PreemptLowerPriority);
        let mut invalid = Invalid::default();
        let set_by_class = "comes from the PriorityClass: leave it out, and set priorityClassName";
        invalid.require(*spec.priority.get_or_insert(priority) == priority, at.field("priority"), set_by_class);
        invalid.require(
            *spec.preemption_policy.get_or_insert(policy) == policy,
            at.field("preemptionPolicy"),
            set_by_class,
        );
        invalid.into_result()
    }

    fn apply_runtime_class(&mut self, spec: &mut PodSpec, at: Path<'_>) -> Result<(), Invalid> {
        let class = match &spec.runtime_class_name {
            None => None,
            Some(name) => match self.class::<RuntimeClass>(name, at.field("runtimeClassName"))? {
                None => return Ok(()),
                class => class,
            },
        };
        let overhead = class.as_ref().and_then(|class| class.overhead.as_ref());
        let overhead = overhead.map(|overhead| overhead.pod_fixed.clone()).unwrap_or_default();
        if !spec.overhead.is_empty() && spec.overhead != overhead {
            return Err(Invalid::new(at.field("overhead"), "comes from the RuntimeClass: leave it out"));
        }
        spec.overhead = overhead;
        let Some(class) = class else { return Ok(()) };
        for (key, value) in class.scheduling.node_selector.iter() {
            if spec.node_selector.or_insert(key, value.clone()) != value {
                let message = format!("conflicts with RuntimeClass {}, which requires {value:?}", class.metadata.name);
                return Err(Invalid::new(at.field("nodeSelector").entry(key), message));
            }
        }
        spec.tolerations.extend_from_slice(&class.scheduling.tolerations);
        Ok(())
    }
}

fn with_default_class(catalog: &Catalog, mut claim: PersistentVolumeClaim) -> PersistentVolumeClaim {
    if claim.spec.storage_class_name.is_none() {
        let is_default = |class: &&Arc<StorageClass>| {
            class.metadata.annotation(names::DEFAULT_STORAGE_CLASS).is_some_and(|it| it == "true")
        };
        let newest =
            catalog.all().filter(is_default).min_by_key(|class| std::cmp::Reverse(class.metadata.creation_timestamp));
        claim.spec.storage_class_name = newest.map(|class| class.metadata.name.clone());
    }
    claim
}

fn add_default_tolerations(spec: &mut PodSpec) {
    for key in [names::NOT_READY, names::UNREACHABLE] {
        // The plugin looks at key and effect only, so a toleration with the wrong value also suppresses the default.
        let covers = |it: &Toleration| {
            (it.key == key || it.key.is_empty()) && matches!(it.effect, Effect::NoExecute | Effect::Any)
        };
        if !spec.tolerations.iter().any(covers) {
            let toleration_seconds = Some(DEFAULT_TOLERATION_SECONDS);
            spec.tolerations.push(Toleration { toleration_seconds, ..Toleration::of_key(key, Effect::NoExecute) });
        }
    }
}

fn merge_label_keys(pod: &mut Pod) {
    let labels = &pod.metadata.labels;
    for term in pod.spec.affinity.pod_terms_mut() {
        if let Some(selector) = &mut term.label_selector {
            selector.require_values_of(labels, &term.match_label_keys, Operator::In);
            selector.require_values_of(labels, &term.mismatch_label_keys, Operator::NotIn);
        }
    }
    for constraint in &mut pod.spec.topology_spread_constraints {
        if let Some(selector) = &mut constraint.label_selector {
            selector.require_values_of(labels, &constraint.match_label_keys, Operator::In);
        }
    }
}

//! What one object costs in a ResourceQuota, as the API server's quota evaluators count it.

use smol_str::format_smolstr;

use super::{ResourceQuota, ScopeRequirement};
use crate::model::{
    AllocationMode, ClaimSpec, DeviceAsk, Object, PersistentVolumeClaim, PodSpec, Quantity, ResourceList, Text,
    is_pod_level_resource, names,
};

const ONE: Quantity = Quantity::from_units(1);
/// A request for all devices of a class is charged as the most that a claim can be given.
const MOST_DEVICES_IN_A_CLAIM: i64 = 32;

/// The cost of one object, under each name by which a quota can limit it.
pub struct QuotaCharge<'a> {
    pub usage: ResourceList,
    subject: Subject<'a>,
}

/// What a quota's scopes are matched against.
enum Subject<'a> {
    Pod(&'a PodSpec),
    VolumeClaim(&'a PersistentVolumeClaim),
    Other,
}

impl<'a> QuotaCharge<'a> {
    /// `None` for an object other than a pod or a claim.
    pub fn of(object: &'a Object) -> Option<Self> {
        match object {
            Object::Pod(pod) => Some(Self::of_pod(pod.spec())),
            Object::PersistentVolumeClaim(claim) => Some(Self::of_volume_claim(claim)),
            Object::ResourceClaim(claim) => Some(Self::of_resource_claim(&claim.spec)),
            _ => None,
        }
    }

    pub fn of_pod(spec: &'a PodSpec) -> Self {
        let mut usage: ResourceList = [(names::PODS, ONE), ("count/pods", ONE)].into_iter().collect();
        let is_native = |name: &str| matches!(name, names::CPU | names::MEMORY | names::EPHEMERAL_STORAGE);

        let mut requests = with_pod_level(spec.container_requests(), &spec.resources.requests);
        requests.add(&spec.overhead);
        for (name, &quantity) in requests.iter() {
            if is_native(name) || names::is_hugepages(name) {
                usage.insert(name, quantity);
            }
            usage.insert(&format!("requests.{name}"), quantity);
        }

        let limits = with_pod_level(spec.container_limits(), &spec.resources.limits);
        for (name, &limit) in limits.iter().filter(|(name, _)| is_native(name)) {
            // Overhead is added only to a limit that is set.
            let overhead = spec.overhead.get(name).filter(|_| limit > Quantity::ZERO).copied().unwrap_or_default();
            usage.insert(&format!("limits.{name}"), limit + overhead);
        }
        Self { usage, subject: Subject::Pod(spec) }
    }

    pub fn of_volume_claim(claim: &'a PersistentVolumeClaim) -> Self {
        let mut usage = Self::of_object("persistentvolumeclaims").usage;
        for (name, quantity) in
            [("persistentvolumeclaims", ONE), ("requests.storage", Quantity::from_units(claim.size().units()))]
        {
            usage.insert(name, quantity);
            if !claim.class_name().is_empty() {
                usage.insert(&format!("{}.storageclass.storage.k8s.io/{name}", claim.class_name()), quantity);
            }
        }
        Self { usage, subject: Subject::VolumeClaim(claim) }
    }

    pub fn of_resource_claim(spec: &ClaimSpec) -> Self {
        let mut charge = Self::of_object("resourceclaims.resource.k8s.io");
        for request in &spec.devices.requests {
            // Of alternatives, each class is charged for its largest.
            let mut most = ResourceList::new();
            for ask in request.exactly.iter().chain(&request.first_available) {
                most.raise_to(&devices_of(ask));
            }
            charge.usage.add(&most);
        }
        charge
    }

    /// An object that is only counted. `resource` is its kind's plural, with its group if it has one.
    pub fn of_object(resource: &str) -> Self {
        Self { usage: [(format_smolstr!("count/{resource}"), ONE)].into_iter().collect(), subject: Subject::Other }
    }

    /// Whether the object is within the quota's scopes.
    pub fn is_in_scope_of(&self, quota: &ResourceQuota) -> bool {
        quota.scopes().all(|scope| match self.subject {
            Subject::Pod(spec) => is_pod_in_scope(spec, &scope),
            Subject::VolumeClaim(claim) => {
                scope.scope_name == "VolumeAttributesClass" && scope.accepts(&claim.spec.volume_attributes_class_name)
            }
            Subject::Other => false,
        })
    }

    /// The spec, if the object is a pod.
    pub fn pod(&self) -> Option<&'a PodSpec> {
        if let Subject::Pod(spec) = self.subject { Some(spec) } else { None }
    }
}

fn with_pod_level(mut of_containers: ResourceList, of_pod: &ResourceList) -> ResourceList {
    for (name, &quantity) in of_pod.iter().filter(|(name, _)| is_pod_level_resource(name)) {
        of_containers.insert(name, quantity);
    }
    of_containers
}

fn devices_of(ask: &DeviceAsk) -> ResourceList {
    let count = if ask.allocation_mode == AllocationMode::All { MOST_DEVICES_IN_A_CLAIM } else { ask.count.max(1) };
    let name = format_smolstr!("{}.deviceclass.resource.k8s.io/devices", ask.device_class_name);
    [(name, Quantity::from_units(count))].into_iter().collect()
}

fn is_pod_in_scope(spec: &PodSpec, scope: &ScopeRequirement) -> bool {
    match scope.scope_name.as_str() {
        "Terminating" => spec.active_deadline_seconds.is_some(),
        "NotTerminating" => spec.active_deadline_seconds.is_none(),
        "BestEffort" => spec.is_best_effort(),
        "NotBestEffort" => !spec.is_best_effort(),
        "PriorityClass" => scope.accepts(&spec.priority_class_name),
        "CrossNamespacePodAffinity" => {
            spec.affinity.pod_terms().any(|(_, term)| !term.namespaces.is_empty() || term.namespace_selector.is_some())
        }
        _ => false,
    }
}

impl ScopeRequirement {
    /// Whether it selects an object of this class. The name is empty for an object that has none.
    fn accepts(&self, class: &Text) -> bool {
        match self.operator.as_str() {
            "In" => self.values.contains(class),
            "NotIn" => !self.values.contains(class),
            "DoesNotExist" => class.is_empty(),
            _ => !class.is_empty(),
        }
    }
}

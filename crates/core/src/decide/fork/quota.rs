//! The ResourceQuota admission plugin and the quota controller: charging a new object, and refunding a deleted one.

use std::fmt;
use std::sync::Arc;

use itertools::Itertools;

use super::Fork;
use crate::budget::{Budget, Exhausted};
use crate::model::{
    Container, Key, Kind, Object, PersistentVolumeClaim, PodSpec, Quantity, QuotaCharge, ResourceClaim, ResourceList,
    ResourceQuota, Text, names,
};

/// If a quota limits one of these, every container has to state it.
const MUST_BE_STATED: [&str; 6] = ["cpu", "limits.cpu", "limits.memory", "memory", "requests.cpu", "requests.memory"];
const STEPS_PER_CHARGE: usize = 200;

/// A quota's refusal of one object. It prints as the API server words it.
#[derive(Clone)]
pub struct QuotaRefusal {
    pub quota: Arc<ResourceQuota>,
    pub fault: QuotaFault,
}

#[derive(Clone)]
pub enum QuotaFault {
    /// Each resource that the quota limits, with the containers that do not state it.
    Unstated(Vec<(&'static str, Vec<Text>)>),
    Exceeded(Vec<Excess>),
}

/// One limit that the object would take the quota past.
#[derive(Clone)]
pub struct Excess {
    pub resource: Text,
    pub requested: Quantity,
    pub used: Quantity,
    pub hard: Quantity,
}

impl Fork {
    /// Adds the object's cost to each quota of the namespace that covers it or, if one refuses it, to none.
    pub fn charge(&mut self, namespace: &str, charge: &QuotaCharge<'_>) -> Result<(), QuotaRefusal> {
        let quotas = self.quotas_covering(namespace, charge);
        let refusal = |fault_in: &dyn Fn(&ResourceQuota) -> Option<QuotaFault>| {
            quotas.iter().find_map(|quota| Some(QuotaRefusal { fault: fault_in(quota)?, quota: quota.clone() }))
        };
        let for_unstated = refusal(&|quota| unstated(quota, charge.pod()?));
        if let Some(refusal) = for_unstated.or_else(|| refusal(&|quota| exceeded(quota, &charge.usage))) {
            return Err(refusal);
        }
        self.change_usage(quotas, &charge.usage, |used, cost| used + cost);
        Ok(())
    }

    pub(super) fn refund_quotas(&mut self, kind: Kind, key: &Key) {
        if self.snapshot.catalog.in_namespace::<ResourceQuota>(&key.namespace).next().is_none() {
            return;
        }
        let object = self.snapshot.catalog.object(kind, key).cloned();
        if let Some(charge) = object.as_ref().and_then(QuotaCharge::of) {
            let quotas = self.quotas_covering(&key.namespace, &charge);
            self.change_usage(quotas, &charge.usage, |used, cost| (used - cost).max(Quantity::ZERO));
        }
    }

    fn quotas_covering(&self, namespace: &str, charge: &QuotaCharge<'_>) -> Vec<Arc<ResourceQuota>> {
        let quotas = self.snapshot.catalog.in_namespace::<ResourceQuota>(namespace);
        quotas.filter(|quota| charge.is_in_scope_of(quota)).cloned().collect()
    }

    fn change_usage(
        &mut self,
        quotas: Vec<Arc<ResourceQuota>>,
        usage: &ResourceList,
        change: fn(Quantity, Quantity) -> Quantity,
    ) {
        for quota in quotas {
            let mut changed = ResourceQuota::clone(&quota);
            for (resource, &cost) in usage.iter() {
                if let Some(&used) = quota.status.used.get(resource) {
                    changed.status.used.insert(resource, change(used, cost));
                }
            }
            self.put(changed);
        }
    }

    /// A quota that is applied again keeps its usage. One that is new has none, whatever its manifest says.
    pub(super) fn with_known_usage(&self, object: Object) -> Object {
        let Object::ResourceQuota(applied) = &object else { return object };
        let existing = self.snapshot.catalog.get::<ResourceQuota>(&applied.metadata.namespace, &applied.metadata.name);
        let mut quota = ResourceQuota { status: Default::default(), ..ResourceQuota::clone(applied) };
        if let Some(existing) = existing.filter(|existing| existing.scopes().eq(applied.scopes())) {
            quota.status.used = existing.status.used.clone();
        }
        quota.into()
    }

    /// Counts the usage that the quotas of a namespace do not report yet, as the quota controller is about to.
    pub fn count_quota_usage(&mut self, namespace: &Text, budget: &Budget) -> Result<(), Exhausted> {
        let is_behind = |quota: &&Arc<ResourceQuota>| !quota.hard().keys().all(|name| quota.status.used.contains(name));
        let behind = self.snapshot.catalog.in_namespace::<ResourceQuota>(namespace).filter(is_behind).cloned();
        for quota in behind.collect_vec() {
            let usage = self.usage_under(&quota, budget)?;
            let mut counted = Arc::unwrap_or_clone(quota);
            for resource in counted.hard().keys().cloned().collect_vec() {
                counted.status.used.or_insert(&resource, usage.get(&resource).copied().unwrap_or_default());
            }
            self.put(counted);
        }
        Ok(())
    }

    fn usage_under(&self, quota: &ResourceQuota, budget: &Budget) -> Result<ResourceList, Exhausted> {
        let namespace = &quota.metadata.namespace;
        let catalog = &self.snapshot.catalog;
        let pods = self.snapshot.pods_in(namespace, budget)?.into_iter().map(|pod| QuotaCharge::of_pod(pod.spec()));
        let volume_claims =
            catalog.in_namespace::<PersistentVolumeClaim>(namespace).map(|claim| QuotaCharge::of_volume_claim(claim));
        let resource_claims =
            catalog.in_namespace::<ResourceClaim>(namespace).map(|claim| QuotaCharge::of_resource_claim(&claim.spec));
        let workloads = Kind::watched().filter(|kind| kind.is_workload()).flat_map(|kind| {
            catalog.objects_in(kind, namespace).map(move |_| QuotaCharge::of_object(&kind.info().resource()))
        });

        let mut usage = ResourceList::new();
        for charge in pods.chain(volume_claims).chain(resource_claims).chain(workloads) {
            budget.spend(STEPS_PER_CHARGE)?;
            if charge.is_in_scope_of(quota) {
                usage.add(&charge.usage);
            }
        }
        Ok(usage)
    }
}

fn unstated(quota: &ResourceQuota, pod: &PodSpec) -> Option<QuotaFault> {
    if pod.has_pod_level_resources() {
        return None;
    }
    let containers_without = |resource: &'static str| {
        let lacks_it = |container: &&Container| match resource.split_once('.') {
            Some(("limits", name)) => !container.resources.limits.contains(name),
            Some((_, name)) => !container.resources.requests.contains(name),
            None => !container.resources.requests.contains(resource),
        };
        let names =
            pod.all_containers().filter(lacks_it).map(|container| container.name.clone()).sorted().collect_vec();
        (!names.is_empty()).then_some((resource, names))
    };
    let limited = MUST_BE_STATED.into_iter().filter(|resource| quota.hard().contains(resource));
    let missing = limited.filter_map(containers_without).collect_vec();
    (!missing.is_empty()).then_some(QuotaFault::Unstated(missing))
}

fn exceeded(quota: &ResourceQuota, usage: &ResourceList) -> Option<QuotaFault> {
    let excess_of = |(resource, &requested): (&Text, &Quantity)| {
        let hard = *quota.hard().get(resource)?;
        let used = quota.status.used.get(resource).copied().unwrap_or_default();
        let is_exceeded = requested > Quantity::ZERO && used + requested > hard;
        is_exceeded.then(|| Excess { resource: resource.clone(), requested, used, hard })
    };
    let excesses = usage.iter().filter_map(excess_of).collect_vec();
    (!excesses.is_empty()).then_some(QuotaFault::Exceeded(excesses))
}

impl Excess {
    /// A quantity of this resource, as the API server prints it.
    pub fn print(&self, quantity: Quantity) -> String {
        let resource = self.resource.trim_start_matches("requests.").trim_start_matches("limits.");
        quantity.canonical(names::is_bytes(resource) || resource.ends_with("storage"))
    }
}

impl fmt::Display for QuotaRefusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = &self.quota.metadata.name;
        match &self.fault {
            QuotaFault::Unstated(missing) => {
                let each =
                    missing.iter().map(|(resource, containers)| format!("{resource} for: {}", containers.join(",")));
                write!(f, "failed quota: {name}: must specify {}", each.format("; "))
            }
            QuotaFault::Exceeded(excesses) => {
                let list = |quantity_of: fn(&Excess) -> Quantity| {
                    excesses
                        .iter()
                        .map(|excess| format!("{}={}", excess.resource, excess.print(quantity_of(excess))))
                        .join(",")
                };
                let requested = list(|excess| excess.requested);
                let used = list(|excess| excess.used);
                let limited = list(|excess| excess.hard);
                write!(f, "exceeded quota: {name}, requested: {requested}, used: {used}, limited: {limited}")
            }
        }
    }
}

//! A pod's claims, flattened into the requests that a node has to satisfy.

use std::sync::Arc;

use crate::index::Resource;
use crate::model::{
    AllocationMode, DeviceClaim, DeviceClass, DeviceConstraint, DeviceSelector, Kind, Plugin, PodClaim, ResourceClaim,
    ResourceClaimTemplate, Stored, Text, WarningKind,
};
use crate::rules::{Cycle, PreFilterRejection};

const MAX_CONSUMERS: usize = 256;
/// The most requests, over all of a pod's claims, that are evaluated.
const MAX_REQUESTS: usize = 64;

#[derive(Default)]
pub struct Claims<'a> {
    pub allocated: Vec<&'a ResourceClaim>,
    /// Claims that exist, and that this pod would be the first to use.
    pub unallocated: Vec<&'a ResourceClaim>,
    pub requests: Vec<Request<'a>>,
    /// The options of all requests.
    pub asks: Vec<Ask<'a>>,
    pub constraints: Vec<Constraint<'a>>,
}

pub struct Request<'a> {
    pub claim: Text,
    pub name: Text,
    /// Positions in `asks`, most preferred first.
    pub options: std::ops::Range<usize>,
    pub is_prioritised: bool,
    /// The request stands in for this extended resource, on nodes that do not offer it.
    pub replaces: Option<&'a Resource>,
    /// The claim, if copies of the pod share it rather than each having its own.
    pub shared: Option<&'a ResourceClaim>,
}

pub struct Ask<'a> {
    /// The class's expressions, then the request's own.
    pub selectors: Vec<&'a Text>,
    /// `None` for all matching devices.
    pub count: Option<usize>,
    pub is_admin: bool,
    /// The first ask of its claim.
    pub claim_start: usize,
}

/// The devices of some asks must agree on an attribute.
pub struct Constraint<'a> {
    pub attribute: &'a Text,
    pub asks: Vec<usize>,
}

/// The class whose devices can stand in for an extended resource, from 1.36.
pub fn class_behind<'a>(cycle: &Cycle<'a>, resource: &str) -> Option<&'a Arc<DeviceClass>> {
    if cycle.version.minor < 36 || !resource.contains('/') {
        return None;
    }
    let catalog = &cycle.cluster.catalog;
    cycle.warning_log.consult(&[Kind::DeviceClass]);
    match resource.strip_prefix("deviceclass.resource.kubernetes.io/") {
        Some(name) => catalog.named(name),
        None => catalog.all::<DeviceClass>().find(|class| class.spec.extended_resource_name == resource),
    }
}

fn refuse<T>(message: String) -> Result<T, PreFilterRejection> {
    Err(PreFilterRejection::new(Plugin::DynamicResources, message))
}

fn expressions(selectors: &[DeviceSelector]) -> impl Iterator<Item = &Text> {
    selectors.iter().map(|selector| &selector.cel.expression)
}

impl<'a> Claims<'a> {
    pub fn of(cycle: &Cycle<'a>) -> Result<Self, PreFilterRejection> {
        let (mut claims, pod) = (Self::default(), cycle.pod);
        // A pod that exists may have had a claim made from its template already.
        let made = |entry: &PodClaim| pod.status.resource_claim_statuses.iter().find(|it| it.name == entry.name);
        for entry in pod.spec.resource_claims.iter().map(|entry| made(entry).unwrap_or(entry)) {
            match (&entry.resource_claim_name, &entry.resource_claim_template_name) {
                (Some(name), _) => claims.add_existing(cycle, name)?,
                (None, Some(name)) => {
                    if let Some(template) = find::<ResourceClaimTemplate>(cycle, name)? {
                        claims.add(cycle, &entry.name, &template.spec.spec.devices, None)?;
                    }
                }
                (None, None) => {}
            }
        }
        for (resource, &count) in cycle.requests.iter().filter(|&(_, &count)| count > 0) {
            let Some(class) = class_behind(cycle, resource) else { continue };
            let (options, replaces) =
                (claims.asks.len()..claims.asks.len() + 1, Some(cycle.cluster.resources.get(resource)));
            let selectors = expressions(&class.spec.selectors).collect();
            claims.asks.push(Ask {
                selectors,
                count: Some(count as usize),
                is_admin: false,
                claim_start: options.start,
            });
            let name = class.metadata.name.clone();
            claims.requests.push(Request {
                claim: resource.clone(),
                name,
                options,
                is_prioritised: false,
                replaces,
                shared: None,
            });
        }
        if !claims.requests.is_empty() && !cycle.can_see(Kind::ResourceSlice) {
            claims.requests.clear();
        }
        if claims.requests.len() > MAX_REQUESTS {
            claims.requests.truncate(MAX_REQUESTS);
            cycle.warning_log.warn(
                WarningKind::SearchBounded,
                format!("only the first {MAX_REQUESTS} device requests were evaluated"),
            );
        }
        if !claims.requests.is_empty() {
            cycle.warning_log.consult(&[Kind::ResourceClaim]);
        }
        Ok(claims)
    }

    /// Asks of one circle never share a device. Admin access may reuse what earlier claims took, but the devices of one
    /// claim all differ, and a later ordinary request keeps clear of it.
    pub fn circle(&self, ask: usize) -> Option<usize> {
        let start = self.asks[ask].claim_start;
        self.asks[start..].iter().all(|it| it.is_admin).then_some(start)
    }

    fn add_existing(&mut self, cycle: &Cycle<'a>, name: &Text) -> Result<(), PreFilterRejection> {
        let Some(claim) = find::<ResourceClaim>(cycle, name)? else { return Ok(()) };
        let consumers = &claim.status.reserved_for;
        if claim.metadata.deletion_timestamp.is_some() {
            refuse(format!("resourceclaim {name:?} is being deleted"))
        } else if claim.status.allocation.is_none() {
            self.unallocated.push(claim);
            self.add(cycle, name, &claim.spec.devices, Some(claim))
        } else if consumers.len() >= MAX_CONSUMERS && !consumers.iter().any(|it| it.name == cycle.pod.metadata.name) {
            Err(PreFilterRejection {
                is_transient: true,
                ..PreFilterRejection::new(Plugin::DynamicResources, "resourceclaim in use")
            })
        } else {
            self.allocated.push(claim);
            Ok(())
        }
    }

    fn add(
        &mut self,
        cycle: &Cycle<'a>,
        claim: &Text,
        devices: &'a DeviceClaim,
        shared: Option<&'a ResourceClaim>,
    ) -> Result<(), PreFilterRejection> {
        // Each new ask, with the names by which a constraint can refer to it.
        let (mut named, claim_start) = (Vec::new(), self.asks.len());
        for request in &devices.requests {
            let first = self.asks.len();
            for option in request.options() {
                let (is_option, class) = (request.exactly.is_none(), &option.device_class_name);
                let full_name =
                    if is_option { format!("{}/{}", request.name, option.name) } else { request.name.to_string() };
                let of_class = match cycle.cluster.catalog.named::<DeviceClass>(class) {
                    Some(class) => &class.spec.selectors[..],
                    None if cycle.can_see(Kind::DeviceClass) => {
                        return refuse(format!("request {full_name}: device class {class} does not exist"));
                    }
                    None => &[],
                };
                named.push((self.asks.len(), &request.name, full_name));
                self.asks.push(Ask {
                    selectors: expressions(of_class).chain(expressions(&option.selectors)).collect(),
                    count: (option.allocation_mode == AllocationMode::ExactCount)
                        .then_some(option.count.max(1) as usize),
                    is_admin: option.admin_access,
                    claim_start,
                });
            }
            let (claim, name, options) = (claim.clone(), request.name.clone(), first..self.asks.len());
            self.requests.push(Request {
                claim,
                name,
                options,
                is_prioritised: request.exactly.is_none(),
                replaces: None,
                shared,
            });
        }
        for DeviceConstraint { requests, match_attribute, .. } in &devices.constraints {
            let Some(attribute) = match_attribute else {
                cycle.warning_log.warn(WarningKind::NotModelled, "distinctAttribute constraints are not evaluated");
                continue;
            };
            let covered = named
                .iter()
                .filter(|(_, name, full)| requests.is_empty() || requests.iter().any(|it| it == *name || it == full));
            self.constraints.push(Constraint { attribute, asks: covered.map(|(ask, ..)| *ask).collect() });
        }
        Ok(())
    }
}

/// `None` when the source may not read the kind.
fn find<'a, T: Stored>(cycle: &Cycle<'a>, name: &Text) -> Result<Option<&'a Arc<T>>, PreFilterRejection> {
    match cycle.cluster.catalog.get::<T>(cycle.namespace(), name) {
        None if cycle.can_see(T::KIND) => {
            refuse(format!("could not find {} \"{}/{name}\"", T::KIND, cycle.namespace()))
        }
        found => Ok(found),
    }
}

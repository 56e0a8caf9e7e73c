//! Finds a pod's ResourceClaims, and flattens the unallocated ones into the requests that a node has to satisfy.

use std::ops::Range;
use std::sync::Arc;

use crate::index::{Resource, Slot};
use crate::model::{
    AllocationMode, DeviceClaim, DeviceClass, DeviceConstraint, DeviceRequest, DeviceSelector, Gate, Kind, Plugin,
    PodClaim, ResourceClaim, ResourceClaimTemplate, Stored, Text, WarningKind,
};
use crate::rules::{Cycle, PreFilterRejection};

/// The most pods that the API allows in a claim's `reservedFor`.
const MAX_CONSUMERS: usize = 256;
/// The most subrequests that the API allows in `firstAvailable`.
const MAX_SUBREQUESTS: i64 = 8;
/// The most requests, over all of a pod's claims, that Landfall evaluates.
const MAX_REQUESTS: usize = 64;

/// A position in [`Claims::options`].
pub type OptionIndex = usize;

/// Everything that one pod claims.
#[derive(Default)]
pub struct Claims<'a> {
    /// The claims that have their devices already.
    pub allocated: Vec<&'a ResourceClaim>,
    /// The claims that exist, and that this pod would be the first to use.
    pub unallocated: Vec<&'a ResourceClaim>,
    /// The requests of the unallocated claims, of claims still to be made from templates, and for extended resources.
    pub requests: Vec<ClaimRequest<'a>>,
    /// The options of all the requests, in order.
    pub options: Vec<RequestOption<'a>>,
    pub constraints: Vec<MatchAttribute<'a>>,
}

/// One request of a claim that is yet to be allocated.
pub struct ClaimRequest<'a> {
    pub claim: Text,
    pub name: Text,
    /// The ways to satisfy the request, most preferred first.
    pub options: Range<OptionIndex>,
    /// Whether the request uses `firstAvailable`.
    pub is_prioritised: bool,
    /// The extended resource for which the request stands in, on the nodes that have none of it.
    pub extended_resource: Option<&'a Resource>,
    /// The claim, if copies of the pod share it rather than each having its own.
    pub shared: Option<&'a ResourceClaim>,
}

/// One way to satisfy a request: its `exactly`, or one of its `firstAvailable` subrequests.
pub struct RequestOption<'a> {
    /// The CEL expressions that a device must pass: the class's, and then the option's own.
    pub selectors: Vec<&'a Text>,
    /// How many devices are wanted, or `None` for all that match.
    pub count: Option<usize>,
    pub has_admin_access: bool,
    /// The first option of the same claim.
    pub claim_start: OptionIndex,
}

/// A `matchAttribute` constraint: the devices given to these options must all have the same value of the attribute.
pub struct MatchAttribute<'a> {
    pub attribute: &'a Text,
    pub options: Vec<OptionIndex>,
}

/// A group of options that never share a device with each other.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum ExclusionGroup {
    Ordinary,
    /// The options of one claim with admin access, identified by the first of them.
    AdminClaim(OptionIndex),
}

/// The two names by which a constraint can refer to an option.
struct OptionNames<'a> {
    option: OptionIndex,
    request: &'a Text,
    /// `request/subrequest` for a subrequest, and otherwise the request's name again.
    full: String,
}

impl ClaimRequest<'_> {
    pub fn applies_on(&self, node: Slot) -> bool {
        self.extended_resource.is_none_or(|resource| resource.allocatable.at(node) == 0)
    }

    /// What a node adds to its raw score by satisfying the request with the option at position `choice`.
    pub fn score_of(&self, choice: usize) -> i64 {
        if self.is_prioritised { MAX_SUBREQUESTS - choice as i64 } else { 0 }
    }
}

/// The DeviceClass whose devices can stand in for an extended resource.
pub fn class_behind<'a>(cycle: &Cycle<'a>, resource: &str) -> Option<&'a Arc<DeviceClass>> {
    if !cycle.features.is_on(Gate::DRAExtendedResource) || !resource.contains('/') {
        return None;
    }
    let catalog = &cycle.cluster.catalog;
    cycle.warning_log.consult(&[Kind::DeviceClass]);
    match resource.strip_prefix("deviceclass.resource.kubernetes.io/") {
        Some(name) => catalog.named(name),
        None => catalog.all::<DeviceClass>().find(|class| class.spec.extended_resource_name == resource),
    }
}

fn rejection(message: impl Into<String>) -> PreFilterRejection {
    PreFilterRejection::new(Plugin::DynamicResources, message)
}

fn expressions(selectors: &[DeviceSelector]) -> impl Iterator<Item = &Text> {
    selectors.iter().map(|selector| &selector.cel.expression)
}

/// Looks up an object in the pod's namespace. A missing one rejects the pod, unless the source may not read its kind.
fn find<'a, T: Stored>(cycle: &Cycle<'a>, name: &Text) -> Result<Option<&'a Arc<T>>, PreFilterRejection> {
    let found = cycle.cluster.catalog.get::<T>(cycle.namespace(), name);
    if found.is_none() && cycle.can_see(T::KIND) {
        return Err(rejection(format!("could not find {} \"{}/{name}\"", T::KIND, cycle.namespace())));
    }
    Ok(found)
}

impl<'a> Claims<'a> {
    pub fn of(cycle: &Cycle<'a>) -> Result<Self, PreFilterRejection> {
        let mut claims = Self::default();
        for entry in &cycle.pod.spec.resource_claims {
            // A pod that exists may have had a claim made from its template already.
            let status = cycle.pod.status.resource_claim_statuses.iter().find(|status| status.name == entry.name);
            claims.add_pod_claim(cycle, status.unwrap_or(entry))?;
        }
        claims.add_extended_resources(cycle);

        if !claims.requests.is_empty() && !cycle.can_see(Kind::ResourceSlice) {
            claims.requests.clear();
        }
        if claims.requests.len() > MAX_REQUESTS {
            claims.requests.truncate(MAX_REQUESTS);
            let message = format!("only the first {MAX_REQUESTS} device requests were evaluated");
            cycle.warning_log.warn(WarningKind::SearchBounded, message);
        }
        if !claims.requests.is_empty() {
            cycle.warning_log.consult(&[Kind::ResourceClaim]);
        }
        Ok(claims)
    }

    /// The options with which this one may not share a device.
    ///
    /// Admin access may reuse what earlier claims took. But the devices of one claim all differ, and a later ordinary
    /// request keeps clear of them. So a claim has a group of its own only if it, and all after it, have admin access.
    pub fn exclusion_group(&self, option: OptionIndex) -> ExclusionGroup {
        let claim_start = self.options[option].claim_start;
        if self.options[claim_start..].iter().all(|later| later.has_admin_access) {
            ExclusionGroup::AdminClaim(claim_start)
        } else {
            ExclusionGroup::Ordinary
        }
    }

    fn add_pod_claim(&mut self, cycle: &Cycle<'a>, entry: &PodClaim) -> Result<(), PreFilterRejection> {
        if let Some(name) = &entry.resource_claim_name {
            self.add_existing_claim(cycle, name)
        } else if let Some(name) = &entry.resource_claim_template_name
            && let Some(template) = find::<ResourceClaimTemplate>(cycle, name)?
        {
            self.add_unallocated(cycle, &entry.name, &template.spec.spec.devices, None)
        } else {
            Ok(())
        }
    }

    fn add_existing_claim(&mut self, cycle: &Cycle<'a>, name: &Text) -> Result<(), PreFilterRejection> {
        let Some(claim) = find::<ResourceClaim>(cycle, name)? else { return Ok(()) };
        if claim.metadata.deletion_timestamp.is_some() {
            return Err(rejection(format!("resourceclaim {name:?} is being deleted")));
        }
        if claim.status.allocation.is_none() {
            self.unallocated.push(claim);
            return self.add_unallocated(cycle, name, &claim.spec.devices, Some(claim));
        }

        let consumers = &claim.status.reserved_for;
        if consumers.len() >= MAX_CONSUMERS
            && !consumers.iter().any(|consumer| consumer.name == cycle.pod.metadata.name)
        {
            return Err(PreFilterRejection { is_transient: true, ..rejection("resourceclaim in use") });
        }
        self.allocated.push(claim);
        Ok(())
    }

    /// Adds the requests and constraints of one claim. `shared` is `None` for a claim to be made from a template.
    fn add_unallocated(
        &mut self,
        cycle: &Cycle<'a>,
        claim_name: &Text,
        devices: &'a DeviceClaim,
        shared: Option<&'a ResourceClaim>,
    ) -> Result<(), PreFilterRejection> {
        let claim_start = self.options.len();
        let mut option_names = Vec::new();
        for request in &devices.requests {
            let first_option = self.options.len();
            option_names.extend(self.add_options(cycle, request, claim_start)?);
            self.requests.push(ClaimRequest {
                claim: claim_name.clone(),
                name: request.name.clone(),
                options: first_option..self.options.len(),
                is_prioritised: request.exactly.is_none(),
                extended_resource: None,
                shared,
            });
        }

        for constraint in &devices.constraints {
            self.add_constraint(cycle, constraint, &option_names);
        }
        Ok(())
    }

    /// Adds the options of one request, and returns their names.
    fn add_options(
        &mut self,
        cycle: &Cycle<'a>,
        request: &'a DeviceRequest,
        claim_start: OptionIndex,
    ) -> Result<Vec<OptionNames<'a>>, PreFilterRejection> {
        let mut names = Vec::new();
        for option in request.options() {
            let is_subrequest = request.exactly.is_none();
            let full_name =
                if is_subrequest { format!("{}/{}", request.name, option.name) } else { request.name.to_string() };

            let class_name = &option.device_class_name;
            let class_selectors = match cycle.cluster.catalog.named::<DeviceClass>(class_name) {
                Some(class) => &class.spec.selectors[..],
                None if cycle.can_see(Kind::DeviceClass) => {
                    return Err(rejection(format!("request {full_name}: device class {class_name} does not exist")));
                }
                None => &[],
            };
            let wants_exact_count = option.allocation_mode == AllocationMode::ExactCount;

            names.push(OptionNames { option: self.options.len(), request: &request.name, full: full_name });
            self.options.push(RequestOption {
                selectors: expressions(class_selectors).chain(expressions(&option.selectors)).collect(),
                count: if wants_exact_count { Some(option.count.max(1) as usize) } else { None },
                has_admin_access: option.admin_access,
                claim_start,
            });
        }
        Ok(names)
    }

    fn add_constraint(
        &mut self,
        cycle: &Cycle<'a>,
        constraint: &'a DeviceConstraint,
        option_names: &[OptionNames<'_>],
    ) {
        let Some(attribute) = &constraint.match_attribute else {
            cycle.warning_log.warn(WarningKind::NotModelled, "distinctAttribute constraints are not evaluated");
            return;
        };

        // A constraint that lists no requests covers all those of its claim.
        let listed = &constraint.requests;
        let is_covered = |names: &&OptionNames<'_>| {
            listed.is_empty() || listed.iter().any(|name| name == names.request || *name == names.full)
        };
        let options = option_names.iter().filter(is_covered).map(|names| names.option).collect();
        self.constraints.push(MatchAttribute { attribute, options });
    }

    /// Adds a request for each of the pod's extended resources that a DeviceClass backs.
    fn add_extended_resources(&mut self, cycle: &Cycle<'a>) {
        for (resource, &count) in cycle.requests.iter().filter(|&(_, &count)| count > 0) {
            let Some(class) = class_behind(cycle, resource) else { continue };
            let option = self.options.len();
            self.options.push(RequestOption {
                selectors: expressions(&class.spec.selectors).collect(),
                count: Some(count as usize),
                has_admin_access: false,
                claim_start: option,
            });
            self.requests.push(ClaimRequest {
                claim: resource.clone(),
                name: class.metadata.name.clone(),
                options: option..option + 1,
                is_prioritised: false,
                extended_resource: Some(cycle.cluster.resources.get(resource)),
                shared: None,
            });
        }
    }
}

//! Finds a pod's ResourceClaims, and flattens the unallocated ones into the requests that a node has to satisfy.

use std::ops::Range;
use std::sync::Arc;

use smol_str::format_smolstr;

use super::capacity::CapacityRequest;
use super::extended::{class_behind, request_counts};
use crate::index::{Resource, Slot};
use crate::model::{
    AllocationMode, DeviceClaim, DeviceClass, DeviceConstraint, DeviceRequest, DeviceSelector, DeviceTaintRule,
    DeviceToleration, Gate, Kind, Plugin, PodClaim, ResourceClaim, ResourceClaimTemplate, Schema, Stored, Text,
    WarningKind,
};
use crate::rules::{Cycle, PreFilterRejection};

/// The most devices that the API allows in one claim's allocation.
pub const MAX_DEVICES_PER_CLAIM: usize = 32;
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
    pub constraints: Vec<AttributeConstraint<'a>>,
    /// Whether requests were left out for being too many, so that no node is known to fit.
    pub is_truncated: bool,
    /// Whether any option has `allocationMode: All`.
    pub wants_all: bool,
    pub has_admin_access: bool,
    /// Whether a claim could, on some node, want more than [`MAX_DEVICES_PER_CLAIM`].
    pub may_be_oversized: bool,
    /// Which fields the cluster's objects still have.
    pub schema: Schema,
}

/// One request of a claim that is yet to be allocated.
pub struct ClaimRequest<'a> {
    /// The claim's name in the pod, or the extended resource.
    pub claim: Text,
    /// The request's name, or that of the DeviceClass which serves the extended resource.
    pub name: Text,
    pub owner: RequestOwner,
    /// The ways to satisfy the request, most preferred first.
    pub options: Range<OptionIndex>,
    /// Whether the request uses `firstAvailable`.
    pub is_prioritised: bool,
    /// The extended resource for which the request stands in, on the nodes that have none of it.
    pub extended_resource: Option<&'a Resource>,
    /// The claim, if copies of the pod share it rather than each having its own.
    pub shared: Option<&'a ResourceClaim>,
}

/// Where a request is written.
#[derive(Clone, Debug, PartialEq)]
pub enum RequestOwner {
    /// In the ResourceClaim of this name.
    Claim(Text),
    /// In the ResourceClaimTemplate of this name.
    Template(Text),
    /// In the resources of the pod's containers.
    ExtendedResource,
}

/// One way to satisfy a request: its `exactly`, or one of its `firstAvailable` subrequests.
pub struct RequestOption<'a> {
    /// `request/subrequest` for a subrequest, and otherwise the request's name.
    pub full_name: Text,
    /// The CEL expressions that a device must pass: the class's, and then the option's own.
    pub selectors: Vec<&'a Text>,
    /// How many devices are wanted, or `None` for all that match.
    pub count: Option<usize>,
    pub has_admin_access: bool,
    pub tolerations: &'a [DeviceToleration],
    pub capacity: CapacityRequest<'a>,
    /// The first option of the same claim.
    pub claim_start: OptionIndex,
}

/// A constraint on one attribute of the devices that are given to these options. Each device must have the attribute.
pub struct AttributeConstraint<'a> {
    pub kind: ConstraintKind,
    pub attribute: &'a Text,
    options: Vec<OptionIndex>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum ConstraintKind {
    /// `matchAttribute`: the values are all the same.
    Match,
    /// `distinctAttribute`: the values all differ.
    Distinct,
}

/// A group of options that never share a device with each other.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum ExclusionGroup {
    Ordinary,
    /// The options of one claim with admin access, identified by the first of them.
    AdminClaim(OptionIndex),
}

impl AttributeConstraint<'_> {
    pub fn covers(&self, option: OptionIndex) -> bool {
        self.options.contains(&option)
    }
}

impl<'a> RequestOption<'a> {
    /// What the scheduler asks of a class on behalf of an extended resource. It tolerates no taint.
    pub fn of_class(class: &'a DeviceClass, count: usize, claim_start: OptionIndex) -> Self {
        Self {
            full_name: class.metadata.name.clone(),
            selectors: expressions(&class.spec.selectors).collect(),
            count: Some(count),
            has_admin_access: false,
            tolerations: &[],
            capacity: CapacityRequest::none(),
            claim_start,
        }
    }
}

impl ClaimRequest<'_> {
    pub fn applies_on(&self, node: Slot) -> bool {
        self.extended_resource.is_none_or(|resource| resource.allocatable.at(node) <= 0)
    }

    /// What a node adds to its raw score by satisfying the request with the option at position `choice`.
    pub fn score_of(&self, choice: usize) -> i64 {
        if self.is_prioritised { score_of_subrequest(choice) } else { 0 }
    }
}

/// What a node adds to its raw score for the subrequest at this position of `firstAvailable`.
pub fn score_of_subrequest(position: usize) -> i64 {
    MAX_SUBREQUESTS - position as i64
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
            claims.options.truncate(claims.requests[MAX_REQUESTS].options.start);
            claims.requests.truncate(MAX_REQUESTS);
            claims.is_truncated = true;
            let message = format!("only the first {MAX_REQUESTS} device requests were evaluated");
            cycle.warning_log.warn(WarningKind::SearchBounded, message);
        }
        if !claims.requests.is_empty() {
            claims.summarise(cycle);
            warn_of_blind_spots(cycle);
        }
        Ok(claims)
    }

    /// A lone option for the devices of a class, with which they can be counted.
    pub fn of_class(cycle: &Cycle<'a>, class: &'a DeviceClass) -> Self {
        let mut claims = Self { options: vec![RequestOption::of_class(class, 1, 0)], ..Self::default() };
        claims.summarise(cycle);
        claims
    }

    /// Works out once what the allocator would otherwise ask on every node.
    fn summarise(&mut self, cycle: &Cycle<'_>) {
        let total = self.options.iter().filter_map(|option| option.count).fold(0, usize::saturating_add);
        self.wants_all = self.options.iter().any(|option| option.count.is_none());
        self.may_be_oversized = self.wants_all || total > MAX_DEVICES_PER_CLAIM;
        self.has_admin_access = self.options.iter().any(|option| option.has_admin_access);
        self.schema = cycle.cluster.catalog.schema();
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
            let owner = RequestOwner::Template(name.clone());
            self.add_unallocated(cycle, &entry.name, owner, &template.spec.spec.devices, None)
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
            return self.add_unallocated(
                cycle,
                name,
                RequestOwner::Claim(name.clone()),
                &claim.spec.devices,
                Some(claim),
            );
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
        owner: RequestOwner,
        devices: &'a DeviceClaim,
        shared: Option<&'a ResourceClaim>,
    ) -> Result<(), PreFilterRejection> {
        let claim_start = self.options.len();
        for request in &devices.requests {
            let first_option = self.options.len();
            self.add_options(cycle, request, claim_start)?;
            self.requests.push(ClaimRequest {
                claim: claim_name.clone(),
                name: request.name.clone(),
                owner: owner.clone(),
                options: first_option..self.options.len(),
                is_prioritised: request.exactly.is_none(),
                extended_resource: None,
                shared,
            });
        }

        for constraint in &devices.constraints {
            self.add_constraint(constraint, claim_start);
        }
        Ok(())
    }

    fn add_options(
        &mut self,
        cycle: &Cycle<'a>,
        request: &'a DeviceRequest,
        claim_start: OptionIndex,
    ) -> Result<(), PreFilterRejection> {
        for option in request.options() {
            let is_subrequest = request.exactly.is_none();
            let full_name =
                if is_subrequest { format_smolstr!("{}/{}", request.name, option.name) } else { request.name.clone() };

            let class_name = &option.device_class_name;
            let class_selectors = match cycle.cluster.catalog.named::<DeviceClass>(class_name) {
                Some(class) => &class.spec.selectors[..],
                None if cycle.can_see(Kind::DeviceClass) => {
                    return Err(rejection(format!("request {full_name}: device class {class_name} does not exist")));
                }
                None => &[],
            };
            let wants_exact_count = option.allocation_mode == AllocationMode::ExactCount;

            self.options.push(RequestOption {
                full_name,
                selectors: expressions(class_selectors).chain(expressions(&option.selectors)).collect(),
                count: if wants_exact_count { Some(option.count.max(1) as usize) } else { None },
                has_admin_access: option.admin_access,
                tolerations: &option.tolerations,
                capacity: CapacityRequest::new(&option.capacity.requests, cycle.features),
                claim_start,
            });
        }
        Ok(())
    }

    /// Adds a constraint of the claim that was added last, whose options begin at `claim_start`.
    fn add_constraint(&mut self, constraint: &'a DeviceConstraint, claim_start: OptionIndex) {
        let (kind, attribute) = match (&constraint.match_attribute, &constraint.distinct_attribute) {
            (Some(attribute), _) => (ConstraintKind::Match, attribute),
            (None, Some(attribute)) => (ConstraintKind::Distinct, attribute),
            (None, None) => return,
        };

        // A constraint lists requests or single subrequests. If it lists none, it covers all those of its claim.
        let listed = &constraint.requests;
        let is_covered = |&option: &OptionIndex| {
            let full_name = &self.options[option].full_name;
            let request = full_name.split('/').next().unwrap_or_default();
            listed.is_empty() || listed.iter().any(|name| name == request || name == full_name)
        };
        let options = (claim_start..self.options.len()).filter(is_covered).collect();
        self.constraints.push(AttributeConstraint { kind, attribute, options });
    }

    /// Adds one more claim, for the pod's extended resources that a DeviceClass serves.
    fn add_extended_resources(&mut self, cycle: &Cycle<'a>) {
        let claim_start = self.options.len();
        for (resource, &total) in cycle.requests.iter().filter(|&(_, &total)| total > 0) {
            let Some(class) = class_behind(cycle, resource) else { continue };
            // Two containers can get the same device only if it is shareable. Otherwise one request does for all.
            let counts = if cycle.cluster.devices.has_shareable_devices() {
                request_counts(&cycle.pod.spec, resource, total)
            } else {
                vec![total]
            };

            for count in counts {
                let option = self.options.len();
                self.options.push(RequestOption::of_class(class, count as usize, claim_start));
                self.requests.push(ClaimRequest {
                    claim: resource.clone(),
                    name: class.metadata.name.clone(),
                    owner: RequestOwner::ExtendedResource,
                    options: option..option + 1,
                    is_prioritised: false,
                    extended_resource: Some(cycle.cluster.resources.get(resource)),
                    shared: None,
                });
            }
        }
    }
}

/// Warns of what could change an allocation, and is missing from the source or not evaluated.
fn warn_of_blind_spots(cycle: &Cycle<'_>) {
    const GATES_OF_LATER_FIELDS: [Gate; 4] = [
        Gate::DRAConsumableCapacity,
        Gate::DRADeviceBindingConditions,
        Gate::DRADeviceTaints,
        Gate::DRAPartitionableDevices,
    ];
    let Cycle { cluster, features, warning_log, .. } = *cycle;
    warning_log.consult(&[Kind::ResourceClaim]);

    if cluster.catalog.schema() < Schema::DEVICES && GATES_OF_LATER_FIELDS.iter().any(|&gate| features.is_on(gate)) {
        let message = "the source has dropped the taints, counters, shares and binding conditions of devices and claims, \
                       which could change this answer: it comes from an earlier release of Landfall, so upgrade the \
                       upstream or take a new snapshot";
        warning_log.warn(WarningKind::MissingKind, message);
    }

    if features.is_on(Gate::DRADeviceTaintRules) {
        warning_log.consult(&[Kind::DeviceTaintRule]);
        if cluster.catalog.all::<DeviceTaintRule>().any(|rule| rule.has_alpha_selector()) {
            let message = "DeviceTaintRules that select by deviceClassName or by CEL are not evaluated";
            warning_log.warn(WarningKind::NotModelled, message);
        }
    }
}

//! The objects of Dynamic Resource Allocation (`resource.k8s.io`): device classes, the slices in which drivers publish
//! their devices, and the claims that ask for them.

use std::fmt;

use jiff::Timestamp;

use super::{Condition, Map, Meta, Named, NodeSelector, Quantity, Text, TolerationOperator};

api_enums! {
    #[derive(Default)]
    pub enum AllocationMode {
        #[default]
        #[serde(alias = "")]
        ExactCount,
        All,
    }
}

// What is on offer.
api_structs! {
    pub struct DeviceClass {
        pub metadata: Meta,
        pub spec: DeviceClassSpec,
    }

    pub struct DeviceClassSpec {
        pub selectors: Vec<DeviceSelector>,
        pub extended_resource_name: Text,
    }

    pub struct DeviceSelector {
        pub cel: CelSelector,
    }

    pub struct CelSelector {
        pub expression: Text,
    }

    pub struct ResourceSlice {
        pub metadata: Meta,
        pub spec: SliceSpec,
    }

    /// One of the four fields that select nodes is set. A slice has either devices or shared counters.
    pub struct SliceSpec {
        pub driver: Text,
        pub pool: DevicePool,
        pub node_name: Text,
        pub node_selector: Option<NodeSelector>,
        pub all_nodes: bool,
        pub per_device_node_selection: bool,
        pub devices: Vec<Device>,
        pub shared_counters: Vec<CounterSet>,
    }

    pub struct DevicePool {
        pub name: Text,
        pub generation: i64,
        pub resource_slice_count: i64,
    }

    pub struct Device {
        pub name: Text,
        pub attributes: Map<Attribute>,
        pub capacity: Map<DeviceCapacity>,
        pub consumes_counters: Vec<CounterUse>,
        /// This and the next two fields are for a slice with `perDeviceNodeSelection`.
        pub node_name: Text,
        pub node_selector: Option<NodeSelector>,
        pub all_nodes: bool,
        pub taints: Vec<DeviceTaint>,
        /// Whether an allocation is tied to the node that was chosen, even if others can reach the device.
        pub binds_to_node: bool,
        pub binding_conditions: Vec<Text>,
        pub binding_failure_conditions: Vec<Text>,
        /// Whether several requests may share the device, each consuming some of its capacity.
        pub allow_multiple_allocations: bool,
    }

    /// The value of a device's attribute. Exactly one field is set.
    pub struct Attribute {
        pub int: Option<i64>,
        pub bool: Option<bool>,
        pub string: Option<Text>,
        pub version: Option<Text>,
    }

    pub struct DeviceCapacity {
        pub value: Quantity,
        pub request_policy: Option<Box<CapacityPolicy>>,
    }

    /// The amounts in which a shared device's capacity is handed out.
    pub struct CapacityPolicy {
        pub default: Option<Quantity>,
        /// These are in ascending order.
        pub valid_values: Vec<Quantity>,
        pub valid_range: Option<CapacityRange>,
    }

    pub struct CapacityRange {
        pub min: Quantity,
        pub max: Option<Quantity>,
        pub step: Option<Quantity>,
    }

    /// Counters that several devices of a pool draw on, as the partitions of one card do.
    pub struct CounterSet {
        pub name: Text,
        pub counters: Map<Counter>,
    }

    /// What a device draws from one counter set while it is allocated.
    pub struct CounterUse {
        pub counter_set: Text,
        pub counters: Map<Counter>,
    }

    pub struct Counter {
        pub value: Quantity,
    }

    pub struct DeviceTaint {
        pub key: Text,
        pub value: Text,
        /// This is text because the API may add effects, which a scheduler must then ignore.
        pub effect: Text,
    }

    /// An administrator's taint on the devices that a selector matches. Their slices do not show it.
    pub struct DeviceTaintRule {
        pub metadata: Meta,
        pub spec: DeviceTaintRuleSpec,
    }

    pub struct DeviceTaintRuleSpec {
        pub device_selector: Option<DeviceTaintSelector>,
        pub taint: DeviceTaint,
    }

    /// A device must match every part that is given.
    pub struct DeviceTaintSelector {
        pub driver: Option<Text>,
        pub pool: Option<Text>,
        pub device: Option<Text>,
        /// This and `selectors` exist only in the alpha API of Kubernetes 1.33 and 1.34.
        pub device_class_name: Option<Text>,
        pub selectors: Vec<DeviceSelector>,
    }
}

// What is asked for, and what is given.
api_structs! {
    pub struct ResourceClaim {
        pub metadata: Meta,
        pub spec: ClaimSpec,
        pub status: ClaimStatus,
    }

    pub struct ResourceClaimTemplate {
        pub metadata: Meta,
        pub spec: ClaimTemplateSpec,
    }

    pub struct ClaimTemplateSpec {
        pub spec: ClaimSpec,
    }

    pub struct ClaimSpec {
        pub devices: DeviceClaim,
    }

    pub struct DeviceClaim {
        pub requests: Vec<DeviceRequest>,
        pub constraints: Vec<DeviceConstraint>,
    }

    pub struct DeviceRequest {
        pub name: Text,
        pub exactly: Option<DeviceAsk>,
        pub first_available: Vec<DeviceAsk>,
    }

    /// The `exactly` of a request, or one of its `firstAvailable` options.
    pub struct DeviceAsk {
        pub name: Text,
        pub device_class_name: Text,
        pub selectors: Vec<DeviceSelector>,
        pub allocation_mode: AllocationMode,
        pub count: i64,
        pub admin_access: bool,
        pub tolerations: Vec<DeviceToleration>,
        pub capacity: CapacityRequirements,
    }

    pub struct DeviceToleration {
        pub key: Text,
        pub operator: TolerationOperator,
        pub value: Text,
        pub effect: Text,
    }

    /// How much of a shared device is wanted. Of any other device, these are the least that it must have.
    pub struct CapacityRequirements {
        pub requests: Map<Quantity>,
    }

    pub struct DeviceConstraint {
        pub requests: Vec<Text>,
        pub match_attribute: Option<Text>,
        pub distinct_attribute: Option<Text>,
    }

    pub struct ClaimStatus {
        pub allocation: Option<Allocation>,
        pub reserved_for: Vec<Named>,
        pub devices: Vec<AllocatedDeviceStatus>,
    }

    pub struct Allocation {
        pub devices: AllocatedDevices,
        pub node_selector: Option<NodeSelector>,
        pub allocation_timestamp: Option<Timestamp>,
    }

    pub struct AllocatedDevices {
        pub results: Vec<AllocatedDevice>,
    }

    pub struct AllocatedDevice {
        /// The request's name, followed by `/` and the subrequest's if one of `firstAvailable` was chosen.
        pub request: Text,
        pub driver: Text,
        pub pool: Text,
        pub device: Text,
        pub admin_access: bool,
        /// With an ID the claim has a share of the device, of the size in `consumed_capacity`. Without, it has it all.
        #[serde(rename = "shareID")]
        pub share_id: Option<Text>,
        pub consumed_capacity: Map<Quantity>,
        pub binding_conditions: Vec<Text>,
        pub binding_failure_conditions: Vec<Text>,
    }

    /// What a driver reports about one allocated device.
    pub struct AllocatedDeviceStatus {
        pub driver: Text,
        pub pool: Text,
        pub device: Text,
        pub conditions: Vec<Condition>,
    }
}

impl DeviceRequest {
    /// The ways in which the request can be met, most preferred first.
    pub fn options(&self) -> &[DeviceAsk] {
        self.exactly.as_ref().map_or(&self.first_available, std::slice::from_ref)
    }
}

impl ResourceClaim {
    /// The pod that the claim was made for, from a template or for extended resources, and with which it is deleted.
    pub fn owning_pod(&self) -> Option<&Text> {
        self.metadata.controller().filter(|owner| owner.kind == "Pod").map(|owner| &owner.name)
    }
}

impl ResourceSlice {
    pub const MAX_DEVICES: usize = 128;
}

impl Device {
    /// The name of an attribute or capacity without its domain.
    pub fn short_name(name: &str) -> &str {
        name.split_once('/').map_or(name, |(_, short)| short)
    }

    /// A device may leave out the domain when it is its driver's name.
    pub fn attribute(&self, driver: &str, full_name: &str) -> Option<&Attribute> {
        self.attributes
            .get(full_name)
            .or_else(|| self.attributes.get(full_name.strip_prefix(driver)?.strip_prefix('/')?))
    }
}

impl DeviceTaintRule {
    /// Whether the rule may select devices of this pool. One with a selector of the alpha API is not evaluated.
    pub fn may_select(&self, driver: &Text, pool: &Text) -> bool {
        let Some(selector) = &self.spec.device_selector else { return true };
        !self.has_alpha_selector()
            && selector.driver.as_ref().is_none_or(|named| named == driver)
            && selector.pool.as_ref().is_none_or(|named| named == pool)
    }

    /// Whether the rule selects devices by class or by CEL, as it could in Kubernetes 1.33 and 1.34.
    pub fn has_alpha_selector(&self) -> bool {
        let selector = self.spec.device_selector.as_ref();
        selector.is_some_and(|selector| selector.device_class_name.is_some() || !selector.selectors.is_empty())
    }
}

impl DeviceTaint {
    /// Whether the taint keeps the device from requests that do not tolerate it.
    pub fn blocks_allocation(&self) -> bool {
        self.effect == "NoSchedule" || self.effect == "NoExecute"
    }

    pub fn is_tolerated_by(&self, tolerations: &[DeviceToleration]) -> bool {
        tolerations.iter().any(|toleration| toleration.tolerates(self))
    }
}

/// Prints the form of a node's taint: `key=value:effect`.
impl fmt::Display for DeviceTaint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = if self.value.is_empty() { "" } else { "=" };
        write!(f, "{}{sign}{}:{}", self.key, self.value, self.effect)
    }
}

impl DeviceToleration {
    fn tolerates(&self, taint: &DeviceTaint) -> bool {
        let has_effect = self.effect.is_empty() || self.effect == taint.effect;
        let has_key = self.key.is_empty() || self.key == taint.key;
        let has_value = match self.operator {
            TolerationOperator::Exists => true,
            TolerationOperator::Equal => self.value == taint.value,
            TolerationOperator::Gt | TolerationOperator::Lt => false,
        };
        has_effect && has_key && has_value
    }
}

//! The objects of Dynamic Resource Allocation (`resource.k8s.io`): device classes, the slices in which drivers publish
//! their devices, and the claims that ask for them.

use super::{Map, Meta, Named, NodeSelector, Quantity, Text};

api_enums! {
    #[derive(Default)]
    pub enum AllocationMode {
        #[default]
        #[serde(alias = "")]
        ExactCount,
        All,
    }
}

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

    pub struct SliceSpec {
        pub driver: Text,
        pub pool: DevicePool,
        pub node_name: Text,
        pub node_selector: Option<NodeSelector>,
        pub all_nodes: bool,
        pub per_device_node_selection: bool,
        pub devices: Vec<Device>,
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
        // The rest belongs to features that are not modelled, and is read only to warn of them.
        pub taints: Vec<DeviceTaint>,
        pub consumes_counters: Vec<CounterUse>,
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
    }

    pub struct DeviceTaint {
        pub key: Text,
    }

    pub struct CounterUse {
        pub counter_set: Text,
    }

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
    }

    pub struct DeviceConstraint {
        pub requests: Vec<Text>,
        pub match_attribute: Option<Text>,
        pub distinct_attribute: Option<Text>,
    }

    pub struct ClaimStatus {
        pub allocation: Option<Allocation>,
        pub reserved_for: Vec<Named>,
    }

    pub struct Allocation {
        pub devices: AllocatedDevices,
        pub node_selector: Option<NodeSelector>,
    }

    pub struct AllocatedDevices {
        pub results: Vec<AllocatedDevice>,
    }

    pub struct AllocatedDevice {
        pub driver: Text,
        pub pool: Text,
        pub device: Text,
        pub admin_access: bool,
    }
}

impl DeviceRequest {
    /// The ways in which the request can be met, most preferred first.
    pub fn options(&self) -> &[DeviceAsk] {
        self.exactly.as_ref().map_or(&self.first_available, std::slice::from_ref)
    }
}

impl ResourceClaim {
    /// The pod that the claim was made for from a template, and with which it is deleted.
    pub fn owning_pod(&self) -> Option<&Text> {
        self.metadata.controller().filter(|owner| owner.kind == "Pod").map(|owner| &owner.name)
    }
}

impl ResourceSlice {
    pub const MAX_DEVICES: usize = 128;

    /// By the vendors' convention for naming drivers, as in `gpu.nvidia.com`.
    pub fn offers_gpus(&self) -> bool {
        self.spec.driver.starts_with("gpu.")
    }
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

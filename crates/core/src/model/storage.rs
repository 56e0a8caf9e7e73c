//! A pod's volumes, and the storage objects that decide where they can be: claims, PersistentVolumes, classes and CSI.

use itertools::Itertools;

use super::{
    LabelSelector, Map, Meta, NodeSelector, Quantity, Requirement, RequirementRef, ResourceList, Resources, Text, names,
};

api_structs! {
    pub struct Volume {
        pub name: Text,
        pub persistent_volume_claim: Option<ClaimSource>,
        pub ephemeral: Option<EphemeralSource>,
        pub image: Option<ImageSource>,
        pub empty_dir: Option<EmptyDirSource>,
        pub host_path: Option<Box<HostPathSource>>,
        pub gce_persistent_disk: Option<Box<Disk>>,
        pub aws_elastic_block_store: Option<Box<Disk>>,
        pub iscsi: Option<Box<Disk>>,
        pub rbd: Option<Box<Disk>>,
    }

    pub struct ClaimSource {
        pub claim_name: Text,
    }

    pub struct EphemeralSource {
        pub volume_claim_template: Option<Box<PersistentVolumeClaim>>,
    }

    pub struct EmptyDirSource {
        pub medium: Text,
    }

    /// The path is not kept, since only the presence of such a volume is read.
    pub struct HostPathSource {
        #[serde(rename = "type")]
        pub path_type: Text,
    }

    pub struct ImageSource {
        pub reference: Text,
    }

    /// The fields that identify a disk, for any of the in-tree types.
    pub struct Disk {
        pub pd_name: Text,
        #[serde(rename = "volumeID")]
        pub volume_id: Text,
        pub iqn: Text,
        pub monitors: Vec<Text>,
        pub pool: Text,
        pub image: Text,
        pub read_only: bool,
    }

    pub struct PersistentVolumeClaim {
        pub metadata: Meta,
        pub spec: VolumeClaimSpec,
        pub status: Phase,
    }

    pub struct VolumeClaimSpec {
        pub access_modes: Vec<Text>,
        pub storage_class_name: Option<Text>,
        pub volume_name: Text,
        pub volume_mode: Option<Text>,
        pub volume_attributes_class_name: Text,
        pub selector: Option<LabelSelector>,
        pub resources: Resources,
    }

    pub struct Phase {
        pub phase: Text,
    }

    pub struct PersistentVolume {
        pub metadata: Meta,
        pub spec: VolumeSpec,
        pub status: Phase,
    }

    pub struct VolumeSpec {
        pub capacity: ResourceList,
        pub access_modes: Vec<Text>,
        pub storage_class_name: Text,
        pub volume_mode: Option<Text>,
        pub volume_attributes_class_name: Text,
        pub claim_ref: Option<ClaimReference>,
        pub node_affinity: VolumeAffinity,
        pub csi: Option<CsiSource>,
        pub gce_persistent_disk: Option<Box<Disk>>,
        pub aws_elastic_block_store: Option<Box<Disk>>,
    }

    pub struct ClaimReference {
        pub namespace: Text,
        pub name: Text,
        pub uid: Text,
    }

    pub struct VolumeAffinity {
        pub required: Option<NodeSelector>,
    }

    pub struct CsiSource {
        pub driver: Text,
        pub volume_handle: Text,
    }

    pub struct StorageClass {
        pub metadata: Meta,
        pub provisioner: Text,
        pub volume_binding_mode: Text,
        pub allowed_topologies: Vec<TopologyTerm>,
    }

    pub struct TopologyTerm {
        /// Each means `In`, though it has no operator.
        pub match_label_expressions: Vec<Requirement>,
    }

    pub struct CsiNode {
        pub metadata: Meta,
        pub spec: CsiNodeSpec,
    }

    pub struct CsiNodeSpec {
        pub drivers: Vec<CsiNodeDriver>,
    }

    pub struct CsiNodeDriver {
        pub name: Text,
        pub allocatable: Map<i64>,
    }

    pub struct CsiDriver {
        pub metadata: Meta,
        pub spec: CsiDriverSpec,
    }

    pub struct CsiDriverSpec {
        /// Whether its volumes are attached to a node before they are mounted. The default is true.
        pub attach_required: Option<bool>,
        pub storage_capacity: bool,
        pub prevent_pod_scheduling_if_missing: bool,
    }

    pub struct CsiStorageCapacity {
        pub metadata: Meta,
        pub storage_class_name: Text,
        pub node_topology: Option<LabelSelector>,
        pub capacity: Option<Quantity>,
        pub maximum_volume_size: Option<Quantity>,
    }

    pub struct VolumeAttachment {
        pub metadata: Meta,
        pub spec: AttachmentSpec,
    }

    pub struct AttachmentSpec {
        pub attacher: Text,
        pub node_name: Text,
        pub source: AttachmentSource,
    }

    pub struct AttachmentSource {
        pub persistent_volume_name: Text,
    }
}

impl Volume {
    /// Whether any scheduler plugin reads it. A ConfigMap's or a Secret's volume, for one, is the same on every node.
    pub fn affects_placement(&self) -> bool {
        self.persistent_volume_claim.is_some() || self.ephemeral.is_some() || self.image.is_some() || self.has_disk()
    }

    /// Whether a replacement of the pod on another node would lack what has been written to it.
    pub fn holds_local_data(&self) -> bool {
        let is_scratch_disk = self.empty_dir.as_ref().is_some_and(|source| source.medium != "Memory");
        is_scratch_disk || self.host_path.is_some() || self.ephemeral.is_some()
    }

    /// Whether it is an in-tree disk, written out in the pod.
    pub fn has_disk(&self) -> bool {
        [&self.gce_persistent_disk, &self.aws_elastic_block_store, &self.iscsi, &self.rbd]
            .into_iter()
            .any(Option::is_some)
    }

    /// The claim that the volume uses in the pod of this name.
    pub fn claim_name(&self, pod: &str) -> Option<Text> {
        match (&self.persistent_volume_claim, &self.ephemeral) {
            (Some(source), _) => Some(source.claim_name.clone()),
            (None, Some(_)) => Some(smol_str::format_smolstr!("{pod}-{}", self.name)),
            (None, None) => None,
        }
    }
}

impl PersistentVolumeClaim {
    pub fn class_name(&self) -> &str {
        let named = self.metadata.annotation(names::BETA_STORAGE_CLASS).or(self.spec.storage_class_name.as_ref());
        named.map_or("", Text::as_str)
    }

    pub fn is_bound(&self) -> bool {
        !self.spec.volume_name.is_empty() && self.metadata.annotation(names::BIND_COMPLETED).is_some()
    }

    pub fn size(&self) -> Quantity {
        self.spec.resources.requests.get("storage").copied().unwrap_or_default()
    }
}

impl PersistentVolume {
    pub fn class_name(&self) -> &Text {
        self.metadata.annotation(names::BETA_STORAGE_CLASS).unwrap_or(&self.spec.storage_class_name)
    }

    pub fn size(&self) -> Quantity {
        self.spec.capacity.get("storage").copied().unwrap_or_default()
    }

    /// The first term of its node affinity or else its zone and region, as a selector for people to read.
    pub fn location(&self) -> String {
        let term = self.spec.node_affinity.required.as_ref().and_then(|required| required.node_selector_terms.first());
        let zones = self.metadata.labels.iter().filter(|(key, _)| key.ends_with("/zone") || key.ends_with("/region"));
        match term {
            Some(term) => term.match_expressions.iter().map(Requirement::to_ref).join(","),
            None => zones.map(RequirementRef::equals).join(","),
        }
    }
}

impl StorageClass {
    /// Whether its claims are bound only once a pod that uses them has a node.
    pub fn waits_for_pod(&self) -> bool {
        self.volume_binding_mode == "WaitForFirstConsumer"
    }
}

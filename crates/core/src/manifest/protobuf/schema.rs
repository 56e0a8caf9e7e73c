//! The numbers that `k8s.io/api/core/v1` gives to the fields that the model has.

use self::Type::{Boolean, Inline, Integer, Message, Quantity, Text, Time};

/// One field of a protobuf message.
pub struct Field {
    pub number: u32,
    /// The field's key in JSON.
    pub name: &'static str,
    pub cardinality: Cardinality,
    pub value_type: Type,
}

/// How many values a field holds.
pub enum Cardinality {
    One,
    List,
    /// A map whose keys are strings.
    Map,
}

pub enum Type {
    Text,
    Integer,
    Boolean,
    Quantity,
    Time,
    Message(&'static [Field]),
    /// A message whose fields JSON puts in its parent.
    Inline(&'static [Field]),
}

/// Declares each `MESSAGE { number jsonName: Cardinality Type, ... }` as a list of [`Field`]s.
macro_rules! messages {
    ($($vis:vis $message:ident { $($number:literal $name:ident: $cardinality:ident $type:expr),* $(,)? })*) => {$(
        $vis const $message: &[Field] = &[$(
            Field { number: $number, name: stringify!($name), cardinality: Cardinality::$cardinality, value_type: $type }
        ),*];
    )*};
}

messages! {
    pub POD { 1 metadata: One Message(META), 2 spec: One Message(POD_SPEC), 3 status: One Message(POD_STATUS) }
    pub NODE { 1 metadata: One Message(META), 2 spec: One Message(NODE_SPEC), 3 status: One Message(NODE_STATUS) }
    META {
        1 name: One Text, 2 generateName: One Text, 3 namespace: One Text, 5 uid: One Text, 8 creationTimestamp: One Time,
        9 deletionTimestamp: One Time, 11 labels: Map Text, 12 annotations: Map Text, 13 ownerReferences: List Message(OWNER),
    }
    OWNER { 1 kind: One Text, 3 name: One Text, 5 apiVersion: One Text, 6 controller: One Boolean }
    NAMED { 1 name: One Text }
    POD_SPEC {
        1 volumes: List Message(VOLUME), 2 containers: List Message(CONTAINER), 7 nodeSelector: Map Text,
        10 nodeName: One Text, 11 hostNetwork: One Boolean, 18 affinity: One Message(AFFINITY), 19 schedulerName: One Text,
        20 initContainers: List Message(CONTAINER), 22 tolerations: List Message(TOLERATION), 24 priorityClassName: One Text,
        25 priority: One Integer, 29 runtimeClassName: One Text, 31 preemptionPolicy: One Text, 32 overhead: Map Quantity,
        33 topologySpreadConstraints: List Message(SPREAD), 37 hostUsers: One Boolean, 38 schedulingGates: List Message(NAMED),
        39 resourceClaims: List Message(POD_CLAIM), 40 resources: One Message(RESOURCES),
        42 workloadRef: One Message(WORKLOAD_REF), 43 schedulingGroup: One Message(SCHEDULING_GROUP),
        5 activeDeadlineSeconds: One Integer, 36 os: One Message(NAMED),
    }
    WORKLOAD_REF { 1 name: One Text, 2 podGroup: One Text, 3 podGroupReplicaKey: One Text }
    SCHEDULING_GROUP { 1 podGroupName: One Text }
    CONTAINER {
        1 name: One Text, 2 image: One Text, 6 ports: List Message(PORT), 8 resources: One Message(RESOURCES),
        9 volumeMounts: List Message(MOUNT), 24 restartPolicy: One Text, 25 restartPolicyRules: List Message(RESTART_RULE),
    }
    MOUNT { 8 bindMountOptions: List Text }
    RESTART_RULE { 1 action: One Text }
    PORT { 2 hostPort: One Integer, 3 containerPort: One Integer, 4 protocol: One Text, 5 hostIP: One Text }
    RESOURCES { 1 limits: Map Quantity, 2 requests: Map Quantity, 3 claims: List Message(NAMED) }
    TOLERATION { 1 key: One Text, 2 operator: One Text, 3 value: One Text, 4 effect: One Text, 5 tolerationSeconds: One Integer }
    POD_CLAIM { 1 name: One Text, 3 resourceClaimName: One Text, 4 resourceClaimTemplateName: One Text }

    AFFINITY {
        1 nodeAffinity: One Message(NODE_AFFINITY), 2 podAffinity: One Message(POD_AFFINITY),
        3 podAntiAffinity: One Message(POD_AFFINITY),
    }
    NODE_AFFINITY {
        1 requiredDuringSchedulingIgnoredDuringExecution: One Message(NODE_SELECTOR),
        2 preferredDuringSchedulingIgnoredDuringExecution: List Message(NODE_PREFERENCE),
    }
    NODE_SELECTOR { 1 nodeSelectorTerms: List Message(NODE_TERM) }
    NODE_PREFERENCE { 1 weight: One Integer, 2 preference: One Message(NODE_TERM) }
    NODE_TERM { 1 matchExpressions: List Message(REQUIREMENT), 2 matchFields: List Message(REQUIREMENT) }
    REQUIREMENT { 1 key: One Text, 2 operator: One Text, 3 values: List Text }
    POD_AFFINITY {
        1 requiredDuringSchedulingIgnoredDuringExecution: List Message(POD_TERM),
        2 preferredDuringSchedulingIgnoredDuringExecution: List Message(POD_PREFERENCE),
    }
    POD_PREFERENCE { 1 weight: One Integer, 2 podAffinityTerm: One Message(POD_TERM) }
    POD_TERM {
        1 labelSelector: One Message(SELECTOR), 2 namespaces: List Text, 3 topologyKey: One Text,
        4 namespaceSelector: One Message(SELECTOR), 5 matchLabelKeys: List Text, 6 mismatchLabelKeys: List Text,
    }
    SELECTOR { 1 matchLabels: Map Text, 2 matchExpressions: List Message(REQUIREMENT) }
    SPREAD {
        1 maxSkew: One Integer, 2 topologyKey: One Text, 3 whenUnsatisfiable: One Text, 4 labelSelector: One Message(SELECTOR),
        5 minDomains: One Integer, 6 nodeAffinityPolicy: One Text, 7 nodeTaintsPolicy: One Text, 8 matchLabelKeys: List Text,
    }

    VOLUME { 1 name: One Text, 2 volumeSource: One Inline(VOLUME_SOURCE) }
    VOLUME_SOURCE {
        1 hostPath: One Message(HOST_PATH), 2 emptyDir: One Message(EMPTY_DIR),
        3 gcePersistentDisk: One Message(GCE_DISK), 4 awsElasticBlockStore: One Message(AWS_DISK), 8 iscsi: One Message(ISCSI),
        10 persistentVolumeClaim: One Message(CLAIM_SOURCE), 11 rbd: One Message(RBD), 29 ephemeral: One Message(EPHEMERAL),
        30 image: One Message(IMAGE_SOURCE),
    }
    HOST_PATH { 2 type: One Text }
    EMPTY_DIR { 1 medium: One Text }
    GCE_DISK { 1 pdName: One Text, 4 readOnly: One Boolean }
    AWS_DISK { 1 volumeID: One Text, 4 readOnly: One Boolean }
    ISCSI { 2 iqn: One Text, 6 readOnly: One Boolean }
    RBD { 1 monitors: List Text, 2 image: One Text, 4 pool: One Text, 8 readOnly: One Boolean }
    CLAIM_SOURCE { 1 claimName: One Text }
    IMAGE_SOURCE { 1 reference: One Text }
    EPHEMERAL { 1 volumeClaimTemplate: One Message(CLAIM_TEMPLATE) }
    CLAIM_TEMPLATE { 1 metadata: One Message(META), 2 spec: One Message(CLAIM_SPEC) }
    CLAIM_SPEC {
        1 accessModes: List Text, 2 resources: One Message(RESOURCES), 3 volumeName: One Text, 4 selector: One Message(SELECTOR),
        5 storageClassName: One Text, 6 volumeMode: One Text, 9 volumeAttributesClassName: One Text,
    }

    POD_STATUS {
        1 phase: One Text, 2 conditions: List Message(CONDITION), 7 startTime: One Time,
        8 containerStatuses: List Message(CONTAINER_STATUS), 10 initContainerStatuses: List Message(CONTAINER_STATUS),
        11 nominatedNodeName: One Text, 15 resourceClaimStatuses: List Message(CLAIM_STATUS),
        19 allocatedResources: Map Quantity, 20 resources: One Message(RESOURCES),
    }
    CONDITION { 1 type: One Text, 2 status: One Text, 5 reason: One Text }
    CONTAINER_STATUS { 1 name: One Text, 10 allocatedResources: Map Quantity, 11 resources: One Message(RESOURCES) }
    CLAIM_STATUS { 1 name: One Text, 2 resourceClaimName: One Text }

    NODE_SPEC { 4 unschedulable: One Boolean, 5 taints: List Message(TAINT) }
    TAINT { 1 key: One Text, 2 value: One Text, 3 effect: One Text }
    NODE_STATUS {
        1 capacity: Map Quantity, 2 allocatable: Map Quantity, 7 nodeInfo: One Message(NODE_INFO), 8 images: List Message(IMAGE),
        4 conditions: List Message(CONDITION), 14 declaredFeatures: List Text,
    }
    NODE_INFO { 7 kubeletVersion: One Text }
    IMAGE { 1 names: List Text, 2 sizeBytes: One Integer }
}

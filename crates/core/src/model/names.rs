//! Well-known names, and Kubernetes' grammar for names.

// Resources.
pub const CPU: &str = "cpu";
pub const MEMORY: &str = "memory";
pub const EPHEMERAL_STORAGE: &str = "ephemeral-storage";
pub const PODS: &str = "pods";
pub const NVIDIA_GPU: &str = "nvidia.com/gpu";
pub const KAI_SCHEDULER: &str = "kai-scheduler";
/// The attribute in which NVIDIA's DRA driver names the card of a fixed partition.
pub const PARENT_CARD: &str = "parentUUID";

pub const DEFAULT_NAMESPACE: &str = "default";
/// Every cluster has this namespace for life, so its UID identifies the cluster.
pub const SYSTEM_NAMESPACE: &str = "kube-system";
pub const DEFAULT_SCHEDULER: &str = "default-scheduler";

// Labels.
pub const HOSTNAME: &str = "kubernetes.io/hostname";
pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const NAMESPACE_NAME: &str = "kubernetes.io/metadata.name";
/// The only field that `matchFields` can test.
pub const NAME_FIELD: &str = "metadata.name";

// Taints that the node controller sets.
pub const UNSCHEDULABLE: &str = "node.kubernetes.io/unschedulable";
pub const NOT_READY: &str = "node.kubernetes.io/not-ready";
pub const UNREACHABLE: &str = "node.kubernetes.io/unreachable";

// Annotations.
pub const BIND_COMPLETED: &str = "pv.kubernetes.io/bind-completed";
pub const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
pub const BETA_STORAGE_CLASS: &str = "volume.beta.kubernetes.io/storage-class";
pub const DEFAULT_STORAGE_CLASS: &str = "storageclass.kubernetes.io/is-default-class";
/// The prefix of Kueue's annotations on a pod template.
pub const KUEUE_POD_SET: &str = "kueue.x-k8s.io/podset-";

/// The annotations of a namespace that give its pods a node selector: Kubernetes' own, and OpenShift's.
pub const NAMESPACE_NODE_SELECTORS: [&str; 2] =
    ["scheduler.alpha.kubernetes.io/node-selector", "openshift.io/node-selector"];
pub const DEFAULT_TOLERATIONS: &str = "scheduler.alpha.kubernetes.io/defaultTolerations";
pub const ALLOWED_TOLERATIONS: &str = "scheduler.alpha.kubernetes.io/tolerationsWhitelist";
/// The annotation by which a pod names its PodGroup of Volcano's.
pub const VOLCANO_GROUP: &str = "scheduling.k8s.io/group-name";
pub const VOLCANO_QUEUE: &str = "scheduling.volcano.sh/queue-name";
/// The label by which a pod names its PodGroup of the coscheduling plugin's.
pub const COSCHEDULING_GROUP: &str = "scheduling.x-k8s.io/pod-group";
/// The annotations with which Cluster Autoscaler, Karpenter and the descheduler are told to leave a pod alone.
pub const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
pub const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";
pub const DO_NOT_EVICT: &str = "karpenter.sh/do-not-evict";
pub const PREFER_NO_EVICTION: &str = "descheduler.alpha.kubernetes.io/prefer-no-eviction";

pub const OS: &str = "kubernetes.io/os";
pub const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";

/// Node labels that name a node's pool.
pub const POOL_LABELS: [&str; 7] = [
    "cloud.google.com/gke-nodepool",
    "eks.amazonaws.com/nodegroup",
    "alpha.eksctl.io/nodegroup-name",
    "kubernetes.azure.com/agentpool",
    "agentpool",
    "karpenter.sh/nodepool",
    "kops.k8s.io/instancegroup",
];

/// Whether a taint with this key marks a node that is broken, leaving or reserved for Kubernetes itself.
pub fn is_system_taint(key: &str) -> bool {
    const PREFIXES: [&str; 8] = [
        "node.kubernetes.io/",
        "node.cloudprovider.kubernetes.io/",
        "node-role.kubernetes.io/control-plane",
        "node-role.kubernetes.io/master",
        "karpenter.sh/",
        "CriticalAddonsOnly",
        "ToBeDeletedByClusterAutoscaler",
        "DeletionCandidateOfClusterAutoscaler",
    ];
    PREFIXES.iter().any(|prefix| key.starts_with(prefix))
}

/// Whether the resource is measured in bytes.
pub fn is_bytes(resource: &str) -> bool {
    resource == MEMORY || resource == EPHEMERAL_STORAGE || is_hugepages(resource)
}

pub fn is_hugepages(resource: &str) -> bool {
    resource.starts_with("hugepages-")
}

/// Whether Kubernetes itself defines the resource: its name has no domain, or one under `kubernetes.io`.
pub fn is_native(resource: &str) -> bool {
    !resource.contains('/') || resource.contains("kubernetes.io/")
}

/// Whether it is an extended resource, such as a vendor's device. `requests.` begins the names in a quota.
pub fn is_extended(resource: &str) -> bool {
    !is_native(resource) && !resource.starts_with("requests.")
}

/// Whether the scheduler keeps account of the resource at all.
pub fn is_tracked(resource: &str) -> bool {
    matches!(resource, CPU | MEMORY | EPHEMERAL_STORAGE | PODS) || is_scalar(resource)
}

/// Whether the scheduler counts the resource among its scalar resources: all but CPU, memory, disk and pods.
pub fn is_scalar(resource: &str) -> bool {
    resource.contains('/') || is_hugepages(resource) || resource.starts_with("attachable-volumes-")
}

// The character classes of Kubernetes' names. Each is a bit, so that a name is checked with one lookup for each byte
// and no branch.
const LOWER_OR_DIGIT: u8 = 1;
const ALPHANUMERIC: u8 = 1 << 1;
const IN_DNS_LABEL: u8 = 1 << 2;
const IN_LABEL_VALUE: u8 = 1 << 3;

/// The classes that each byte belongs to.
static CLASSES_BY_BYTE: [u8; 256] = {
    let mut classes = [0; 256];
    let mut byte = 0;
    while byte < classes.len() {
        classes[byte] = match byte as u8 {
            b'a'..=b'z' | b'0'..=b'9' => LOWER_OR_DIGIT | ALPHANUMERIC | IN_DNS_LABEL | IN_LABEL_VALUE,
            b'A'..=b'Z' => ALPHANUMERIC | IN_LABEL_VALUE,
            b'-' => IN_DNS_LABEL | IN_LABEL_VALUE,
            b'_' | b'.' => IN_LABEL_VALUE,
            _ => 0,
        };
        byte += 1;
    }
    classes
};

/// Whether the text is not empty, begins and ends in `end_class`, and has all its bytes in `body_class`.
fn is_word(bytes: &[u8], end_class: u8, body_class: u8) -> bool {
    let classes = |byte: &u8| CLASSES_BY_BYTE[usize::from(*byte)];
    let Some((first, last)) = bytes.first().zip(bytes.last()) else {
        return false;
    };
    let has_valid_ends = classes(first) & classes(last) & end_class != 0;
    has_valid_ends && bytes.iter().fold(body_class, |common, byte| common & classes(byte)) != 0
}

fn is_dns_word(bytes: &[u8]) -> bool {
    is_word(bytes, LOWER_OR_DIGIT, IN_DNS_LABEL)
}

/// Whether the text is an RFC 1123 label, as the name of a namespace, a container or a volume must be.
pub fn is_dns_label(text: &str) -> bool {
    text.len() <= 63 && is_dns_word(text.as_bytes())
}

/// Whether the text is an RFC 1123 subdomain, as the names of most objects must be.
pub fn is_dns_subdomain(text: &str) -> bool {
    text.len() <= 253 && text.as_bytes().split(|&byte| byte == b'.').all(is_dns_word)
}

pub fn is_label_value(text: &str) -> bool {
    text.is_empty() || (text.len() <= 63 && is_word(text.as_bytes(), ALPHANUMERIC, IN_LABEL_VALUE))
}

/// Whether the text can be a label's key, a taint's key or a resource's name.
pub fn is_qualified_name(text: &str) -> bool {
    let name = match text.split_once('/') {
        Some((prefix, _)) if !is_dns_subdomain(prefix) => return false,
        Some((_, name)) => name,
        None => text,
    };
    !name.is_empty() && is_label_value(name)
}

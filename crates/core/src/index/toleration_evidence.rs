//! What a cluster's own objects show about the ExtendedResourceToleration admission plugin.
//!
//! The plugin gives a pod a toleration for each extended resource that it requests, so it decides whether an ordinary
//! GPU pod can use tainted GPU nodes. Kubernetes leaves it off, GKE, EKS and AKS turn it on, and no API says which.

use std::fmt;

use crate::model::{Effect, Node, Object, PodInfo, Settings, Text, Toleration, TolerationOperator, names};

/// Only the nodes of AKS have this label. Its versions, unlike those of GKE and EKS, have no suffix.
const AKS_CLUSTER_LABEL: &str = "kubernetes.azure.com/cluster";
/// Kueue adds a flavor's tolerations to a pod with this label after the pod is created.
const KUEUE_MANAGED_LABEL: &str = "kueue.x-k8s.io/managed";

/// A managed Kubernetes service whose API servers run the plugin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provider {
    Gke,
    Eks,
    Aks,
}

impl Provider {
    /// Recognises a version such as `v1.34.1-gke.1000` or `v1.34.1-eks-113cf36`.
    fn of_version(version: &str) -> Option<Self> {
        let (_, suffix) = version.split_once('-')?;
        if suffix.starts_with("gke.") {
            Some(Self::Gke)
        } else if suffix.starts_with("eks-") {
            Some(Self::Eks)
        } else {
            None
        }
    }

    fn of_node(node: &Node) -> Option<Self> {
        if node.metadata.labels.contains(AKS_CLUSTER_LABEL) {
            return Some(Self::Aks);
        }
        Self::of_version(&node.status.node_info.kubelet_version)
    }
}

impl fmt::Display for Provider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Gke => "GKE",
            Self::Eks => "EKS",
            Self::Aks => "AKS",
        })
    }
}

/// Whether Landfall takes the plugin to be on, and why.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TolerationPlugin {
    /// The operator said which.
    Configured { is_enabled: bool },
    /// Pods have the toleration in the place where the plugin puts it.
    PodsShowEnabled,
    /// Pods request an extended resource and lack the plugin's toleration.
    PodsShowDisabled,
    /// The pods show nothing, but the cluster is this provider's.
    EnabledByProvider(Provider),
    /// Nothing shows either, so it is taken to be off, as it is by default.
    #[default]
    NoEvidence,
}

impl TolerationPlugin {
    pub fn is_enabled(self) -> bool {
        match self {
            Self::Configured { is_enabled } => is_enabled,
            Self::PodsShowEnabled | Self::EnabledByProvider(_) => true,
            Self::PodsShowDisabled | Self::NoEvidence => false,
        }
    }
}

/// Counts of the pods and nodes that are evidence, kept up to date as objects change.
#[derive(Clone, Default)]
pub struct TolerationEvidence {
    pods_showing_enabled: u32,
    pods_showing_disabled: u32,
    /// By [`Provider`].
    nodes_of_provider: [u32; 3],
    /// What the counts showed when they were last weighed.
    conclusion: TolerationPlugin,
}

impl TolerationEvidence {
    /// Counts the new version of an object in place of the old.
    pub(super) fn replace(&mut self, old: Option<&Object>, new: Option<&Object>) {
        if let Some(count) = old.and_then(|object| self.count_of(object)) {
            *count -= 1;
        }
        if let Some(count) = new.and_then(|object| self.count_of(object)) {
            *count += 1;
        }
    }

    /// The count that the object belongs in, if it is evidence at all.
    fn count_of(&mut self, object: &Object) -> Option<&mut u32> {
        match object {
            Object::Pod(pod) => match sign_of_pod(pod) {
                Sign::Enabled => Some(&mut self.pods_showing_enabled),
                Sign::Disabled => Some(&mut self.pods_showing_disabled),
                Sign::Neither => None,
            },
            Object::Node(node) => Some(&mut self.nodes_of_provider[Provider::of_node(node)? as usize]),
            _ => None,
        }
    }

    /// Draws the conclusion anew. `server_version` is the API server's, and is empty if the source does not know it.
    pub(super) fn weigh(&mut self, server_version: &str) {
        self.conclusion = self.conclude(server_version);
    }

    /// The operator's setting if there is one, and else what the cluster showed.
    pub fn plugin(&self, settings: &Settings) -> TolerationPlugin {
        match settings.extended_resource_toleration {
            Some(is_enabled) => TolerationPlugin::Configured { is_enabled },
            None => self.conclusion,
        }
    }

    fn conclude(&self, server_version: &str) -> TolerationPlugin {
        // Pods can disagree, since some may be older than a change to the API server. The majority decides.
        if self.pods_showing_enabled > self.pods_showing_disabled {
            return TolerationPlugin::PodsShowEnabled;
        }
        if self.pods_showing_disabled > 0 {
            return TolerationPlugin::PodsShowDisabled;
        }
        self.provider(server_version).map_or(TolerationPlugin::NoEvidence, TolerationPlugin::EnabledByProvider)
    }

    /// The cloud that runs the control plane, if the version or the nodes show one.
    pub fn provider(&self, server_version: &str) -> Option<Provider> {
        let has_nodes_of = |provider: Provider| self.nodes_of_provider[provider as usize] > 0;
        if has_nodes_of(Provider::Aks) {
            Some(Provider::Aks)
        } else if server_version.is_empty() {
            [Provider::Gke, Provider::Eks].into_iter().find(|&provider| has_nodes_of(provider))
        } else {
            // A provider's node image can also join a cluster that is not the provider's.
            Provider::of_version(server_version)
        }
    }
}

/// What one pod shows about the plugin.
enum Sign {
    Enabled,
    Disabled,
    Neither,
}

fn sign_of_pod(pod: &PodInfo) -> Sign {
    let spec = pod.spec();
    let requested = spec.all_containers().flat_map(|container| container.resources.requests.keys());
    let mut sign = Sign::Neither;
    for resource in requested.filter(|name| names::is_extended(name)) {
        match spec.tolerations.iter().position(|toleration| is_as_the_plugin_writes(toleration, resource)) {
            // The RuntimeClass plugin runs later, and drops a toleration that a wider one covers.
            None if spec.runtime_class_name.is_some() && has_wider_toleration(&spec.tolerations, resource) => {}
            None => return Sign::Disabled,
            // People write the same toleration by hand, but theirs comes before the two that every pod is given.
            Some(position) if has_default_tolerations(&spec.tolerations[..position]) => sign = Sign::Enabled,
            Some(_) => {}
        }
    }

    match sign {
        Sign::Enabled if pod.labels.contains(KUEUE_MANAGED_LABEL) => Sign::Neither,
        sign => sign,
    }
}

fn is_as_the_plugin_writes(toleration: &Toleration, resource: &Text) -> bool {
    toleration.key == *resource
        && toleration.operator == TolerationOperator::Exists
        && toleration.effect == Effect::NoSchedule
}

fn has_wider_toleration(tolerations: &[Toleration], resource: &Text) -> bool {
    tolerations.iter().any(|toleration| {
        toleration.operator == TolerationOperator::Exists
            && (toleration.key.is_empty() || toleration.key == *resource)
            && matches!(toleration.effect, Effect::Any | Effect::NoSchedule)
    })
}

/// Whether the tolerations include both of those from DefaultTolerationSeconds, which runs just before the plugin.
fn has_default_tolerations(tolerations: &[Toleration]) -> bool {
    [names::NOT_READY, names::UNREACHABLE].iter().all(|key| {
        let is_default = |toleration: &Toleration| toleration.toleration_seconds == Some(Toleration::DEFAULT_SECONDS);
        tolerations.iter().any(|toleration| toleration.key == *key && is_default(toleration))
    })
}

//! What ranking needs of a pending pod.

use crate::index::Snapshot;
use crate::model::{
    Amounts, ClaimSpec, Features, Labels, NodeAffinity, Pod, PodClaim, ResourceClaim, ResourceClaimTemplate, Text,
    Toleration, names,
};

/// Pods that are equal in this can go to the same groups.
///
/// The default stands for a pod that cannot be read: it goes where the autoscaler says, and takes no room there.
#[derive(Default, PartialEq, Eq, Hash)]
pub struct PendingPod {
    pub(super) requests: Amounts,
    /// The accelerators that it claims through DRA.
    pub(super) claimed_gpus: i64,
    pub(super) node_affinity: NodeAffinity,
    /// Whether a host port or an anti-affinity term keeps its replicas on separate nodes.
    pub(super) keeps_apart: bool,
    node_selector: Labels,
    tolerations: Vec<Toleration>,
    volume_claims: Vec<Text>,
}

impl PendingPod {
    pub fn new(Pod { metadata, spec, .. }: Pod, cluster: &Snapshot) -> Self {
        let spec = spec.into_owned();
        let claimed = spec.resource_claims.iter().map(|claim| claimed_gpus(claim, &metadata.namespace, cluster));
        let mut anti_affinity = spec.affinity.pod_anti_affinity.required.iter();
        let has_host_ports = spec.host_ports(Features::default()).next().is_some();
        let volume_claims = spec.volumes.iter().filter_map(|volume| volume.persistent_volume_claim.as_ref());
        Self {
            requests: spec.requests(),
            claimed_gpus: claimed.fold(0, i64::saturating_add),
            keeps_apart: has_host_ports || anti_affinity.any(|term| term.topology_key == names::HOSTNAME),
            volume_claims: volume_claims.map(|source| source.claim_name.clone()).collect(),
            node_affinity: spec.affinity.node_affinity,
            node_selector: spec.node_selector,
            tolerations: spec.tolerations,
        }
    }
}

/// A claim that the snapshot lacks is taken to ask for one accelerator.
fn claimed_gpus(claim: &PodClaim, namespace: &str, cluster: &Snapshot) -> i64 {
    let Some(spec) = spec_of(claim, namespace, cluster) else { return 1 };
    let first_choices = spec.devices.requests.iter().filter_map(|request| request.options().first());
    let of_gpus = first_choices.filter(|ask| cluster.accelerators.is_gpu(&ask.device_class_name));
    of_gpus.map(|ask| ask.count.max(1)).fold(0, i64::saturating_add)
}

fn spec_of<'a>(claim: &PodClaim, namespace: &str, cluster: &'a Snapshot) -> Option<&'a ClaimSpec> {
    match (&claim.resource_claim_name, &claim.resource_claim_template_name) {
        (Some(name), _) => Some(&cluster.catalog.get::<ResourceClaim>(namespace, name)?.spec),
        (_, Some(name)) => Some(&cluster.catalog.get::<ResourceClaimTemplate>(namespace, name)?.spec.spec),
        _ => None,
    }
}

//! The VolumeZone plugin: rejects nodes outside the zones and regions in the labels of the pod's PersistentVolumes.

use super::{Cause, Cycle, Detail, Filter, PreFilterRejection, Prepared, Rejection};
use crate::budget::Budget;
use crate::index::{NodeSet, Nodes, difference};
use crate::model::{Kind, Operator, PersistentVolume, Plugin, Requirement, Text, names};

const REGION: &str = "topology.kubernetes.io/region";

/// Each label that can restrict a volume, paired with the label to read instead on a node that lacks it.
const ZONE_LABELS: [(&str, &str); 4] = [
    ("failure-domain.beta.kubernetes.io/zone", names::ZONE),
    ("failure-domain.beta.kubernetes.io/region", REGION),
    (names::ZONE, names::ZONE),
    (REGION, REGION),
];

/// A volume's label lists several zones by joining them with this.
const ZONE_SEPARATOR: &str = "__";

struct VolumeZone<'a> {
    nodes: &'a Nodes,
    budget: &'a Budget,
    /// The pod's volumes that have a zone or region label, each after the name of its claim.
    zonal_volumes: Vec<(Text, &'a PersistentVolume)>,
}

pub fn prepare<'a>(cycle: &Cycle<'a>) -> Result<Prepared<'a>, PreFilterRejection> {
    let mut zonal_volumes = Vec::new();
    for (pod_volume, claim_name, claim) in cycle.volume_claims() {
        // The plugin does not look at the claims of ephemeral volumes.
        if pod_volume.persistent_volume_claim.is_none() {
            continue;
        }
        let Some(claim) = claim else {
            if cycle.can_see(Kind::PersistentVolumeClaim) {
                return Err(PreFilterRejection::claim_not_found(Plugin::VolumeZone, &claim_name));
            }
            continue;
        };

        let volume_name = &claim.spec.volume_name;
        if volume_name.is_empty() {
            continue;
        }
        let Some(volume) = cycle.cluster.catalog.named::<PersistentVolume>(volume_name) else {
            if cycle.can_see(Kind::PersistentVolume) {
                let message = format!("persistentvolume {volume_name:?} not found");
                return Err(PreFilterRejection::new(Plugin::VolumeZone, message));
            }
            continue;
        };
        if ZONE_LABELS.iter().any(|(key, _)| volume.metadata.labels.contains(key)) {
            zonal_volumes.push((claim_name, &**volume));
        }
    }

    if zonal_volumes.is_empty() {
        return Ok(None);
    }
    Ok(Some(Box::new(VolumeZone { nodes: cycle.nodes(), budget: cycle.budget, zonal_volumes })))
}

impl VolumeZone<'_> {
    /// The nodes that match every zone and region label of the volume.
    fn nodes_reaching(&self, volume: &PersistentVolume) -> NodeSet {
        let mut reaching = self.nodes.all().clone();
        for (key, fallback_key) in ZONE_LABELS {
            let Some(value) = volume.metadata.labels.get(key) else { continue };
            let zones = || value.split(ZONE_SEPARATOR).map(str::trim);
            // The scheduler ignores a label that it cannot parse.
            if zones().any(str::is_empty) {
                continue;
            }

            // The fallback label counts only on nodes that lack the volume's own.
            let in_zones = |key| self.nodes.passing([Requirement::new(key, Operator::In, zones()).to_ref()]);
            let mut passing = in_zones(fallback_key);
            self.nodes.label_index(key).nodes.remove_from(&mut passing);
            passing.union_with(&in_zones(key));

            reaching.intersect_with(&passing);
        }
        reaching
    }
}

impl Filter for VolumeZone<'_> {
    fn rejections(&self, among: &NodeSet) -> Vec<Rejection<'_>> {
        // A node with no zone or region label at all passes.
        let mut labelled = self.nodes.none();
        for (key, _) in ZONE_LABELS {
            self.nodes.label_index(key).nodes.add_to(&mut labelled);
        }
        labelled.intersect_with(among);

        let mut rejections = Vec::new();
        for (claim, volume) in &self.zonal_volumes {
            if self.budget.spend(ZONE_LABELS.len() * among.as_slice().len()).is_err() {
                break;
            }
            let failing = difference(&labelled, &self.nodes_reaching(volume));
            let explain = |_| Detail::VolumeElsewhere {
                claim: claim.clone(),
                volume: volume.metadata.name.clone(),
                location: volume.location(),
            };
            rejections.push(Rejection::new(Cause::VolumeZone, failing, explain));
        }
        rejections
    }
}

use super::{Cause, Cycle, Detail, Filter, PreFilterRejection, Prepared, Rejection};
use crate::index::{NodeSet, Nodes, difference, intersection};
use crate::model::{Kind, Operator, PersistentVolume, Plugin, Requirement, Text, names};

const REGION: &str = "topology.kubernetes.io/region";
/// Each label that can place a volume, and the one to use on a node that lacks it.
const ZONE_LABELS: [(&str, &str); 4] = [
    ("failure-domain.beta.kubernetes.io/zone", names::ZONE),
    ("failure-domain.beta.kubernetes.io/region", REGION),
    (names::ZONE, names::ZONE),
    (REGION, REGION),
];

struct Zones<'a> {
    nodes: &'a Nodes,
    /// Claim names with their volumes.
    placed: Vec<(Text, &'a PersistentVolume)>,
}

pub fn prepare<'a>(cycle: &Cycle<'a>) -> Result<Prepared<'a>, PreFilterRejection> {
    let mut placed = Vec::new();
    for (_, name, claim) in cycle.volume_claims().filter(|(volume, ..)| volume.persistent_volume_claim.is_some()) {
        if claim.is_none() && cycle.can_see(Kind::PersistentVolumeClaim) {
            return Err(PreFilterRejection::no_claim(Plugin::VolumeZone, &name));
        }
        let Some(volume) = claim.map(|claim| &claim.spec.volume_name).filter(|name| !name.is_empty()) else { continue };
        match cycle.cluster.catalog.named::<PersistentVolume>(volume) {
            Some(it) if ZONE_LABELS.iter().any(|(key, _)| it.metadata.labels.contains(key)) => {
                placed.push((name, &**it))
            }
            None if cycle.can_see(Kind::PersistentVolume) => {
                return Err(PreFilterRejection::new(
                    Plugin::VolumeZone,
                    format!("persistentvolume {volume:?} not found"),
                ));
            }
            _ => {}
        }
    }
    Ok((!placed.is_empty()).then(|| Box::new(Zones { nodes: cycle.nodes(), placed }) as _))
}

impl Zones<'_> {
    fn reaching(&self, volume: &PersistentVolume) -> NodeSet {
        let mut reaching = self.nodes.all().clone();
        for (key, fallback) in ZONE_LABELS {
            let Some(listed) = volume.metadata.labels.get(key) else { continue };
            let zones = || listed.split("__").map(str::trim);
            if zones().any(str::is_empty) {
                continue;
            }
            let in_zones = |key| self.nodes.passing([Requirement::new(key, Operator::In, zones()).to_ref()]);
            let mut passing = in_zones(fallback);
            self.nodes.label_index(key).nodes.remove_from(&mut passing);
            passing.union_with(&in_zones(key));
            reaching.intersect_with(&passing);
        }
        reaching
    }
}

impl Filter for Zones<'_> {
    fn rejections(&self, among: &NodeSet) -> Vec<Rejection<'_>> {
        // A node with no zone or region at all passes.
        let mut zoned = self.nodes.none();
        ZONE_LABELS.iter().for_each(|(key, _)| self.nodes.label_index(key).nodes.add_to(&mut zoned));
        let zoned = intersection(&zoned, among);
        let rejections = self.placed.iter().map(|(claim, volume)| {
            let explain = |_| Detail::VolumeElsewhere { claim: claim.clone(), volume: volume.metadata.name.clone() };
            Rejection::new(Cause::VolumeZone, difference(&zoned, &self.reaching(volume)), explain)
        });
        rejections.collect()
    }
}

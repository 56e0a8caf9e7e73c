//! The kubelet's topology manager, for devices: it refuses a pod whose free devices are spread over NUMA nodes.
//!
//! CPUs and memory are aligned only under kubelet settings that no object shows, so they are left out.

use itertools::Itertools;

use super::Hazard;
use crate::decide::forecast::trial::Trial;
use crate::index::Slot;
use crate::model::{NodeResourceTopology, NumaPolicy, NumaZone, PodInfo, Quantity, ResourceList, Text, names};

/// The kubelet's own limit on the NUMA nodes that it will align.
const MAX_ZONES: usize = 8;

/// Takes the pod's devices from the NUMA nodes that the kubelet would choose, or says why it would not admit the pod.
pub fn align(trial: &mut Trial<'_>, pod: &PodInfo, node: Slot) -> Result<(), Hazard> {
    let cluster = trial.cluster();
    let Some(stored) = cluster.catalog.named::<NodeResourceTopology>(cluster.nodes.name(node)) else { return Ok(()) };
    let Some(policy) = stored.policy().filter(|_| stored.zones.len() <= MAX_ZONES) else { return Ok(()) };

    // The object says nothing of which NUMA node a pod is on, so what an evicted one has freed could be on any.
    let real_pods = trial.query.cluster.pods_by_node.on(node);
    let has_lost_pods = real_pods.iter().any(|other| cluster.pod(&other.key).is_none());

    let spec = pod.spec();
    let aligned_together = if stored.aligns_whole_pods() {
        vec![spec.container_requests()]
    } else {
        spec.lasting_containers().map(|container| container.resources.requests.clone()).collect()
    };
    let mut topology = NodeResourceTopology::clone(stored);
    for requests in &aligned_together {
        match take_devices(&mut topology.zones, requests, policy) {
            Err(Hazard::SplitAcrossNuma { can_ever_fit: true, .. }) if has_lost_pods => return Ok(()),
            taken => taken?,
        }
    }
    trial.fork.put(topology);
    Ok(())
}

/// What some zones have of a resource in all: allocatable, and available.
fn supply(zones: &[NumaZone], chosen: &[usize], name: &Text) -> (i64, i64) {
    let entries = chosen.iter().flat_map(|&zone| &zones[zone].resources).filter(|resource| resource.name == *name);
    let (allocatable, available) = entries
        .fold((Quantity::ZERO, Quantity::ZERO), |(allocatable, available), resource| {
            (allocatable + resource.allocatable, available + resource.available)
        });
    (allocatable.units(), available.units())
}

fn take_devices(zones: &mut [NumaZone], requests: &ResourceList, policy: NumaPolicy) -> Result<(), Hazard> {
    let all = (0..zones.len()).collect_vec();
    let devices = requests.iter().filter(|(name, _)| names::is_extended(name) && supply(zones, &all, name).0 > 0);
    let devices =
        devices.map(|(name, requested)| (name, requested.units())).filter(|&(_, count)| count > 0).collect_vec();
    let Some(&(first_name, first_count)) = devices.first() else { return Ok(()) };

    let sets_of = |size: usize| all.iter().copied().combinations(size);
    let could_hold = |chosen: &[usize]| devices.iter().all(|&(name, count)| supply(zones, chosen, name).0 >= count);
    let has_free = |chosen: &Vec<usize>| devices.iter().all(|&(name, count)| supply(zones, chosen, name).1 >= count);
    let fewest = (1..=zones.len()).find(|&size| sets_of(size).any(|chosen| could_hold(&chosen))).unwrap_or(1);
    let size = if policy == NumaPolicy::SingleNumaNode { 1 } else { fewest };

    let Some(chosen) = sets_of(size).find(has_free) else {
        let most_free_of = |name: &Text| sets_of(size).map(|chosen| supply(zones, &chosen, name).1).max().unwrap_or(0);
        let (name, requested) = devices
            .iter()
            .copied()
            .find(|&(name, count)| most_free_of(name) < count)
            .unwrap_or((first_name, first_count));
        return Err(Hazard::SplitAcrossNuma {
            resource: name.clone(),
            requested,
            most_free: most_free_of(name),
            can_ever_fit: fewest <= size,
        });
    };
    for (name, count) in devices {
        let mut left = Quantity::from_units(count);
        for &zone in &chosen {
            for resource in zones[zone].resources.iter_mut().filter(|resource| resource.name == *name) {
                let taken = left.min(resource.available);
                resource.available = resource.available - taken;
                left = left - taken;
            }
        }
    }
    Ok(())
}

//! How many of the bound pods have each size, for those that may hold an accelerator.

use imbl::OrdMap;

use super::Direction;
use crate::model::shared_gpus::{CardAsk, HAMI_ALLOCATED, HAMI_RESOURCES, KAI_RESERVATIONS, MemoryAsk};
use crate::model::{PodInfo, Text, names};

/// What a pod takes of a node.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct GpuShape {
    /// Any extended resource. Which of them are accelerators is a setting, and so is left to the reader.
    pub resource: Text,
    pub cards: i64,
    /// What it takes of each card, if it shares them.
    pub share: Option<MemoryAsk>,
    pub cpu: i64,
    pub memory: i64,
}

#[derive(Clone, Default)]
pub struct GpuShapes(OrdMap<GpuShape, u32>);

impl GpuShapes {
    pub fn counts(&self) -> impl Iterator<Item = (&GpuShape, u32)> {
        self.0.iter().map(|(shape, &count)| (shape, count))
    }

    pub(super) fn change(&mut self, pod: &PodInfo, direction: Direction) {
        let requests = &pod.shared.requests;
        let mut count = |resource: &str, cards, share| {
            let cpu = requests.of(names::CPU);
            let shape = GpuShape { resource: resource.into(), cards, share, cpu, memory: requests.of(names::MEMORY) };
            match (direction, self.0.get(&shape).copied().unwrap_or(0)) {
                (Direction::Add, pods) => self.0.insert(shape, pods + 1),
                (Direction::Remove, 0 | 1) => self.0.remove(&shape),
                (Direction::Remove, pods) => self.0.insert(shape, pods - 1),
            };
        };
        if let Some(ask) = share_of(pod) {
            return count(names::NVIDIA_GPU, ask.cards, Some(ask.memory));
        }
        let is_counted = |name: &str| names::is_extended(name) && !HAMI_RESOURCES.contains(&name);
        for (name, &amount) in requests.iter().filter(|&(name, &amount)| amount > 0 && is_counted(name)) {
            if pod.key.namespace != KAI_RESERVATIONS && !pod.belongs_to_node() {
                count(name, amount, None);
            }
        }
    }
}

fn share_of(pod: &PodInfo) -> Option<CardAsk> {
    let annotations = &pod.shared.template.annotations;
    match annotations.get(HAMI_ALLOCATED) {
        _ if annotations.is_empty() => None,
        Some(_) => pod.spec().lasting_containers().find_map(CardAsk::of_hami_container),
        None => CardAsk::of_kai_pod(annotations),
    }
}

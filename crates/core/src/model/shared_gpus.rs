//! Cards that several pods share, as HAMi and KAI describe them in annotations and labels.

use serde::Deserialize;

use super::{Annotations, Container, Labels, Node, PodSpec, Text, names};

pub const HAMI_CARDS: &str = "hami.io/node-nvidia-register";
pub const HAMI_CORDONED: &str = "hami.io/device-cordon";
pub const HAMI_ALLOCATED: &str = "hami.io/vgpu-devices-allocated";
pub const KAI_FRACTION: &str = "gpu-fraction";
pub const KAI_MEMORY: &str = "gpu-memory";
pub const KAI_CARD_COUNT: &str = "gpu-fraction-num-devices";
/// The label that names a KAI pod's card. For several cards it is the prefix of one label each.
pub const KAI_CARD: &str = "runai-gpu-group";
/// The namespace of the pods with which KAI holds shared cards.
pub const KAI_RESERVATIONS: &str = "kai-resource-reservation";

const HAMI_MEMORY: &str = "nvidia.com/gpumem";
const HAMI_PERCENTAGE: &str = "nvidia.com/gpumem-percentage";
const HAMI_CORES: &str = "nvidia.com/gpucores";
/// HAMi hands these out itself, so no node offers them.
pub const HAMI_RESOURCES: [&str; 3] = [HAMI_MEMORY, HAMI_PERCENTAGE, HAMI_CORES];
/// All of a card's cores, in percent.
pub const WHOLE: i64 = 100;
/// KAI's fractions are kept in millionths of a card.
pub const MILLION: i64 = 1_000_000;

/// One card of a node, as HAMi's device plugin registers it. It leaves out what is zero or false.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Card {
    pub id: Text,
    /// How many containers may share it.
    #[serde(rename = "count")]
    pub slots: i64,
    /// In MiB.
    #[serde(rename = "devmem")]
    pub memory: i64,
    #[serde(rename = "devcore")]
    pub cores: i64,
    #[serde(rename = "type")]
    pub model: Text,
    /// False too if it is cordoned.
    #[serde(rename = "health")]
    pub is_usable: bool,
}

/// What is taken of one card.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct CardUse {
    pub slots: i64,
    /// In MiB under HAMi, and in millionths of the card under KAI.
    pub memory: i64,
    pub cores: i64,
}

/// What one container asks of each of some cards.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CardAsk {
    pub cards: i64,
    pub memory: MemoryAsk,
    pub cores: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum MemoryAsk {
    Mebibytes(i64),
    Millionths(i64),
}

impl Card {
    /// Empty for a node that is not registered with HAMi.
    pub fn all_of(node: &Node) -> Vec<Self> {
        let Some(register) = node.metadata.annotation(HAMI_CARDS) else { return Vec::new() };
        let mut cards: Vec<Self> =
            serde_json::from_str(register).unwrap_or_else(|_| register.split(':').filter_map(Self::of_text).collect());
        let cordoned = node.metadata.annotation(HAMI_CORDONED).map_or("", Text::as_str);
        for card in &mut cards {
            card.is_usable &= cordoned.split(',').all(|id| id.trim() != card.id);
        }
        cards
    }

    /// The form before HAMi 2.8.
    fn of_text(entry: &str) -> Option<Self> {
        let [id, slots, memory, cores, model, _numa, health, ..] = entry.split(',').collect::<Vec<_>>()[..] else {
            return None;
        };
        Some(Self {
            id: id.into(),
            slots: slots.parse().ok()?,
            memory: memory.parse().ok()?,
            cores: cores.parse().ok()?,
            model: model.into(),
            is_usable: health == "true",
        })
    }

    /// Whether the pod's annotations let it have a card of this model and ID.
    pub fn is_wanted_by(&self, annotations: &Annotations) -> bool {
        let is_listed = |key: &str, matches: &dyn Fn(&str) -> bool| {
            annotations.get(key).map(|list| list.split(',').map(str::trim).any(matches))
        };
        let is_model = |word: &str| self.model.to_uppercase().contains(&word.to_uppercase());
        let is_id = |id: &str| id == self.id;
        is_listed("nvidia.com/use-gputype", &is_model) != Some(false)
            && is_listed("nvidia.com/nouse-gputype", &is_model) != Some(true)
            && is_listed("nvidia.com/use-gpuuuid", &is_id) != Some(false)
            && is_listed("nvidia.com/nouse-gpuuuid", &is_id) != Some(true)
    }
}

impl CardUse {
    pub fn plus(self, other: Self) -> Self {
        self.combined(other, i64::saturating_add)
    }

    pub fn combined(self, other: Self, combine: fn(i64, i64) -> i64) -> Self {
        Self {
            slots: combine(self.slots, other.slots),
            memory: combine(self.memory, other.memory),
            cores: combine(self.cores, other.cores),
        }
    }

    /// Reads one container's part of HAMi's annotation: `id,vendor,MiB,cores:` for each card.
    pub fn parse_all(entries: &str) -> impl Iterator<Item = (&str, Self)> {
        entries.split(':').filter_map(|entry| {
            let [id, _vendor, memory, cores] = entry.split(',').collect::<Vec<_>>()[..] else { return None };
            Some((id, Self { slots: 1, memory: memory.parse().ok()?, cores: cores.parse().ok()? }))
        })
    }
}

impl CardAsk {
    /// With the defaults of HAMi's webhook: a plain request for a GPU takes a whole idle card.
    pub fn of_hami_container(container: &Container) -> Option<Self> {
        let resources = &container.resources;
        let amount =
            |name: &str| resources.limits.get(name).or(resources.requests.get(name)).map(|quantity| quantity.units());
        let asks_for_share = HAMI_RESOURCES.iter().any(|name| amount(name).is_some());
        let cards = amount(names::NVIDIA_GPU).or(asks_for_share.then_some(1)).filter(|&cards| cards > 0)?;

        let percentage = amount(HAMI_PERCENTAGE).unwrap_or(WHOLE).min(WHOLE);
        let memory =
            amount(HAMI_MEMORY).map_or(MemoryAsk::Millionths(percentage * (MILLION / WHOLE)), MemoryAsk::Mebibytes);
        let default_cores = if memory == MemoryAsk::Millionths(MILLION) { WHOLE } else { 0 };
        Some(Self { cards, memory, cores: amount(HAMI_CORES).unwrap_or(default_cores).min(WHOLE) })
    }

    pub fn of_kai_pod(annotations: &Annotations) -> Option<Self> {
        let fraction = annotations.get(KAI_FRACTION).and_then(|text| text.parse::<f64>().ok());
        let memory = match fraction {
            Some(fraction) => MemoryAsk::Millionths((fraction.clamp(0.0, 1.0) * MILLION as f64).round() as i64),
            None => MemoryAsk::Mebibytes(annotations.get(KAI_MEMORY)?.parse::<u32>().ok()?.into()),
        };
        let cards = annotations.get(KAI_CARD_COUNT).and_then(|text| text.parse::<u8>().ok()).unwrap_or(1);
        Some(Self { cards: cards.into(), memory, cores: 0 })
    }
}

impl MemoryAsk {
    pub fn mebibytes_of(self, card_memory: i64) -> i64 {
        match self {
            Self::Mebibytes(amount) => amount,
            Self::Millionths(part) => card_memory.saturating_mul(part) / MILLION,
        }
    }

    /// KAI takes a card's memory from a label, rounded down to a hundred.
    pub fn millionths_on(self, node: &Node) -> Option<i64> {
        match self {
            Self::Millionths(part) => Some(part),
            Self::Mebibytes(amount) => {
                let card_memory = node.label("nvidia.com/gpu.memory")?.parse::<i64>().ok()? / 100 * 100;
                (amount * MILLION).checked_div(card_memory)
            }
        }
    }
}

/// The cards that KAI has given a pod.
pub fn kai_cards(labels: &Labels) -> impl Iterator<Item = &Text> {
    labels.iter().filter(|(key, _)| key.starts_with(KAI_CARD)).map(|(_, card)| card)
}

impl PodSpec {
    /// Whether HAMi's webhook would send the pod to HAMi, in a cluster that has it.
    pub fn is_for_hami(&self) -> bool {
        let is_for_another = !["", names::DEFAULT_SCHEDULER].contains(&self.scheduler_name.as_str())
            && !self.scheduler_name.contains("hami");
        !is_for_another && self.all_containers().any(|container| CardAsk::of_hami_container(container).is_some())
    }
}

//! Each shared card's use, by node, and the choice of cards for one more pod.

use std::sync::Arc;

use imbl::OrdMap;
use itertools::Itertools;
use smol_str::format_smolstr;

use super::Direction;
use crate::model::shared_gpus::{Card, CardAsk, CardUse, HAMI_ALLOCATED, MILLION, MemoryAsk, WHOLE, kai_cards};
use crate::model::{Annotations, Map, Node, PodInfo, PodSpec, Text, names};

#[derive(Clone, Default)]
pub struct SharedGpus {
    /// The cards of each node that is registered with HAMi, by the node's name.
    hami_cards: OrdMap<Text, Arc<[Card]>>,
    /// By the node's name, and then by the card's.
    used: OrdMap<Text, Map<CardUse>>,
}

/// What a pod asks of shared cards.
#[derive(Clone)]
pub enum Sharing<'a> {
    /// One ask for each container that runs for the pod's whole life, and the annotations that choose among cards.
    Hami(Vec<CardAsk>, &'a Annotations),
    Kai(CardAsk),
}

/// One node's cards, as pods are added to them.
pub struct NodeCards<'a> {
    node: &'a Node,
    registered: &'a [Card],
    used: Map<CardUse>,
    /// Under KAI, how many cards no pod has.
    idle: i64,
}

/// The cards of one ask, with what it takes of each.
pub type CardChoice = Vec<(Text, CardUse)>;

impl SharedGpus {
    pub fn has_hami(&self) -> bool {
        !self.hami_cards.is_empty()
    }

    /// `None` for a pod that takes whole cards, or none.
    pub fn sharing<'p>(&self, spec: &PodSpec, annotations: &'p Annotations) -> Option<Sharing<'p>> {
        if self.has_hami() && spec.is_for_hami() {
            return Some(Sharing::Hami(
                spec.lasting_containers().filter_map(CardAsk::of_hami_container).collect(),
                annotations,
            ));
        }
        if spec.scheduler_name == names::KAI_SCHEDULER {
            CardAsk::of_kai_pod(annotations).map(Sharing::Kai)
        } else {
            None
        }
    }

    /// `idle` is how many of the node's GPUs no pod requests.
    pub fn on<'a>(&'a self, node: &'a Node, idle: i64) -> NodeCards<'a> {
        NodeCards { used: self.used.get(node.name()).cloned().unwrap_or_default(), ..self.on_empty(node, idle) }
    }

    /// As [`Self::on`], if no pod had any of the cards.
    pub fn on_empty<'a>(&'a self, node: &'a Node, idle: i64) -> NodeCards<'a> {
        NodeCards {
            node,
            registered: self.hami_cards.get(node.name()).map_or(&[], |cards| cards),
            used: Map::new(),
            idle,
        }
    }

    pub(super) fn vacated(&self) -> Self {
        Self { hami_cards: self.hami_cards.clone(), used: OrdMap::new() }
    }

    pub(super) fn change_node(&mut self, node: &Node, direction: Direction) {
        let cards = Card::all_of(node);
        match direction {
            _ if cards.is_empty() => None,
            Direction::Add => self.hami_cards.insert(node.name().clone(), cards.into()),
            Direction::Remove => self.hami_cards.remove(node.name()),
        };
    }

    pub(super) fn change_pod(&mut self, node: &Node, pod: &PodInfo, direction: Direction) {
        let held = held_by(pod, node);
        if held.is_empty() {
            return;
        }
        let on_node = self.used.entry(node.name().clone()).or_default();
        for (card, &amount) in held.iter() {
            let used = on_node.or_default(card);
            *used =
                used.combined(amount, if direction == Direction::Add { i64::wrapping_add } else { i64::wrapping_sub });
            if used.slots <= 0 {
                on_node.remove(card);
            }
        }
        if on_node.is_empty() {
            self.used.remove(node.name());
        }
    }
}

/// What a bound pod holds of each card.
fn held_by(pod: &PodInfo, node: &Node) -> Map<CardUse> {
    let annotations = &pod.shared.template.annotations;
    if let Some(allocated) = annotations.get(HAMI_ALLOCATED) {
        // Init containers are listed first. They run one at a time, and before the others.
        let init_count = pod.spec().init_containers.len();
        let mut held = Map::<CardUse>::new();
        let entries = allocated.split(';').enumerate().flat_map(|(position, entries)| {
            CardUse::parse_all(entries).map(move |entry| (position < init_count, entry))
        });
        for (is_init, (card, amount)) in entries.sorted_by_key(|(is_init, _)| *is_init) {
            let total = held.or_default(card);
            *total = if is_init { total.combined(amount, i64::max) } else { total.plus(amount) };
        }
        return held;
    }
    let Some(ask) = CardAsk::of_kai_pod(annotations) else { return Map::new() };
    let amount = CardUse { slots: 1, memory: ask.memory.millionths_on(node).unwrap_or(MILLION), cores: 0 };
    kai_cards(&pod.labels).map(|card| (card.clone(), amount)).collect()
}

impl NodeCards<'_> {
    /// Takes cards for each of the pod's asks. The error is the first ask that fails, with how many cards would do.
    pub fn take(&mut self, sharing: &Sharing<'_>) -> Result<Vec<CardChoice>, (CardAsk, usize)> {
        match sharing {
            Sharing::Hami(asks, annotations) => {
                asks.iter().map(|ask| self.take_from(*ask, self.hami_choices(*ask, annotations))).collect()
            }
            Sharing::Kai(ask) => Ok(vec![self.take_from(*ask, self.kai_choices(*ask))?]),
        }
    }

    fn take_from(&mut self, ask: CardAsk, mut choices: CardChoice) -> Result<CardChoice, (CardAsk, usize)> {
        if (choices.len() as i64) < ask.cards {
            return Err((ask, choices.len()));
        }
        choices.truncate(ask.cards as usize);
        for (card, amount) in &choices {
            self.idle -= i64::from(!self.used.contains(card));
            let used = self.used.or_default(card);
            *used = used.plus(*amount);
        }
        Ok(choices)
    }

    /// HAMi spreads over cards, so the least used come first.
    fn hami_choices(&self, ask: CardAsk, annotations: &Annotations) -> CardChoice {
        let choice = |card: &Card| {
            let used = self.used.get(&card.id).copied().unwrap_or_default();
            let amount = CardUse { slots: 1, memory: ask.memory.mebibytes_of(card.memory), cores: ask.cores };
            let after = used.plus(amount);
            let has_room = after.slots <= card.slots && after.memory <= card.memory && after.cores <= card.cores;
            let breaks_exclusion = ask.cores == WHOLE && card.cores == WHOLE && used.slots > 0
                || ask.cores == 0 && card.cores > 0 && used.cores >= card.cores;
            (has_room && !breaks_exclusion).then(|| (used.slots, used.memory, card.id.clone(), amount))
        };
        let wanted = self.registered.iter().filter(|card| card.is_usable && card.is_wanted_by(annotations));
        wanted
            .filter_map(choice)
            .sorted_by_key(|&(slots, memory, ..)| (slots, memory))
            .map(|(_, _, card, amount)| (card, amount))
            .collect()
    }

    /// KAI fills the cards that are shared already, and only then takes an idle one.
    fn kai_choices(&self, ask: CardAsk) -> CardChoice {
        let Some(memory) = MemoryAsk::millionths_on(ask.memory, self.node).filter(|&part| part <= MILLION) else {
            return Vec::new();
        };
        let shared = self
            .used
            .iter()
            .filter(|(_, used)| used.memory.saturating_add(memory) <= MILLION)
            .sorted_by_key(|(_, used)| -used.memory);
        let unused_names = (0..).map(|index| format_smolstr!("idle-{index}")).filter(|name| !self.used.contains(name));
        let idle = unused_names.take(self.idle.clamp(0, ask.cards) as usize);
        shared
            .map(|(card, _)| card.clone())
            .chain(idle)
            .map(|card| (card, CardUse { slots: 1, memory, cores: 0 }))
            .collect()
    }

    /// How many cards no pod has any of, and the millionths that are free of each other card, least first.
    pub fn free_parts(&self) -> (i64, Vec<i64>) {
        if self.registered.is_empty() {
            return (self.idle.max(0), self.used.iter().map(|(_, used)| MILLION - used.memory).sorted().collect());
        }
        let usable = || self.registered.iter().filter(|card| card.is_usable);
        let parts = usable().filter_map(|card| {
            let free = card.memory.saturating_sub(self.used.get(&card.id)?.memory);
            Some(free.saturating_mul(MILLION) / card.memory.max(1))
        });
        (usable().filter(|card| !self.is_shared(&card.id)).count() as i64, parts.sorted().collect())
    }

    /// The memory of one of the node's cards in MiB, if HAMi or a label tells it.
    pub fn card_memory(&self) -> Option<i64> {
        let labelled = || self.node.label("nvidia.com/gpu.memory")?.parse().ok();
        self.registered.first().map(|card| card.memory).or_else(labelled)
    }

    pub fn is_shared(&self, card: &str) -> bool {
        self.used.contains(card)
    }
}

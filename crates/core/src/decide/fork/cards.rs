//! Gives a pod that is being bound its shared cards, and records them as HAMi or KAI would.

use itertools::Itertools;
use smol_str::format_smolstr;

use super::Fork;
use crate::index::Slot;
use crate::index::shared_gpus::{CardChoice, Sharing};
use crate::model::shared_gpus::{HAMI_ALLOCATED, KAI_CARD, KAI_RESERVATIONS};
use crate::model::{Container, Meta, Pod, PodInfo, PodInterners, Quantity, Text, names};

impl Fork {
    /// `None` if the pod shares no card, or the node has none for it.
    pub(super) fn with_cards(&mut self, pod: &PodInfo, node: Slot) -> Option<PodInfo> {
        let snapshot = &self.snapshot;
        let sharing = snapshot.shared_gpus.sharing(pod.spec(), &pod.shared.template.annotations)?;
        let record = snapshot.nodes.get(node).clone();
        let cards_before = || snapshot.shared_gpus.on(&record, snapshot.resources.get(names::NVIDIA_GPU).free.at(node));
        let choices = cards_before().take(&sharing).ok()?;

        let mut with_cards = pod.to_pod();
        if matches!(sharing, Sharing::Hami(..)) {
            with_cards.metadata.annotate(HAMI_ALLOCATED, hami_annotation(pod, &choices));
        } else {
            let cards = choices.iter().flatten().map(|(card, _)| card);
            let other_labels = pod
                .labels
                .iter()
                .filter(|(key, _)| !key.starts_with(KAI_CARD))
                .map(|(key, value)| (key.clone(), value.clone()));
            with_cards.metadata.labels = other_labels
                .chain(cards.clone().map(|card| (format_smolstr!("{KAI_CARD}/{card}"), card.clone())))
                .collect();
            for card in cards.filter(|card| !cards_before().is_shared(card)).collect_vec() {
                self.put(reservation_pod(record.name(), card));
            }
        }
        Some(PodInfo::new(with_cards, &mut PodInterners::default()))
    }
}

fn hami_annotation(pod: &PodInfo, choices: &[CardChoice]) -> Text {
    let of_container = |choice: &CardChoice| {
        choice.iter().map(|(card, used)| format!("{card},NVIDIA,{},{}:", used.memory, used.cores)).join("")
    };
    format_smolstr!("{}{}", ";".repeat(pod.spec().init_containers.len()), choices.iter().map(of_container).format(";"))
}

/// The pod with which KAI keeps a shared card from the device plugin's other users.
fn reservation_pod(node: &Text, card: &Text) -> PodInfo {
    let mut container = Container::default();
    container.resources.requests.insert(names::NVIDIA_GPU, Quantity::from_units(1));
    let mut pod = Pod { metadata: Meta::named(KAI_RESERVATIONS, &format!("{node}[{card}]")), ..Pod::default() };
    pod.spec.node_name = node.clone();
    pod.spec.containers.push(container);
    PodInfo::new(pod, &mut PodInterners::default())
}

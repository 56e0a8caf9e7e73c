//! Fits a pod card by card, as HAMi's extender and KAI do for GPUs that pods share.

use super::{Cause, Cycle, Detail, Filter, Prepared, Rejection};
use crate::index::shared_gpus::{NodeCards, Sharing};
use crate::index::{NodeSet, Resource, Slot, difference, filtered};
use crate::model::names;
use crate::model::shared_gpus::CardAsk;

const STEPS_PER_NODE: usize = 100;

/// The first of a pod's asks that a node cannot meet.
#[derive(Clone, Debug, PartialEq)]
pub struct CardShortfall {
    pub ask: CardAsk,
    /// How many of the node's cards would do.
    pub fitting: usize,
    /// `HAMi` or `KAI`.
    pub scheduler: &'static str,
}

struct SharedGpus<'a> {
    cycle: &'a Cycle<'a>,
    sharing: Sharing<'a>,
    gpus: &'a Resource,
}

pub fn prepare<'a>(cycle: &'a Cycle<'a>) -> Prepared<'a> {
    let sharing = cycle.sharing()?;
    Some(Box::new(SharedGpus { cycle, sharing, gpus: cycle.cluster.resources.get(names::NVIDIA_GPU) }))
}

impl SharedGpus<'_> {
    fn cards_on(&self, node: Slot) -> NodeCards<'_> {
        self.cycle.cluster.shared_gpus.on(self.cycle.nodes().get(node), self.gpus.free.at(node))
    }

    fn shortfall(&self, node: Slot) -> Option<CardShortfall> {
        let (ask, fitting) = self.cards_on(node).take(&self.sharing).err()?;
        Some(CardShortfall {
            ask,
            fitting,
            scheduler: if matches!(self.sharing, Sharing::Kai(_)) { "KAI" } else { "HAMi" },
        })
    }
}

impl Filter for SharedGpus<'_> {
    fn rejections(&self, among: &NodeSet) -> Vec<Rejection<'_>> {
        let failing =
            filtered(among, |node| self.cycle.budget.spend(STEPS_PER_NODE).is_ok() && self.shortfall(node).is_some());
        let fits_when_empty = |node: Slot| {
            let mut cards =
                self.cycle.cluster.shared_gpus.on_empty(self.cycle.nodes().get(node), self.gpus.allocatable.at(node));
            cards.take(&self.sharing).is_ok()
        };
        let taken = filtered(&failing, fits_when_empty);
        let explain = |node| self.shortfall(node).map(Detail::Cards).into_iter().collect();
        vec![
            Rejection::with_details(Cause::NoCard { is_taken: false }, difference(&failing, &taken), explain),
            Rejection::with_details(Cause::NoCard { is_taken: true }, taken, explain),
        ]
    }

    fn limit_copies(&self, nodes: &NodeSet, room: &mut [u32]) {
        for node in nodes.ones() {
            let mut cards = self.cards_on(node);
            let takes_one_more =
                |_: &u32| self.cycle.budget.spend(STEPS_PER_NODE).is_ok() && cards.take(&self.sharing).is_ok();
            room[node] = (0..room[node]).take_while(takes_one_more).count() as u32;
        }
    }
}

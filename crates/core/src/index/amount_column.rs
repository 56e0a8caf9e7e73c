use std::sync::Arc;

use super::column::Column;
use super::{LANES, NodeSet, Slot, lanes};

/// Few enough that a scan keeps them in registers.
const WORDS_PER_PAGE: usize = 16;

/// One byte for each of 1,024 nodes, turned on its side: each of its bits is a piece of a node set.
type Page = [Plane; u8::BITS as usize];
type Plane = [usize; WORDS_PER_PAGE];

/// An amount for every node.
///
/// Filtering is bound by memory, so beside each amount is one byte that orders amounts roughly. A scan compares the
/// bytes of a whole word of nodes at once, and reads the amounts only of the few that their bytes leave in doubt.
#[derive(Clone, Default)]
pub struct AmountColumn {
    exact: Column<i64>,
    rough: Arc<Vec<Arc<Page>>>,
}

/// Never falls as the amount rises: the position of its highest bit, then the next two bits.
fn roughly(amount: i64) -> u8 {
    match amount {
        ..4 => amount.max(0) as u8,
        _ => {
            let dropped = amount.ilog2() - 2;
            (4 * dropped + (amount >> dropped) as u32) as u8
        }
    }
}

/// The nodes whose byte is at least `bound`, which is not zero.
fn at_least(page: &Page, bound: u8) -> Plane {
    let lowest = bound.trailing_zeros() as usize;
    let mut nodes = page[lowest];
    // Each bit overrules those below it, unless it equals the bound's.
    for (bit, plane) in page.iter().enumerate().skip(lowest + 1) {
        match bound >> bit & 1 {
            0 => nodes.iter_mut().zip(plane).for_each(|(word, bits)| *word |= bits),
            _ => nodes.iter_mut().zip(plane).for_each(|(word, bits)| *word &= bits),
        }
    }
    nodes
}

impl AmountColumn {
    pub fn at(&self, slot: Slot) -> i64 {
        self.exact.at(slot)
    }

    /// Those of one word of a node set.
    pub fn values(&self, word: usize) -> &[i64; LANES] {
        self.exact.chunk(word).unwrap_or(&[0; LANES])
    }

    pub fn is_empty(&self) -> bool {
        self.exact.is_empty()
    }

    /// Wraps, so that taking away what was added restores the value even after an absurd amount.
    pub(super) fn add(&mut self, slot: Slot, amount: i64) {
        if amount != 0 {
            let before = self.exact.update(slot, |held| std::mem::replace(held, held.wrapping_add(amount)));
            self.flip_rough(slot, roughly(before) ^ roughly(before.wrapping_add(amount)));
        }
    }

    fn flip_rough(&mut self, slot: Slot, bits: u8) {
        let (page, word) = (slot / LANES / WORDS_PER_PAGE, slot / LANES % WORDS_PER_PAGE);
        for bit in lanes(bits.into()) {
            let pages = Arc::make_mut(&mut self.rough);
            pages.resize_with(pages.len().max(page + 1), Arc::default);
            Arc::make_mut(&mut pages[page])[bit][word] ^= 1 << (slot % LANES);
        }
    }

    /// `amount` must be positive.
    pub(super) fn retain_at_least(&self, nodes: &mut NodeSet, amount: i64) {
        let needed = roughly(amount);
        let can_mislead = roughly(amount - 1) == needed;
        for (page, words) in nodes.as_mut_slice().chunks_mut(WORDS_PER_PAGE).enumerate() {
            let Some(rough) = self.rough.get(page).filter(|_| words.iter().any(|&bits| bits != 0)) else {
                words.fill(0);
                continue;
            };
            words.iter_mut().zip(&at_least(rough, needed)).for_each(|(word, bits)| *word &= bits);
            if !can_mislead {
                continue;
            }
            for (word, (bits, above)) in words.iter_mut().zip(&at_least(rough, needed + 1)).enumerate() {
                for lane in lanes(*bits & !above) {
                    *bits &= !(usize::from(self.values(page * WORDS_PER_PAGE + word)[lane] < amount) << lane);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scan_agrees_with_comparing_one_by_one() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..500 {
            let (mut amount_column, bound) = (AmountColumn::default(), (random.i64(1..) >> random.u32(..63)).max(1));
            for slot in std::iter::repeat_with(|| random.usize(1990..2100)).take(150).collect::<Vec<_>>() {
                let offset = random.i64(..) >> random.u32(..64);
                amount_column.add(slot, if random.bool() { offset } else { bound.saturating_add(offset) });
            }
            let mut nodes: NodeSet = (1900..4200).collect();
            amount_column.retain_at_least(&mut nodes, bound);
            assert_eq!(
                nodes.ones().collect::<Vec<_>>(),
                (1900..4200).filter(|&slot| amount_column.at(slot) >= bound).collect::<Vec<_>>()
            );
        }
    }
}

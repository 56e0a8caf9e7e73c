//! An amount for every node, such as its free memory, with a fast search for the nodes that have at least so much.
//!
//! The search is limited by how much memory it reads. So beside each exact amount is one byte that orders amounts
//! roughly. A scan compares the bytes of many nodes at once, and reads the exact amounts only of the few nodes whose
//! byte equals that of the amount sought.

use std::sync::Arc;

use multiversion::multiversion;

use super::column::Column;
use super::{LANES, NodeSet, Slot, lanes};

/// A page is small enough that a scan keeps its result in registers.
const WORDS_PER_PAGE: usize = 16;

/// The rough amounts of 1,024 nodes. Plane `n` holds bit `n` of every node's byte.
type RoughPage = [BitPlane; u8::BITS as usize];
/// One bit for each node of a page, laid out like a piece of a `NodeSet`.
type BitPlane = [usize; WORDS_PER_PAGE];

/// An amount for every node. A node that has been given none has 0.
#[derive(Clone, Default)]
pub struct AmountColumn {
    exact: Column<i64>,
    rough: Arc<Vec<Arc<RoughPage>>>,
}

/// Rounds an amount down to a byte, like a tiny float: the position of its highest bit, then the next two bits.
/// The byte never falls as the amount rises.
fn roughly(amount: i64) -> u8 {
    if amount < 4 {
        return amount.max(0) as u8;
    }
    let dropped_bits = amount.ilog2() - 2;
    let top_three_bits = (amount >> dropped_bits) as u32;
    (4 * dropped_bits + top_three_bits) as u8
}

/// The nodes of a page whose byte is at least `bound`, which must not be zero.
#[inline(always)]
fn at_least(page: &RoughPage, bound: u8) -> BitPlane {
    // The comparison runs from the bound's lowest set bit upward, and each bit can overrule those below it.
    let lowest = bound.trailing_zeros() as usize;
    let mut nodes = page[lowest];
    for (bit, plane) in page.iter().enumerate().skip(lowest + 1) {
        let bound_has_bit = (bound >> bit) & 1 == 1;
        if bound_has_bit {
            // A node without this bit is below the bound, whatever its lower bits are.
            nodes.iter_mut().zip(plane).for_each(|(word, bits)| *word &= bits);
        } else {
            // A node with this bit is above the bound, whatever its lower bits are.
            nodes.iter_mut().zip(plane).for_each(|(word, bits)| *word |= bits);
        }
    }
    nodes
}

impl AmountColumn {
    pub fn at(&self, slot: Slot) -> i64 {
        self.exact.at(slot)
    }

    /// The amounts of the nodes in one word of a `NodeSet`.
    pub fn values(&self, word: usize) -> &[i64; LANES] {
        self.exact.chunk(word).unwrap_or(&[0; LANES])
    }

    /// Whether every node's amount is 0.
    pub fn is_empty(&self) -> bool {
        self.exact.is_empty()
    }

    /// Adds to a node's amount. The sum wraps, so that subtracting even an absurd amount again restores the value.
    pub(super) fn add(&mut self, slot: Slot, amount: i64) {
        if amount == 0 {
            return;
        }
        let before = self.exact.update(slot, |held| std::mem::replace(held, held.wrapping_add(amount)));
        let after = before.wrapping_add(amount);
        self.flip_rough_bits(slot, roughly(before) ^ roughly(after));
    }

    /// Flips `bits` in the node's byte. If there are none, no page is copied.
    fn flip_rough_bits(&mut self, slot: Slot, bits: u8) {
        let page = slot / LANES / WORDS_PER_PAGE;
        let word = slot / LANES % WORDS_PER_PAGE;
        for bit in lanes(bits.into()) {
            let pages = Arc::make_mut(&mut self.rough);
            pages.resize_with(pages.len().max(page + 1), Arc::default);
            Arc::make_mut(&mut pages[page])[bit][word] ^= 1 << (slot % LANES);
        }
    }

    /// Keeps in `nodes` those that have at least `amount`, which must be positive.
    pub(super) fn retain_at_least(&self, nodes: &mut NodeSet, amount: i64) {
        scan(self, nodes, amount);
    }
}

/// This is compiled for each width of vector, and the processor's own is chosen at run time. It works on integers, so
/// all of them give the same result.
#[multiversion(targets("x86_64+avx512f+avx512vl+bmi1+bmi2", "x86_64+avx2+bmi1+bmi2"))]
fn scan(column: &AmountColumn, nodes: &mut NodeSet, amount: i64) {
    let needed = roughly(amount);
    // If no smaller amount has the same byte, the bytes alone decide.
    let bytes_decide = roughly(amount - 1) != needed;

    for (page, words) in nodes.as_mut_slice().chunks_mut(WORDS_PER_PAGE).enumerate() {
        let Some(rough) = column.rough.get(page) else {
            words.fill(0);
            continue;
        };
        if words.iter().all(|&bits| bits == 0) {
            continue;
        }

        words.iter_mut().zip(&at_least(rough, needed)).for_each(|(word, bits)| *word &= bits);
        if bytes_decide {
            continue;
        }

        let surely_enough = at_least(rough, needed + 1);
        for (word, (bits, sure)) in words.iter_mut().zip(&surely_enough).enumerate() {
            for lane in lanes(*bits & !sure) {
                // This clears the node's bit without a branch, which would be hard to predict.
                let is_short = column.values(page * WORDS_PER_PAGE + word)[lane] < amount;
                *bits &= !(usize::from(is_short) << lane);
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
            let mut column = AmountColumn::default();
            let bound = (random.i64(1..) >> random.u32(..63)).max(1);
            for slot in std::iter::repeat_with(|| random.usize(1990..2100)).take(150).collect::<Vec<_>>() {
                let offset = random.i64(..) >> random.u32(..64);
                column.add(slot, if random.bool() { offset } else { bound.saturating_add(offset) });
            }

            let mut nodes: NodeSet = (1900..4200).collect();
            column.retain_at_least(&mut nodes, bound);
            assert_eq!(
                nodes.ones().collect::<Vec<_>>(),
                (1900..4200).filter(|&slot| column.at(slot) >= bound).collect::<Vec<_>>()
            );
        }
    }
}

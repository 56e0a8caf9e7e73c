use super::column::Column;
use super::{LANES, NodeSet, Slot, lanes};

/// An amount for every node.
///
/// Filtering is bound by memory, so beside each amount is one byte that orders amounts roughly. A scan reads the bytes,
/// and the amounts only of the few nodes that their bytes leave in doubt.
#[derive(Clone, Default)]
pub struct Gauge {
    exact: Column<i64>,
    rough: Column<u8>,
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

/// A bit for each byte that passes, in a form that the compiler vectorises.
fn mask(bytes: &[u8; LANES], passes: impl Fn(u8) -> bool) -> usize {
    const GATHER_LOW_BITS: u64 = 0x0102_0408_1020_4080;
    let flags = bytes.map(|byte| u8::from(passes(byte)));
    let packed = flags.as_chunks().0.iter().map(|&eight| u64::from_le_bytes(eight).wrapping_mul(GATHER_LOW_BITS) >> 56);
    packed.enumerate().fold(0, |mask, (at, byte)| mask | (byte as usize) << (8 * at))
}

impl Gauge {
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
            let sum = self.at(slot).wrapping_add(amount);
            self.exact.set(slot, sum);
            if self.rough.at(slot) != roughly(sum) {
                self.rough.set(slot, roughly(sum));
            }
        }
    }

    /// `amount` must be positive.
    pub(super) fn retain_at_least(&self, nodes: &mut NodeSet, amount: i64) {
        let needed = roughly(amount);
        let can_mislead = roughly(amount - 1) == needed;
        for (word, bits) in nodes.as_mut_slice().iter_mut().enumerate().filter(|(_, bits)| **bits != 0) {
            let rough = self.rough.chunk(word).unwrap_or(&[0; LANES]);
            *bits &= mask(rough, |it| it >= needed);
            for lane in lanes(if can_mislead { *bits & mask(rough, |it| it == needed) } else { 0 }) {
                *bits &= !(usize::from(self.values(word)[lane] < amount) << lane);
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
        for _ in 0..2000 {
            let (mut gauge, bound) = (Gauge::default(), (random.i64(1..) >> random.u32(..63)).max(1));
            for slot in 0..100 {
                let offset = random.i64(..) >> random.u32(..64);
                gauge.add(slot, if random.bool() { offset } else { bound.saturating_add(offset) });
            }
            let mut nodes: NodeSet = (0..150).collect();
            gauge.retain_at_least(&mut nodes, bound);
            assert_eq!(
                nodes.ones().collect::<Vec<_>>(),
                (0..150).filter(|&slot| gauge.at(slot) >= bound).collect::<Vec<_>>()
            );
        }
    }
}

//! The scheduler's `part * 100 / whole`, without a division for each part.

/// Few enough that a hundred times a whole fits in 63 bits.
const FRACTION_BITS: u32 = 56;

#[derive(Clone, Copy, Default, PartialEq)]
pub struct PercentDivisor {
    amount: i64,
    /// 100 over the amount, in fixed point, rounded down.
    reciprocal: i64,
}

impl PercentDivisor {
    pub const fn new(amount: i64) -> Self {
        Self { amount, reciprocal: if amount > 0 { (100 << FRACTION_BITS) / amount } else { 0 } }
    }

    pub fn amount(self) -> i64 {
        self.amount
    }

    /// For a positive whole, and a part from nothing to all of it.
    pub fn percent(self, part: i64) -> i64 {
        if self.amount >= 1 << FRACTION_BITS {
            // The scheduler's product can overflow here.
            return (part.wrapping_mul(100) / self.amount).clamp(0, 100);
        }
        // The reciprocal is short by less than one step, so this is short by at most one.
        let estimate = (part * self.reciprocal) >> FRACTION_BITS;
        estimate + i64::from(part * 100 - estimate * self.amount >= self.amount)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentage_is_the_integer_one_on_both_sides_of_every_step() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..100_000 {
            let whole = (random.i64(1..i64::MAX / 100) >> random.u32(..57)).max(1);
            let part = (whole * random.i64(0..=100) / 100 + random.i64(-1..=1)).clamp(0, whole);
            assert_eq!(PercentDivisor::new(whole).percent(part), part * 100 / whole, "{part} of {whole}");
        }
    }
}

//! Computes the scheduler's `part * 100 / whole` exactly, by a multiplication in place of a slow division.

/// The precision of the reciprocal. It is low enough that `100 << FRACTION_BITS` fits in an `i64`.
const FRACTION_BITS: u32 = 56;

/// An amount, such as a node's allocatable CPU, that is prepared for taking many percentages of it.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct PercentDivisor {
    amount: i64,
    /// 100 divided by the amount, in fixed point, rounded down.
    reciprocal: i64,
}

impl PercentDivisor {
    pub const fn new(amount: i64) -> Self {
        Self { amount, reciprocal: if amount > 0 { (100 << FRACTION_BITS) / amount } else { 0 } }
    }

    pub fn amount(self) -> i64 {
        self.amount
    }

    /// Returns `part * 100 / amount`. The amount must be positive, and `part` between 0 and the amount.
    pub fn percent(self, part: i64) -> i64 {
        if self.amount >= 1 << FRACTION_BITS {
            // The scheduler's product can overflow here.
            return (part.wrapping_mul(100) / self.amount).clamp(0, 100);
        }
        // The reciprocal is short by less than one step, so the estimate is short by at most one.
        let estimate = (part * self.reciprocal) >> FRACTION_BITS;
        let remainder = part * 100 - estimate * self.amount;
        estimate + i64::from(remainder >= self.amount)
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

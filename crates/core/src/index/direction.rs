//! Whether a change adds something or removes it.

/// Whether an object, such as a pod on a node, is being added or removed. The same code does both, so that a removal
/// undoes exactly what the addition did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Add,
    Remove,
}

impl Direction {
    /// Returns the change that `amount` makes to a running total: itself for an addition, its negative for a removal.
    pub fn signed(self, amount: i64) -> i64 {
        match self {
            Self::Add => amount,
            Self::Remove => amount.wrapping_neg(),
        }
    }

    pub fn opposite(self) -> Self {
        match self {
            Self::Add => Self::Remove,
            Self::Remove => Self::Add,
        }
    }
}

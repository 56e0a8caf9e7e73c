//! Pays for the allocator's work out of the call's budget, and bounds its searches.
//!
//! The two limits differ. When the budget runs out, the call fails. When a search reaches its bound, only that node is
//! left unsettled.

use crate::budget::Budget;

/// What one move of a search costs, in the budget's steps.
const STEPS_PER_MOVE: usize = 10;
/// Paying reads the clock, so steps are paid for in batches of this many: some tens of microseconds of work.
const STEPS_PER_PAYMENT: usize = 2000;
/// The moves that every search may make, however many the earlier ones made.
const MOVES_PER_SEARCH: usize = 1000;
/// The further moves that all the searches of one allocator share.
const SPARE_MOVES: usize = 250_000;
/// A search of more moves than this costs more than finding out whether an alike node has been searched already.
const COSTLY_MOVES: usize = 200;

/// The work was stopped before it had a result.
pub struct CutShort;

pub struct Effort<'a> {
    budget: &'a Budget,
    unpaid_steps: usize,
    /// The moves of the current search.
    moves: usize,
    spare_moves: usize,
    has_made_costly_search: bool,
}

impl<'a> Effort<'a> {
    pub fn new(budget: &'a Budget) -> Self {
        Self { budget, unpaid_steps: 0, moves: 0, spare_moves: SPARE_MOVES, has_made_costly_search: false }
    }

    /// Fails once the call's budget has run out.
    pub fn pay(&mut self, steps: usize) -> Result<(), CutShort> {
        self.unpaid_steps += steps;
        if self.unpaid_steps >= STEPS_PER_PAYMENT || self.budget.exhausted().is_some() {
            return self.budget.spend(std::mem::take(&mut self.unpaid_steps)).map_err(|_| CutShort);
        }
        Ok(())
    }

    pub fn begin_search(&mut self) {
        self.moves = 0;
    }

    /// Pays for moves of the current search. Fails if they take it past its bound.
    pub fn make_moves(&mut self, moves: usize) -> Result<(), CutShort> {
        self.moves += moves;
        self.has_made_costly_search |= self.moves > COSTLY_MOVES;
        if self.moves > MOVES_PER_SEARCH {
            self.spare_moves = self.spare_moves.checked_sub(moves).ok_or(CutShort)?;
        }
        self.pay(moves * STEPS_PER_MOVE)
    }

    pub fn has_made_costly_search(&self) -> bool {
        self.has_made_costly_search
    }
}

impl Drop for Effort<'_> {
    /// A failure stays in the budget, where whoever gives the answer finds it.
    fn drop(&mut self) {
        _ = self.budget.spend(self.unpaid_steps);
    }
}

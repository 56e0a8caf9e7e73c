//! Counts what CEL costs, against the limit for one evaluation and against the call's budget.

use super::library::regex::PatternCache;
use super::value::Value;
use super::{Failure, Result};
use crate::budget::Budget;

/// The most that one evaluation may cost. The figure is Kubernetes', and so is the unit, roughly: one operation, one
/// element of a list, or ten bytes of text.
const MAX_COST: usize = 1_000_000;
const BYTES_PER_COST: usize = 10;
/// The steps of the call's budget that one unit of cost takes.
pub const STEPS_PER_COST: usize = 5;
/// The budget reads the clock, so it is paid in advance, for this much cost at a time.
const COST_PER_PAYMENT: usize = 200;

/// Pays for all the compiling and evaluating that one pod's selectors need.
pub struct Meter<'a> {
    pub(super) budget: &'a Budget,
    /// The regular expressions that have been compiled, so that each is paid for once.
    pub(super) patterns: PatternCache,
    /// What the current evaluation has cost.
    cost: usize,
    /// The cost that the budget has paid for and that is not used yet.
    prepaid: usize,
    kept_bytes: usize,
}

impl<'a> Meter<'a> {
    pub fn new(budget: &'a Budget) -> Self {
        Self { budget, patterns: PatternCache::default(), cost: 0, prepaid: 0, kept_bytes: 0 }
    }

    /// Pays for memory that is kept for as long as the meter is.
    pub fn keep_bytes(&mut self, bytes: usize) -> Result<()> {
        self.kept_bytes += bytes;
        Ok(self.budget.check_bytes(self.kept_bytes)?)
    }

    pub(super) fn start_evaluation(&mut self) -> Result<()> {
        self.cost = 0;
        Ok(self.budget.check()?)
    }

    /// Pays for work before it is done.
    pub(super) fn spend(&mut self, cost: usize) -> Result<()> {
        self.cost = self.cost.saturating_add(cost);
        if self.cost > MAX_COST {
            return Err(Failure::unsupported(format_args!("it costs more than the limit of {MAX_COST} on a device")));
        }
        if cost > self.prepaid {
            self.budget.spend((cost + COST_PER_PAYMENT) * STEPS_PER_COST)?;
            self.prepaid += cost + COST_PER_PAYMENT;
        }
        self.prepaid -= cost;
        Ok(())
    }

    /// Pays for reading or writing this much text.
    pub(super) fn spend_on_bytes(&mut self, bytes: usize) -> Result<()> {
        self.spend(1 + bytes / BYTES_PER_COST)
    }

    /// Pays for going through all of a value. Lists share their parts, so a value can be far larger than its memory.
    pub(super) fn spend_on(&mut self, value: &Value) -> Result<()> {
        match value {
            Value::String(text) => self.spend_on_bytes(text.len()),
            Value::Bytes(bytes) => self.spend_on_bytes(bytes.len()),
            Value::Url(url) => self.spend_on_bytes(url.source_len),
            Value::Semver(version) => self.spend_on_bytes(version.pre.len()),
            Value::Optional(Some(inner)) => self.spend_on(inner),
            Value::List(items) => {
                self.spend(1)?;
                for item in items.iter() {
                    self.spend_on(item)?;
                }
                Ok(())
            }
            Value::Map(map) => {
                self.spend(1)?;
                for (key, value) in &map.entries {
                    self.spend_on(&key.to_value())?;
                    self.spend_on(value)?;
                }
                Ok(())
            }
            _ => self.spend(1),
        }
    }
}

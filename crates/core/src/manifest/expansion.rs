//! Bounds what a manifest expands to.
//!
//! A short manifest can stand for a great deal: a LeaderWorkerSet uses its templates for each group, many TrainJobs can
//! name one runtime, and a LimitRange gives its defaults to every container. Each such step is charged here before it is
//! taken, by an estimate of the memory that a copy needs. A spec that pod sets share is charged too, since each set is
//! admitted and judged on its own: the estimate bounds that time.

use std::cell::Cell;

use bumpalo::Bump;

use super::{Invalid, Tree};
use crate::budget::Budget;
use crate::model::Pod;

/// This is more than any manifest of the largest size needs if it repeats nothing.
const MAX_EXPANDED_BYTES: usize = 32 << 20;

// Roughly what a value takes in the model, besides its text.
const BYTES_PER_MAP: usize = 128;
const BYTES_PER_OTHER_VALUE: usize = 32;

/// How far one manifest has been expanded.
pub struct Expansion<'a> {
    bytes: Cell<usize>,
    /// The budget of the call, which may have many manifests.
    budget: &'a Budget,
}

impl<'a> Expansion<'a> {
    pub fn new(budget: &'a Budget) -> Self {
        Self { bytes: Cell::new(0), budget }
    }

    /// Counts bytes that are about to be allocated. Fails if they take the manifest over its limit, or if the call has
    /// run out of bytes or of time.
    pub fn charge(&self, bytes: usize) -> Result<(), Invalid> {
        self.bytes.set(self.bytes.get().saturating_add(bytes));
        if self.bytes.get() > MAX_EXPANDED_BYTES {
            let limit = MAX_EXPANDED_BYTES >> 20;
            let message = format_args!("the manifest's pod templates expand to more than the limit of {limit} MiB");
            return Err(Invalid::new("", message));
        }
        Ok(self.budget.reserve_bytes(bytes)?)
    }
}

/// Estimates the memory that the value takes once it is read into the model.
pub fn size_of_tree(value: &Tree<'_>) -> usize {
    match value {
        Tree::Map(fields) => {
            BYTES_PER_MAP + fields.iter().map(|(key, field)| key.len() + size_of_tree(field)).sum::<usize>()
        }
        Tree::List(items) => BYTES_PER_OTHER_VALUE + items.iter().map(size_of_tree).sum::<usize>(),
        // In a list, `null` can stand for an empty map.
        Tree::Null => BYTES_PER_MAP,
        Tree::Text(text) => BYTES_PER_OTHER_VALUE + text.len(),
        Tree::Bool(_) | Tree::Number(_) => BYTES_PER_OTHER_VALUE,
    }
}

/// Estimates the memory that a copy of the pod takes. Fields that placement does not read, such as `env`, cost nothing.
pub fn size_of_pod(pod: &Pod) -> usize {
    let json = serde_json::to_value(pod).expect("a pod's keys are strings");
    size_of_tree(&Tree::of_value(&json, &Bump::new())) + size_of_volumes(pod)
}

/// A volume has room for every kind of source, so it takes several times what its text suggests.
pub fn size_of_volumes(pod: &Pod) -> usize {
    size_of_val(pod.spec.volumes.as_slice())
}

//! Collects a decision's warnings, and the kinds of object that its answer depends on.

use std::cell::{Cell, RefCell};

use smallvec::SmallVec;

use crate::model::{Catalog, Kind, Warning, WarningKind};

/// A decision can consult this many kinds without allocating.
const USUAL_CONSULTED_KINDS: usize = 32;

/// What the rules have to say besides their verdict. They write to it through a shared reference.
#[derive(Default)]
pub struct WarningLog {
    warnings: RefCell<Vec<Warning>>,
    consulted: RefCell<SmallVec<[Kind; USUAL_CONSULTED_KINDS]>>,
    has_unsettled_nodes: Cell<bool>,
}

impl WarningLog {
    #[cold]
    pub fn warn(&self, kind: WarningKind, message: impl Into<String>) {
        self.add(Warning::new(kind, message));
    }

    /// Adds the warning, unless it is there already.
    #[cold]
    pub fn add(&self, warning: Warning) {
        let mut warnings = self.warnings.borrow_mut();
        if !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }

    /// Records that the answer depends on objects of these kinds.
    pub fn consult(&self, kinds: &[Kind]) {
        let mut consulted = self.consulted.borrow_mut();
        for kind in kinds {
            if !consulted.contains(kind) {
                consulted.push(*kind);
            }
        }
    }

    /// Records that a rule could not tell whether some node passes. The rule also warns of the reason.
    pub fn leave_unsettled(&self) {
        self.has_unsettled_nodes.set(true);
    }

    /// Whether a rule has left any node unsettled so far. If none has, every "no" is certain.
    pub fn has_unsettled_nodes(&self) -> bool {
        self.has_unsettled_nodes.get()
    }

    /// Adds what `other` has recorded, except the warnings that `is_wanted` turns down.
    pub fn absorb(&self, other: &Self, is_wanted: impl Fn(&Warning) -> bool) {
        other
            .warnings
            .borrow()
            .iter()
            .filter(|warning| is_wanted(warning))
            .for_each(|warning| self.add(warning.clone()));
        self.consult(&other.consulted.borrow());
    }

    /// Takes these kinds off those that the answer depends on.
    pub fn disregard(&self, kinds: &[Kind]) {
        self.consulted.borrow_mut().retain(|kind| !kinds.contains(kind));
    }

    /// The warnings so far, then those about consulted kinds that the source does not supply.
    pub fn warnings(&self, catalog: &Catalog) -> Vec<Warning> {
        let missing = Warning::of_missing_kinds(catalog, &self.consulted.borrow());
        self.warnings.borrow().iter().cloned().chain(missing).collect()
    }
}

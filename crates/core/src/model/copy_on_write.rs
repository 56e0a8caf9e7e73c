//! A value that its clones share until one of them changes it.

use std::hash::Hash;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Interner;

/// Reads and writes as a plain `T`. A clone costs a reference count, and the first change after it makes a copy.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct CopyOnWrite<T>(Arc<T>);

impl<T: Clone + Hash + Eq> CopyOnWrite<T> {
    pub fn into_owned(self) -> T {
        Arc::unwrap_or_clone(self.0)
    }

    /// Shares the value with the equal ones that have been through `interner`.
    pub fn interned(self, interner: &mut Interner<T>) -> Self {
        Self(interner.share(self.into_owned()))
    }
}

impl<T> From<T> for CopyOnWrite<T> {
    fn from(value: T) -> Self {
        Self(Arc::new(value))
    }
}

impl<T> Deref for CopyOnWrite<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: Clone> DerefMut for CopyOnWrite<T> {
    fn deref_mut(&mut self) -> &mut T {
        Arc::make_mut(&mut self.0)
    }
}

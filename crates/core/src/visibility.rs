//! Whose names an answer may show.

use std::fmt;
use std::sync::Arc;

use crate::model::Key;

type MayList = dyn Fn(&str) -> Option<bool> + Send + Sync;

/// Whom an answer is for. The default may see every name.
#[derive(Clone, Default)]
pub struct PodVisibility(Option<Arc<MayList>>);

impl PodVisibility {
    /// `may_list` says whether the caller may list the pods of a namespace, if it can tell. It may block.
    pub fn restricted(may_list: impl Fn(&str) -> Option<bool> + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(may_list)))
    }

    pub fn is_restricted(&self) -> bool {
        self.0.is_some()
    }

    pub fn may_see(&self, key: &Key) -> bool {
        self.permission(key).unwrap_or(false)
    }

    /// `None` if it cannot be learnt just now.
    pub fn permission(&self, key: &Key) -> Option<bool> {
        self.0.as_ref().map_or(Some(true), |may_list| may_list(&key.namespace))
    }

    pub fn redact(&self, key: &Key) -> RedactedName {
        RedactedName { key: key.clone(), is_visible: self.may_see(key) }
    }
}

/// A pod, or a claim named after one, on its way into an answer. Its text has the name only if the audience may see it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RedactedName {
    pub key: Key,
    is_visible: bool,
}

impl fmt::Display for RedactedName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_visible { self.key.fmt(f) } else { write!(f, "{}/(hidden)", self.key.namespace) }
    }
}

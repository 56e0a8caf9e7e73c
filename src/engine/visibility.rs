//! Whose names an answer may show: those of pods in the namespaces where the caller may list pods.

use std::fmt;
use std::sync::Arc;

use landfall_core::model::Key;

use crate::proto::PodRef;

type MayList = dyn Fn(&str) -> Option<bool> + Send + Sync;

/// One caller's view of names. The default may see them all.
///
/// Asking about a namespace can block on the API server, so only the engine does it, before or after a decision.
#[derive(Clone, Default)]
pub struct PodVisibility(Option<Arc<MayList>>);

impl PodVisibility {
    /// `may_list` says whether the caller may list the pods of a namespace, if it can tell.
    pub fn restricted(may_list: impl Fn(&str) -> Option<bool> + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(may_list)))
    }

    pub fn is_restricted(&self) -> bool {
        self.0.is_some()
    }

    /// Whether the caller may see the name. `None` if that cannot be learnt just now.
    pub(super) fn permission(&self, key: &Key) -> Option<bool> {
        match &self.0 {
            Some(may_list) => may_list(&key.namespace),
            None => Some(true),
        }
    }

    pub(super) fn may_see(&self, key: &Key) -> bool {
        self.permission(key).unwrap_or(false)
    }

    /// `namespace/name`, or `namespace/(hidden)`. It also serves for objects that are often named after a pod.
    pub(super) fn name(&self, key: &Key) -> String {
        self.pod_ref(key).to_string()
    }

    pub(super) fn pod_ref(&self, key: &Key) -> PodRef {
        let hidden = !self.may_see(key);
        let name = if hidden { String::new() } else { key.name.to_string() };
        PodRef { namespace: key.namespace.to_string(), name, hidden }
    }
}

impl fmt::Display for PodRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, if self.hidden { "(hidden)" } else { &self.name })
    }
}

//! Reads a node's usage of the resources that a score plugin is configured with.
//!
//! CPU and memory come from the node's row, and any other resource from its own columns. Which is which is decided
//! once for the pod, so that no name is compared for each node.

use super::resources::{Resource, Resources};
use super::usage_rows::{NodeRow, Usage, UsageRows};

/// Reads one resource's usage on any node.
#[derive(Clone, Copy)]
pub enum UsageReader<'a> {
    Row { position: usize },
    Columns(&'a Resource),
}

impl<'a> UsageReader<'a> {
    pub fn new(resources: &'a Resources, name: &str) -> Self {
        match UsageRows::position_of(name) {
            Some(position) => Self::Row { position },
            None => Self::Columns(resources.get(name)),
        }
    }

    #[inline]
    pub fn read(self, node: NodeRow<'_>) -> Usage {
        match self {
            Self::Row { position } => node.usage(position),
            Self::Columns(resource) => resource.usage(node.slot),
        }
    }
}

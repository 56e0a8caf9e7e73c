//! Reads a node's usage of the resources that a score plugin is configured with.
//!
//! CPU and memory come from the node's row, and any other resource from its own columns. Which is which is decided
//! once for the pod, and not again for each node.

use itertools::Itertools;
use smallvec::SmallVec;

use super::resources::{Resource, Resources};
use super::usage_rows::{NodeRow, Usage, UsageRows};

/// A reader for a list of resources. It returns each usage together with a `T` that the plugin supplied for that
/// resource, such as the amount that the pod requests.
pub enum UsageReader<'a, T> {
    Row(RowReader<T>),
    Any(MixedReader<'a, T>),
}

/// Reads exactly CPU and then memory, as the default profile does.
pub struct RowReader<T>([T; 2]);

/// Reads any list of resources.
pub struct MixedReader<'a, T>(Vec<(UsageSource<'a>, T)>);

/// Where one resource's usage is kept.
#[derive(Clone, Copy)]
enum UsageSource<'a> {
    Row { position: usize },
    Columns(&'a Resource),
}

impl<'a, T> UsageReader<'a, T> {
    /// `wanted` has the name of each resource to read, with the plugin's value for it.
    pub fn new<'n>(resources: &'a Resources, wanted: impl Iterator<Item = (&'n str, T)> + Clone) -> Self {
        let source_of = |name: &str| match UsageRows::position_of(name) {
            Some(position) => UsageSource::Row { position },
            None => UsageSource::Columns(resources.get(name)),
        };
        let sources = wanted.map(|(name, value)| (source_of(name), value));

        match sources.clone().collect_array() {
            Some([(UsageSource::Row { position: 0 }, cpu), (UsageSource::Row { position: 1 }, memory)]) => {
                Self::Row(RowReader([cpu, memory]))
            }
            _ => Self::Any(MixedReader(sources.collect())),
        }
    }
}

impl<T: Copy> RowReader<T> {
    pub fn read(&self, node: NodeRow<'_>) -> [(Usage, T); 2] {
        let [cpu, memory] = self.0;
        [(node.usage(0), cpu), (node.usage(1), memory)]
    }
}

impl<T: Copy> MixedReader<'_, T> {
    pub fn read(&self, node: NodeRow<'_>) -> SmallVec<[(Usage, T); 4]> {
        let usage_in = |source| match source {
            UsageSource::Row { position } => node.usage(position),
            UsageSource::Columns(resource) => resource.usage(node.slot),
        };
        self.0.iter().map(|&(source, value)| (usage_in(source), value)).collect()
    }
}

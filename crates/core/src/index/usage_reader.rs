//! Reads the loads of a profile's resources, node by node.

use itertools::Itertools;
use smallvec::SmallVec;

use super::resources::{Resource, Resources};
use super::usage_rows::{NodeRow, Usage, UsageRows};

/// Each resource comes with a `T` of its scorer's, such as the amount that the pod asks for.
pub enum UsageReader<'a, T> {
    Row(RowReader<T>),
    Any(MixedReader<'a, T>),
}

/// Just the resources of a site's row, in its order, as in the default profile.
pub struct RowReader<T>([T; 2]);

/// For each resource a place in the row, or else its own columns.
pub struct MixedReader<'a, T>(Vec<(Result<usize, &'a Resource>, T)>);

impl<'a, T> UsageReader<'a, T> {
    pub fn new<'n>(resources: &'a Resources, parts: impl Iterator<Item = (&'n str, T)> + Clone) -> Self {
        let parts = parts.map(|(name, part)| (UsageRows::place_of(name).ok_or_else(|| resources.get(name)), part));
        match parts.clone().collect_array() {
            Some([(Ok(0), first), (Ok(1), second)]) => Self::Row(RowReader([first, second])),
            _ => Self::Any(MixedReader(parts.collect())),
        }
    }
}

impl<T: Copy> RowReader<T> {
    pub fn read(&self, site: NodeRow<'_>) -> [(Usage, T); 2] {
        [(site.load(0), self.0[0]), (site.load(1), self.0[1])]
    }
}

impl<T: Copy> MixedReader<'_, T> {
    pub fn read(&self, site: NodeRow<'_>) -> SmallVec<[(Usage, T); 4]> {
        let load = |source: Result<_, &Resource>| source.map_or_else(|it| it.load(site.slot), |it| site.load(it));
        self.0.iter().map(|&(source, part)| (load(source), part)).collect()
    }
}

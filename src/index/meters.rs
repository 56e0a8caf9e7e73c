//! Reads the loads of a profile's resources, node by node.

use itertools::Itertools;
use smallvec::SmallVec;

use super::loads::{Load, Loads, Site};
use super::resources::{Resource, Resources};

/// Each resource comes with a `T` of its scorer's, such as the amount that the pod asks for.
pub enum Meters<'a, T> {
    Row(RowMeters<T>),
    Any(AnyMeters<'a, T>),
}

/// Just the resources of a site's row, in its order, as in the default profile.
pub struct RowMeters<T>([T; 2]);

/// For each resource a place in the row, or else its own columns.
pub struct AnyMeters<'a, T>(Vec<(Result<usize, &'a Resource>, T)>);

impl<'a, T> Meters<'a, T> {
    pub fn new<'n>(resources: &'a Resources, parts: impl Iterator<Item = (&'n str, T)> + Clone) -> Self {
        let parts = parts.map(|(name, part)| (Loads::place_of(name).ok_or_else(|| resources.get(name)), part));
        match parts.clone().collect_array() {
            Some([(Ok(0), first), (Ok(1), second)]) => Self::Row(RowMeters([first, second])),
            _ => Self::Any(AnyMeters(parts.collect())),
        }
    }
}

impl<T: Copy> RowMeters<T> {
    pub fn read(&self, site: Site<'_>) -> [(Load, T); 2] {
        [(site.load(0), self.0[0]), (site.load(1), self.0[1])]
    }
}

impl<T: Copy> AnyMeters<'_, T> {
    pub fn read(&self, site: Site<'_>) -> SmallVec<[(Load, T); 4]> {
        let load = |source: Result<_, &Resource>| source.map_or_else(|it| it.load(site.slot), |it| site.load(it));
        self.0.iter().map(|&(source, part)| (load(source), part)).collect()
    }
}

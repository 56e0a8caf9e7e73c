//! Reads the loads of a profile's resources, node by node.

use smallvec::SmallVec;

use super::loads::{Load, Loads, Site};
use super::resources::{Resource, Resources};

/// Each resource comes with a `T` of its scorer's, such as the amount that the pod asks for.
pub enum Meters<'a, T> {
    /// Just those of a site's row, in its order, as in the default profile.
    Row([T; 2]),
    /// A place in the row, or else the resource's own columns.
    Any(Vec<(Result<usize, &'a Resource>, T)>),
}

impl<'a, T: Copy> Meters<'a, T> {
    pub fn new<'n>(resources: &'a Resources, parts: impl Iterator<Item = (&'n str, T)>) -> Self {
        let source = |name| Loads::place_of(name).ok_or_else(|| resources.get(name));
        let parts: Vec<_> = parts.map(|(name, part)| (source(name), part)).collect();
        match parts[..] {
            [(Ok(0), first), (Ok(1), second)] => Self::Row([first, second]),
            _ => Self::Any(parts),
        }
    }

    /// An inlined `score` is compiled apart for the usual pair, with its loops unrolled.
    #[inline(always)]
    pub fn read(&self, site: Site<'_>, score: impl Fn(&[(Load, T)]) -> i64) -> i64 {
        match self {
            Self::Row([first, second]) => score(&[(site.load(0), *first), (site.load(1), *second)]),
            Self::Any(parts) => {
                let load =
                    |source: Result<_, &Resource>| source.map_or_else(|it| it.load(site.slot), |it| site.load(it));
                score(&parts.iter().map(|&(source, part)| (load(source), part)).collect::<SmallVec<[_; 4]>>())
            }
        }
    }
}

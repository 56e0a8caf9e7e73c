//! Whatever could change an answer but was not evaluated.

use itertools::Itertools;

use super::{Catalog, Coverage, Kind};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WarningKind {
    UnknownField,
    OtherScheduler,
    MissingKind,
    FractionalGpu,
    SchedulerSkipped,
    SchedulingGated,
    SchedulerError,
    NotModelled,
    KubernetesVersion,
    SkippedObjects,
    SearchBounded,
    NotDeterministic,
    UnknownName,
    ExtendedResourceToleration,
    WouldBeRefused,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Warning {
    pub kind: WarningKind,
    pub message: String,
    /// The path of the field concerned, if there is one.
    pub field: String,
}

impl Warning {
    pub fn new(kind: WarningKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), field: String::new() }
    }

    pub fn at(self, field: impl Into<String>) -> Self {
        Self { field: field.into(), ..self }
    }

    /// Warns of those among `kinds` that the source does not vouch for.
    pub fn of_missing_kinds(catalog: &Catalog, kinds: &[Kind]) -> impl Iterator<Item = Self> + use<> {
        let with = |coverage| {
            let missing = kinds.iter().filter(|&&kind| catalog.coverage(kind) == coverage);
            Some(missing.map(|kind| kind.info().plural).join(",")).filter(|list| !list.is_empty())
        };
        let unknown = with(Coverage::Unknown).map(|list| {
            format!(
                "the source has no {list}; if the cluster has any, add them to the dump: they could change this answer"
            )
        });
        let denied = with(Coverage::Denied).map(|list| {
            format!("the source may not read {list}, which could change this answer: grant it list and watch on them")
        });
        unknown.into_iter().chain(denied).map(|message| Self::new(WarningKind::MissingKind, message))
    }
}

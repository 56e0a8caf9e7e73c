//! Warnings: whatever could change an answer but was not evaluated.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::{Catalog, Coverage, Kind, KindState, Schema};

/// `WarningKind` in `proto/landfall/v1/common.proto` says what each one means.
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
    AdmissionWebhook,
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

    /// Names the field concerned.
    pub fn at(self, field: impl Into<String>) -> Self {
        Self { field: field.into(), ..self }
    }

    /// Warns of those among `kinds` that the source does not vouch for, with one warning for each cause.
    pub fn of_missing_kinds(catalog: &Catalog, kinds: &[Kind]) -> impl Iterator<Item = Self> + use<> {
        let mut by_cause: BTreeMap<WhyMissing, Vec<Kind>> = BTreeMap::new();
        for &kind in kinds {
            if catalog.coverage(kind) != Coverage::Supplied {
                by_cause.entry(WhyMissing::of(kind, catalog)).or_default().push(kind);
            }
        }

        by_cause.into_iter().map(|(cause, kinds)| Self::new(WarningKind::MissingKind, cause.message(&kinds)))
    }
}

/// Why a source does not vouch for a kind. Each cause has its own remedy.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum WhyMissing {
    NotInDump,
    EarlierRelease,
    Forbidden,
    UnsupportedVersion { served: String, readable: String },
    Unavailable,
}

impl WhyMissing {
    fn of(kind: Kind, catalog: &Catalog) -> Self {
        match catalog.state(kind) {
            KindState::Forbidden => Self::Forbidden,
            KindState::Unavailable => Self::Unavailable,
            KindState::UnsupportedVersion => {
                let status = catalog.info().and_then(|info| info.status(kind));
                let served = status.iter().flat_map(|status| &status.served_versions).join(" and ");
                let readable = kind.info().api_versions().join(" or ");
                Self::UnsupportedVersion { served: crate::words::quote_safely(served), readable }
            }
            _ if catalog.schema() == Schema::FIRST && !kind.is_in_first_schema() => Self::EarlierRelease,
            _ => Self::NotInDump,
        }
    }

    fn message(&self, kinds: &[Kind]) -> String {
        let plurals = kinds.iter().map(|kind| kind.info().plural).join(",");
        match self {
            Self::NotInDump => format!(
                "the source has no {plurals}; if the cluster has any, add them to the dump: they could change this answer"
            ),
            Self::EarlierRelease => format!(
                "the source has no {plurals}, which could change this answer: it comes from an earlier release of \
                 Landfall, so upgrade the upstream or take a new snapshot"
            ),
            Self::Forbidden => format!(
                "the source may not read {plurals}, which could change this answer: grant it list and watch on them"
            ),
            Self::UnsupportedVersion { served, readable } => format!(
                "the cluster has {plurals} only as {served}, and Landfall reads {readable}: they could change this answer"
            ),
            Self::Unavailable => format!(
                "the API server fails to give the source {plurals}, which could change this answer: they may be \
                 missing or out of date"
            ),
        }
    }
}

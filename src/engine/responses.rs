//! From decisions to the wire.

/// Converts between two enums whose variants have the same names.
macro_rules! same_variants {
    ($($from:ty => $to:ty { $($variant:ident),* $(,)? })*) => {$(
        impl From<$from> for $to {
            fn from(value: $from) -> Self {
                match value { $(<$from>::$variant => Self::$variant,)* }
            }
        }
    )*};
}

mod blocker;
mod explanation;
pub mod jobs;

use landfall_core::decide::{Displacement, Ranked};
use landfall_core::index::Nodes;
use landfall_core::model::{Text, Warning, WarningKind};
use landfall_core::visibility::PodVisibility;

pub use self::explanation::explanation;
use crate::proto;

pub fn count(number: impl TryInto<u32>) -> u32 {
    number.try_into().unwrap_or(u32::MAX)
}

same_variants! {
    WarningKind => proto::WarningKind {
        UnknownField, OtherScheduler, MissingKind, FractionalGpu, SchedulerSkipped, SchedulingGated,
        SchedulerError, NotModelled, KubernetesVersion, SkippedObjects, SearchBounded, NotDeterministic,
        UnknownName, ExtendedResourceToleration, WouldBeRefused,
    }
}

pub fn warnings(warnings: Vec<Warning>) -> Vec<proto::Warning> {
    let warning = |Warning { kind, message, field }| proto::Warning {
        kind: proto::WarningKind::from(kind).into(),
        message,
        field,
    };
    warnings.into_iter().map(warning).collect()
}

/// Scores fit in 32 bits, because a profile's weights are bounded.
pub fn scored_node(ranked: &Ranked, nodes: &Nodes) -> proto::ScoredNode {
    let plugins = ranked.parts.iter().map(|&(plugin, score)| (Text::new_static(plugin.name()), score as i32));
    proto::ScoredNode { name: nodes.name(ranked.node).clone(), score: ranked.total as i32, plugins: plugins.collect() }
}

pub fn eviction(it: Displacement, visibility: &PodVisibility) -> proto::Eviction {
    proto::Eviction {
        is_replaced: it.is_replaced(),
        pod: visibility.redact(&it.eviction.pod.key).to_string(),
        node: it.eviction.node.into(),
        cause: it.eviction.cause,
        after_seconds: it.eviction.after_seconds,
        lands_on: it.landing.as_deref().unwrap_or_default().into(),
        obstacle: it.landing.err().unwrap_or_default(),
    }
}

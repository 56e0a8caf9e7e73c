//! From decisions to the wire. Each typed value becomes typed fields for programs, and a sentence for people.

/// Converts an enum of the core to one of the wire whose variants have the same names. A variant's data is dropped.
/// A variant after a `;` holds another such enum, which is converted in its place.
macro_rules! same_variants {
    ($($from:ident => $to:ty { $($variant:ident),* $(,)? $(; $nested:ident)? })*) => {$(
        impl From<&$from> for $to {
            fn from(value: &$from) -> Self {
                match value {
                    $($from::$variant { .. } => Self::$variant,)*
                    $($from::$nested(inner) => Self::from(inner),)?
                }
            }
        }
    )*};
}

mod blocker;
mod devices;
mod explanation;
mod fix;
mod forecast;
mod impact;
mod jobs;
mod queue;
mod toleration_plugin;

use itertools::Itertools;
use landfall_core::decide::{Ranked, ReasonCounts, Verdict};
use landfall_core::index::{Slot, Snapshot};
use landfall_core::model::{Text, Warning, WarningKind};

pub use self::forecast::timestamp;
pub use self::jobs::capacity_group;
use super::{PodVisibility, sentences};
use crate::proto;

same_variants! {
    Verdict => proto::Verdict { Fits, FitsByPreempting, NotNow, Never, Unknown }
    WarningKind => proto::WarningKind {
        UnknownField, OtherScheduler, MissingKind, FractionalGpu, SchedulerSkipped, SchedulingGated,
        SchedulerError, NotModelled, KubernetesVersion, SkippedObjects, SearchBounded, NotDeterministic,
        UnknownName, ExtendedResourceToleration, WouldBeRefused, AdmissionWebhook,
    }
}

/// A number as the wire holds it. One that is out of range becomes the largest.
pub fn count(number: impl TryInto<u32>) -> u32 {
    number.try_into().unwrap_or(u32::MAX)
}

/// Writes the parts of one answer.
#[derive(Clone, Copy)]
pub struct Encoder<'a> {
    /// The cluster that the answer was decided on, which gives nodes their names.
    pub cluster: &'a Snapshot,
    pub visibility: &'a PodVisibility,
}

impl Encoder<'_> {
    pub fn warnings(self, warnings: Vec<Warning>) -> Vec<proto::Warning> {
        warnings.into_iter().map(|warning| self.warning(warning)).collect()
    }

    fn warning(self, Warning { kind, mut message, field }: Warning) -> proto::Warning {
        // Skipped objects can be of any namespace, so they are named only to a caller who may see them all.
        if kind == WarningKind::SkippedObjects
            && !self.visibility.is_restricted()
            && let Some(info) = self.cluster.catalog.info()
        {
            message = format!("{message}: {}", info.skipped.join("; "));
        }
        proto::Warning { kind: proto::WarningKind::from(&kind).into(), message, field }
    }

    /// Scores fit in 32 bits, because a profile's weights are bounded.
    pub fn scored_node(self, ranked: &Ranked) -> proto::ScoredNode {
        let plugins = ranked.parts.iter().map(|&(plugin, score)| (Text::new_static(plugin.name()), score as i32));
        let name = self.cluster.nodes.name(ranked.node).clone();
        proto::ScoredNode { name, score: ranked.total as i32, plugins: plugins.collect() }
    }

    fn node_name(self, node: Slot) -> String {
        self.cluster.nodes.name(node).to_string()
    }
}

/// The commonest reason comes first.
fn reason_counts(reasons: &ReasonCounts) -> Vec<proto::ReasonCount> {
    let by_words = sentences::scheduler::counts_by_words(reasons).into_iter();
    let commonest_first = by_words.sorted_by_key(|(_, nodes)| std::cmp::Reverse(*nodes));
    commonest_first.map(|(reason, nodes)| proto::ReasonCount { reason, nodes: count(nodes) }).collect()
}

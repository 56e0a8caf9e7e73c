//! In which order, and how many at a time, a controller makes new pods and deletes old ones.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashSet;
use serde_json::Value;

use crate::decide::forecast::{SetProgress, WorkloadId};
use crate::model::{Kind, PodInfo};

/// A Deployment's default for both `maxSurge` and `maxUnavailable`.
const DEFAULT_PERCENT: u64 = 25;

pub enum Strategy {
    /// All old pods go, and then all new ones come.
    AllAtOnce,
    /// A Deployment's RollingUpdate.
    Rolling { max_surge: u32, max_unavailable: u32 },
    /// A StatefulSet, which replaces one pod at a time from the last down to `partition`.
    ByOrdinal { first_ordinal: u32, partition: u32, is_parallel: bool },
}

impl Strategy {
    pub fn of(id: &WorkloadId, document: &Value, replicas: u32) -> Self {
        let spec = &document["spec"];
        let number = |value: &Value| value.as_u64().map_or(0, |number| u32::try_from(number).unwrap_or(u32::MAX));
        if id.is(Kind::StatefulSet) {
            let update = &spec["updateStrategy"];
            return Self::ByOrdinal {
                first_ordinal: number(&spec["ordinals"]["start"]),
                partition: if update["type"] == "OnDelete" {
                    u32::MAX
                } else {
                    number(&update["rollingUpdate"]["partition"])
                },
                is_parallel: spec["podManagementPolicy"] == "Parallel",
            };
        }
        if !id.is(Kind::Deployment) || spec["strategy"]["type"] == "Recreate" {
            return Self::AllAtOnce;
        }
        let limits = &spec["strategy"]["rollingUpdate"];
        let max_surge = pod_count(&limits["maxSurge"], replicas, u64::div_ceil);
        let max_unavailable =
            pod_count(&limits["maxUnavailable"], replicas, |hundredths, hundred| hundredths / hundred);
        // Rounding can make both 0, and then the controller allows one pod to be unavailable.
        Self::Rolling {
            max_surge,
            max_unavailable: if max_surge == 0 { max_unavailable.max(1) } else { max_unavailable },
        }
    }

    /// A StatefulSet's pod's position among the replicas, which its name ends in.
    fn index_of(&self, pod: &PodInfo) -> Option<u32> {
        let Self::ByOrdinal { first_ordinal, .. } = self else { return None };
        pod.key.name.rsplit_once('-')?.1.parse::<u32>().ok()?.checked_sub(*first_ordinal)
    }

    /// Whether a change to the template replaces this pod.
    pub fn replaces(&self, pod: &PodInfo) -> bool {
        match self {
            Self::ByOrdinal { partition, .. } => self.index_of(pod).is_some_and(|index| index >= *partition),
            _ => true,
        }
    }

    /// Whether the pod's ordinal is beyond the replicas that are wanted.
    pub fn is_surplus(&self, pod: &PodInfo, replicas: u32) -> bool {
        self.index_of(pod).is_some_and(|index| index >= replicas)
    }

    /// Puts last the pods that go first: those with the highest ordinal, or else Pending ones and then the newest.
    pub fn sort_for_deletion(&self, pods: &mut [Arc<PodInfo>], replicas: u32) {
        pods.sort_by_key(|pod| (self.is_surplus(pod, replicas), self.index_of(pod), !pod.is_bound(), pod.start_time));
    }

    /// The indexes of the pods to make, in order. A StatefulSet fills its gaps first, and then replaces from the last down.
    pub fn missing_indexes(&self, replicas: u32, kept: &[Arc<PodInfo>], old: &[Arc<PodInfo>]) -> VecDeque<u32> {
        if !matches!(self, Self::ByOrdinal { .. }) {
            return (kept.len() as u32..replicas).collect();
        }
        let indexes = |pods: &[Arc<PodInfo>]| pods.iter().filter_map(|pod| self.index_of(pod)).collect::<HashSet<_>>();
        let kept = indexes(kept);
        let old = indexes(old);
        let gaps = (0..replicas).filter(|index| !kept.contains(index) && !old.contains(index));
        gaps.chain((0..replicas).rev().filter(|index| old.contains(index))).collect()
    }

    /// How many of the `old` pods go now. `missing` is how many new ones have yet to be asked for.
    pub fn deletions(&self, new: &SetProgress, old: &[Arc<PodInfo>], missing: usize) -> usize {
        let replicas = new.set.count;
        let allowed = match *self {
            Self::AllAtOnce => old.len(),
            Self::Rolling { max_unavailable, .. } => {
                (old.len() + new.running as usize).saturating_sub(replicas.saturating_sub(max_unavailable) as usize)
            }
            Self::ByOrdinal { .. } => {
                let surplus = old.iter().filter(|pod| self.is_surplus(pod, replicas)).count();
                let has_no_gaps = missing + surplus <= old.len();
                surplus + usize::from(has_no_gaps && new.running == new.requested())
            }
        };
        allowed.min(old.len())
    }

    /// How many of the `missing` pods are asked for now, with `old` pods still there.
    pub fn creations(&self, new: &SetProgress, old: usize, missing: usize) -> usize {
        let allowed = match *self {
            // A queue may have admitted fewer than are missing.
            Self::AllAtOnce => new.set.count.saturating_sub(new.requested()) as usize,
            Self::Rolling { max_surge, .. } => {
                (new.set.count as usize + max_surge as usize).saturating_sub(old + new.requested() as usize)
            }
            Self::ByOrdinal { is_parallel: true, .. } => missing.saturating_sub(old),
            Self::ByOrdinal { .. } => usize::from(missing > old && new.running == new.requested()),
        };
        allowed.min(missing)
    }
}

/// Reads a number of pods, or a percentage of the replicas that `divide` rounds.
fn pod_count(written: &Value, replicas: u32, divide: fn(u64, u64) -> u64) -> u32 {
    let percent = written.as_str().and_then(|text| text.strip_suffix('%')?.parse().ok()).unwrap_or(DEFAULT_PERCENT);
    let count = written.as_u64().unwrap_or_else(|| divide(percent.saturating_mul(replicas.into()), 100));
    u32::try_from(count).unwrap_or(u32::MAX)
}

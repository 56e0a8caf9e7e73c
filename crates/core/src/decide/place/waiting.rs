//! Whether waiting can help a job that does not fit. NEVER has to be proven, on a cluster that all pods have left.

use super::demand::may_hold_affine_pod;
use super::gang::Gang;
use super::plan::Plan;
use super::search::{Solution, solve};
use crate::budget::Exhausted;
use crate::decide::{Fork, Verdict};
use crate::model::Plugin;

/// For a job that does not fit now. DaemonSets' pods and static pods stay, since they last as long as their nodes.
pub fn verdict(gang: &Gang<'_>) -> Result<Verdict, Exhausted> {
    if !gang.group_faults.is_empty() {
        return Ok(Verdict::Never);
    }
    if gang.has_unsettled_nodes() {
        return Ok(Verdict::Unknown);
    }
    if gang.has_untried_mixes {
        return Ok(Verdict::NotNow);
    }

    let mut lenient = gang.clone();
    let mut uses_devices = false;
    for (set, member) in lenient.members.iter_mut().enumerate() {
        // A StatefulSet's first pods may have volumes from an earlier run, where its last has none.
        let mut at_last_pod = Plan::new(gang);
        at_last_pod.placed[set] = member.min_count().saturating_sub(1);
        let waits_for_a_claim = at_last_pod.with_next_pod(gang, set, gang.nodes.all(), |pipeline| {
            uses_devices |= pipeline.has_filter(Plugin::DynamicResources);
            pipeline.pre_filter_rejection.as_ref().is_some_and(|rejection| rejection.is_transient)
        })?;

        // A set that waits for a claim, or that needs other pods to stay, is given the benefit of the doubt.
        if waits_for_a_claim {
            member.set.stateful_claims.clear();
            member.set.pod.spec.volumes.clear();
            member.set.pod.spec.resource_claims.clear();
        }
        if may_hold_affine_pod(gang.cluster, member) {
            member.set.pod.spec.affinity.pod_affinity.required.clear();
            member.self_affinity_keys.clear();
        }
    }

    let mut vacated = Fork::of(&gang.cluster.vacated());
    vacated.lift_temporary_taints();
    if uses_devices {
        vacated.deallocate_all();
    }
    Ok(match solve(&Gang { cluster: vacated.snapshot(), ..lenient }, &gang.min_counts())? {
        Solution::Impossible if !gang.has_unsettled_nodes() => Verdict::Never,
        Solution::Impossible | Solution::Found(_) | Solution::NotFound => Verdict::NotNow,
    })
}

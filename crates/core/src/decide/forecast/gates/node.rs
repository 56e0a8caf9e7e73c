//! The node: what keeps a pod from running after the scheduler has bound it.

mod numa;
mod volumes;

use foldhash::HashSet;

use crate::decide::Unanswered;
use crate::decide::forecast::trial::Trial;
use crate::decide::forecast::{Hold, HoldCause, Submission};
use crate::index::Slot;
use crate::model::{Key, Kind, Node, PodInfo, Quantity, Text, names};
use crate::rules::KubeletRefusal;

const SHARING_STRATEGY: &str = "nvidia.com/gpu.sharing-strategy";

/// Why a pod does not run on its node.
pub enum Hazard {
    KubeletRefuses(KubeletRefusal),
    /// The claim's volume can be attached to one node only, and is attached to `node`.
    VolumeAttachedElsewhere {
        claim: Text,
        node: Text,
        holder: Option<Key>,
    },
    /// The claim waits for the scheduler to choose a node, and the pod's `nodeName` skips the scheduler.
    ClaimNeverBinds {
        claim: Text,
    },
    /// NVIDIA's device plugin gives a container only one MPS share.
    SeveralMpsShares {
        resource: Text,
        requested: i64,
    },
    /// The kubelet wants the devices from as few NUMA nodes as can hold them, and no such set has them free.
    SplitAcrossNuma {
        resource: Text,
        requested: i64,
        most_free: i64,
        can_ever_fit: bool,
    },
}

pub fn pass(trial: &mut Trial<'_>, submission: &mut Submission) -> Result<(), Unanswered> {
    let not_running = submission.sets.iter().flat_map(|set| &set.to_run);
    let mut not_running: HashSet<Key> = not_running.map(|(pod, _)| pod.key.clone()).collect();

    for (position, progress) in submission.sets.iter_mut().enumerate() {
        let mut first_hold = None;
        for (pod, node) in std::mem::take(&mut progress.to_run) {
            let Some(hazard) = find_hazard(trial, &pod, node, &not_running) else {
                not_running.remove(&pod.key);
                progress.running += 1;
                continue;
            };
            let is_own =
                |holder: &Key| holder.name.ends_with(']') || submission.old_pods.iter().any(|old| old.key == *holder);
            let is_lasting = match &hazard {
                Hazard::KubeletRefuses(refusal) => !refusal.is_transient(),
                Hazard::VolumeAttachedElsewhere { holder, .. } => holder.as_ref().is_some_and(is_own),
                Hazard::SplitAcrossNuma { can_ever_fit, .. } => !can_ever_fit,
                Hazard::ClaimNeverBinds { .. } | Hazard::SeveralMpsShares { .. } => true,
            };
            let cause = HoldCause::OnNode { node: trial.cluster().nodes.name(node).clone(), hazard };
            first_hold.get_or_insert(Hold { cause, is_lasting, set: Some(position) });
            progress.to_run.push((pod, node));
        }
        submission.holds.extend(first_hold);
    }
    trial.consult(&[Kind::NodeResourceTopology]);
    Ok(trial.query.budget.check()?)
}

/// `not_running` are the workload's pods that are bound and hold no volume yet.
fn find_hazard(trial: &mut Trial<'_>, pod: &PodInfo, node: Slot, not_running: &HashSet<Key>) -> Option<Hazard> {
    let record = trial.cluster().nodes.get(node);
    KubeletRefusal::of(pod.spec(), &pod.labels, record)
        .map(Hazard::KubeletRefuses)
        .or_else(|| several_mps_shares(pod, record))
        .or_else(|| volumes::find_hazard(trial.cluster(), pod, node, not_running))
        .or_else(|| numa::align(trial, pod, node).err())
}

fn several_mps_shares(pod: &PodInfo, node: &Node) -> Option<Hazard> {
    node.label(SHARING_STRATEGY).filter(|strategy| *strategy == "mps")?;
    let mut requests = pod.spec().all_containers().flat_map(|container| container.resources.requests.iter());
    let is_shares = |resource: &str| resource.trim_end_matches(".shared") == names::NVIDIA_GPU;
    let (resource, requested) =
        requests.find(|&(resource, &requested)| is_shares(resource) && requested > Quantity::from_units(1))?;
    Some(Hazard::SeveralMpsShares { resource: resource.clone(), requested: requested.units() })
}

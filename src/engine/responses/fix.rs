//! Encodes a fix and its steps.

use landfall_core::decide::explain::{Fix, FixStep};
use landfall_core::decide::forecast::GateStep;
use landfall_core::model::{Key, Text};

use super::{Encoder, count};
use crate::engine::sentences;
use crate::proto::{self, FixStepKind};

same_variants! {
    FixStep => FixStepKind {
        RemoveNodeName, Tolerate, CorrectToleration, ReplaceRequirement, RemoveFromNodeSelector, RemoveFromNodeAffinity,
        RemoveEmptyNodeAffinity, ChangeHostPort, RaiseMaxSkew, SoftenSpread, SoftenPodTerm, RequestLess, RenameResource,
        RemoveResource, Uncordon, RepairNode, RemoveTaint, SetLabel, RemoveLabel, RepairDevices, FreeResource,
        FreeDevices, MovePod, AddNodes, TolerateDeviceTaint, RemoveDeviceTaint, AwaitTaint; AtGate
    }
    GateStep => FixStepKind {
        RunFewerPods, UseRecreate, RollWithoutSurge, DeleteFirst, Resume, RemoveSchedulingGates, RemovePriorityClass,
        MeetPodSecurity, SetLimit, AvoidNode, RaiseQuota, DeletePendingPods, Create, UseQueue, PreferTopology,
        RaiseNominalQuota, Repack,
    }
}

impl Encoder<'_> {
    pub fn fix(self, fix: Fix) -> proto::Fix {
        proto::Fix {
            steps: fix.steps.iter().map(|step| self.fix_step(step)).collect(),
            opens: count(fix.opens),
            manifest: fix.manifest.unwrap_or_default(),
            patch: fix.patch.unwrap_or_default(),
        }
    }

    fn fix_step(self, step: &FixStep) -> proto::FixStep {
        proto::FixStep {
            description: sentences::fix_step(step, self.visibility),
            changes_cluster: step.changes_cluster(),
            command: sentences::kubectl_command(step).unwrap_or_default(),
            kind: FixStepKind::from(step).into(),
            node: step.node().map(Text::to_string).unwrap_or_default(),
            key: key_of(step).map(Text::to_string).unwrap_or_default(),
            amount: amount_of(step),
            pods: pods_of(step).into_iter().map(|pod| self.visibility.pod_ref(pod)).collect(),
        }
    }
}

/// The resource, label key, taint key, topology key or node group that the step is about.
fn key_of(step: &FixStep) -> Option<&Text> {
    match step {
        FixStep::Tolerate(taint)
        | FixStep::CorrectToleration(taint)
        | FixStep::RemoveTaint { taint, .. }
        | FixStep::AwaitTaint { taint, .. } => Some(&taint.key),
        FixStep::ReplaceRequirement { new: requirement, .. }
        | FixStep::RemoveFromNodeSelector(requirement)
        | FixStep::RemoveFromNodeAffinity(requirement) => Some(&requirement.key),
        FixStep::RaiseMaxSkew { key, .. }
        | FixStep::SoftenSpread { key }
        | FixStep::SoftenPodTerm { key, .. }
        | FixStep::RepairNode { taint_key: key, .. }
        | FixStep::SetLabel { key, .. }
        | FixStep::RemoveLabel { key, .. } => Some(key),
        FixStep::RequestLess { resource, .. }
        | FixStep::RenameResource { new: resource, .. }
        | FixStep::RemoveResource(resource)
        | FixStep::RepairDevices { resource, .. }
        | FixStep::FreeResource { resource, .. } => Some(resource),
        FixStep::TolerateDeviceTaint { taint, .. } | FixStep::RemoveDeviceTaint { taint, .. } => Some(&taint.key),
        FixStep::AddNodes { group, .. } => Some(group),
        FixStep::AtGate(
            GateStep::RaiseQuota { resource, .. }
            | GateStep::RaiseNominalQuota { resource, .. }
            | GateStep::SetLimit(resource),
        ) => Some(resource),
        FixStep::RemoveNodeName
        | FixStep::RemoveEmptyNodeAffinity
        | FixStep::ChangeHostPort { .. }
        | FixStep::Uncordon { .. }
        | FixStep::FreeDevices { .. }
        | FixStep::MovePod(_)
        | FixStep::AtGate(_) => None,
    }
}

fn amount_of(step: &FixStep) -> i64 {
    match *step {
        FixStep::RequestLess { new: amount, .. }
        | FixStep::RaiseMaxSkew { new: amount, .. }
        | FixStep::RepairDevices { count: amount, .. }
        | FixStep::FreeResource { amount, .. } => amount,
        FixStep::ChangeHostPort { new: port, .. } => port.into(),
        FixStep::FreeDevices { count: devices, .. } => count(devices).into(),
        FixStep::AddNodes { count: nodes, .. } => nodes.into(),
        FixStep::AtGate(GateStep::RunFewerPods { new: pods, .. }) => pods.into(),
        FixStep::AtGate(GateStep::RaiseQuota { new, ref resource, .. }) => {
            new.amount(resource.rsplit('.').next().unwrap_or_default())
        }
        _ => 0,
    }
}

fn pods_of(step: &FixStep) -> Vec<&Key> {
    match step {
        FixStep::FreeResource { pods, .. } | FixStep::AtGate(GateStep::DeletePendingPods(pods)) => {
            pods.iter().collect()
        }
        FixStep::AtGate(GateStep::Repack { moves, .. }) => moves.iter().map(|one| &one.pod).collect(),
        FixStep::MovePod(pod) => vec![pod],
        _ => Vec::new(),
    }
}

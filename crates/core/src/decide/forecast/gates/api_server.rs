//! The API server: takes or refuses the workload, and then each pod and claim that its controller makes.

mod namespace;
mod pod_security;
mod webhooks;

use std::borrow::Cow;
use std::cmp::Reverse;

use itertools::Itertools;
use serde_json::Value;
use smol_str::format_smolstr;

pub use self::pod_security::SecurityViolation;
use crate::budget::Exhausted;
use crate::decide::forecast::trial::Trial;
use crate::decide::forecast::{Change, Hold, HoldCause, SetProgress, Submission};
use crate::decide::{AdmittedPod, QuotaFault, QuotaRefusal, Unanswered};
use crate::index::Provider;
use crate::manifest::PodSet;
use crate::model::{
    Coverage, Key, Kind, Namespace, Pod, PodInfo, PodInterners, QuotaCharge, ResourceClaimTemplate, ResourceQuota,
    ServiceAccount, names,
};

const MAX_NAMED_HOLDERS: usize = 5;
const STEPS_PER_POD: usize = 500;

/// Creates the workload's own object.
pub fn pass_workload(trial: &mut Trial<'_>, submission: &mut Submission) {
    trial.consult(&[Kind::Namespace, Kind::ResourceQuota]);
    let id = &submission.id;
    if submission.change != Change::Creates {
        return;
    }
    let namespace = &id.key.namespace;
    let is_missing = match trial.cluster().catalog.named::<Namespace>(namespace) {
        Some(found) => found.metadata.deletion_timestamp.is_some(),
        None => trial.has_all(Kind::Namespace) && namespace != names::DEFAULT_NAMESPACE,
    };
    if is_missing {
        submission.holds.push(HoldCause::Missing { kind: Kind::Namespace, name: namespace.clone() }.for_good());
        return;
    }

    // A Deployment makes its pods through a ReplicaSet, and a CronJob through a Job.
    let child = [(Kind::Deployment, Kind::ReplicaSet), (Kind::CronJob, Kind::Job)]
        .into_iter()
        .find(|(parent, _)| id.is(*parent));
    let counted = id.stored_kind().filter(|kind| kind.is_workload()).into_iter().chain(child.map(|(_, child)| child));
    for kind in counted {
        if let Err(refusal) = trial.fork.charge(namespace, &QuotaCharge::of_object(&kind.info().resource())) {
            submission.holds.push(Hold::of_quota(refusal, kind.info().name, 1));
            return;
        }
    }
}

/// Creates the pods that the controller has asked for, until one of a set is refused.
pub fn pass(trial: &mut Trial<'_>, submission: &mut Submission) -> Result<(), Unanswered> {
    let old_pods = submission.old_pods.len() as u32;
    for (position, progress) in submission.sets.iter_mut().enumerate().filter(|(_, set)| !set.to_create.is_empty()) {
        let admitted = match progress.admitted.take().map_or_else(|| admit(trial, progress), Ok) {
            Ok(admitted) => admitted,
            Err(cause) => {
                submission.holds.push(cause.for_good().on_set(position));
                continue;
            }
        };
        trial.query.budget.spend(progress.to_create.len() * STEPS_PER_POD)?;
        // A rollout needs its old pods' quota too, until a new pod runs.
        let at_once = if old_pods > 0 { old_pods + progress.created + 1 } else { progress.needed };
        let refusals = create_pods(trial, progress, &admitted);
        progress.admitted = Some(admitted);
        let holds = refusals.into_iter().map(|(kind, refusal)| Hold::of_quota(refusal, kind.info().name, at_once));
        submission.holds.extend(holds.map(|hold| hold.on_set(position)));
    }
    Ok(())
}

/// Runs every admission plugin but ResourceQuota on the set's pod, whose answer is the same for all its pods.
fn admit(trial: &mut Trial<'_>, progress: &mut SetProgress) -> Result<PodSet, HoldCause> {
    let set = &progress.set;
    if set.passed_api_admission {
        return Ok(set.clone());
    }
    let written = trial.document(set.document).pointer(&set.spec_pointer()).unwrap_or(&Value::Null);
    check_service_account(trial, set, written)?;

    let admitted = AdmittedPod::new(trial.query_about(set, trial.cluster()));
    let admitted = admitted.map_err(|invalid| HoldCause::Refused(invalid.to_string()))?;
    trial.keep_warnings(admitted.warning_log());
    let mut pod = admitted.pod.clone();
    drop(admitted);

    if let Some(namespace) = trial.cluster().catalog.named::<Namespace>(&pod.metadata.namespace) {
        progress.namespace_selector = namespace::add_node_selector(namespace, &mut pod.spec)?;
        namespace::add_tolerations(namespace, &mut pod.spec)?;
        pod_security::enforce(namespace, &pod.spec, written)?;
    }
    check_critical_priority(trial, &pod)?;
    webhooks::warn_of_matches(trial, &pod);
    Ok(PodSet { pod, passed_api_admission: true, ..set.clone() })
}

/// Every namespace gets the ServiceAccount `default`, so only another can be missing.
fn check_service_account(trial: &mut Trial<'_>, set: &PodSet, written_spec: &Value) -> Result<(), HoldCause> {
    let named = written_spec["serviceAccountName"].as_str().or(written_spec["serviceAccount"].as_str());
    let Some(name) = named.filter(|name| !["", "default"].contains(name)) else { return Ok(()) };
    let exists = trial.cluster().catalog.get::<ServiceAccount>(&set.pod.metadata.namespace, name).is_some();
    if exists || !trial.has_all(Kind::ServiceAccount) {
        return Ok(());
    }
    Err(HoldCause::Missing { kind: Kind::ServiceAccount, name: name.into() })
}

fn check_critical_priority(trial: &Trial<'_>, pod: &Pod) -> Result<(), HoldCause> {
    let class = &pod.spec.priority_class_name;
    let is_critical = class == "system-node-critical" || class == "system-cluster-critical";
    let cluster = trial.cluster();
    let version = cluster.catalog.info().map_or("", |info| &info.kubernetes_version);
    let can_see_quotas = cluster.catalog.coverage(Kind::ResourceQuota) != Coverage::Denied;
    if !is_critical || cluster.toleration_evidence.provider(version) != Some(Provider::Gke) || !can_see_quotas {
        return Ok(());
    }

    let charge = QuotaCharge::of_pod(&pod.spec);
    let mut quotas = cluster.catalog.in_namespace::<ResourceQuota>(&pod.metadata.namespace);
    let is_covered = quotas
        .any(|quota| quota.scopes().any(|scope| scope.scope_name == "PriorityClass") && charge.is_in_scope_of(quota));
    // GKE gives kube-system such a quota itself.
    if is_covered || pod.metadata.namespace == names::SYSTEM_NAMESPACE {
        Ok(())
    } else {
        Err(HoldCause::NoQuotaForPriority(class.clone()))
    }
}

/// Returns the first refusal of a pod, and the first of a claim. A pod whose claim is refused exists, and stays Pending.
fn create_pods(trial: &mut Trial<'_>, progress: &mut SetProgress, admitted: &PodSet) -> Vec<(Kind, QuotaRefusal)> {
    let namespace = &admitted.pod.metadata.namespace;
    let charge = QuotaCharge::of_pod(&admitted.pod.spec);
    let first = PodInfo::new(admitted.pod.clone(), &mut PodInterners::default());
    let mut of_pod = None;
    let mut of_claim = refused_claim_of(trial, &first);
    let lacks_shared_claim = of_claim.is_some();

    while let Some(&index) = progress.to_create.front() {
        // No real pod can have this name, so the new one takes the place of none.
        let name = format_smolstr!("{}[{index}]", admitted.name);
        let replica = admitted.starting_at(index, || name.clone());
        let mut own_claims = replica.own_claims(&replica.pod).collect_vec();
        let ephemeral_count = own_claims.len() - replica.stateful_claims.len();

        // A StatefulSet makes a pod's claims before the pod. The others are made for a pod that exists.
        let created = own_claims.drain(ephemeral_count..).try_for_each(|claim| trial.create_claim(claim));
        let created = created.map_err(|refusal| (Kind::PersistentVolumeClaim, refusal));
        of_pod =
            created.and_then(|()| trial.fork.charge(namespace, &charge).map_err(|refusal| (Kind::Pod, refusal))).err();
        if of_pod.is_some() {
            break;
        }
        progress.to_create.pop_front();
        progress.created += 1;

        let created = own_claims.into_iter().try_for_each(|claim| trial.create_claim(claim));
        let created = created.map_err(|refusal| (Kind::PersistentVolumeClaim, refusal));
        match created.and_then(|()| charge_device_claims(trial, &first)) {
            Err(refusal) => of_claim = of_claim.or(Some(refusal)),
            Ok(()) if lacks_shared_claim => {}
            Ok(()) => {
                let pod = match replica {
                    Cow::Borrowed(_) => first.clone(),
                    Cow::Owned(set) => PodInfo::new(set.pod, &mut PodInterners::default()),
                };
                progress
                    .to_ungate
                    .as_mut()
                    .unwrap_or(&mut progress.to_bind)
                    .push_back(PodInfo { key: Key { namespace: namespace.clone(), name }, ..pod });
            }
        }
    }
    of_pod.into_iter().chain(of_claim).collect()
}

/// The refusal of a claim of the manifest that the pod uses.
fn refused_claim_of(trial: &Trial<'_>, pod: &PodInfo) -> Option<(Kind, QuotaRefusal)> {
    let of_volumes =
        pod.spec().volumes.iter().filter_map(|volume| Some(&volume.persistent_volume_claim.as_ref()?.claim_name));
    let of_devices = pod.spec().resource_claims.iter().filter_map(|claim| claim.resource_claim_name.as_ref());
    let used = of_volumes
        .map(|name| (Kind::PersistentVolumeClaim, name))
        .chain(of_devices.map(|name| (Kind::ResourceClaim, name)));
    let (kind, _, refusal) = trial
        .refused_claims
        .iter()
        .find(|(kind, key, _)| key.namespace == pod.key.namespace && used.clone().contains(&(*kind, &key.name)))?;
    Some((*kind, refusal.clone()))
}

/// Charges the ResourceClaims that are made from templates for one pod.
fn charge_device_claims(trial: &mut Trial<'_>, pod: &PodInfo) -> Result<(), (Kind, QuotaRefusal)> {
    let namespace = &pod.key.namespace;
    for name in pod.spec().resource_claims.iter().filter_map(|claim| claim.resource_claim_template_name.as_ref()) {
        if let Some(template) = trial.cluster().catalog.get::<ResourceClaimTemplate>(namespace, name) {
            let charge = QuotaCharge::of_resource_claim(&template.spec.spec);
            trial.fork.charge(namespace, &charge).map_err(|refusal| (Kind::ResourceClaim, refusal))?;
        }
    }
    Ok(())
}

/// Finds the pods that use what each quota lacks. A Pending one is first, since it holds quota and does no work.
pub fn name_quota_holders(trial: &Trial<'_>, submission: &mut Submission) -> Result<(), Exhausted> {
    for hold in &mut submission.holds {
        let HoldCause::Quota(hold) = &mut hold.cause else { continue };
        let QuotaFault::Exceeded(excesses) = &hold.refusal.fault else { continue };

        let pods = trial.query.cluster.pods_in(&submission.id.key.namespace, trial.query.budget)?;
        let mut holders = Vec::new();
        for alike in pods.into_iter().into_group_map_by(|pod| std::sync::Arc::as_ptr(&pod.shared)).into_values() {
            trial.query.budget.spend(STEPS_PER_POD)?;
            let charge = QuotaCharge::of_pod(alike[0].spec());
            let held =
                charge.usage.get(&excesses[0].resource).copied().filter(|_| charge.is_in_scope_of(&hold.refusal.quota));
            holders.extend(held.into_iter().flat_map(|held| alike.iter().map(move |&pod| (pod, held))));
        }
        hold.holder_count = holders.len();
        let first = holders
            .into_iter()
            .k_smallest_by_key(MAX_NAMED_HOLDERS, |&(pod, held)| (pod.is_bound(), Reverse(held), &pod.key));
        hold.holders = first.map(|(pod, _)| pod.clone()).collect();
    }
    Ok(())
}

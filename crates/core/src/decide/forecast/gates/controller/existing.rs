//! Finds the workload in the cluster, and whether the manifest changes its pods.

use std::sync::Arc;

use crate::budget::Exhausted;
use crate::decide::forecast::trial::Trial;
use crate::decide::forecast::{Change, SetProgress, Submission};
use crate::manifest::PodSet;
use crate::manifest::excerpt::template_digest;
use crate::model::{Container, Excerpt, Kind, Object, PodInfo, PodInterners, WarningKind};

/// A workload of the manifest's kind and name that the cluster has already.
pub struct Existing {
    pub change: Change,
    /// Without those that are being deleted.
    pub pods: Vec<Arc<PodInfo>>,
}

impl Existing {
    pub fn find(trial: &mut Trial<'_>, submission: &Submission) -> Result<Option<Self>, Exhausted> {
        let id = &submission.id;
        // Each run of a CronJob is a new Job, and a Workload of Kueue's has no pods of its own.
        let Some(kind) = id.stored_kind().filter(|kind| !matches!(kind, Kind::CronJob | Kind::KueueWorkload)) else {
            return Ok(None);
        };
        trial.consult(&[kind]);
        let cluster = trial.query.cluster;
        let Some(object) = cluster.catalog.object(kind, &id.key) else { return Ok(None) };

        let change_if = |is_same: bool| if is_same { Change::KeepsPods } else { Change::ReplacesPods };
        if let Object::Pod(pod) = object {
            let change = change_if(is_same_pod(pod, &submission.sets[0].set));
            return Ok(Some(Self { change, pods: vec![pod.clone()] }));
        }
        // No digest is kept of a DaemonSet. Replacing its pods node by node needs no more room than keeping them.
        if kind == Kind::DaemonSet {
            let pods = cluster.pods_of(kind, &id.key, trial.query.budget)?;
            return Ok(Some(Self { change: Change::ReplacesPods, pods: pods.into_iter().cloned().collect() }));
        }
        let Some(excerpt) = object.excerpt().filter(|excerpt| !excerpt.is_empty()) else {
            let message =
                format!("{kind} {} exists, but the source lacks its template: it is judged as a new one", id.key);
            trial.warning_log.warn(WarningKind::NotModelled, message);
            return Ok(None);
        };
        let pods = cluster.pods_of(kind, &id.key, trial.query.budget)?.into_iter().filter(|pod| !pod.is_terminating);
        Ok(Some(Self {
            change: change_if(has_template_of(excerpt, kind, trial, submission)),
            pods: pods.cloned().collect(),
        }))
    }
}

fn has_template_of(excerpt: &Excerpt, kind: Kind, trial: &Trial<'_>, submission: &Submission) -> bool {
    let applied = template_digest(kind, trial.document(submission.document));
    if trial.query.workload.is_excerpt {
        applied == template_digest(kind, &excerpt.to_document())
    } else {
        applied.as_ref() == Some(&excerpt.template_digest)
    }
}

/// A pod from the API server is asked about as it is written, since people edit one to try things.
fn is_same_pod(pod: &PodInfo, written: &PodSet) -> bool {
    let is_same = |(stored, written): (&Container, &Container)| {
        let mut limits = written.resources.limits.iter().chain(written.resources.requests.iter());
        let has_amount = |(name, amount)| {
            [&stored.resources.limits, &stored.resources.requests].iter().any(|list| list.get(name) == Some(amount))
        };
        stored.name == written.name && limits.all(|(name, amount)| has_amount((name.as_str(), amount)))
    };
    let keeps_selector =
        written.pod.spec.node_selector.iter().all(|(key, value)| pod.spec().node_selector.get(key) == Some(value));
    let is_unbound_copy = written.passed_api_admission && !pod.is_bound();
    is_unbound_copy || keeps_selector && pod.spec().containers.iter().zip(&written.pod.spec.containers).all(is_same)
}

/// A Pending pod of the workload, or the manifest's copy of it if the manifest is that very pod.
pub fn as_asked_about(pod: &PodInfo, progress: &SetProgress) -> PodInfo {
    if !progress.set.passed_api_admission {
        return pod.clone();
    }
    PodInfo { pending_since: pod.pending_since, ..PodInfo::new(progress.set.pod.clone(), &mut PodInterners::default()) }
}

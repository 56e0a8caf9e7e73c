//! Changes that make a held workload start. None is offered until a forecast with it has proven it.
//!
//! A remedy answers one hold. If the workload is then held by something else, that gets a remedy too.

mod remedies;
mod step;

use std::collections::VecDeque;

use serde_json::Value;

pub use self::step::GateStep;
use super::Submission;
use super::trial::{Depth, Trial};
use crate::decide::explain::{Fix, FixStep};
use crate::decide::{Fork, PodQuery, Unanswered};
use crate::manifest::{Admission, Workload};

const MAX_FIXES: usize = 3;
/// Each proof is one more forecast, so these bound the time.
const MAX_PROOFS: usize = 10;
const MAX_PODS_ADVISED: u32 = 2000;
/// How many holds in a row one fix may answer.
const MAX_ROUNDS: usize = 4;

/// The manifest and the cluster, as some steps have changed them.
#[derive(Clone)]
struct Draft {
    workload: Workload,
    fork: Fork,
    steps: Vec<FixStep>,
    rounds: usize,
}

pub fn find(query: PodQuery<'_>, submission: &Submission) -> Result<Vec<Fix>, Unanswered> {
    if query.workload.pod_sets.iter().map(|set| set.count).sum::<u32>() > MAX_PODS_ADVISED {
        return Ok(Vec::new());
    }
    let start = Draft { workload: query.workload.clone(), fork: Fork::of(query.cluster), steps: Vec::new(), rounds: 0 };
    let mut drafts = VecDeque::from(remedies::for_first_hold(&start, submission, query));
    let mut fixes = Vec::<Fix>::new();

    for _ in 0..MAX_PROOFS {
        let Some(draft) = drafts.pop_front().filter(|_| fixes.len() < MAX_FIXES) else { break };
        let Some(again) = draft.forecast(query, submission.document)? else { continue };
        if again.outcome().starts_now() {
            let has_all_steps_of = |fix: &Fix| fix.steps.iter().all(|step| draft.steps.contains(step));
            if !fixes.iter().any(has_all_steps_of) {
                fixes.push(Fix::new(draft.steps, query.workload, draft.workload, draft.fork.into_snapshot()));
            }
        } else if draft.rounds < MAX_ROUNDS {
            // Only the first remedy is followed, so that the proofs go to different fixes.
            drafts.extend(remedies::for_first_hold(&draft, &again, query).into_iter().take(1));
        }
    }
    Ok(fixes)
}

impl Draft {
    /// `None` if the steps have made the manifest invalid.
    fn forecast(&self, query: PodQuery<'_>, document: usize) -> Result<Option<Submission>, Unanswered> {
        let cluster = self.fork.snapshot();
        if self.workload.pod_sets.iter().any(|set| Admission::check_alone(set, cluster.features()).is_err()) {
            return Ok(None);
        }
        let mut trial = Trial::new(PodQuery { cluster, workload: &self.workload, ..query }, Depth::Outcome)?;
        trial.replaces = self.steps.contains(&FixStep::AtGate(GateStep::DeleteFirst));
        trial.submit(document)
    }

    /// This draft with more steps. One that goes further than an earlier step takes its place.
    fn with_steps(&self, steps: impl IntoIterator<Item = FixStep>) -> Self {
        let mut draft = Self { rounds: self.rounds + 1, ..self.clone() };
        for step in steps {
            let is_absorbed = |earlier: &mut FixStep| match (earlier, &step) {
                (FixStep::AtGate(earlier), FixStep::AtGate(later)) => earlier.absorb(later),
                _ => false,
            };
            if !draft.steps.iter_mut().any(is_absorbed) {
                draft.steps.push(step);
            }
        }
        draft
    }

    /// This draft with a step that edits one document. `None` if the edit gives up, or makes the manifest unreadable.
    fn edited(&self, step: FixStep, document: usize, edit: impl FnOnce(&mut Value) -> Option<()>) -> Option<Self> {
        let mut documents = self.workload.written.documents().to_vec();
        edit(documents.get_mut(document)?)?;
        Some(Self { workload: self.workload.with_documents(documents).ok()?, ..self.with_steps([step]) })
    }
}

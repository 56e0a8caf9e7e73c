//! What the plugin reads of a claim that has its devices already: whether they became ready, and which options it got.

use jiff::{SignedDuration, Timestamp};

use super::claims::score_of_subrequest;
use crate::model::{Gate, ResourceClaim, Text};
use crate::rules::{BindingFailure, Cycle};

/// How long the scheduler waits for binding conditions, unless it is configured otherwise.
const BINDING_TIMEOUT: SignedDuration = SignedDuration::from_mins(10);

/// Why the scheduler has given up on the claim's devices, if it has. It looks no further than the first that is not ready.
pub fn binding_failure(claim: &ResourceClaim, cycle: &Cycle<'_>) -> Option<BindingFailure> {
    if !cycle.features.is_on(Gate::DRADeviceBindingConditions) {
        return None;
    }
    let allocation = claim.status.allocation.as_ref()?;
    for result in allocation.devices.results.iter().filter(|result| !result.binding_conditions.is_empty()) {
        let mut statuses = claim.status.devices.iter();
        let status = statuses.find(|status| {
            status.driver == result.driver && status.pool == result.pool && status.device == result.device
        });
        let conditions = status.map_or(&[][..], |status| &status.conditions);
        let is_true = |name: &&Text| conditions.iter().any(|known| known.kind == **name && known.status == "True");

        if let Some(condition) = result.binding_failure_conditions.iter().find(is_true) {
            return Some(BindingFailure::Reported(condition.clone()));
        }
        if let Some(condition) = result.binding_conditions.iter().find(|name| !is_true(name)) {
            let waited = Timestamp::now().duration_since(allocation.allocation_timestamp?);
            return (waited > BINDING_TIMEOUT).then(|| BindingFailure::TimedOut(condition.clone()));
        }
    }
    None
}

/// What the claim's chosen `firstAvailable` subrequests add to a node's raw score.
pub fn score(claim: &ResourceClaim) -> i64 {
    let Some(allocation) = &claim.status.allocation else { return 0 };
    let mut score = 0;
    for request in &claim.spec.devices.requests {
        for (position, subrequest) in request.first_available.iter().enumerate() {
            let names = Some((request.name.as_str(), subrequest.name.as_str()));
            if allocation.devices.results.iter().any(|result| result.request.split_once('/') == names) {
                score += score_of_subrequest(position);
            }
        }
    }
    score
}

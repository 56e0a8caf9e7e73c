//! The handler of Forecast, and the caveat with which the answers about nodes alone point to it.

use landfall_core::budget::Budget;
use landfall_core::decide::{PodQuery, Unanswered, forecast};
use landfall_core::index::Slot;
use landfall_core::manifest::Invalid;
use landfall_core::model::{Text, Warning};

use super::requests::ParsedRequest;
use super::{CallError, Engine, sentences};
use crate::proto::{ForecastRequest, ForecastResponse, Outcome};

impl Engine {
    pub fn forecast(&self, request: ForecastRequest, budget: &Budget) -> Result<ForecastResponse, CallError> {
        let answer = self.forecast_if_changed(request, None, budget)?;
        Ok(answer.expect("any outcome differs from none"))
    }

    /// `None` if the outcome is still the `known` one, which takes much less work to learn than the whole answer.
    pub(crate) fn forecast_if_changed(
        &self,
        request: ForecastRequest,
        known: Option<Outcome>,
        budget: &Budget,
    ) -> Result<Option<ForecastResponse>, CallError> {
        let ForecastRequest { workload, candidates, freshness, what_if } = request;
        if workload.as_ref().is_some_and(|workload| !workload.pod_set.is_empty()) {
            return Err(Invalid::new("workload.pod_set", "must be empty: a forecast judges the whole manifest").into());
        }
        let (revision, snapshot_info) = self.view(freshness)?;
        let parsed = ParsedRequest::new(self, &revision.snapshot, workload, candidates, what_if, budget)?;
        let query = parsed.query();
        if let Some(known) = known
            && known == Outcome::from(&forecast::outcome(query)?)
        {
            return Ok(None);
        }
        Ok(Some(self.encoder(query.cluster).forecast(forecast::forecast(query)?, snapshot_info)))
    }

    /// Why a workload may not start though the nodes have room for it at `landings`. Empty if nothing shows a reason.
    pub(super) fn caveat(
        &self,
        query: PodQuery<'_>,
        landings: &[(&Text, Slot)],
        warnings: &[Warning],
    ) -> Result<String, CallError> {
        let held = match forecast::first_other_hold(query, landings) {
            // The answer about the nodes stands, even if another pod set of the manifest is wrong or too large.
            Err(Unanswered::Invalid(_)) => None,
            held => held?,
        };
        Ok(sentences::forecast::caveat(held.as_ref(), warnings, &self.visibility))
    }
}

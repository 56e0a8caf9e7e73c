//! The questions that can be watched.

use landfall_core::budget::Budget;
use prost::Message;

use crate::engine::{CallError, Engine};
use crate::proto::{
    ForecastRequest, ForecastResponse, Freshness, Outcome, PlaceRequest, PlaceResponse, Verdict, WatchRequest,
};
use crate::server::telemetry::Answer;

/// The request of a stream that sends an answer each time its verdict changes.
pub trait Watched: Message + Clone + 'static {
    type Answer: Answer + Send + 'static;
    type Verdict: Copy + PartialEq + Send + Sync + 'static;

    fn freshness(&mut self) -> &mut Option<Freshness>;

    /// `None` if the verdict is still the `known` one.
    fn answer_if_changed(
        self,
        engine: &Engine,
        known: Option<Self::Verdict>,
        budget: &Budget,
    ) -> Result<Option<Self::Answer>, CallError>;

    fn verdict_of(answer: &Self::Answer) -> Self::Verdict;
}

impl Watched for WatchRequest {
    type Answer = PlaceResponse;
    type Verdict = Verdict;

    fn freshness(&mut self) -> &mut Option<Freshness> {
        &mut self.freshness
    }

    fn answer_if_changed(
        self,
        engine: &Engine,
        known: Option<Verdict>,
        budget: &Budget,
    ) -> Result<Option<PlaceResponse>, CallError> {
        let Self { workload, topology, candidates, freshness, what_if } = self;
        engine.place_if_changed(
            PlaceRequest { workload, topology, candidates, freshness, what_if, least_harm: false },
            known,
            budget,
        )
    }

    fn verdict_of(answer: &PlaceResponse) -> Verdict {
        answer.verdict()
    }
}

impl Watched for ForecastRequest {
    type Answer = ForecastResponse;
    type Verdict = Outcome;

    fn freshness(&mut self) -> &mut Option<Freshness> {
        &mut self.freshness
    }

    fn answer_if_changed(
        self,
        engine: &Engine,
        known: Option<Outcome>,
        budget: &Budget,
    ) -> Result<Option<ForecastResponse>, CallError> {
        engine.forecast_if_changed(self, known, budget)
    }

    fn verdict_of(answer: &ForecastResponse) -> Outcome {
        answer.outcome()
    }
}

//! What every response says of how far it can be trusted.

use super::{
    CapacityResponse, ExplainResponse, FilterResponse, ForecastResponse, GpusResponse, ImpactResponse, PendingResponse,
    PlaceQueueResponse, PlaceResponse, PlanRepackResponse, PlanScaleUpResponse, ScoreBatchResponse, ScoreResponse,
    SnapshotInfo, StatusResponse, Warning,
};

/// The fields `snapshot` and `warnings`, which all responses have.
pub trait Caveats {
    fn snapshot(&self) -> Option<&SnapshotInfo>;

    fn warnings(&self) -> &[Warning];
}

macro_rules! with_caveats {
    ($($response:ty,)*) => {$(
        impl Caveats for $response {
            fn snapshot(&self) -> Option<&SnapshotInfo> {
                self.snapshot.as_ref()
            }

            fn warnings(&self) -> &[Warning] {
                &self.warnings
            }
        }
    )*};
}

with_caveats! {
    CapacityResponse,
    ExplainResponse,
    FilterResponse,
    ForecastResponse,
    GpusResponse,
    ImpactResponse,
    PendingResponse,
    PlaceQueueResponse,
    PlaceResponse,
    PlanRepackResponse,
    PlanScaleUpResponse,
    ScoreBatchResponse,
    ScoreResponse,
    StatusResponse,
}

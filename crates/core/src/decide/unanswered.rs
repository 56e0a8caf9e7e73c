//! Why a decision ends without an answer.

use crate::cancellation::Cancelled;
use crate::manifest::Invalid;

#[derive(Debug, thiserror::Error)]
pub enum Unanswered {
    #[error(transparent)]
    Invalid(#[from] Invalid),
    #[error("the caller stopped waiting")]
    Cancelled,
}

impl From<Cancelled> for Unanswered {
    fn from(_: Cancelled) -> Self {
        Self::Cancelled
    }
}

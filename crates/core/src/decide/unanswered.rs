//! Why a decision ends without an answer.

use crate::budget::Exhausted;
use crate::manifest::Invalid;

#[derive(Debug, thiserror::Error)]
pub enum Unanswered {
    /// The request is wrong in itself.
    #[error(transparent)]
    Invalid(#[from] Invalid),
    /// The call's budget ran out.
    #[error(transparent)]
    Exhausted(#[from] Exhausted),
}

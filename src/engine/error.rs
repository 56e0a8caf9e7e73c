//! Why a handler gives no answer, as the gRPC status that its caller gets.

use landfall_core::budget::{Budget, Exhausted};
use landfall_core::decide::Unanswered;
use landfall_core::manifest::Invalid;
use tonic::{Code, Status};
use tonic_types::{ErrorDetails, FieldViolation, StatusExt};

/// A status that `?` can make from the errors of `landfall-core`, which knows nothing of gRPC.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct CallError(#[from] pub Status);

impl CallError {
    /// The error of a reader that was given `budget`. If the budget ran out, the input is not at fault.
    pub fn of_reader(invalid: Invalid, budget: &Budget) -> Self {
        match budget.exhausted() {
            Some(exhausted) => exhausted.into(),
            None => invalid.into(),
        }
    }

    pub fn not_found(message: impl Into<String>) -> Self {
        Self(Status::not_found(message))
    }

    pub fn permission_denied(message: impl Into<String>) -> Self {
        Self(Status::permission_denied(message))
    }

    pub fn failed_precondition(message: impl Into<String>) -> Self {
        Self(Status::failed_precondition(message))
    }

    pub fn unavailable(message: impl Into<String>) -> Self {
        Self(Status::unavailable(message))
    }
}

impl From<CallError> for Status {
    fn from(error: CallError) -> Self {
        error.0
    }
}

impl From<Invalid> for CallError {
    fn from(invalid: Invalid) -> Self {
        let violations = invalid.violations().iter();
        let violations: Vec<_> =
            violations.map(|violation| FieldViolation::new(&violation.field, &violation.message)).collect();
        let details = ErrorDetails::with_bad_request(violations);
        Self(Status::with_error_details(Code::InvalidArgument, invalid.to_string(), details))
    }
}

impl From<Exhausted> for CallError {
    fn from(exhausted: Exhausted) -> Self {
        let code = match exhausted {
            Exhausted::Cancelled => Code::Cancelled,
            Exhausted::Deadline => Code::DeadlineExceeded,
            Exhausted::Steps | Exhausted::Bytes => Code::ResourceExhausted,
        };
        Self(Status::new(code, exhausted.to_string()))
    }
}

impl From<Unanswered> for CallError {
    fn from(error: Unanswered) -> Self {
        match error {
            Unanswered::Invalid(invalid) => invalid.into(),
            Unanswered::Exhausted(exhausted) => exhausted.into(),
        }
    }
}

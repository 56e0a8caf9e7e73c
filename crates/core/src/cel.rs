//! The Common Expression Language, as Kubernetes offers it to device selectors.
//!
//! The `cel` crate parses. Evaluation is here, because it must be paid for as it goes and must fail exactly where
//! Kubernetes' does: that crate's interpreter cannot be stopped, and lacks most of Kubernetes' library.
//!
//! Types are not checked beforehand. Where the API server would refuse an expression for its types, evaluating it
//! usually ends in an error.

mod compile;
mod device;
mod evaluate;
mod library;
mod meter;
mod reads;
#[cfg(test)]
mod tests;
mod tree;
mod value;

pub use device::DeviceView;
pub use meter::Meter;
pub use reads::DeviceReads;

use crate::budget::Exhausted;
use value::Value;

/// Why an expression has no value.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Failure {
    /// An error that the scheduler meets too.
    #[error("{0}")]
    Error(String),
    /// An error that the scheduler meets too: an operator or function does not take values of these types.
    #[error("no such overload")]
    NoOverload,
    /// Landfall cannot tell what the scheduler would get.
    #[error("{0}")]
    Unsupported(String),
    #[error(transparent)]
    Exhausted(#[from] Exhausted),
}

impl Failure {
    fn error(message: impl ToString) -> Self {
        Self::Error(message.to_string())
    }

    fn unsupported(reason: impl ToString) -> Self {
        Self::Unsupported(reason.to_string())
    }

    /// Whether this is an error in CEL's sense, which `||`, `&&`, `all` and `exists` may pass over.
    pub fn is_cel_error(&self) -> bool {
        matches!(self, Self::Error(_) | Self::NoOverload)
    }
}

type Result<T> = std::result::Result<T, Failure>;

/// A compiled device selector.
pub struct Program {
    root: tree::Expr,
    pub reads: DeviceReads,
}

impl Program {
    pub fn compile(source: &str, meter: &mut Meter<'_>) -> Result<Self> {
        let root = compile::compile(source, meter)?;
        Ok(Self { reads: DeviceReads::of(&root), root })
    }

    /// Whether the selector matches the device.
    pub fn matches(&self, device: &DeviceView<'_>, meter: &mut Meter<'_>) -> Result<bool> {
        meter.start_evaluation()?;
        let device = device.to_value(meter)?;
        match evaluate::evaluate(&self.root, device, meter)? {
            Value::Bool(matches) => Ok(matches),
            _ => Err(Failure::error("the result is not a boolean")),
        }
    }
}

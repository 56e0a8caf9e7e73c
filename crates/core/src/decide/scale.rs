//! Which nodes to add: for Cluster Autoscaler, among its options; and for anyone, as a proven plan.

mod assess;
mod daemons;
pub mod expander;
mod groups;
mod plan;

pub use self::{
    assess::{Assessment, Gap, GapKind, Outlook},
    plan::{ScaleUp, plan, simplest_addition},
};

//! Which nodes to add: for Cluster Autoscaler, among its options; and for anyone, as a proven plan.

mod assess;
mod autoscaler;
mod daemons;
pub mod expander;
mod groups;
mod karpenter;
mod plan;

pub use self::{
    assess::{Assessment, Gap, GapKind, Outlook},
    groups::Provisioner,
    karpenter::PoolRefusal,
    plan::{ScaleUp, plan, plan_by_provisioners, simplest_addition},
};

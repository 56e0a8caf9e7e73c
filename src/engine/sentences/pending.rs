//! Words for why a pod or a Workload waits now.

use itertools::Itertools;
use landfall_core::decide::pending::WaitCause;
use landfall_core::words::quote_safely;

use super::{obstacle, queue};
use crate::engine::PodVisibility;

pub fn cause(cause: &WaitCause, visibility: &PodVisibility) -> String {
    match cause {
        WaitCause::SchedulingGates(gates) => {
            format!("It waits for its schedulingGates: {}.", quote_safely(gates.iter().format(", ")))
        }
        WaitCause::Nominated(node) => {
            format!("It has been given {node}, and waits for victims, volumes or devices there.")
        }
        WaitCause::Fits { scheduler } => {
            format!("A node has room for it, and {} has not bound it.", quote_safely(scheduler))
        }
        WaitCause::Unschedulable { obstacle: found, .. } => obstacle(&found.cause, visibility),
        WaitCause::Kueue { cluster_queue, refusal: None, .. } => {
            format!("ClusterQueue {cluster_queue} can admit it, and has not yet.")
        }
        WaitCause::Kueue { local_queue, cluster_queue, refusal: Some(refusal) } => {
            queue::refusal(refusal, local_queue, cluster_queue, visibility)
        }
    }
}

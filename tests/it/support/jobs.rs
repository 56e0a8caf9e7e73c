//! Builds jobs of several pods, and calls the RPCs that place them.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde_json::{Value, json};

use super::{Object, Server, manifest, message, object};
use crate::proto::{CapacityRequest, CapacityResponse, PlaceRequest, PlaceResponse};

/// Builds a Job that runs this many copies of the pod at once. It takes the pod's name.
pub fn job_of(count: u32, pod: &Object) -> Object {
    let name = pod.0["metadata"]["name"].as_str().unwrap();
    let template = pod.clone().spec(json!({"restartPolicy": "Never"})).template();
    object("batch/v1", "Job", name).spec(json!({"parallelism": count, "template": template}))
}

impl Server {
    pub async fn place(&self, text: impl ToString) -> PlaceResponse {
        self.place_within(text, json!({})).await
    }

    pub async fn place_within(&self, text: impl ToString, topology: Value) -> PlaceResponse {
        let request =
            PlaceRequest { workload: manifest(text), topology: Some(message(topology)), ..Default::default() };
        self.placement().place(request).await.unwrap().into_inner()
    }

    pub async fn capacity(&self, text: impl ToString, group_by: &str) -> CapacityResponse {
        let request = CapacityRequest { workload: manifest(text), group_by: group_by.into(), ..Default::default() };
        self.placement().capacity(request).await.unwrap().into_inner()
    }
}

impl PlaceResponse {
    /// Says how many pods go on each node, as in "a:2 b:1".
    pub fn layout(&self) -> String {
        let mut by_node = BTreeMap::<_, u32>::new();
        for assignment in &self.assignments {
            *by_node.entry(&assignment.node).or_default() += assignment.count;
        }
        by_node.iter().map(|(node, count)| format!("{node}:{count}")).join(" ")
    }

    /// Says how many pods of each set fit, as in "master 1/1, worker 2/4".
    pub fn progress(&self) -> String {
        self.pod_sets.iter().map(|set| format!("{} {}/{}", set.name, set.placed, set.count)).join(", ")
    }
}

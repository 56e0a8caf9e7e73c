//! Whole jobs, and what Place says of them.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde_json::{Value, json};

use super::{Object, Server, manifest, message, object};
use crate::proto::{CapacityRequest, CapacityResponse, PlaceRequest, PlaceResponse};

/// A Job that runs this many copies of the pod at once, under the pod's name.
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
    /// How many pods go on each node, as "a:2 b:1".
    pub fn layout(&self) -> String {
        let mut by_node = BTreeMap::<_, u32>::new();
        self.assignments.iter().for_each(|it| *by_node.entry(&it.node).or_default() += it.count);
        by_node.iter().map(|(node, count)| format!("{node}:{count}")).join(" ")
    }

    /// How many of each set fit, as "master 1/1, worker 2/4".
    pub fn progress(&self) -> String {
        self.pod_sets.iter().map(|set| format!("{} {}/{}", set.name, set.placed, set.count)).join(", ")
    }
}

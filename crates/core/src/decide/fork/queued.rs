//! Stops a job that Kueue has admitted, which frees its quota and its nodes.

use itertools::Itertools;

use super::Fork;
use crate::budget::{Budget, Exhausted};
use crate::index::{Namespaces, Snapshot};
use crate::model::kueue::KueueWorkload;
use crate::model::{Key, Kind, OwnerReference, RequirementRef, Text};

const JOB_NAME: Text = Text::new_static("batch.kubernetes.io/job-name");

impl Fork {
    /// Deletes the Workload, and evicts the pods of the job that it was made for.
    pub fn evict_workload(&mut self, workload: &KueueWorkload, budget: &Budget) -> Result<(), Exhausted> {
        for owner in &workload.metadata.owner_references {
            for pod in pods_of(&self.snapshot, &workload.metadata.namespace, owner, budget)? {
                self.evict(&pod);
            }
        }
        self.delete(Kind::KueueWorkload, workload.key());
        Ok(())
    }

    /// Deletes the Workloads that were made for an object, as the garbage collector does once that is gone.
    pub fn delete_workloads_of(&mut self, kind: &str, owner: &Key) {
        for workload in self.snapshot.workloads_of(kind, owner).map(|workload| workload.key()).collect_vec() {
            self.delete(Kind::KueueWorkload, workload);
        }
    }
}

fn pods_of(
    cluster: &Snapshot,
    namespace: &Text,
    owner: &OwnerReference,
    budget: &Budget,
) -> Result<Vec<Key>, Exhausted> {
    let key = Key::new(namespace, &owner.name);
    Ok(match Kind::of_owner(owner) {
        Some(Kind::Pod) => vec![key],
        // The commonest kind has a label to go by, which spares a walk of the namespace.
        Some(Kind::Job) => {
            let label = JOB_NAME;
            let selector = [RequirementRef::equals((&label, &owner.name))].into_iter();
            let groups = cluster.label_groups.matching(Namespaces::Only(std::slice::from_ref(namespace)), selector);
            let on_their_nodes =
                groups.flat_map(|group| group.pod_nodes.iter()).unique().flat_map(|node| cluster.pods_by_node.on(node));
            let own = on_their_nodes
                .filter(|pod| pod.key.namespace == *namespace && pod.labels.get(&label) == Some(&owner.name));
            own.map(|pod| pod.key.clone()).collect()
        }
        Some(kind) => cluster.pods_of(kind, &key, budget)?.into_iter().map(|pod| pod.key.clone()).collect(),
        None => Vec::new(),
    })
}

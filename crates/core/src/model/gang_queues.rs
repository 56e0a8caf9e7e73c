//! The queues and pod groups of Volcano, KAI and coscheduling, reduced to the limits that are certain.

use super::{Meta, Quantity, ResourceList, Text};

api_structs! {
    pub struct VolcanoQueue {
        pub metadata: Meta,
        pub spec: VolcanoQueueSpec,
        pub status: QueueStatus,
    }

    pub struct VolcanoQueueSpec {
        /// The most that its jobs may have. A resource that is not listed has no limit.
        pub capability: ResourceList,
        pub parent: Text,
    }

    pub struct KaiQueue {
        pub metadata: Meta,
        pub spec: KaiQueueSpec,
        pub status: QueueStatus,
    }

    pub struct KaiQueueSpec {
        pub parent_queue: Text,
        pub resources: KaiResources,
    }

    /// In cards, millicores and decimal megabytes.
    pub struct KaiResources {
        pub gpu: KaiShare,
        pub cpu: KaiShare,
        pub memory: KaiShare,
    }

    /// In both, -1 is no limit.
    pub struct KaiShare {
        /// The most for jobs that cannot be preempted.
        pub quota: Quantity,
        pub limit: Quantity,
    }

    pub struct QueueStatus {
        /// Of Volcano's: `Open`, `Closing` or `Closed`.
        pub state: Text,
        pub allocated: ResourceList,
        pub allocated_non_preemptible: ResourceList,
    }

    pub struct VolcanoPodGroup {
        pub metadata: Meta,
        pub spec: GangSpec,
    }

    pub struct CoschedulingPodGroup {
        pub metadata: Meta,
        pub spec: GangSpec,
    }

    pub struct GangSpec {
        /// None of its pods starts until this many can.
        pub min_member: u32,
        /// Volcano's alone.
        pub queue: Text,
    }
}

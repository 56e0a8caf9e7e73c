//! What the tests share: running the program as a command or a server, and building the objects that it is given.

mod answers;
mod attachments;
mod command;
mod devices;
mod forecasts;
mod jobs;
mod kueue;
mod objects;
mod server;
mod slow_call;
mod upstream;

pub use self::answers::{NOWHERE, assert_only_missing_kind_warnings, assert_warns, faulty_fields, of_kind};
pub use self::attachments::{
    CSI_DRIVER, GPU_DRIVER, ZONE, allocated_claim, bound_volume, cel, gpu_class, gpu_request, pod_claiming, slice,
    volume_claim, zonal_class,
};
pub use self::command::{
    Outcome, TempFile, assert_error, assert_mentions, encodings, finish, landfall, landfall_reading, program,
};
pub use self::devices::{
    claiming, holder, job_claiming, partitionable_cards, request_with, share_request, shareable_card, sized_request,
    taint_rule, whole_cards,
};
pub use self::forecasts::{namespace, priority_class, quota, replicated};
pub use self::jobs::job_of;
pub use self::kueue::{KUEUE, admitted_workload, flavor, queue, queued_job, waiting_workload};
pub use self::objects::{GPU, Object, documents, list, manifest, message, node, object, pod};
pub use self::server::{ADMIN, Server, eventually};
pub use self::slow_call::SlowCall;
pub use self::upstream::{EPOCH, Feed, Upstream, apply, at, delete, ending, final_status, unfinished};

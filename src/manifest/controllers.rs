//! The pods that each kind of workload makes.

mod builtin;
mod document;

use itertools::Itertools;

pub use self::document::Document;
use super::invalid::Path;
use super::{Invalid, Workload, fields};

type Reader = fn(&Document<'_>, &mut Workload) -> Result<(), Invalid>;

struct Controller {
    kind: &'static str,
    group: &'static str,
    /// The fields outside its templates, where they are known.
    fields: Option<&'static fields::Level>,
    read: Reader,
}

static CONTROLLERS: &[Controller] = &[
    Controller { kind: "Pod", group: "", fields: None, read: builtin::pod },
    Controller { kind: "Deployment", group: "apps", fields: Some(&fields::DEPLOYMENT), read: builtin::deployment },
    Controller { kind: "ReplicaSet", group: "apps", fields: Some(&fields::DEPLOYMENT), read: builtin::replica_set },
    Controller { kind: "StatefulSet", group: "apps", fields: Some(&fields::STATEFUL_SET), read: builtin::stateful_set },
    Controller { kind: "Job", group: "batch", fields: Some(&fields::JOB), read: builtin::job },
    Controller { kind: "CronJob", group: "batch", fields: Some(&fields::CRON_JOB), read: builtin::cron_job },
];

/// Adds the document's pod sets to `workload`. False if it is not of a kind that makes pods.
pub fn read(document: &Document<'_>, workload: &mut Workload) -> Result<bool, Invalid> {
    let group = document.api_version.split_once('/').map_or("", |(group, _)| group);
    let mut namesakes = CONTROLLERS.iter().filter(|controller| controller.kind == document.kind).peekable();
    let Some(&likely) = namesakes.peek() else {
        return Ok(false);
    };
    let Some(controller) = namesakes.find(|controller| controller.group == group || document.api_version.is_empty())
    else {
        let message = format!("Landfall reads a {} of the API group {:?}", likely.kind, likely.group);
        return Err(Invalid::new("apiVersion", message));
    };
    if let Some(level) = controller.fields {
        level.check(document.root().value, Path::ROOT, &mut workload.warnings)?;
    }
    (controller.read)(document, workload).map(|()| true)
}

pub fn kind_names() -> String {
    CONTROLLERS.iter().map(|controller| controller.kind).unique().join(", ")
}

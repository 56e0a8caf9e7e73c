//! A document of a kind that Landfall does not know: its pod templates are judged, and a warning says so.

use super::document::{Cursor, Document};
use crate::manifest::{Admission, Invalid, PodSet, Workload, defaults};
use crate::model::{Accelerators, Container, Features, Meta, Warning, WarningKind};
use crate::words::quote_safely;

/// The kinds that hold templates for other objects, and make no pods themselves, end in one of these.
const TEMPLATE_KINDS: [&str; 5] = ["Template", "Runtime", "Config", "Default", "Policy"];
const MAX_GUESSED_SETS: usize = 16;

/// Something in a document that stands for a pod, with the nearest `replicas` around it.
struct Find<'a> {
    place: Place<'a>,
    count: u32,
}

enum Place<'a> {
    Template(Cursor<'a>),
    PodSpec(Cursor<'a>),
    /// A container's `resources` alone, which ask for accelerators.
    Resources(Cursor<'a>),
}

/// Such a document never fails the manifest: what cannot be read is left out, with a warning.
pub fn guess(document: &Document<'_>, workload: &mut Workload) -> Result<(), Invalid> {
    let mut finds = Vec::new();
    if !TEMPLATE_KINDS.iter().any(|ending| document.kind.ends_with(ending)) {
        search(&document.root().get("spec"), 1, &mut finds);
    }
    if finds.is_empty() {
        return Ok(());
    }

    let kind = quote_safely(format_args!("the kind {:?} of {:?}", document.kind, document.api_version));
    let earlier_sets = workload.pod_sets.len();
    let sets = document
        .metadata(workload)
        .and_then(|owner| finds.iter().map(|find| find.read(&owner)).collect::<Result<Vec<_>, _>>());
    let message = match sets {
        Ok(sets) => {
            workload.pod_sets.extend(sets);
            format!("Landfall does not know {kind}, and judges the pods that it describes as they are written")
        }
        Err(invalid) => format!("Landfall does not know {kind}, and its pods are left out: {invalid}"),
    };
    workload.warnings.push(Warning::new(WarningKind::NotModelled, message));
    super::claim_new_sets(document, workload, earlier_sets)
}

fn search<'a>(here: &Cursor<'a>, count: u32, finds: &mut Vec<Find<'a>>) {
    if finds.len() == MAX_GUESSED_SETS || here.value.fields().is_empty() && here.value.items().is_empty() {
        return;
    }
    let count = here.get("replicas").count().ok().flatten().unwrap_or(count);
    let has_containers = |cursor: &Cursor<'_>| !cursor.value["containers"].items().is_empty();
    let mut amounts = ["limits", "requests"].into_iter().flat_map(|side| here.value["resources"][side].fields());

    let place = if has_containers(&here.get("spec")) {
        Place::Template(here.clone())
    } else if has_containers(here) {
        Place::PodSpec(here.clone())
    } else if amounts.any(|(name, _)| Accelerators::default().unit(name).is_some()) {
        Place::Resources(here.get("resources"))
    } else {
        let children = here.entries().map(|(_, child)| child).chain(here.items().unwrap_or_default());
        return children.for_each(|child| search(&child, count, finds));
    };
    finds.push(Find { place, count });
}

impl Find<'_> {
    fn read(&self, owner: &Meta) -> Result<PodSet, Invalid> {
        let mut set = match &self.place {
            // Warnings about its fields would be about a schema that it may not have.
            Place::Template(template) => template.template(owner, &owner.name, self.count, &mut Workload::default())?,
            Place::PodSpec(spec) => spec.bare_spec(owner, &owner.name, self.count)?,
            Place::Resources(resources) => {
                let mut set = PodSet { count: self.count, ..resources.absent_template(owner, &owner.name) };
                set.pod.spec.containers.push(Container { resources: resources.read()?, ..Container::default() });
                set
            }
        };
        set.complete_containers();
        defaults::pod_template(&mut set.pod.spec);
        Admission::check_alone(&set, Features::default())?;
        Ok(set)
    }
}

//! Finds misspelt and misplaced fields, which the API server would drop or refuse, and says what was likely meant.

mod empty_quantities;
mod schemas;

use std::ptr;

pub use self::schemas::{CRON_JOB, DEPLOYMENT, JOB, POD, STATEFUL_SET, TEMPLATE};
use super::invalid::Path;
use super::{Invalid, Tree};
use crate::model::{Kind, Warning, WarningKind, device_v1beta1, names};
use crate::words::{likeness, quote_safely};

pub const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
pub const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

/// The most containers, terms, tolerations and the like in one list.
pub const MAX_LIST_LENGTH: usize = 1000;
/// A manifest that has this many warnings gets no more about its fields.
const MAX_WARNINGS: usize = 20;

/// A field is suggested only if its name is at least this like the unknown one.
const MIN_LIKENESS: f64 = 0.6;
/// A field of another schema loses this much likeness. A near spelling in the right place is then likelier than the
/// exact name in the wrong place, but a distant one is not.
const ELSEWHERE_PENALTY: f64 = 0.19;

/// The fields of one Kubernetes type, such as a container.
pub struct Schema {
    /// What a message calls an object of this type.
    description: &'static str,
    /// The fields whose own fields are checked too. Each holds an object of its schema, or a list of them.
    children: &'static [(&'static str, &'static Schema)],
    /// The fields whose contents are not checked.
    leaves: &'static [&'static str],
}

/// The schema of an object that can come with a workload, if Landfall has one for the kind.
pub fn of_companion(kind: Kind, api_version: &str) -> Option<&'static Schema> {
    let is_v1beta1 = api_version == device_v1beta1::API_VERSION;
    Some(match kind {
        Kind::ResourceClaim if is_v1beta1 => &schemas::V1BETA1_CLAIM,
        Kind::ResourceClaimTemplate if is_v1beta1 => &schemas::V1BETA1_CLAIM_TEMPLATE,
        Kind::PersistentVolumeClaim => &schemas::VOLUME_CLAIM,
        Kind::ResourceClaim => &schemas::DEVICE_CLAIM,
        Kind::ResourceClaimTemplate => &schemas::DEVICE_CLAIM_TEMPLATE,
        Kind::DeviceClass => &schemas::DEVICE_CLASS,
        Kind::PodGroup => &schemas::POD_GROUP,
        Kind::PriorityClass => &schemas::PRIORITY_CLASS,
        Kind::RuntimeClass => &schemas::RUNTIME_CLASS,
        Kind::StorageClass => &schemas::STORAGE_CLASS,
        _ => return None,
    })
}

impl Schema {
    pub fn field_names(&self) -> impl Iterator<Item = &'static str> {
        self.children.iter().map(|(name, _)| *name).chain(self.leaves.iter().copied())
    }

    /// The schema of a field's value, unless the field is a leaf or unknown.
    pub fn child(&self, field: &str) -> Option<&'static Self> {
        self.children.iter().find(|(name, _)| *name == field).map(|(_, child)| *child)
    }

    /// Warns of each unknown field in an object of this schema, or in a list of them. Refuses a list that is too long.
    pub(super) fn check(&self, value: &Tree<'_>, path: Path<'_>, warnings: &mut Vec<Warning>) -> Result<(), Invalid> {
        let items = value.items();
        if items.len() > MAX_LIST_LENGTH {
            return Err(Invalid::new(path, format_args!("has more than the limit of {MAX_LIST_LENGTH} entries")));
        }
        for (path, item) in path.each(items) {
            self.check(item, path, warnings)?;
        }

        // This is validation, but only here are all the sources known: the model drops most of them.
        if ptr::eq(self, &schemas::VOLUME) && count_volume_sources(value) > 1 {
            return Err(Invalid::new(path, "must have only one source"));
        }

        if ptr::eq(self, &schemas::RESOURCES) {
            empty_quantities::check(value, path, warnings)?;
        }

        for (key, field) in value.fields() {
            if let Some(child) = self.child(key) {
                child.check(field, path.field(key), warnings)?;
            } else if !self.leaves.contains(key) && warnings.len() < MAX_WARNINGS {
                warnings.push(self.unknown_field(key, path.field(key)));
            }
        }
        Ok(())
    }

    #[cold]
    fn unknown_field(&self, key: &str, path: Path<'_>) -> Warning {
        let path = quote_safely(path);
        let hint = self.hint(key).map(|hint| format!("; {hint}")).unwrap_or_default();
        Warning::new(WarningKind::UnknownField, format!("unknown field {path} has no effect{hint}")).at(path)
    }

    /// Says which field an unknown key was likely meant to be, here or elsewhere in a workload.
    fn hint(&self, key: &str) -> Option<String> {
        if ptr::eq(self, &schemas::RESOURCES) && names::is_tracked(key) {
            return Some("it belongs under requests or limits".into());
        }

        let mut best: Option<Suggestion<'_>> = None;
        for schema in self.schemas_by_distance() {
            let penalty = if ptr::eq(schema, self) { 0.0 } else { ELSEWHERE_PENALTY };
            for field in schema.field_names() {
                let score = likeness(key, field) - penalty;
                if score >= MIN_LIKENESS && best.as_ref().is_none_or(|best| score > best.score) {
                    best = Some(Suggestion { score, schema, field });
                }
            }
        }

        let Suggestion { schema, field, .. } = best?;
        Some(if ptr::eq(schema, self) {
            format!("did you mean {field}?")
        } else if field == key {
            format!("{field} belongs in {}", schema.description)
        } else {
            format!("did you mean {field}, in {}?", schema.description)
        })
    }

    /// This schema, the outer ones of a workload, and all that are below them. The order is breadth first, so that of
    /// equally good suggestions the nearest wins.
    fn schemas_by_distance(&self) -> Vec<&Self> {
        let mut found = vec![self, &schemas::POD_SPEC, &POD, &schemas::JOB_SPEC, &schemas::DEPLOYMENT_SPEC];
        let mut next = 0;
        while let Some(&schema) = found.get(next) {
            for &(_, child) in schema.children {
                if !found.iter().any(|&known| ptr::eq(known, child)) {
                    found.push(child);
                }
            }
            next += 1;
        }
        found
    }
}

/// A field that an unknown key may have been meant to be.
struct Suggestion<'a> {
    score: f64,
    schema: &'a Schema,
    field: &'static str,
}

/// Every field of a volume but its name is a source, such as `emptyDir`.
fn count_volume_sources(volume: &Tree<'_>) -> usize {
    let is_source = |key: &str| key != "name" && schemas::VOLUME.field_names().any(|field| field == key);
    volume.fields().iter().filter(|(key, value)| !value.is_null() && is_source(key)).count()
}

//! Requests and limits that are left empty, as a chart renders a value that is not set.
//!
//! The API server reads such a quantity as 0, and so does Landfall. But client-side `kubectl apply` drops the key
//! first, so the manifest means two things, and whoever wrote it is told where that matters.

use serde::Deserialize;

use super::MAX_WARNINGS;
use crate::manifest::invalid::Path;
use crate::manifest::{Invalid, Tree};
use crate::model::{Quantity, ResourceList, Warning, WarningKind, names};
use crate::words::quote_safely;

/// Checks the `resources` of a container, a pod or a claim.
pub fn check(resources: &Tree<'_>, path: Path<'_>, warnings: &mut Vec<Warning>) -> Result<(), Invalid> {
    let requests = &resources["requests"];
    let limits = &resources["limits"];
    if empty_keys(requests).chain(empty_keys(limits)).next().is_none() {
        return Ok(());
    }

    let mut invalid = Invalid::default();
    for (name, request) in set_on_other_side(limits, requests) {
        let message = format_args!(
            "is empty, which the API server reads as a limit of 0, below the request of {request}: set it or remove it"
        );
        invalid.add(path.field("limits").entry(name), message);
    }

    let requests_path = path.field("requests");
    for (name, limit) in set_on_other_side(requests, limits) {
        let path = quote_safely(requests_path.entry(name));
        let problem = format!("is empty, which the API server reads as 0; without the key, it is the limit of {limit}");
        if names::is_extended(name) || names::is_hugepages(name) {
            // These cannot be overcommitted, so a request of 0 is refused.
            invalid.add(path, problem);
        } else if warnings.len() < MAX_WARNINGS {
            warnings.push(Warning::new(WarningKind::NotDeterministic, format!("{path} {problem}")).at(path));
        }
    }
    invalid.into_result()
}

fn empty_keys<'a>(list: &Tree<'a>) -> impl Iterator<Item = &'a str> + use<'a> {
    list.fields().iter().filter(|(_, quantity)| quantity.is_null()).map(|(name, _)| *name)
}

/// The resources that are empty in `list` and above zero in `other`, each with its quantity there.
fn set_on_other_side<'a>(list: &Tree<'a>, other: &Tree<'_>) -> Vec<(&'a str, Quantity)> {
    // A quantity that cannot be read is reported later, with its own path.
    let other = ResourceList::deserialize(other).unwrap_or_default();
    let with_quantities = empty_keys(list).filter_map(|name| Some((name, *other.get(name)?)));
    with_quantities.filter(|(_, quantity)| *quantity > Quantity::ZERO).collect()
}

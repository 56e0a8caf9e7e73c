//! A gang's `minAvailable`, which counts pods over all of a job's pod sets, as a minimum for each set.

use super::document::Cursor;
use crate::manifest::{Invalid, PodSet, Workload};
use crate::model::{Warning, WarningKind};

/// Sets each set's `min_count` so that together they reach `min_available`, if that field is set. A set keeps the
/// minimum that it has, and the pods that are still missing come from the earliest sets.
pub fn distribute(sets: &mut [PodSet], min_available: &Cursor<'_>, workload: &mut Workload) -> Result<(), Invalid> {
    let Some(wanted) = min_available.count()? else {
        return Ok(());
    };
    let path = min_available.path();

    let guaranteed: u64 = sets.iter().map(|set| u64::from(own_minimum(set))).sum();
    let optional: u64 = sets.iter().map(|set| u64::from(optional_pods(set))).sum();
    let mut missing = wanted.saturating_sub(u32::try_from(guaranteed).unwrap_or(u32::MAX));
    if u64::from(missing) > optional {
        return Err(Invalid::new(path, "is more than the job's pods"));
    }

    let elastic_sets = sets.iter().filter(|set| optional_pods(set) > 0).count();
    let has_other_mixes = elastic_sets > 1 && missing > 0 && u64::from(missing) < optional;
    if has_other_mixes {
        let message = format!("{path} is met from the first pod sets; other mixes are not tried");
        workload.warnings.push(Warning::new(WarningKind::NotModelled, message).at(path.to_string()));
    }

    for set in sets {
        let share = missing.min(optional_pods(set));
        set.min_count = Some(own_minimum(set) + share);
        missing -= share;
    }
    Ok(())
}

fn own_minimum(set: &PodSet) -> u32 {
    set.min_count.unwrap_or(0).min(set.count)
}

fn optional_pods(set: &PodSet) -> u32 {
    set.count - own_minimum(set)
}

//! The ImageLocality plugin: prefers nodes that already hold the pod's images.

use std::borrow::Cow;

use smallvec::SmallVec;
use smol_str::format_smolstr;

use super::scores::{MAX_SCORE, RawScores};
use super::{Cycle, Scores};
use crate::index::{NodeSet, StoredNodeSet};
use crate::model::{Behaviour, Text, WarningKind};

/// A node that holds no more than this scores 0.
const MIN_BYTES: i64 = 23 << 20;
/// A node that holds this much for each of the pod's images scores 100.
const MAX_BYTES_PER_IMAGE: i64 = 1000 << 20;

pub fn score(cycle: &Cycle<'_>, feasible: &NodeSet) -> Scores<'static> {
    let spec = &cycle.pod.spec;
    let mut bytes_held = RawScores::new(feasible);
    for container in spec.all_containers() {
        add_image(&mut bytes_held, &container.image, cycle);
    }
    let image_volumes = spec.volumes.iter().filter_map(|volume| volume.image.as_ref());
    if cycle.features.has(Behaviour::ImageVolumesCountForLocality) {
        for source in image_volumes.clone() {
            add_image(&mut bytes_held, &source.reference, cycle);
        }
    }

    let mut image_count = spec.all_containers().count();
    if cycle.features.has(Behaviour::ImageVolumesRaiseLocalityBound) {
        image_count += image_volumes.count();
    }
    let max_bytes = MAX_BYTES_PER_IMAGE * image_count.max(1) as i64;
    bytes_held
        .into_scores(|bytes| MAX_SCORE * (bytes.clamp(MIN_BYTES, max_bytes) - MIN_BYTES) / (max_bytes - MIN_BYTES))
}

/// Credits the nodes that hold the image with its size, scaled by the share of all nodes that hold it.
fn add_image(bytes_held: &mut RawScores, image: &Text, cycle: &Cycle<'_>) {
    let name = with_tag(image);
    let sizes: SmallVec<[_; 1]> = cycle.nodes().image(&name).collect();
    let (size, holders) = match sizes[..] {
        [] => return,
        [(size, holders)] => (size, holders.as_set()),
        _ => choose_size(&name, &sizes, cycle),
    };

    let holder_count = holders.count_ones(..);
    if cycle.budget.spend(holder_count).is_err() {
        return;
    }
    let share_of_nodes = holder_count as f64 / cycle.nodes().len() as f64;
    bytes_held.add(&holders, (size as f64 * share_of_nodes) as i64);
}

/// Appends `:latest` to a name that has no tag. The scheduler normalises nothing else.
fn with_tag(image: &Text) -> Text {
    let has_tag = image.rfind(':') > image.rfind('/');
    if has_tag { image.clone() } else { format_smolstr!("{image}:latest") }
}

/// For an image that nodes report with different sizes, returns the size that counts and all the nodes that hold it.
fn choose_size(name: &Text, sizes: &[(i64, &StoredNodeSet)], cycle: &Cycle<'_>) -> (i64, Cow<'static, NodeSet>) {
    let message =
        format!("nodes report different sizes for the image {name:?}; the scheduler uses the first that it saw");
    cycle.warning_log.warn(WarningKind::NotDeterministic, message);

    let holders = cycle.nodes().set_of(sizes.iter().flat_map(|(_, reporters)| reporters.iter()));
    // A scheduler that has just started sees nodes in order of name.
    let first = cycle.nodes().in_order(&holders).next().unwrap_or_default();
    let size = sizes.iter().find(|(_, reporters)| reporters.contains(first)).map_or(0, |(size, _)| *size);
    (size, Cow::Owned(holders))
}

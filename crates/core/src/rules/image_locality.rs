use std::borrow::Cow;

use smallvec::SmallVec;
use smol_str::format_smolstr;

use super::scores::{MAX_SCORE, Tally};
use super::{Cycle, Scores};
use crate::index::{NodeSet, StoredNodeSet};
use crate::model::{Text, WarningKind};

const FLOOR_BYTES: i64 = 23 << 20;
const CEILING_BYTES_PER_CONTAINER: i64 = 1000 << 20;

fn with_tag(image: &Text) -> Text {
    if image.rfind(':') > image.rfind('/') { image.clone() } else { format_smolstr!("{image}:latest") }
}

pub fn score(cycle: &Cycle<'_>, feasible: &NodeSet) -> Scores<'static> {
    let (spec, nodes, mut tally) = (&cycle.pod.spec, cycle.nodes(), Tally::new(feasible));
    let volumes = spec.volumes.iter().filter(|_| cycle.version.minor >= 36).filter_map(|volume| volume.image.as_ref());
    for image in spec.all_containers().map(|container| &container.image).chain(volumes.map(|source| &source.reference))
    {
        let name = with_tag(image);
        let sizes: SmallVec<[_; 1]> = nodes.image(&name).collect();
        let (size, holders) = match sizes[..] {
            [] => continue,
            [(size, reporters)] => (size, reporters.as_set()),
            _ => disputed(&name, &sizes, cycle),
        };
        let spread = holders.count_ones(..) as f64 / nodes.len() as f64;
        tally.add(&holders, (size as f64 * spread) as i64);
    }
    let ceiling = CEILING_BYTES_PER_CONTAINER * spec.all_containers().count().max(1) as i64;
    tally.scored(|bytes| MAX_SCORE * (bytes.clamp(FLOOR_BYTES, ceiling) - FLOOR_BYTES) / (ceiling - FLOOR_BYTES))
}

/// The size that counts, of an image that nodes report with several, and all the nodes that hold it.
fn disputed(name: &Text, sizes: &[(i64, &StoredNodeSet)], cycle: &Cycle<'_>) -> (i64, Cow<'static, NodeSet>) {
    let message =
        format!("nodes report different sizes for the image {name:?}; the scheduler uses the first that it saw");
    cycle.warning_log.warn(WarningKind::NotDeterministic, message);
    let holders = cycle.nodes().set_of(sizes.iter().flat_map(|(_, reporters)| reporters.iter()));
    // A scheduler that has just started sees nodes in order of name.
    let first = cycle.nodes().in_order(&holders).next().unwrap_or_default();
    let size = sizes.iter().find(|(_, reporters)| reporters.contains(first)).map_or(0, |(size, _)| *size);
    (size, Cow::Owned(holders))
}

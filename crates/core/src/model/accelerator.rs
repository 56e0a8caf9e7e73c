//! The one table of accelerators: which resources, DRA drivers and DeviceClasses stand for GPUs and their like.
//!
//! Elsewhere in Landfall, "GPU" means any accelerator of this table, and "card" one physical device.

use std::str::FromStr;
use std::sync::Arc;

use super::{Amounts, Node, Text, names};
use crate::words::quote_safely;

/// What one unit of an accelerator resource is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum GpuUnit {
    Card,
    /// A fixed part of a card that has its own cores, such as a MIG slice.
    Partition,
    /// One of several turns on a card, by time-slicing or MPS. Two of them can be the same card.
    TimeSlice,
    /// An amount of a card's memory or cores, and so no count of anything.
    Fraction,
}

/// One row of the table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Accelerator {
    /// The name of a resource or, without a `/`, of a DRA driver or DeviceClass. One `*` stands for any text.
    pattern: Text,
    unit: GpuUnit,
    /// The node labels that can name the model, best first.
    model_labels: ModelLabels,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum ModelLabels {
    OfVendor(&'static [&'static str]),
    Given(Text),
}

const fn row(pattern: &'static str, unit: GpuUnit, model_labels: &'static [&'static str]) -> Accelerator {
    Accelerator { pattern: Text::new_static(pattern), unit, model_labels: ModelLabels::OfVendor(model_labels) }
}

const NVIDIA: &[&str] = &["nvidia.com/gpu.product"];
const AMD: &[&str] = &["amd.com/gpu.product-name", "beta.amd.com/gpu.product-name"];
const INTEL: &[&str] = &["gpu.intel.com/product"];
const TPU: &[&str] = &["cloud.google.com/gke-tpu-accelerator"];
// No label of the vendor's own is known for these two, but the machine's type tells the model.
const GAUDI: &[&str] = &["node.kubernetes.io/instance-type"];
const NEURON: &[&str] = &["karpenter.k8s.aws/instance-accelerator-name", "node.kubernetes.io/instance-type"];

/// The labels with which a cloud names the model, whoever makes it. They come after a row's own.
const CLOUD_MODEL_LABELS: [&str; 5] = [
    "cloud.google.com/gke-accelerator",
    "eks.amazonaws.com/instance-gpu-name",
    "karpenter.k8s.aws/instance-gpu-name",
    "k8s.amazonaws.com/accelerator",
    "alibabacloud.com/gpu-card-model",
];

/// The first row that matches a name decides.
static BUILT_IN: [Accelerator; 35] = [
    row(names::NVIDIA_GPU, GpuUnit::Card, NVIDIA),
    row("nvidia.com/pgpu", GpuUnit::Card, NVIDIA),
    row("nvidia.com/*.shared", GpuUnit::TimeSlice, NVIDIA),
    row("nvidia.com/mig-*", GpuUnit::Partition, NVIDIA),
    row("nvidia.com/gpumem*", GpuUnit::Fraction, NVIDIA),
    row("nvidia.com/gpucores", GpuUnit::Fraction, NVIDIA),
    row("amd.com/gpu", GpuUnit::Card, AMD),
    // AMD names a resource for its compute and memory modes. SPX is the whole card.
    row("amd.com/spx_nps*", GpuUnit::Card, AMD),
    row("amd.com/dpx_nps*", GpuUnit::Partition, AMD),
    row("amd.com/tpx_nps*", GpuUnit::Partition, AMD),
    row("amd.com/qpx_nps*", GpuUnit::Partition, AMD),
    row("amd.com/cpx_nps*", GpuUnit::Partition, AMD),
    row("gpu.intel.com/i915", GpuUnit::Card, INTEL),
    row("gpu.intel.com/xe", GpuUnit::Card, INTEL),
    row("gpu.intel.com/millicores", GpuUnit::Fraction, INTEL),
    row("gpu.intel.com/memory.max", GpuUnit::Fraction, INTEL),
    row("habana.ai/gaudi", GpuUnit::Card, GAUDI),
    row(NEURON_CARD, GpuUnit::Card, NEURON),
    row("aws.amazon.com/neurondevice", GpuUnit::Card, NEURON),
    row("aws.amazon.com/neuroncore", GpuUnit::Partition, NEURON),
    row("google.com/tpu", GpuUnit::Card, TPU),
    row("cloud-tpus.google.com/*", GpuUnit::Card, TPU),
    // Koordinator's `gpu` is in hundredths of a card.
    row("koordinator.sh/gpu*", GpuUnit::Fraction, NVIDIA),
    row("volcano.sh/vgpu-*", GpuUnit::Fraction, NVIDIA),
    row("volcano.sh/gpu-memory", GpuUnit::Fraction, NVIDIA),
    row("aliyun.com/gpu-*", GpuUnit::Fraction, NVIDIA),
    row("alibabacloud.com/gpu-milli", GpuUnit::Fraction, NVIDIA),
    row("*/gpu", GpuUnit::Card, NVIDIA),
    // DRA drivers and DeviceClasses.
    row("gpu.amd.com", GpuUnit::Card, AMD),
    row("gpu.intel.com", GpuUnit::Card, INTEL),
    row("gpu.*", GpuUnit::Card, NVIDIA),
    row("mig.nvidia.com", GpuUnit::Partition, NVIDIA),
    row("gaudi.intel.com", GpuUnit::Card, GAUDI),
    row("neuron.aws.com", GpuUnit::Card, NEURON),
    row("tpu.google.com", GpuUnit::Card, TPU),
];

const NEURON_CARD: &str = "aws.amazon.com/neuron";
/// With this before its name, any DeviceClass can be requested as an extended resource.
const CLASS_AS_RESOURCE: &str = "deviceclass.resource.kubernetes.io/";

/// A node label which shows that what a resource calls cards are slices of cards.
pub struct SliceLabel {
    pub resource: &'static str,
    pub key: &'static str,
    pub shows_slices: fn(value: &str) -> bool,
    pub unit: GpuUnit,
}

/// Partitions can be time-sliced in turn, so time slices come first.
static SLICE_LABELS: [SliceLabel; 7] = {
    const fn nvidia(key: &'static str, shows_slices: fn(&str) -> bool, unit: GpuUnit) -> SliceLabel {
        SliceLabel { resource: names::NVIDIA_GPU, key, shows_slices, unit }
    }
    [
        nvidia("nvidia.com/gpu.product", |product| product.ends_with("-SHARED"), GpuUnit::TimeSlice),
        nvidia("nvidia.com/gpu.sharing-strategy", |strategy| strategy != "none", GpuUnit::TimeSlice),
        nvidia("nvidia.com/gpu.replicas", |replicas| !matches!(replicas, "0" | "1"), GpuUnit::TimeSlice),
        nvidia("cloud.google.com/gke-gpu-sharing-strategy", |_| true, GpuUnit::TimeSlice),
        nvidia("nvidia.com/gpu.product", |product| product.contains("-MIG-"), GpuUnit::Partition),
        nvidia("cloud.google.com/gke-gpu-partition-size", |_| true, GpuUnit::Partition),
        SliceLabel {
            resource: "amd.com/gpu",
            key: "amd.com/compute-memory-partition",
            shows_slices: |mode| !mode.starts_with("spx"),
            unit: GpuUnit::Partition,
        },
    ]
};

/// The table: the rows that the operator adds, and then the built-in ones. A clone is cheap.
///
/// Each method takes the name of a resource, a DRA driver or a DeviceClass.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Accelerators {
    added: Arc<[Accelerator]>,
}

impl Accelerators {
    pub fn with(added: Vec<Accelerator>) -> Self {
        Self { added: added.into() }
    }

    fn row(&self, name: &str) -> Option<&Accelerator> {
        let name = name.strip_prefix(CLASS_AS_RESOURCE).unwrap_or(name);
        // CPU and memory are by far the commonest names, and have no domain.
        if !name.contains('.') {
            return None;
        }
        self.added.iter().chain(&BUILT_IN).find(|row| row.matches(name))
    }

    /// What the name counts, going by the name alone. It is `None` for anything but an accelerator.
    pub fn unit(&self, name: &str) -> Option<GpuUnit> {
        self.row(name).map(|row| row.unit)
    }

    /// What the name counts on this node, whose device plugin may offer slices under the name of whole cards.
    pub fn unit_on(&self, node: &Node, name: &str) -> Option<GpuUnit> {
        let mut labels = Self::slice_labels(name);
        let shown = labels.find(|label| node.label(label.key).is_some_and(|value| (label.shows_slices)(value)));
        shown.map(|label| label.unit).or_else(|| self.unit(name))
    }

    /// The labels by which [`Self::unit_on`] goes, for a caller who judges sets of nodes.
    pub fn slice_labels(resource: &str) -> impl Iterator<Item = &'static SliceLabel> {
        SLICE_LABELS.iter().filter(move |label| label.resource == resource)
    }

    /// Whether the name counts accelerators: cards, or slices of them.
    pub fn is_gpu(&self, name: &str) -> bool {
        self.unit(name).is_some_and(|unit| unit != GpuUnit::Fraction)
    }

    /// How many accelerators a pod's requests or a node's allocatable come to. A slice counts as one.
    pub fn count(&self, amounts: &Amounts) -> i64 {
        let is_counted_already = |name: &str| Self::same_cards_as(name).is_some_and(|cards| amounts.of(cards) > 0);
        let gpus = amounts.iter().filter(|(name, _)| self.is_gpu(name) && !is_counted_already(name));
        gpus.fold(0, |sum, (_, count)| sum.saturating_add(*count))
    }

    /// Whether the requests ask for any accelerator, or for any part of one.
    pub fn are_requested(&self, requests: &Amounts) -> bool {
        requests.iter().any(|(name, &amount)| amount > 0 && self.unit(name).is_some())
    }

    /// The resource under which a node offers the very cards that it also offers under this name.
    pub fn same_cards_as(resource: &str) -> Option<&'static str> {
        (resource.starts_with(NEURON_CARD) && resource != NEURON_CARD).then_some(NEURON_CARD)
    }

    /// The keys of the node labels that can name the model, best first.
    pub fn model_labels(&self, name: &str) -> impl Iterator<Item = &str> + use<'_> {
        let (given, of_vendor) = match self.row(name).map(|row| &row.model_labels) {
            Some(ModelLabels::Given(key)) => (Some(key.as_str()), &[][..]),
            Some(ModelLabels::OfVendor(keys)) => (None, *keys),
            None => (None, &[][..]),
        };
        given.into_iter().chain(of_vendor.iter().copied()).chain(CLOUD_MODEL_LABELS)
    }

    /// Whether a vendor or a cloud names the model in a label of this key.
    pub fn is_model_label(key: &str) -> bool {
        [NVIDIA, AMD, INTEL, TPU, NEURON, &CLOUD_MODEL_LABELS].iter().any(|keys| keys.contains(&key))
    }

    /// The model of the accelerators that the node offers under this name, if a label tells it.
    pub fn model_on<'a>(&self, node: &'a Node, name: &str) -> Option<&'a Text> {
        self.model_labels(name).find_map(|key| node.label(key))
    }
}

impl Accelerator {
    fn matches(&self, name: &str) -> bool {
        // A driver's pattern must not match a resource in its domain, as `gpu.*` would `gpu.intel.com/monitoring`.
        let is_same_sort = || self.pattern.contains('/') == name.contains('/');
        match self.pattern.split_once('*') {
            Some((start, end)) => name.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)) && is_same_sort(),
            None => self.pattern == name,
        }
    }
}

/// Why a text is not an [`Accelerator`].
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadAccelerator {
    #[error("\"{0}\" is not the name of an extended resource or a DRA driver, such as example.com/npu")]
    Name(String),
    #[error("\"{0}\" is not a unit: write card, partition, time-slice or fraction")]
    Unit(String),
    #[error("\"{0}\" is not the key of a label")]
    Label(String),
}

/// Reads `NAME`, `NAME=UNIT` or `NAME=UNIT:MODEL_LABEL`.
impl FromStr for Accelerator {
    type Err = BadAccelerator;

    fn from_str(text: &str) -> Result<Self, BadAccelerator> {
        let (pattern, rest) = text.split_once('=').unwrap_or((text, "card"));
        let (unit, label) = rest.split_once(':').unwrap_or((rest, ""));
        let [pattern, unit, label] = [pattern, unit, label].map(str::trim);

        let example = pattern.replacen('*', "x", 1);
        let domain = example.split('/').next().unwrap_or_default();
        if !domain.contains('.') || !names::is_qualified_name(&example) {
            return Err(BadAccelerator::Name(quote_safely(pattern)));
        }
        let unit = match unit {
            "card" => GpuUnit::Card,
            "partition" => GpuUnit::Partition,
            "time-slice" => GpuUnit::TimeSlice,
            "fraction" => GpuUnit::Fraction,
            _ => return Err(BadAccelerator::Unit(quote_safely(unit))),
        };
        let model_labels = match label {
            "" => ModelLabels::OfVendor(&[]),
            key if names::is_qualified_name(key) => ModelLabels::Given(key.into()),
            _ => return Err(BadAccelerator::Label(quote_safely(label))),
        };
        Ok(Self { pattern: pattern.into(), unit, model_labels })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_has_the_unit_of_its_first_row() {
        let table = Accelerators::with(vec!["example.com/gpu = fraction".parse().unwrap()]);
        for (name, unit) in [
            ("nvidia.com/mig-1g.10gb", Some(GpuUnit::Partition)),
            ("nvidia.com/mig-1g.10gb.shared", Some(GpuUnit::TimeSlice)),
            ("nvidia.com/gpumem-percentage", Some(GpuUnit::Fraction)),
            ("koordinator.sh/gpu", Some(GpuUnit::Fraction)),
            ("example.com/gpu", Some(GpuUnit::Fraction)),
            ("example.org/gpu", Some(GpuUnit::Card)),
            ("deviceclass.resource.kubernetes.io/mig.nvidia.com", Some(GpuUnit::Partition)),
            ("gpu.nvidia.com", Some(GpuUnit::Card)),
            ("gpu.intel.com/i915_monitoring", None),
            ("compute-domain.nvidia.com", None),
            ("memory", None),
        ] {
            assert_eq!(table.unit(name), unit, "{name}");
        }
    }

    #[test]
    fn cards_that_are_offered_twice_count_once() {
        let count = |amounts: &[(&str, i64)]| Accelerators::default().count(&amounts.iter().copied().collect());
        assert_eq!(count(&[(NEURON_CARD, 16), ("aws.amazon.com/neuroncore", 32)]), 16);
        assert_eq!(count(&[("aws.amazon.com/neuroncore", 2), ("nvidia.com/gpumem", 3000)]), 2);
    }
}

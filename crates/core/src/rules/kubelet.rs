//! The checks that a kubelet makes and the scheduler does not: node pressure, and the operating system.

use super::{Cause, Cycle, Detail, Filter, Prepared, Rejection};
use crate::index::{NodeSet, filtered};
use crate::model::{Effect, Labels, Node, PodSpec, Taint, Text, names};

/// Pods of at least this priority are critical, and are admitted under any pressure.
const CRITICAL_PRIORITY: i32 = 2_000_000_000;
const MEMORY_PRESSURE: &str = "MemoryPressure";
const MEMORY_PRESSURE_TAINT: &str = "node.kubernetes.io/memory-pressure";

/// Each condition of pressure, with the taint that follows it.
const PRESSURES: [(&str, &str); 3] = [
    ("DiskPressure", "node.kubernetes.io/disk-pressure"),
    ("PIDPressure", "node.kubernetes.io/pid-pressure"),
    (MEMORY_PRESSURE, MEMORY_PRESSURE_TAINT),
];

/// Why a kubelet fails a pod that is bound to its node.
#[derive(Clone, Debug, PartialEq)]
pub enum KubeletRefusal {
    /// The node has this condition.
    Pressure(&'static str),
    WrongOs {
        wanted: Text,
        actual: Text,
    },
}

impl KubeletRefusal {
    pub fn of(pod: &PodSpec, pod_labels: &Labels, node: &Node) -> Option<Self> {
        Self::for_pressure(pod, node).or_else(|| Self::for_os(pod, pod_labels, node))
    }

    fn for_pressure(pod: &PodSpec, node: &Node) -> Option<Self> {
        let has_taint = |key: &str| node.spec.taints.iter().any(|taint| taint.key == key);
        let (condition, _) =
            PRESSURES.into_iter().find(|(condition, key)| node.has_condition(condition) || has_taint(key))?;

        // Memory pressure alone keeps out only BestEffort pods that do not tolerate it.
        let taint = Taint { key: MEMORY_PRESSURE_TAINT.into(), effect: Effect::NoSchedule, ..Taint::default() };
        let bears_memory_pressure = !pod.is_best_effort() || taint.is_tolerated_by(&pod.tolerations);
        let is_admitted = pod.priority() >= CRITICAL_PRIORITY || condition == MEMORY_PRESSURE && bears_memory_pressure;
        (!is_admitted).then_some(Self::Pressure(condition))
    }

    fn for_os(pod: &PodSpec, pod_labels: &Labels, node: &Node) -> Option<Self> {
        let actual = node.label(names::OS)?;
        let mut stated = pod.os.iter().map(|os| &os.name).chain(pod_labels.get(names::OS));
        let wanted = stated.find(|wanted| *wanted != actual)?;
        Some(Self::WrongOs { wanted: wanted.clone(), actual: actual.clone() })
    }

    /// Whether it passes with time.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Pressure(_))
    }
}

struct Kubelet<'a>(&'a Cycle<'a>);

pub fn prepare<'a>(cycle: &'a Cycle<'a>) -> Prepared<'a> {
    Some(Box::new(Kubelet(cycle)))
}

impl Filter for Kubelet<'_> {
    fn rejections(&self, among: &NodeSet) -> Vec<Rejection<'_>> {
        let refusal_on =
            |node| KubeletRefusal::of(&self.0.pod.spec, &self.0.pod.metadata.labels, self.0.nodes().get(node));
        let rejection = |is_transient: bool| {
            let nodes =
                filtered(among, |node| refusal_on(node).is_some_and(|refusal| refusal.is_transient() == is_transient));
            let explain = move |node| refusal_on(node).map(Detail::KubeletRefuses).into_iter().collect();
            Rejection::with_details(Cause::KubeletRefuses { is_transient }, nodes, explain)
        };
        vec![rejection(true), rejection(false)]
    }
}

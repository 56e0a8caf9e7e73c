//! The main cause of a failure, in a sentence.

use std::cmp::Reverse;

use itertools::Itertools;

use super::funnel::{Funnel, Stage};
use super::near_miss::{self, failed_toleration};
use crate::decide::Diagnosis;
use crate::index::{NodeSet, Slot, difference};
use crate::model::{Operator, PodInfo, PodSpec, Quantity, Requirement, RequirementRef, Taint, Text, names};
use crate::rules::{Cycle, Detail, Origin};
use crate::words::readable;

/// How many nodes are searched for an example, where each costs a walk through its pods or the pod's terms.
const NODES_SAMPLED: usize = 32;
const MAX_TAINTS_COMPARED: usize = 32;

#[derive(Clone, Copy)]
pub enum GpuShortage {
    Absent,
    Unhealthy,
    Taken,
    Fragmented,
}

pub struct Summary {
    pub text: String,
    pub gpu_shortage: Option<GpuShortage>,
}

impl From<String> for Summary {
    fn from(text: String) -> Self {
        Self { text, gpu_shortage: None }
    }
}

pub fn of_failure(diagnosis: &Diagnosis<'_>, funnel: &Funnel) -> Summary {
    let (pipeline, named) = (diagnosis.pipeline, &diagnosis.pipeline.cycle.pod.spec.node_name);
    match (&pipeline.refusal, funnel.end()) {
        (_, None) if pipeline.skips_scheduler() => {
            format!("nodeName skips the scheduler, and there is no node {named}.").into()
        }
        _ if pipeline.skips_scheduler() => of_kubelet(diagnosis).into(),
        (Some(refusal), end) if !(refusal.is_transient && end.is_some()) => {
            let outlook = if refusal.is_transient { " Ask again once that has passed." } else { "" };
            format!("The scheduler stops before it looks at any node: {}.{outlook}", refusal.message).into()
        }
        (_, Some((stage, reaching))) => LastStage { diagnosis, cycle: pipeline.cycle, stage, reaching }.summary(),
        (_, None) => String::from("There are no nodes to choose from.").into(),
    }
}

fn of_kubelet(diagnosis: &Diagnosis<'_>) -> String {
    let (pipeline, name) = (diagnosis.pipeline, &diagnosis.pipeline.cycle.pod.spec.node_name);
    let details =
        pipeline.candidates.ones().flat_map(|node| diagnosis.blockers(node)).map(|it| it.detail).collect_vec();
    // A kubelet ignores an extended resource that its node has never heard of.
    let is_unknown = |detail: &Detail| matches!(detail, Detail::Shortfall { resource, allocatable: 0, capacity: 0, .. } if names::is_extended(resource));
    let outcome =
        if details.iter().all(is_unknown) { "would start it without what it asks for" } else { "would refuse it" };
    format!("nodeName skips the scheduler, and the kubelet of {name} {outcome}: {}.", details.iter().format("; "))
}

/// The stage of the funnel that no node passes.
struct LastStage<'a> {
    diagnosis: &'a Diagnosis<'a>,
    cycle: &'a Cycle<'a>,
    stage: &'a Stage,
    reaching: &'a NodeSet,
}

impl LastStage<'_> {
    fn summary(&self) -> Summary {
        let (resource, (text, shortage)) = match self.stage {
            Stage::Offers(it) => (&it.1, (self.absent(&it.1), GpuShortage::Absent)),
            Stage::LargeEnough(it) => (&it.1, self.too_small(&it.1)),
            Stage::HasFree(it) if it.1 != names::PODS && !self.is_promised() => (&it.1, self.taken(&it.1)),
            Stage::Selected => return self.unselected().into(),
            Stage::Tolerated => return self.tainted().into(),
            Stage::Uncordoned => return format!("{} cordoned.", self.all_suitable("is", "are")).into(),
            _ => return self.by_example().into(),
        };
        Summary { text, gpu_shortage: names::is_gpu(resource).then_some(shortage) }
    }

    fn count(&self) -> usize {
        self.reaching.count_ones(..)
    }

    fn first(&self) -> Slot {
        self.cycle.nodes().in_order(self.reaching).next().unwrap_or_default()
    }

    /// The subject and verb of a sentence about all the nodes that got this far.
    fn all_suitable(&self, singular: &str, plural: &str) -> String {
        match self.count() {
            1 => format!("The only suitable node, {}, {singular}", self.cycle.nodes().name(self.first())),
            2 => format!("Both suitable nodes {plural}"),
            count => format!("All {count} suitable nodes {plural}"),
        }
    }

    fn details(&self, node: Slot) -> Vec<Detail> {
        let findings =
            self.diagnosis.findings.iter().filter(|it| Stage::of(&it.cause) == *self.stage && it.nodes.contains(node));
        findings.flat_map(|finding| finding.details(node)).collect()
    }

    fn is_promised(&self) -> bool {
        let mut nominated = self.diagnosis.pipeline.nominees.keys().filter(|&&node| self.reaching.contains(node));
        nominated.any(|&node| matches!(self.details(node)[..], [Detail::Nominated { .. }]))
    }

    fn by_example(&self) -> String {
        let nominated = self.diagnosis.pipeline.nominees.keys().copied().filter(|&node| self.reaching.contains(node));
        let node = nominated.min_by_key(|&node| self.cycle.nodes().name(node)).unwrap_or_else(|| self.first());
        let (name, details) = (self.cycle.nodes().name(node), self.details(node));
        let what = match self.stage {
            Stage::HasDevices => "has the devices that it claims",
            Stage::HasFreeDevices => "has the claimed devices free",
            Stage::ReachesVolumes => "can get its volumes",
            Stage::HasFreeVolumes => "can attach its volumes now",
            Stage::HasTopology | Stage::KeepsSpread => "meets its topology spread",
            Stage::HasCompanions if self.cycle.pod.spec.affinity.pod_affinity.required.len() > 1 => {
                "meets its pod affinity, where one pod has to match all the terms"
            }
            Stage::HasCompanions => "meets its pod affinity",
            Stage::KeepsApart => "is clear of pod anti-affinity",
            Stage::HasFreePorts => "has its host port free",
            _ => "has room",
        };
        format!("No suitable node {what}; on {name}, {}.", details.iter().take(1).format(""))
    }

    fn absent(&self, name: &Text) -> String {
        let resources = &self.cycle.cluster.resources;
        let who = if resources.get(name).allocatable.is_empty() { "No node" } else { "No suitable node" };
        let offered = resources.offered().map(|(other, _)| other).filter(|other| *other != name);
        let (gpus, others): (Vec<_>, Vec<_>) = offered.partition(|other| names::is_gpu(other));
        match near_miss::nearest(name, others.into_iter().chain(gpus.iter().copied())) {
            _ if names::is_gpu(name) && !gpus.is_empty() => {
                format!("{who} offers {name}; the cluster has {}.", gpus.iter().format(", "))
            }
            Some(nearest) => format!("{who} offers {name}; did you mean {nearest}?"),
            None => format!("{who} offers {name}."),
        }
    }

    /// A node on which the request would be met if its unhealthy devices came back.
    fn unhealthy(&self, name: &Text, room: impl Fn(Slot) -> i64) -> Option<(String, GpuShortage)> {
        let (resource, wanted, nodes) =
            (self.cycle.cluster.resources.get(name), self.cycle.requests.of(name), self.cycle.nodes());
        let ailing = self.reaching.ones().filter(|&node| resource.unhealthy(node) > 0);
        let node = ailing
            .filter(|&node| room(node).saturating_add(resource.unhealthy(node)) >= wanted)
            .min_by_key(|&it| nodes.name(it))?;
        let (host, sick, all) = (nodes.name(node), resource.unhealthy(node), resource.capacity.at(node));
        Some((
            format!("It needs {wanted} {name}, and {host} would have them, but {sick} of its {all} are unhealthy."),
            GpuShortage::Unhealthy,
        ))
    }

    fn too_small(&self, name: &Text) -> (String, GpuShortage) {
        let allocatable = |node| self.cycle.cluster.resources.get(name).allocatable.at(node);
        self.unhealthy(name, allocatable).unwrap_or_else(|| {
            let (wanted, most) =
                (self.cycle.requests.of(name), self.reaching.ones().map(allocatable).max().unwrap_or(0));
            let [wanted, most] = distinctly(name, wanted, most);
            (
                format!(
                    "It needs {wanted} {name}{}, and the largest suitable node has {}.",
                    self.origin(name),
                    if most == "0" { "none" } else { &most }
                ),
                GpuShortage::Absent,
            )
        })
    }

    fn taken(&self, name: &Text) -> (String, GpuShortage) {
        let resource = self.cycle.cluster.resources.get(name);
        let (wanted, free) = (self.cycle.requests.of(name), |node| resource.free.at(node).max(0));
        let (total, most) = self
            .reaching
            .ones()
            .map(free)
            .fold((0i64, 0), |(total, most), it| (total.saturating_add(it), most.max(it)));
        if !names::is_extended(name) {
            let ([wanted, most], cause) =
                (distinctly(name, wanted, most), self.idle_reservation(name).unwrap_or_default());
            return (
                format!(
                    "It needs {wanted} {name}{}, and at most {most} is free on a suitable node{cause}.",
                    self.origin(name)
                ),
                GpuShortage::Taken,
            );
        }
        let nodes = if self.count() == 1 {
            self.cycle.nodes().name(self.first()).to_string()
        } else {
            format!("{} suitable nodes", self.count())
        };
        if total >= wanted {
            let text = format!(
                "It needs {wanted} {name} on one node, but they are fragmented: {total} free on {nodes}, at most {most} on one node."
            );
            return (text, GpuShortage::Fragmented);
        }
        self.unhealthy(name, free).unwrap_or_else(|| {
            (format!("It needs {wanted} {name}, but they are taken: {total} free on {nodes}."), GpuShortage::Taken)
        })
    }

    /// Says so where the request is not what the app containers add up to.
    fn origin(&self, name: &Text) -> &'static str {
        let spec = &self.cycle.pod.spec;
        match spec.container_requests().get(name) {
            _ if spec.resources.requests.contains(name) => " for the pod as a whole",
            Some(peak) if *peak > lasting(spec, name) => " for an init container",
            _ => "",
        }
    }

    /// Names a pod whose finished init container still reserves all that is lacking: a node that looks idle, and is full.
    fn idle_reservation(&self, name: &Text) -> Option<String> {
        let (cluster, wanted) = (self.cycle.cluster, self.cycle.requests.of(name));
        self.cycle.nodes().in_order(self.reaching).take(NODES_SAMPLED).find_map(|node| {
            let lacking = wanted.saturating_sub(cluster.resources.get(name).free.at(node));
            let peak = |pod: &PodInfo| pod.spec().container_requests().get(name).copied().unwrap_or_default();
            let idle = |pod: &PodInfo| (peak(pod) - lasting(pod.spec(), name)).amount(name);
            let pod = cluster
                .pods_by_node
                .first_on(node, |pod| !pod.spec().init_containers.is_empty() && idle(pod) >= lacking)?;
            let held = readable(name, peak(pod).amount(name));
            Some(format!(
                ": on {}, {} keeps the {held} of its init container reserved",
                cluster.nodes.name(node),
                self.cycle.redact(&pod.key)
            ))
        })
    }

    fn unselected(&self) -> String {
        let (nodes, spec) = (self.cycle.nodes(), &self.cycle.pod.spec);

        let nearest = nodes
            .in_order(self.reaching)
            .take(NODES_SAMPLED)
            .map(|node| self.details(node))
            .min_by_key(Vec::len)
            .unwrap_or_default();
        let tests = nearest.iter().filter_map(|it| {
            if let Detail::Label { requirement, .. } = it { Some(requirement.to_ref()) } else { None }
        });
        let on_labels = tests.filter(|test| test.key != names::NAME_FIELD);
        if let Some(test) = on_labels.clone().find(|&test| !test.is_parsable()) {
            return format!("No node matches {test}: Gt and Lt compare plain integers only.");
        }
        let mut comparisons = on_labels.clone().filter(|test| matches!(test.operator, Operator::Gt | Operator::Lt));
        let odd_value = |test: RequirementRef<'_>| {
            nodes.label_index(test.key).values().map(|it| it.0).find(|it| it.parse::<i64>().is_err())
        };
        if let Some((test, value)) = comparisons.find_map(|test| Some((test, odd_value(test)?))) {
            return format!(
                "No suitable node matches {test}: Gt and Lt compare plain integers, so a label such as {value:?} never does."
            );
        }
        let mut on_no_node = on_labels.filter(|&test| nodes.passing([test]).is_clear());
        if let Some(sentence) = on_no_node.find_map(|test| Some(near_miss::unmet(test, nodes)?.sentence(test.key))) {
            return sentence;
        }
        let terms = spec.affinity.node_affinity.required.iter().flat_map(|required| &required.node_selector_terms);
        let terms = terms
            .map(|term| term.match_expressions.iter().chain(&term.match_fields).map(Requirement::to_ref).join(" and "));
        let terms = terms.filter(|term| !term.is_empty()).collect_vec();
        let affinity =
            if terms.len() > 1 { Some(format!("({})", terms.join(" or "))) } else { terms.into_iter().next() };
        let wanted = spec
            .node_selector
            .iter()
            .map(|label| RequirementRef::equals(label).to_string())
            .chain(affinity)
            .join(" and ");
        let who = if self.reaching == &self.diagnosis.pipeline.candidates {
            "No node"
        } else {
            "No node with the devices that it needs"
        };
        match &nearest[..] {
            [it @ (Detail::EmptyTerm | Detail::Label { origin: Origin::SchedulerProfile, .. }), ..] => {
                format!("{who} is selected: {it}.")
            }
            _ => format!("{who} matches {wanted}."),
        }
    }

    fn tainted(&self) -> String {
        let tolerations = &self.cycle.pod.spec.tolerations;
        let blocking =
            self.cycle.nodes().taints().filter(|(it, _)| it.blocks_scheduling() && !it.is_tolerated_by(tolerations));
        let present = blocking.filter(|(_, nodes)| nodes.intersects(self.reaching)).take(MAX_TAINTS_COMPARED);
        let present = present
            .map(|(taint, nodes)| (taint, nodes.within(self.reaching), failed_toleration(taint, self.cycle)))
            .collect_vec();
        // The most telling taint is one that the author tried to tolerate, or else the only one on most nodes.
        let alone_on = |taint: &Taint, nodes: &NodeSet| {
            let others = present.iter().filter(|(other, ..)| *other != taint);
            others.fold(nodes.clone(), |nodes, (_, theirs, _)| difference(&nodes, theirs)).count_ones(..)
        };
        let telling = present
            .iter()
            .min_by_key(|(taint, nodes, miss)| (miss.is_none(), taint.is_system(), Reverse(alone_on(taint, nodes))));
        let Some((taint, nodes, miss)) = telling else { return self.by_example() };
        let why = miss
            .as_ref()
            .map_or("which the pod does not tolerate".into(), |it| format!("and the pod's toleration {}", it.fault));
        match nodes.count_ones(..) {
            count if count == self.count() => format!("{} the taint {taint}, {why}.", self.all_suitable("has", "have")),
            count => format!("{} tainted: {count} with {taint}, {why}.", self.all_suitable("is", "are")),
        }
    }
}

/// What the pod's long-running containers request together.
fn lasting(spec: &PodSpec, resource: &str) -> Quantity {
    let requests = spec.lasting_containers().filter_map(|it| it.resources.requests.get(resource));
    requests.fold(Quantity::ZERO, |sum, it| sum + *it)
}

/// Two amounts, rounded unless that would make them look equal.
fn distinctly(resource: &str, a: i64, b: i64) -> [String; 2] {
    let rounded = [a, b].map(|amount| readable(resource, amount));
    if rounded[0] == rounded[1] { [a, b].map(|amount| amount.to_string()) } else { rounded }
}

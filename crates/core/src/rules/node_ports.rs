//! The NodePorts plugin: rejects nodes on which another pod holds a host port that the pod needs.

use super::{Cause, Cycle, Detail, Filter, FilterState, Prepared, Rejection};
use crate::index::{Direction, NodeSet, Slot};
use crate::model::{HostPort, PodInfo};

struct NodePorts<'a> {
    cycle: &'a Cycle<'a>,
    wanted: Vec<HostPort>,
}

pub fn prepare<'a>(cycle: &'a Cycle<'a>) -> Prepared<'a> {
    let wanted: Vec<_> = cycle.pod.spec.host_ports(cycle.features).collect();
    if wanted.is_empty() {
        return None;
    }
    Some(Box::new(NodePorts { cycle, wanted }))
}

impl NodePorts<'_> {
    fn explain(&self, node: Slot, port: &HostPort) -> Detail {
        let holds_port = |pod: &PodInfo| pod.shared.host_ports.iter().any(|held| held.conflicts_with(port));
        let holder = self.cycle.cluster.pods_by_node.first_on(node, holds_port);
        Detail::Port { port: port.clone(), holder: holder.map(|pod| pod.key.clone()).unwrap_or_default() }
    }
}

impl Filter for NodePorts<'_> {
    fn rejections(&self, among: &NodeSet) -> Vec<Rejection<'_>> {
        let mut rejections = Vec::with_capacity(self.wanted.len());
        let budget = self.cycle.budget;
        for port in &self.wanted {
            let bytes = rejections.len() * size_of_val(among.as_slice());
            if budget.spend(among.as_slice().len()).is_err() || budget.check_bytes(bytes).is_err() {
                break;
            }
            let mut failing = self.cycle.nodes().none();
            for holders in self.cycle.cluster.pods_by_node.port_holders(port) {
                holders.add_to(&mut failing);
            }
            failing.intersect_with(among);
            rejections.push(Rejection::new(Cause::Ports, failing, move |node| self.explain(node, port)));
        }
        rejections
    }

    fn state_on(&self, node: Slot) -> Option<Box<dyn FilterState + '_>> {
        let pods = self.cycle.cluster.pods_by_node.on(node);
        self.cycle.budget.spend(pods.len() + self.wanted.len()).ok()?;

        let mut state = PortsState { wanted: &self.wanted, conflicts: Vec::new() };
        for pod in pods {
            state.shift(pod, Direction::Add);
        }
        Some(Box::new(state))
    }
}

struct PortsState<'a> {
    wanted: &'a [HostPort],
    /// The ports in use on the node that conflict with a wanted one, each listed once.
    conflicts: Vec<HostPort>,
}

impl FilterState for PortsState<'_> {
    fn shift(&mut self, pod: &PodInfo, direction: Direction) {
        for held in &pod.shared.host_ports {
            if !self.wanted.iter().any(|wanted| wanted.conflicts_with(held)) {
                continue;
            }
            // The scheduler keeps a set, so when two pods hold one port, removing either of them frees it.
            self.conflicts.retain(|conflict| conflict != held);
            if direction == Direction::Add {
                self.conflicts.push(held.clone());
            }
        }
    }

    fn causes(&self, causes: &mut Vec<Cause>) {
        if !self.conflicts.is_empty() {
            causes.push(Cause::Ports);
        }
    }
}

use super::{Cause, Cycle, Detail, Filter, FilterState, Prepared, Rejection};
use crate::index::{NodeSet, Slot};
use crate::model::{HostPort, PodInfo};

struct Ports<'a> {
    cycle: &'a Cycle<'a>,
    wanted: Vec<HostPort>,
}

pub fn prepare<'a>(cycle: &'a Cycle<'a>) -> Prepared<'a> {
    let wanted: Vec<_> = cycle.pod.spec.host_ports().collect();
    (!wanted.is_empty()).then(|| Box::new(Ports { cycle, wanted }) as _)
}

impl Filter for Ports<'_> {
    fn rejections(&self, among: &NodeSet) -> Vec<Rejection<'_>> {
        let pods_by_node = &self.cycle.cluster.pods_by_node;
        let rejections = self.wanted.iter().map(|port| {
            let mut nodes = self.cycle.cluster.nodes.none();
            pods_by_node.port_holders(port).for_each(|holders| holders.add_to(&mut nodes));
            nodes.intersect_with(among);
            Rejection::new(Cause::Ports, nodes, move |node| {
                let holder = pods_by_node
                    .first_on(node, |pod| pod.shared.host_ports.iter().any(|held| held.conflicts_with(port)));
                Detail::Port {
                    port: port.clone(),
                    holder: holder.map(|pod| self.cycle.redact(&pod.key)).unwrap_or_default(),
                }
            })
        });
        rejections.collect()
    }

    fn state_on(&self, node: Slot) -> Option<Box<dyn FilterState + '_>> {
        let mut state_on = PortsState { wanted: &self.wanted, conflicts: Vec::new() };
        self.cycle.cluster.pods_by_node.on(node).iter().for_each(|pod| state_on.shift(pod, 1));
        Some(Box::new(state_on))
    }
}

struct PortsState<'a> {
    wanted: &'a [HostPort],
    conflicts: Vec<HostPort>,
}

impl FilterState for PortsState<'_> {
    fn shift(&mut self, pod: &PodInfo, sign: i64) {
        for port in pod.shared.host_ports.iter().filter(|held| self.wanted.iter().any(|port| port.conflicts_with(held)))
        {
            // The scheduler keeps a set, so one holder's leaving frees a port that two pods hold.
            self.conflicts.retain(|held| held != port);
            self.conflicts.extend((sign > 0).then(|| port.clone()));
        }
    }

    fn causes(&self, causes: &mut Vec<Cause>) {
        causes.extend((!self.conflicts.is_empty()).then_some(Cause::Ports));
    }
}

//! Pods that come and go: every arrival has a new name, and once a thousand are live the oldest leaves for it.

use crate::fleet::{Fleet, PODS_PER_NODE, REPLICAS};
use crate::proto::{Change, ObjectName, change::Action};
use crate::template::{SERIAL, Template};

const LIVE: usize = 1000;
/// Arrivals repeat their app and node after this many.
const VARIANTS: usize = 10_000;

pub struct Churn(Vec<Arrival>);

struct Arrival {
    namespace: String,
    name: Template,
    pod: Template,
}

impl Churn {
    pub fn new(nodes: usize) -> Self {
        let (mut fleet, mut random) = (Fleet::new(nodes), fastrand::Rng::with_seed(2));
        let arrival = |_| {
            // Scattered over the apps, and over the order of names.
            let neighbour = random.usize(..nodes * PODS_PER_NODE);
            let name = format!("pod-{neighbour}-{SERIAL}");
            let pod = fleet.resident(&name, neighbour / REPLICAS);
            let namespace = pod["metadata"]["namespace"].as_str().expect("a resident has a namespace").into();
            Arrival { namespace, name: Template::new(&name), pod: Template::of(&pod) }
        };
        Self((0..VARIANTS).map(arrival).collect())
    }

    /// The change at `index` in the one endless history.
    pub fn change(&self, index: usize) -> Change {
        let action = match index.checked_sub(LIVE) {
            None => self.arrive(index),
            Some(since) if since.is_multiple_of(2) => self.arrive(LIVE + since / 2),
            Some(since) => self.leave(since / 2),
        };
        Change { kind: "Pod".into(), action: Some(action) }
    }

    fn arrive(&self, serial: usize) -> Action {
        Action::Apply(self.0[serial % VARIANTS].pod.fill(serial))
    }

    fn leave(&self, serial: usize) -> Action {
        let Arrival { namespace, name, .. } = &self.0[serial % VARIANTS];
        Action::Delete(ObjectName { namespace: namespace.clone(), name: name.fill(serial) })
    }
}

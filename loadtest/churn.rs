//! An endless history of pods that come and go. Every new pod has a new name, and once a thousand are running, the
//! oldest is deleted for each one that is added.

use crate::fleet::{Fleet, PODS_PER_NODE, REPLICAS};
use crate::proto::{Change, ObjectName, change::Action};
use crate::template::{SERIAL, Template};

/// The number of these pods that run at once.
const LIVE: usize = 1000;
/// The number of pods after which their apps and nodes repeat.
const VARIANTS: usize = 10_000;

/// Makes any change of the history from its index, so that subscribers can share it.
pub struct Churn(Vec<Arrival>);

/// A pod whose name lacks only its serial number.
struct Arrival {
    namespace: String,
    name: Template,
    pod: Template,
}

impl Churn {
    pub fn new(nodes: usize) -> Self {
        let mut fleet = Fleet::new(nodes);
        let mut random = fastrand::Rng::with_seed(2);
        let arrival = |_| {
            // Borrowing a random pod's number scatters the new pods over the apps, and over the order of names.
            let neighbour = random.usize(..nodes * PODS_PER_NODE);
            let name = format!("pod-{neighbour}-{SERIAL}");
            let pod = fleet.running_pod(&name, neighbour / REPLICAS);
            let namespace = pod["metadata"]["namespace"].as_str().expect("a generated pod has a namespace").into();
            Arrival { namespace, name: Template::new(&name), pod: Template::of(&pod) }
        };
        Self((0..VARIANTS).map(arrival).collect())
    }

    /// Returns the change at `index`. The first [`LIVE`] changes add pods, and then additions and deletions alternate.
    pub fn change(&self, index: usize) -> Change {
        let action = match index.checked_sub(LIVE) {
            None => self.arrive(index),
            Some(since) if since.is_multiple_of(2) => self.arrive(LIVE + since / 2),
            Some(since) => self.leave(since / 2),
        };
        Change { group: String::new(), kind: "Pod".into(), action: Some(action) }
    }

    fn arrive(&self, serial: usize) -> Action {
        Action::Apply(self.0[serial % VARIANTS].pod.fill(serial))
    }

    fn leave(&self, serial: usize) -> Action {
        let Arrival { namespace, name, .. } = &self.0[serial % VARIANTS];
        Action::Delete(ObjectName { namespace: namespace.clone(), name: name.fill(serial) })
    }
}

//! Node groups: the units by which an autoscaler grows a cluster.

use super::{Node, Text};

/// Alike nodes, of which an autoscaler can add more.
#[derive(Clone, Debug, Default)]
pub struct NodeGroup {
    pub name: Text,
    /// What a new node would be. With `None`, it would be like the group's live nodes.
    pub template: Option<Node>,
    /// The most nodes that the group may have, live ones included.
    pub max_nodes: Option<u32>,
    /// The price of one node, in any unit that all groups share.
    pub price: Option<f64>,
}

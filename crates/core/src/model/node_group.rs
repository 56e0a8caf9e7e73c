use super::{Node, Text};

/// Alike nodes, of which an autoscaler can add more.
#[derive(Clone, Debug, Default)]
pub struct NodeGroup {
    pub name: Text,
    /// `None` for one like the group's live nodes.
    pub template: Option<Node>,
    /// Live nodes included.
    pub max_nodes: Option<u32>,
    /// Of one node.
    pub price: Option<f64>,
}

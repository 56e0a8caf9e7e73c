//! What Cluster Autoscaler's status says of the node groups that Landfall knows.

use crate::model::{AutoscalerStatus, Catalog, GroupStatus, NodeGroup, Text};

/// The status of one node group. A pool that spans zones can be several of the cloud's groups.
#[derive(Clone, Default)]
pub struct GroupRoom {
    /// How many nodes have been asked of the cloud.
    pub target: u32,
    /// How many more the autoscaler would ask for.
    pub headroom: u32,
    /// Why the autoscaler leaves some or all of the group alone for now.
    pub backoff: Option<Text>,
}

/// The status, matched to groups by name.
pub struct Autoscaler {
    /// In the order of the groups. `None` for one that the status does not list.
    pub rooms: Vec<Option<GroupRoom>>,
    /// Whether a group that is not listed might still be the autoscaler's, under a name that gives no hint.
    pub has_unmatched_groups: bool,
}

impl Autoscaler {
    pub fn of(catalog: &Catalog, groups: &[NodeGroup]) -> Self {
        let mut autoscaler = Self { rooms: vec![None; groups.len()], has_unmatched_groups: false };
        for status in catalog.all::<AutoscalerStatus>() {
            autoscaler.has_unmatched_groups |= status.node_groups.is_empty();
            for listed in &status.node_groups {
                let named = (0..groups.len()).filter(|&group| is_named_in(&groups[group].name, &listed.name));
                match named.max_by_key(|&group| groups[group].name.len()) {
                    Some(group) => autoscaler.rooms[group].get_or_insert_default().add(listed),
                    None => {
                        autoscaler.has_unmatched_groups |= listed.health.max_size > listed.health.cloud_provider_target
                    }
                }
            }
        }
        autoscaler
    }
}

/// Clouds put a pool's name between other words, as in `gke-prod-a100-5f2c-grp`.
fn is_named_in(pool: &str, cloud_name: &str) -> bool {
    // GKE's name is a URL, whose project and zone could match by chance.
    let cloud_name = cloud_name.rsplit('/').next().unwrap_or_default();
    cloud_name.match_indices(pool).any(|(start, _)| {
        let before = &cloud_name[..start];
        let after = &cloud_name[start + pool.len()..];
        !before.ends_with(char::is_alphanumeric) && !after.starts_with(char::is_alphanumeric)
    })
}

impl GroupRoom {
    fn add(&mut self, listed: &GroupStatus) {
        let GroupStatus { health, scale_up, .. } = listed;
        self.target = self.target.saturating_add(health.cloud_provider_target);
        if matches!(scale_up.status.as_str(), "Backoff" | "Unhealthy") {
            let code = &scale_up.backoff_info.error_code;
            self.backoff = Some(if code.is_empty() { scale_up.status.clone() } else { code.clone() });
        } else {
            self.headroom = self.headroom.saturating_add(health.max_size.saturating_sub(health.cloud_provider_target));
        }
    }
}

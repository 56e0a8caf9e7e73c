//! What Status says about the ExtendedResourceToleration admission plugin.

use landfall_core::index::TolerationPlugin;

use crate::proto::ExtendedResourceToleration;
use crate::proto::extended_resource_toleration::Basis;

impl From<TolerationPlugin> for ExtendedResourceToleration {
    fn from(plugin: TolerationPlugin) -> Self {
        let (basis, reason) = match plugin {
            TolerationPlugin::Configured { .. } => (Basis::Configured, "--extended-resource-toleration says so".into()),
            TolerationPlugin::PodsShowEnabled => (Basis::Pods, "the cluster's pods have the toleration it adds".into()),
            TolerationPlugin::PodsShowDisabled => {
                (Basis::Pods, "the cluster's pods lack the toleration it adds".into())
            }
            TolerationPlugin::EnabledByProvider(provider) => (Basis::Provider, format!("the cluster is on {provider}")),
            TolerationPlugin::NoEvidence => (Basis::Default, "that is the default, and nothing shows otherwise".into()),
        };
        Self { enabled: plugin.is_enabled(), basis: basis.into(), reason }
    }
}

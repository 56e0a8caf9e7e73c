//! The `pending` command.

use clap::Args;
use landfall_core::model::names;

use super::Outcome;
use super::backend::{BackendFlags, ClusterReading};
use super::output::OutputFlags;
use crate::proto::PendingRequest;

#[derive(Args)]
pub struct PendingCommand {
    /// The namespace to look in [default: the kubeconfig's, else default]
    #[arg(short, long)]
    namespace: Option<String>,
    /// Look in every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    #[command(flatten)]
    output: OutputFlags,
    #[command(flatten)]
    backend: BackendFlags,
}

impl PendingCommand {
    pub async fn run(self) -> anyhow::Result<Outcome> {
        let backend = self.backend.open(ClusterReading::Once).await?;
        let namespace =
            self.namespace.or(backend.default_namespace.clone()).unwrap_or_else(|| names::DEFAULT_NAMESPACE.into());
        let request =
            PendingRequest { namespace: if self.all_namespaces { String::new() } else { namespace }, freshness: None };
        self.output.show(&backend.pending(request).await?)?;
        Ok(Outcome::Success)
    }
}

//! The `gpus` command.

use clap::Args;

use super::Outcome;
use super::backend::{BackendFlags, ClusterReading};
use super::output::OutputFlags;
use crate::proto::GpusRequest;

#[derive(Args)]
pub struct GpusCommand {
    #[command(flatten)]
    output: OutputFlags,
    #[command(flatten)]
    backend: BackendFlags,
}

impl GpusCommand {
    pub async fn run(self) -> anyhow::Result<Outcome> {
        let backend = self.backend.open(ClusterReading::Once).await?;
        let request = GpusRequest { by_node: self.output.is_wide(), ..GpusRequest::default() };
        self.output.show(&backend.gpus(request).await?)?;
        Ok(Outcome::Success)
    }
}

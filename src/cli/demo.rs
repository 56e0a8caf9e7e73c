//! The `demo` command, which starts a server on the built-in cluster and asks it about the example jobs.

use landfall_core::model::Settings;

use super::arguments::url;
use super::backend::Backend;
use super::render::{self, Answer};
use crate::client::{Credentials, Remote};
use crate::proto::{ForecastRequest, Freshness, Position, Workload, workload};
use crate::server::{Server, ServerOptions};
use crate::source::Source;

/// Each example's path, as it is shown, and its manifest.
const JOBS: [(&str, &str); 3] = [
    ("examples/finetune.yaml", include_str!("../../examples/finetune.yaml")),
    ("examples/pretrain.yaml", include_str!("../../examples/pretrain.yaml")),
    ("examples/sweep.yaml", include_str!("../../examples/sweep.yaml")),
];

pub async fn run() -> anyhow::Result<()> {
    let server = Server::bind(ServerOptions::private()).await?;
    let address = server.address()?.to_string();
    tokio::select! {
        outcome = server.run(Source::Demo, Settings::default(), std::future::pending()) => outcome,
        outcome = ask(&address) => outcome,
    }
}

async fn ask(address: &str) -> anyhow::Result<()> {
    let backend = Backend::connect(&Remote::new(url(address)?, Credentials::default())?).await?;
    for (path, manifest) in JOBS {
        let request = ForecastRequest {
            workload: Some(Workload {
                source: Some(workload::Source::Manifest(manifest.into())),
                ..Workload::default()
            }),
            // Asking for any position at all makes the call wait for the server to have read its cluster.
            freshness: Some(Freshness { at_least: Some(Position::default()), ..Freshness::default() }),
            ..ForecastRequest::default()
        };
        let answer = backend.forecast(request).await?;
        super::print(&format!(
            "$ landfall forecast --demo -f {path}\n{}{}\n",
            answer.text(),
            render::caveats(&answer)
        ))?;
    }
    Ok(super::print("Those answers came from a real server, over gRPC. `landfall serve --demo` keeps one running.\n")?)
}

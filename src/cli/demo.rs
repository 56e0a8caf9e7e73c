use std::net::Ipv4Addr;
use std::time::Duration;

use super::arguments::endpoint;
use super::backend::Backend;
use super::render::{self, Answer};
use crate::model::Settings;
use crate::proto::{ExplainRequest, Freshness, Position, Workload, workload};
use crate::server::{Options, Server};
use crate::source::Source;

const JOBS: [(&str, &str); 2] = [
    ("examples/finetune.yaml", include_str!("../../examples/finetune.yaml")),
    ("examples/pretrain.yaml", include_str!("../../examples/pretrain.yaml")),
];

pub async fn run() -> anyhow::Result<()> {
    let options = Options {
        listen: (Ipv4Addr::LOCALHOST, 0).into(),
        admin_listen: None,
        max_staleness: Duration::MAX,
        expander: None,
    };
    let server = Server::bind(options).await?;
    let address = server.address()?.to_string();
    tokio::select! {
        outcome = server.run(Source::Demo, Settings::default(), std::future::pending()) => outcome,
        outcome = ask(&address) => outcome,
    }
}

async fn ask(address: &str) -> anyhow::Result<()> {
    let backend = Backend::connect(endpoint(address)?).await?;
    for (path, manifest) in JOBS {
        let request = ExplainRequest {
            workload: Some(Workload {
                source: Some(workload::Source::Manifest(manifest.into())),
                ..Workload::default()
            }),
            // Waits for the server to have read its cluster.
            freshness: Some(Freshness { at_least: Some(Position::default()), ..Freshness::default() }),
            ..ExplainRequest::default()
        };
        let answer = backend.explain(request).await?;
        super::print(&format!("$ landfall explain --demo -f {path}\n{}{}\n", answer.text(), render::caveats(&answer)))?;
    }
    Ok(super::print("Those answers came from a real server, over gRPC. `landfall serve --demo` keeps one running.\n")?)
}

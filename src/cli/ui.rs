//! The `ui` command, which serves the web page on loopback.

use std::net::Ipv4Addr;

use anyhow::Context;
use clap::Args;
use http::Uri;

use super::arguments::{ClusterFlags, SettingsFlags, url};
use super::serve::stop_signal;
use crate::server::{Server, ServerOptions};

#[derive(Args)]
pub struct UiCommand {
    /// The port of loopback to serve on; 0 takes any that is free
    #[arg(long, value_name = "N", default_value = "7080")]
    port: u16,
    /// Follow a running `landfall serve`, rather than read a cluster
    #[arg(id = "remote", long = "upstream", value_name = "URL", value_parser = url)]
    #[arg(group = "source", help_heading = "Cluster")]
    upstream: Option<Uri>,
    #[command(flatten)]
    cluster: ClusterFlags,
    #[command(flatten)]
    settings: SettingsFlags,
}

impl UiCommand {
    pub async fn run(self) -> anyhow::Result<()> {
        let settings = self.settings.read()?;
        let source = self.cluster.source(Vec::from_iter(self.upstream)).await?;
        let options =
            ServerOptions { http_listen: Some((Ipv4Addr::LOCALHOST, self.port).into()), ..ServerOptions::private() };
        let server = Server::bind(options).await.context("choose another --port")?;
        let address = server.http_address().context("the port has no address")?;
        super::print(&format!("Open http://{address}/ to see {source}. Press Ctrl-C to stop.\n"))?;
        server.run(source, settings, stop_signal()?).await
    }
}

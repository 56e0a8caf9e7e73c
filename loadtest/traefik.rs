//! A real gRPC-aware proxy in front of the replicas: the `traefik` on PATH, configured by `traefik.yaml`.

use std::net::{SocketAddr, TcpListener};
use std::process::Command;

use itertools::Itertools;
use tempfile::TempDir;

use crate::process::Process;
use crate::replica::{ANY_PORT, Replica, channel_to, status};

pub struct Traefik {
    pub address: SocketAddr,
    process: Process,
    _folder: TempDir,
}

impl Traefik {
    /// Starts Traefik, and waits until it routes to every replica.
    pub async fn start(replicas: &[Replica]) -> anyhow::Result<Self> {
        // Traefik does not tell which port it got, so it is given one that was free just now.
        let address = TcpListener::bind(ANY_PORT)?.local_addr()?;
        let folder = TempDir::new()?;
        // Under its own name, Traefik would take the file for its static configuration.
        std::fs::write(folder.path().join("routes.yaml"), include_str!("traefik.yaml"))?;
        let process = Process::start(
            Command::new("traefik")
                .current_dir(&folder)
                .env("REPLICAS", replicas.iter().map(|replica| replica.address).join(","))
                .args([&format!("--entryPoints.grpc.address={address}"), "--providers.file.filename=routes.yaml"])
                .args(["--global.checkNewVersion=false", "--global.sendAnonymousUsage=false"]),
        )?;
        let mut proxy = Self { address, process, _folder: folder };

        for replica in replicas {
            proxy.until_routing_to(replica).await?;
        }

        Ok(proxy)
    }

    /// Asks through the proxy until an answer comes with that replica's epoch.
    pub async fn until_routing_to(&mut self, replica: &Replica) -> anyhow::Result<()> {
        let epoch = replica.snapshot().await?.epoch;
        let channel = channel_to(self.address)?;
        let probe = async |_: &Process| {
            let snapshot = status(&channel).await.ok()?.snapshot?;
            (snapshot.epoch == epoch).then_some(())
        };
        self.process.until("Traefik routes to a replica", probe).await
    }
}

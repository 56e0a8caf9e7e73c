//! `landfall snapshot`: writes the cluster to a file that `--cluster` can read.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use clap::Args;
use http::Uri;
use landfall_core::decide;
use landfall_core::index;

use super::arguments::{ClusterFlags, is_standard_stream, url};
use super::{ignore_broken_pipe, render};
use crate::source::file;

#[derive(Args)]
pub struct Snapshot {
    /// Where to write it; - is standard output. An existing file is replaced only once the new one is whole
    #[arg(short, long, value_name = "FILE", default_value = "-")]
    output: PathBuf,
    /// Copy the cluster from a running `landfall serve`
    #[arg(id = "remote", long = "server", value_name = "URL", value_parser = url, group = "source", help_heading = "Cluster")]
    server: Option<Uri>,
    #[command(flatten)]
    cluster: ClusterFlags,
}

impl Snapshot {
    pub async fn run(self) -> anyhow::Result<()> {
        let looks_like_format = ["json", "yaml"].iter().any(|format| self.output == Path::new(format));
        ensure!(!looks_like_format, "here -o names a file, and a snapshot is always JSON: try -o cluster.json");

        let source = self.cluster.source(self.server.into_iter().collect()).await?;
        let snapshot = source.read_once().await?;
        for warning in decide::blind_spots(&snapshot) {
            anstream::eprint!("{}", render::warning(&warning.message));
        }

        if is_standard_stream(&self.output) {
            return Ok(ignore_broken_pipe(file::write(&snapshot, io::stdout().lock()))?);
        }
        replace(&self.output, &snapshot).with_context(|| format!("cannot write {}", self.output.display()))
    }
}

/// Writes a new file beside the old one and then renames it, so that a failure leaves the old one whole.
fn replace(path: &Path, snapshot: &index::Snapshot) -> io::Result<()> {
    if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
        // A pipe or a device must be written to, not replaced.
        return file::write(snapshot, File::create(path)?);
    }

    // Unlike tempfile's own, a file that is made this way has the usual permissions.
    let folder = std::path::absolute(path)?.with_file_name("");
    let draft = tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?;
    file::write(snapshot, &draft)?;
    draft.as_file().sync_all()?;

    draft.persist(path)?;
    Ok(())
}

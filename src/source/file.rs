//! Cluster files.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use itertools::Itertools;
use landfall_core::index::Snapshot;
use landfall_core::manifest::dump;
use landfall_core::model::Event;

/// Shows progress if standard error is a terminal.
pub fn open(path: &Path) -> anyhow::Result<Snapshot> {
    let (input, bar, layout): (Box<dyn Read + Send>, _, _) = if path == Path::new("-") {
        (Box::new(io::stdin()), ProgressBar::no_length(), "reading the cluster {bytes}")
    } else {
        let file = File::open(path)?;
        let bar = ProgressBar::new(file.metadata()?.len());
        (Box::new(file), bar, "reading the cluster {bar:30} {bytes} of {total_bytes}")
    };
    read(bar.with_style(ProgressStyle::with_template(layout)?).with_finish(ProgressFinish::AndClear).wrap_read(input))
}

pub fn read(bytes: impl Read + Send) -> anyhow::Result<Snapshot> {
    let mut snapshot = Snapshot::default();
    let info = dump::read(bytes, |event| snapshot.extend([event]))?;
    if snapshot.catalog.info().is_none() {
        snapshot.apply(&Event::apply(info));
    }
    Ok(snapshot)
}

/// Writes a List with one object on each line, which [`read`] turns back into the same snapshot.
pub fn write(snapshot: &Snapshot, out: impl Write) -> io::Result<()> {
    let mut out = io::BufWriter::new(out);
    out.write_all(br#"{"apiVersion":"v1","kind":"List","items":["#)?;
    for (at, object) in snapshot.objects().sorted_by_cached_key(|object| (object.kind(), object.key())).enumerate() {
        out.write_all(if at == 0 { b"\n" } else { b",\n" })?;
        serde_json::to_writer(&mut out, object)?;
    }
    out.write_all(b"\n]}\n")?;
    out.flush()
}

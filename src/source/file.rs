//! Reads and writes cluster files.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use flate2::read::MultiGzDecoder;
use itertools::Itertools;
use landfall_core::index::Snapshot;
use landfall_core::manifest::dump;
use landfall_core::model::Event;

const GZIP_SIGNATURE: [u8; 2] = [0x1f, 0x8b];

pub type Input = Box<dyn Read + Send>;

/// Wraps a file's bytes as it is opened, for example to show progress. It is told the file's length, if that is known.
pub type Observer = fn(Input, Option<u64>) -> Input;

/// Reads the file at this path. The path `-` is standard input.
pub fn open(path: &Path, observer: Observer) -> anyhow::Result<Snapshot> {
    if path == Path::new("-") {
        return read(observer(Box::new(io::stdin()), None));
    }

    let file = File::open(path)?;
    let length = file.metadata()?.len();
    read(observer(Box::new(file), Some(length)))
}

/// Reads JSON or YAML, which may be compressed with gzip.
pub fn read(mut bytes: impl Read + Send) -> anyhow::Result<Snapshot> {
    let mut start = Vec::new();
    bytes.by_ref().take(GZIP_SIGNATURE.len() as u64).read_to_end(&mut start)?;
    let whole = start.as_slice().chain(bytes);
    let text: Box<dyn Read + Send> =
        if start == GZIP_SIGNATURE { Box::new(MultiGzDecoder::new(whole)) } else { Box::new(whole) };

    let mut snapshot = Snapshot::default();
    let inferred_info = dump::read(text, |event| snapshot.extend([event]))?;

    // A file from `landfall snapshot` says for itself what it has.
    if snapshot.catalog.info().is_none() {
        snapshot.apply(&Event::apply(inferred_info));
    }
    Ok(snapshot)
}

/// Writes a List with one object on each line, which [`read`] turns back into the same snapshot.
pub fn write(snapshot: &Snapshot, out: impl Write) -> io::Result<()> {
    let mut out = io::BufWriter::new(out);
    out.write_all(br#"{"apiVersion":"v1","kind":"List","items":["#)?;

    let objects = snapshot.objects().sorted_by_cached_key(|object| (object.kind(), object.key()));
    for (index, object) in objects.enumerate() {
        out.write_all(if index == 0 { b"\n" } else { b",\n" })?;
        serde_json::to_writer(&mut out, object)?;
    }

    out.write_all(b"\n]}\n")?;
    out.flush()
}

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

#[cfg(test)]
mod tests {
    use flate2::Compression;
    use flate2::write::GzEncoder;
    use landfall_core::model::{Kind, KindState, Schema};

    use super::*;

    const NODE: &str = r#"{"kind": "Node", "metadata": {"name": "a"}}"#;

    fn gzip(text: &str) -> Vec<u8> {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(text.as_bytes()).unwrap();
        encoder.finish().unwrap()
    }

    #[test]
    fn gzipped_files_are_read_even_one_after_another_but_not_when_cut_short() {
        let both = [gzip(NODE), gzip(r#"{"kind": "Node", "metadata": {"name": "b"}}"#)].concat();
        assert_eq!(read(both.as_slice()).unwrap().catalog.count(Kind::Node), 2);
        assert!(read(&both[..both.len() - 20]).is_err());
    }

    #[test]
    fn what_is_not_a_cluster_is_refused_with_the_cause_and_the_document() {
        for (text, phrases) in [
            (format!("{NODE}\n==== START logs for container a ====\n"), ["document 2", "cluster-info dump"]),
            (format!("Pulled: chart\nDigest: sha256\n---\n{NODE}"), ["document 1", "{Pulled, Digest}"]),
            (format!("# Nodes\n{NODE}\n---\n{}", "NAME STATUS\n".repeat(100)), ["document 2", "-o json"]),
            ("PK\x03\x04\x14\0\0\0".to_owned(), ["not text", "gzip"]),
        ] {
            let error = read(text.as_bytes()).err().unwrap().to_string();
            assert!(phrases.iter().all(|phrase| error.contains(phrase)), "{error}");
        }
    }

    #[test]
    fn a_dump_has_whole_objects_and_tells_an_unreadable_version_from_an_absent_kind() {
        let claim = r#"{"apiVersion": "resource.k8s.io/v1alpha3", "kind": "ResourceClaim", "metadata": {"name": "c"}}"#;
        let class = r#"{"apiVersion": "resource.k8s.io/v1beta2", "kind": "DeviceClass", "metadata": {"name": "c"}}"#;
        let catalog = read([NODE, claim, class].concat().as_bytes()).unwrap().catalog;

        assert_eq!(catalog.schema(), Schema::CURRENT);
        assert_eq!(catalog.state(Kind::ResourceClaim), KindState::UnsupportedVersion);
        assert_eq!(catalog.state(Kind::DeviceClass), KindState::Supplied);
        assert_eq!(catalog.state(Kind::ResourceSlice), KindState::Unknown);
    }
}

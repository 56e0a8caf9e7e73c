//! Reads a cluster file as a stream: one thread splits it into objects, while the caller's thread decodes them.

mod assemble;
mod split;

use std::io::{self, Read};
use std::sync::mpsc::sync_channel;
use std::thread;

use self::assemble::Assembler;
use super::{Header, Invalid};
use crate::model::{ClusterInfo, Event};
use crate::words::quote_safely;

/// How far the splitter may run ahead of the decoder.
const QUEUED_PIECES: usize = 256;

#[derive(Debug, thiserror::Error)]
pub enum DumpError {
    #[error(transparent)]
    Read(#[from] io::Error),
    #[error("document {document} is not valid {format}: {}", quote_safely(cause))]
    Syntax { format: &'static str, document: usize, cause: String },
    #[error("{}: {cause}", quote_safely(place))]
    Object { place: String, cause: Invalid },
    #[error("it is not text: a cluster file is JSON or YAML, which may be compressed with gzip")]
    NotText,
    /// The logs could be skipped, but the pods that the dump leaves out would make every node look emptier than it is.
    #[error(
        "document {document} is a container's log, as in `kubectl cluster-info dump`, which by default has only two \
         namespaces' pods: use `landfall snapshot` or `kubectl get nodes,pods -A -o json`"
    )]
    ClusterInfoDump { document: usize },
    #[error(
        "it holds no Kubernetes objects that placement reads: write one with `kubectl get nodes,pods -A -o json`, or give a kubeconfig as --kubeconfig"
    )]
    Empty,
}

/// What the splitter finds, in the file's order.
enum Piece {
    /// The JSON of one object.
    Object(Box<str>),
    /// A list's items follow. This has the list's fields that came before them.
    ListStart(Header),
    /// This has all of the list's fields. With keys in alphabetical order, `kind` comes only after the items.
    ListEnd(Header),
    DocumentEnd,
}

/// Gives `sink` an event for each object that matters. Returns what the file's contents show of the kinds that it has.
pub fn read(bytes: impl Read + Send, sink: impl FnMut(Event)) -> Result<ClusterInfo, DumpError> {
    let (sender, pieces) = sync_channel(QUEUED_PIECES);
    let mut assembler = Assembler::new(sink);

    thread::scope(|scope| {
        let splitter = scope.spawn(move || split::split(bytes, sender));

        // Dropping the receiver here is what stops the splitter after a bad object.
        let assembled = pieces.into_iter().try_for_each(|piece| assembler.take(piece));
        let split = splitter.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        assembled.and(split)
    })?;
    assembler.finish()
}

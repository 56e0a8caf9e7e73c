//! Splits a JSON or YAML cluster file into its objects, without ever holding a whole list in memory.

use std::cell::RefCell;
use std::fmt;
use std::io::{BufRead, BufReader, Read};
use std::marker::PhantomData;
use std::sync::mpsc::SyncSender;

use serde::de::{self, Deserialize, DeserializeOwned, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

use super::{DumpError, Piece};
use crate::manifest::{Header, text};

const BUFFER_BYTES: usize = 1 << 16;
/// How much of the file's start is read to tell its format.
const SNIFFED_BYTES: u64 = 256;
/// `kubectl cluster-info dump` puts a line that begins with this before each container's log.
const START_OF_LOG: &str = "==== START logs";

thread_local! {
    /// Where the pieces go. The YAML parser cannot stream documents into a `DeserializeSeed`, so the visitor
    /// below cannot carry the channel itself.
    static PIECES: RefCell<Option<SyncSender<Piece>>> = const { RefCell::new(None) };
}

pub fn split(bytes: impl Read, pieces: SyncSender<Piece>) -> Result<(), DumpError> {
    PIECES.set(Some(pieces));
    let outcome = split_either_format(bytes);
    PIECES.take();
    outcome
}

fn send<E: de::Error>(piece: Piece) -> Result<(), E> {
    let is_sent = PIECES.with_borrow(|sender| sender.as_ref().is_some_and(|sender| sender.send(piece).is_ok()));
    if is_sent { Ok(()) } else { Err(E::custom("reading was abandoned")) }
}

fn split_either_format(bytes: impl Read) -> Result<(), DumpError> {
    let mut rest = BufReader::with_capacity(BUFFER_BYTES, text::decoded(bytes));

    // One read of a decoded stream can be very short, so this reads until it has enough.
    let mut start = Vec::new();
    rest.by_ref().take(SNIFFED_BYTES).read_to_end(&mut start)?;
    if start.contains(&0) {
        return Err(DumpError::NotText);
    }

    let input = BufReader::with_capacity(BUFFER_BYTES, start.as_slice().chain(rest));
    if text::looks_like_json(&start) { split_json(input) } else { split_yaml(input) }
}

fn split_yaml(mut input: impl Read) -> Result<(), DumpError> {
    // Streaming bounds the memory used, so the limits on size are off. Those on depth and aliases stay.
    let mut options = text::yaml_options();
    options.budget = serde_saphyr::budget! {
        max_reader_input_bytes: None,
        max_events: usize::MAX,
        max_nodes: usize::MAX,
        max_documents: usize::MAX,
        max_total_scalar_bytes: usize::MAX,
    };

    let documents = serde_saphyr::read_with_options::<_, Document<Value>>(&mut input, options);
    for (index, document) in documents.enumerate() {
        if let Err(error) = document {
            return Err(DumpError::Syntax { format: "YAML", document: index + 1, cause: text::yaml_error(&error) });
        }
    }
    Ok(())
}

/// Documents may have `---` lines or comments between them.
fn split_json(mut input: impl BufRead) -> Result<(), DumpError> {
    let mut document = 1;
    while let Some(&byte) = input.fill_buf()?.first() {
        if byte == b'-' || byte == b'#' {
            input.skip_until(b'\n')?;
        } else if byte.is_ascii_whitespace() && document > 1 {
            // Before the first document it is left for the parser, so that an error has the file's own line number.
            input.consume(1);
        } else if byte == b'=' {
            return Err(explain_stray_text(input, document)?);
        } else {
            let mut parser = serde_json::Deserializer::from_reader(&mut input);
            if let Err(error) = Document::<Box<RawValue>>::deserialize(&mut parser) {
                return Err(DumpError::Syntax { format: "JSON", document, cause: error.to_string() });
            }
            document += 1;
        }
    }
    Ok(())
}

fn explain_stray_text(input: impl Read, document: usize) -> std::io::Result<DumpError> {
    let mut start = Vec::new();
    input.take(START_OF_LOG.len() as u64).read_to_end(&mut start)?;

    if start == START_OF_LOG.as_bytes() {
        return Ok(DumpError::ClusterInfoDump { document });
    }
    let cause = format!("it begins with {}", String::from_utf8_lossy(&start));
    Ok(DumpError::Syntax { format: "JSON", document, cause })
}

/// The form in which a parser captures one item of a list.
trait Item: DeserializeOwned {
    fn into_json(self) -> Box<str>;
}

impl Item for Box<RawValue> {
    fn into_json(self) -> Box<str> {
        self.into()
    }
}

impl Item for Value {
    fn into_json(self) -> Box<str> {
        self.to_string().into()
    }
}

/// Stands for one document of the file, whose objects were sent on as they were read.
struct Document<I>(PhantomData<I>);

impl<'de, I: Item> Deserialize<'de> for Document<I> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        ObjectSender::<I>::deserialize(deserializer)?;
        send(Piece::DocumentEnd)?;
        Ok(Self(PhantomData))
    }
}

/// Deserializing this from an object, a Kubernetes list or an array sends each object to [`PIECES`]. It holds nothing.
struct ObjectSender<I>(PhantomData<I>);

impl<'de, I: Item> Deserialize<'de> for ObjectSender<I> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self(PhantomData))
    }
}

impl<'de, I: Item> Visitor<'de> for ObjectSender<I> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Kubernetes objects, as `kubectl get -o json` or `-o yaml` writes them")
    }

    /// The default error would quote all of the text, such as a long table, before it came to the advice.
    fn visit_str<E: de::Error>(self, _text: &str) -> Result<Self, E> {
        Err(E::invalid_type(de::Unexpected::Other("plain text"), &self))
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element::<I>()? {
            send(Piece::Object(item.into_json()))?;
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self, A::Error> {
        let header = |fields: &Value| Header::deserialize(fields).map_err(de::Error::custom);

        let mut fields = serde_json::json!({});
        let mut is_list = false;
        while let Some(key) = map.next_key::<String>()? {
            if key == "items" {
                is_list = true;
                send(Piece::ListStart(header(&fields)?))?;
                map.next_value::<Self>()?;
            } else {
                fields[key] = map.next_value()?;
            }
        }

        // A list's `kind` can come after its `items`, so its header is sent again, now that it is whole.
        send(if is_list { Piece::ListEnd(header(&fields)?) } else { Piece::Object(fields.into_json()) })?;
        Ok(self)
    }
}

//! A cluster file, read as a stream: one thread splits it into objects while the caller's decodes them.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::io::{self, BufRead, BufReader, Read};
use std::marker::PhantomData;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::{fmt, thread};

use serde::de::{self, Deserialize, DeserializeOwned, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Value, value::RawValue};

use super::{Decoder, Header, Invalid, text};
use crate::model::{ClusterInfo, Event, Kind, KindState, Schema};
use crate::words::quote_safely;

#[derive(Debug, thiserror::Error)]
pub enum DumpError {
    #[error(transparent)]
    Read(#[from] io::Error),
    #[error("not valid {format}: {}", quote_safely(cause))]
    Syntax { format: &'static str, cause: String },
    #[error("{}: {cause}", quote_safely(place))]
    Object { place: String, cause: Invalid },
    #[error(
        "it holds no Kubernetes objects that placement reads: write one with `kubectl get nodes,pods -A -o json`, or give a kubeconfig as --kubeconfig"
    )]
    Empty,
}

/// Gives `sink` an event for each object that matters. Returns what the file shows of its own coverage.
pub fn read(bytes: impl Read + Send, sink: impl FnMut(Event)) -> Result<ClusterInfo, DumpError> {
    let (sender, pieces) = sync_channel(256);
    thread::scope(|scope| {
        let splitter = scope.spawn(move || {
            PIECES.set(Some(sender));
            let outcome = split(bytes);
            PIECES.take();
            outcome
        });
        let mut assembler = Assembler::new(sink);
        // Dropping the receiver here is what stops the splitter after a bad object.
        let assembled = pieces.into_iter().try_for_each(|piece| assembler.take(piece));
        let split = splitter.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        assembled.and(split)?;
        let Assembler { listed, objects_seen, lists_seen, info, .. } = assembler;
        // A list with nothing in it is a cluster with nothing in it.
        if listed.is_empty() && (objects_seen > 0 || lists_seen == 0) {
            return Err(DumpError::Empty);
        }
        let mut info = ClusterInfo { schema: Schema::CURRENT, ..info };
        for kind in listed {
            info.add_kind(kind, KindState::Supplied, Vec::new());
        }
        Ok(info)
    })
}

enum Piece {
    Object(Box<str>),
    /// The fields of the enclosing list that came before its items.
    ListStart(Header),
    /// All the fields of the list. With keys in alphabetical order, `kind` comes only after the items.
    ListEnd(Header),
}

thread_local! {
    /// The YAML parser streams documents only into types that take no arguments, so the way out has to be ambient.
    static PIECES: RefCell<Option<SyncSender<Piece>>> = const { RefCell::new(None) };
}

fn emit<E: de::Error>(piece: Piece) -> Result<(), E> {
    PIECES.with_borrow(|sender| sender.as_ref()?.send(piece).ok()).ok_or_else(|| E::custom("reading was abandoned"))
}

fn split(bytes: impl Read) -> Result<(), DumpError> {
    let mut input = BufReader::with_capacity(1 << 16, text::decoded(bytes));
    // The first read of a decoded stream can be very short.
    let mut start = Vec::new();
    input.by_ref().take(256).read_to_end(&mut start)?;
    let is_json = text::looks_like_json(&start);
    let mut input = BufReader::with_capacity(1 << 16, start.as_slice().chain(input));

    if is_json {
        return split_json(input);
    }
    let mut options = text::yaml_options();
    // Size is no threat to a stream. The limits on depth and aliases stay.
    options.budget = serde_saphyr::budget! {
        max_reader_input_bytes: None,
        max_events: usize::MAX,
        max_nodes: usize::MAX,
        max_documents: usize::MAX,
        max_total_scalar_bytes: usize::MAX,
    };
    let mut documents = serde_saphyr::read_with_options::<_, Emitted<Value>>(&mut input, options);
    documents
        .try_for_each(|it| it.map(drop))
        .map_err(|error| DumpError::Syntax { format: "YAML", cause: text::yaml_error(&error) })
}

/// Documents may have `---` lines or comments between them.
fn split_json(mut input: impl BufRead) -> Result<(), DumpError> {
    let mut earlier = 0;
    while let Some(&byte) = input.fill_buf()?.first() {
        match byte {
            b'-' | b'#' => _ = input.skip_until(b'\n')?,
            _ if byte.is_ascii_whitespace() && earlier > 0 => input.consume(1),
            _ => {
                let place = if earlier > 0 { format!(" of document {}", earlier + 1) } else { String::new() };
                let document =
                    Emitted::<Box<RawValue>>::deserialize(&mut serde_json::Deserializer::from_reader(&mut input));
                document.map_err(|error| DumpError::Syntax { format: "JSON", cause: format!("{error}{place}") })?;
                earlier += 1;
            }
        }
    }
    Ok(())
}

/// How one item of a list is captured.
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

/// A document, or a list of items, that was sent on as it was read.
struct Emitted<I>(PhantomData<I>);

impl<'de, I: Item> Deserialize<'de> for Emitted<I> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self(PhantomData))
    }
}

impl<'de, I: Item> Visitor<'de> for Emitted<I> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Kubernetes objects, as `kubectl get -o json` or `-o yaml` writes them")
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element::<I>()? {
            emit(Piece::Object(item.into_json()))?;
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self, A::Error> {
        let header = |fields: &Value| Header::deserialize(fields).map_err(de::Error::custom);
        let (mut fields, mut is_list) = (serde_json::json!({}), false);
        while let Some(key) = map.next_key::<String>()? {
            if key == "items" {
                is_list = true;
                emit(Piece::ListStart(header(&fields)?))?;
                map.next_value::<Self>()?;
            } else {
                fields[key] = map.next_value()?;
            }
        }
        emit(if is_list { Piece::ListEnd(header(&fields)?) } else { Piece::Object(fields.into_json()) })?;
        Ok(self)
    }
}

struct Assembler<F> {
    sink: F,
    decoder: Decoder,
    /// The list being read, if any.
    list: Option<Header>,
    /// Items without a kind, waiting for their list's.
    untyped: Vec<(usize, Box<str>)>,
    listed: BTreeSet<Kind>,
    objects_seen: usize,
    lists_seen: usize,
    info: ClusterInfo,
}

impl<F: FnMut(Event)> Assembler<F> {
    fn new(sink: F) -> Self {
        let (decoder, listed, info) = Default::default();
        Self { sink, decoder, list: None, untyped: Vec::new(), listed, objects_seen: 0, lists_seen: 0, info }
    }

    fn take(&mut self, piece: Piece) -> Result<(), DumpError> {
        match piece {
            Piece::Object(json) => {
                self.objects_seen += 1;
                self.object(self.objects_seen, json)?;
            }
            Piece::ListStart(header) => self.list = Some(header),
            Piece::ListEnd(mut header) => {
                self.lists_seen += 1;
                self.listed
                    .extend(header.kind.strip_suffix("List").and_then(|it| Kind::of_object(&header.api_version, it)));
                if header.kind.is_empty() {
                    header.kind = "List".into();
                }
                self.list = Some(header);
                for (ordinal, json) in std::mem::take(&mut self.untyped) {
                    self.object(ordinal, json)?;
                }
                self.list = None;
            }
        }
        Ok(())
    }

    fn object(&mut self, ordinal: usize, json: Box<str>) -> Result<(), DumpError> {
        let refuse = |what: &str, cause| DumpError::Object { place: format!("object {ordinal}{what}"), cause };
        let header: Header = serde_json::from_str(&json).map_err(|error| refuse("", Invalid::new("", error)))?;
        let (api_version, kind) = match &self.list {
            Some(list) if header.kind.is_empty() && list.kind.is_empty() => {
                self.untyped.push((ordinal, json));
                return Ok(());
            }
            Some(list) if header.kind.is_empty() => (&list.api_version, list.kind.trim_end_matches("List")),
            _ => (&header.api_version, header.kind.as_str()),
        };
        let refuse =
            |cause| refuse(&format!(" ({})", format!("{kind} {}", header.key()).trim()).replace(" ()", ""), cause);
        if kind.is_empty() {
            return Err(refuse(Invalid::new("kind", "is required")));
        }
        if kind.ends_with("List") && header.metadata.name.is_empty() {
            return Err(refuse(Invalid::new("", "a list inside a list: put the lists one after another instead")));
        }
        let group = api_version.split_once('/').map_or("", |(group, _)| group);
        let is_meant =
            |it: &&Kind| it.group() == group && it.info().name.eq_ignore_ascii_case(kind.trim_matches([' ', '.']));
        match (Kind::of_object(api_version, kind), Kind::ALL.iter().find(is_meant)) {
            (Some(kind), _) => {
                self.listed.insert(kind);
                (self.sink)(self.decoder.decode_at(kind, api_version, &json).map_err(refuse)?);
            }
            (None, Some(meant)) if meant.info().name == kind => {
                let problem =
                    format!("{kind} {}: Landfall reads {}, not {api_version}", header.key(), meant.info().api_version);
                self.info.skip(quote_safely(problem).into());
            }
            (None, Some(meant)) => return Err(refuse(Invalid::new("kind", format_args!("did you mean {meant}?")))),
            (None, None) => {}
        }
        Ok(())
    }
}

//! Decodes the objects of a cluster file, and works out from them which kinds the file vouches for.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use serde_json::{Map, Value};

use super::{DumpError, Piece};
use crate::manifest::{Decoder, Header, Invalid};
use crate::model::{ClusterInfo, Event, Kind, KindState, Text, group_of, parse_object};
use crate::words::quote_safely;

/// The JSON of an object, with its number among all of the file's.
struct Numbered {
    number: usize,
    json: Box<str>,
}

/// The `apiVersion` and `kind` of an object, which may be those of its list.
#[derive(Clone, Copy)]
struct TypeMeta<'a> {
    api_version: &'a str,
    kind: &'a str,
}

pub struct Assembler<F> {
    sink: F,
    decoder: Decoder,
    /// The list being read, if any.
    list: Option<Header>,
    /// Items without a kind, which wait for their list's.
    untyped: Vec<Numbered>,
    /// The kinds of which the file has an object or a typed list.
    supplied: BTreeSet<Kind>,
    /// For each kind, the versions that the file has and Landfall cannot read.
    unreadable_versions: BTreeMap<Kind, BTreeSet<Text>>,
    documents_seen: usize,
    lists_seen: usize,
    objects_seen: usize,
    info: ClusterInfo,
}

impl<F: FnMut(Event)> Assembler<F> {
    pub fn new(sink: F) -> Self {
        Self {
            sink,
            decoder: Decoder::default(),
            list: None,
            untyped: Vec::new(),
            supplied: BTreeSet::new(),
            unreadable_versions: BTreeMap::new(),
            documents_seen: 0,
            lists_seen: 0,
            objects_seen: 0,
            info: ClusterInfo::of_whole_objects(),
        }
    }

    pub fn take(&mut self, piece: Piece) -> Result<(), DumpError> {
        match piece {
            Piece::Object(json) => {
                self.objects_seen += 1;
                self.take_object(Numbered { number: self.objects_seen, json })?;
            }
            Piece::ListStart(header) => self.list = Some(header),
            Piece::ListEnd(header) => self.end_list(header)?,
            Piece::DocumentEnd => self.documents_seen += 1,
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<ClusterInfo, DumpError> {
        // A list with nothing in it is a cluster with nothing in it.
        let is_empty_cluster = self.objects_seen == 0 && self.lists_seen > 0;
        if self.supplied.is_empty() && !is_empty_cluster {
            return Err(DumpError::Empty);
        }

        for &kind in &self.supplied {
            self.info.add_kind(kind, KindState::Supplied, Vec::new());
        }
        for (kind, versions) in self.unreadable_versions {
            if !self.supplied.contains(&kind) {
                self.info.add_kind(kind, KindState::UnsupportedVersion, versions.into_iter().collect());
            }
        }
        Ok(self.info)
    }

    fn end_list(&mut self, mut header: Header) -> Result<(), DumpError> {
        self.lists_seen += 1;
        let item_kind = header.kind.strip_suffix("List");
        self.supplied.extend(item_kind.and_then(|name| Kind::of_object(&header.api_version, name)));

        // Items that still have no kind must now be refused, rather than wait again.
        if header.kind.is_empty() {
            header.kind = "List".into();
        }
        self.list = Some(header);
        for object in std::mem::take(&mut self.untyped) {
            self.take_object(object)?;
        }

        self.list = None;
        Ok(())
    }

    fn take_object(&mut self, object: Numbered) -> Result<(), DumpError> {
        let header: Header = parse_object(&object.json)
            .map_err(|malformed| self.refusal(object.number, "", Invalid::from(malformed)))?;

        let (api_version, kind) = match &self.list {
            Some(list) if header.kind.is_empty() && list.kind.is_empty() => {
                self.untyped.push(object);
                return Ok(());
            }
            Some(list) if header.kind.is_empty() => {
                (list.api_version.clone(), list.kind.trim_end_matches("List").into())
            }
            _ => (header.api_version.clone(), header.kind.clone()),
        };

        let decoded = self.decode(TypeMeta { api_version: &api_version, kind: &kind }, &header, &object.json);
        decoded.map_err(|cause| self.refusal(object.number, &format!("{kind} {}", header.key()), cause))
    }

    fn decode(&mut self, stated: TypeMeta<'_>, header: &Header, json: &str) -> Result<(), Invalid> {
        if stated.kind.is_empty() {
            return Err(missing_kind(json));
        }
        if stated.kind.ends_with("List") && header.metadata.name.is_empty() {
            return Err(Invalid::new("", "a list inside a list: put the lists one after another instead"));
        }

        if let Some(kind) = Kind::of_object(stated.api_version, stated.kind) {
            self.supplied.insert(kind);
            (self.sink)(self.decoder.decode_at(kind, stated.api_version, json)?);
        } else if let Some(kind) = Kind::in_group(group_of(stated.api_version), stated.kind) {
            self.skip_unreadable_version(kind, stated.api_version, header);
        } else if let Some(meant) = misspelt_kind(stated) {
            return Err(Invalid::new("kind", format_args!("did you mean {}?", meant.info().name)));
        }
        Ok(())
    }

    fn skip_unreadable_version(&mut self, kind: Kind, api_version: &str, header: &Header) {
        let readable = kind.info().api_version;
        let problem = format!("{kind} {}: Landfall reads {readable}, not {api_version}", header.key());
        self.info.skip(quote_safely(problem).into());
        self.unreadable_versions.entry(kind).or_default().insert(api_version.into());
    }

    /// `name` is what is known of the object's kind and key.
    fn refusal(&self, number: usize, name: &str, cause: Invalid) -> DumpError {
        let mut place = format!("object {number}");
        if !name.trim().is_empty() {
            place += &format!(" ({})", name.trim());
        }
        place += &format!(", in document {}", self.documents_seen + 1);
        DumpError::Object { place, cause }
    }
}

/// Shows how the text begins, since it is often no object at all, but a tool's own output such as Helm's `Pulled:`.
fn missing_kind(json: &str) -> Invalid {
    let fields: Map<String, Value> = serde_json::from_str(json).unwrap_or_default();
    let first_keys = fields.keys().take(3).join(", ");
    Invalid::new("kind", format_args!("is required in a Kubernetes object, and this begins with {{{first_keys}}}"))
}

/// The kind that differs from the stated one only in case, or by stray dots or spaces.
fn misspelt_kind(stated: TypeMeta<'_>) -> Option<Kind> {
    let group = group_of(stated.api_version);
    let name = stated.kind.trim_matches([' ', '.']);
    Kind::ALL.iter().copied().find(|kind| kind.group() == group && kind.info().name.eq_ignore_ascii_case(name))
}

//! Turns bytes into text, and text into documents, as kubectl does.

mod yaml;

use std::fmt;
use std::io::{self, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use itertools::Itertools;
use serde_json::Value;

use super::Invalid;
use crate::budget::Budget;
use crate::words::escape_json;

/// The API server's own limit on a request.
pub const MAX_MANIFEST_BYTES: usize = 3 << 20;

/// The first bytes of the archives in which people keep manifests, dumps and charts.
const ARCHIVE_SIGNATURES: [(&[u8], &str); 3] =
    [(b"\x1f\x8b", "gzip"), (b"PK\x03\x04", "zip"), (b"\x28\xb5\x2f\xfd", "zstd")];

/// Gives UTF-8 without a byte order mark, from UTF-8 or from UTF-16 with one.
pub fn decoded(bytes: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)
}

/// Reads a whole text that is no longer than a manifest may be.
pub fn read(bytes: impl Read) -> io::Result<String> {
    let mut text = Vec::new();
    decoded(bytes).take(MAX_MANIFEST_BYTES as u64 + 1).read_to_end(&mut text)?;
    refuse_archive(&text)?;
    if text.len() > MAX_MANIFEST_BYTES {
        return Err(io::Error::other(too_long()));
    }

    String::from_utf8(text).map_err(|error| {
        let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        let line = valid.iter().filter(|&&byte| byte == b'\n').count() + 1;
        io::Error::other(format!("line {line} is not UTF-8: save the file as UTF-8"))
    })
}

/// Fails if a file that begins with these bytes is compressed.
fn refuse_archive(start: &[u8]) -> io::Result<()> {
    match ARCHIVE_SIGNATURES.iter().find(|(signature, _)| start.starts_with(signature)) {
        Some((_, format)) => Err(io::Error::other(format!("it is compressed with {format}: unpack it first"))),
        None => Ok(()),
    }
}

fn too_long() -> Invalid {
    Invalid::new("", format_args!("the text is over the limit of {} MiB", MAX_MANIFEST_BYTES >> 20))
}

/// Whether to try the JSON parser first. Every JSON text is YAML too, but the JSON parser is ten times faster.
pub fn looks_like_json(start: &[u8]) -> bool {
    let mut bytes = start.iter().filter(|byte| !byte.is_ascii_whitespace());
    matches!((bytes.next(), bytes.next()), (Some(b'{'), Some(b'"')) | (Some(b'['), Some(b'{')))
}

/// What every YAML text is read with. As in YAML 1.1, a number with a leading zero is octal.
pub fn yaml_options() -> serde_saphyr::Options {
    serde_saphyr::options! { legacy_octal_numbers: true, emit_comments: false, with_snippet: false }
}

/// Describes the error without the parser's advice to programmers.
pub fn yaml_error(error: &serde_saphyr::Error) -> String {
    error.render_with_formatter(&serde_saphyr::UserMessageFormatter)
}

/// The non-empty documents of a YAML or JSON text.
pub fn documents(text: &str) -> Result<Vec<Value>, Invalid> {
    documents_within(text, &Budget::default())
}

/// As [`documents`], for a text that comes with a call. The documents are charged to the call's budget.
pub fn documents_within(text: &str, budget: &Budget) -> Result<Vec<Value>, Invalid> {
    if text.len() > MAX_MANIFEST_BYTES {
        return Err(too_long());
    }
    let text = text.trim_start_matches('\u{feff}');
    let mut documents = parse(text, budget).map_err(|problem| match likely_cause(text) {
        Some(cause) => Invalid::new("", format_args!("{problem}; {cause}")),
        None => Invalid::new("", problem),
    })?;
    documents.retain(|document| !document.is_null());
    budget.reserve_bytes(documents.iter().map(size_in_memory).sum())?;
    Ok(documents)
}

fn size_in_memory(value: &Value) -> usize {
    let contents = match value {
        Value::Object(fields) => {
            fields.iter().map(|(key, field)| size_of::<String>() + key.len() + size_in_memory(field)).sum()
        }
        Value::Array(items) => items.iter().map(size_in_memory).sum(),
        Value::String(text) => text.len(),
        Value::Null | Value::Bool(_) | Value::Number(_) => 0,
    };
    size_of::<Value>() + contents
}

fn parse(text: &str, budget: &Budget) -> Result<Vec<Value>, String> {
    if !looks_like_json(text.as_bytes()) {
        return yaml::documents(text, budget);
    }
    match serde_json::Deserializer::from_str(text).into_iter().collect() {
        Ok(documents) => Ok(documents),
        // JSON with comments, or with `---` lines, is YAML. With those lines, the JSON parser's error would mislead.
        Err(_) if text.contains("\n---") => yaml::documents(text, budget),
        Err(error) => yaml::documents(text, budget).map_err(|_| format!("not valid JSON: {error}")),
    }
}

/// Recognises texts that people mistake for a manifest, and that do not parse.
fn likely_cause(text: &str) -> Option<&'static str> {
    if text.contains("==== START logs for container") {
        Some("this is the output of `kubectl cluster-info dump`, which has logs between its objects: use `kubectl get`")
    } else if text.contains("{{") {
        Some("if this is a Helm template, render it first")
    } else if text.trim_start().starts_with("```") {
        Some("remove the Markdown fence around the text")
    } else if text.contains('\u{a0}') {
        Some("the text has a no-break space, as copying from a web page leaves: replace it with a space")
    } else {
        None
    }
}

/// The Kubernetes objects of a YAML or JSON text, with each list replaced by its items. Each has a `kind`.
pub fn objects(text: &str) -> Result<Vec<Value>, Invalid> {
    objects_within(text, &Budget::default())
}

/// As [`objects`], for a text that comes with a call.
pub fn objects_within(text: &str, budget: &Budget) -> Result<Vec<Value>, Invalid> {
    let mut objects = Vec::new();
    for (index, document) in documents_within(text, budget)?.into_iter().enumerate() {
        check_is_object(&document, format_args!("document {}", index + 1))?;
        for (item_index, object) in unpack_list(document).into_iter().enumerate() {
            check_is_object(&object, format_args!("items[{item_index}] of document {}", index + 1))?;
            objects.push(object);
        }
    }
    Ok(objects)
}

/// Refuses a value that is not an object with a `kind`. The error calls it `place`.
fn check_is_object(document: &Value, place: fmt::Arguments<'_>) -> Result<(), Invalid> {
    let Some(fields) = document.as_object() else {
        let found = if document.is_array() { "a list" } else { "plain text" };
        return Err(Invalid::new("", format_args!("{place} is not a Kubernetes object, but {found}")));
    };
    if document["kind"].is_string() {
        return Ok(());
    }

    if fields.contains_key("Pulled") || fields.contains_key("Digest") {
        let message = format_args!(
            "{place} is the `Pulled:` and `Digest:` lines that Helm prints as it fetches a chart: remove \
             them, or run `helm pull` first and render the local chart"
        );
        return Err(Invalid::new("", message));
    }
    let keys = fields.keys().filter(|key| *key != "kind").take(5).format(", ");
    Err(Invalid::new("kind", format_args!("is required, but {place} has none: it begins with {{{keys}}}")))
}

/// Returns the items of a `List`, a `PodList` or the like, and any other document as it is. An item of a typed list
/// need not state its own kind.
fn unpack_list(mut document: Value) -> Vec<Value> {
    let Some(item_kind) = document["kind"].as_str().and_then(|kind| kind.strip_suffix("List")).map(Value::from) else {
        return vec![document];
    };
    let Some(Value::Array(items)) = document.get_mut("items") else {
        return vec![document];
    };
    let mut items = std::mem::take(items);

    let api_version = &document["apiVersion"];
    if is_plausible_name(&item_kind) && is_plausible_name(api_version) {
        for fields in items.iter_mut().filter_map(Value::as_object_mut) {
            if !fields.contains_key("kind") {
                fields.insert("kind".into(), item_kind.clone());
                fields.entry("apiVersion").or_insert_with(|| api_version.clone());
            }
        }
    }
    items
}

/// Whether the value could be a kind or an API version. A longer one must not be copied into every item of a list.
fn is_plausible_name(value: &Value) -> bool {
    value.as_str().is_some_and(|name| (1..=253).contains(&name.len()))
}

/// The inverse of [`documents`].
pub fn write(documents: &[Value], as_json: bool) -> String {
    const CANNOT_FAIL: &str = "a JSON value has a text in both formats";
    if as_json {
        documents.iter().map(|document| escape_json(&format!("{document:#}\n"))).collect()
    } else {
        documents.iter().map(|document| serde_saphyr::to_string(document).expect(CANNOT_FAIL)).join("---\n")
    }
}

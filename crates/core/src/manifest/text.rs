//! Text into documents, as kubectl reads it.

use std::io::{self, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use itertools::Itertools;
use serde_json::Value;

use super::Invalid;

/// The API server's own limit on a request.
pub const MAX_MANIFEST_BYTES: usize = 3 << 20;

/// Gives UTF-8 without a byte order mark, from UTF-8 or from UTF-16 with one.
pub fn decoded(bytes: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)
}

/// Reads a whole text that is no longer than a manifest may be.
pub fn read(bytes: impl Read) -> io::Result<String> {
    let mut text = Vec::new();
    decoded(bytes).take(MAX_MANIFEST_BYTES as u64 + 1).read_to_end(&mut text)?;
    if text.len() > MAX_MANIFEST_BYTES {
        return Err(io::Error::other(too_long()));
    }
    io::read_to_string(text.as_slice())
}

fn too_long() -> Invalid {
    Invalid::new("", format_args!("the text is over the limit of {} MiB", MAX_MANIFEST_BYTES >> 20))
}

/// Whether to try the JSON parser first. Every JSON text is YAML too, but the JSON parser is ten times faster.
pub fn looks_like_json(start: &[u8]) -> bool {
    let mut bytes = start.iter().filter(|byte| !byte.is_ascii_whitespace());
    matches!((bytes.next(), bytes.next()), (Some(b'{'), Some(b'"')) | (Some(b'['), Some(b'{')))
}

pub fn yaml_options() -> serde_saphyr::Options {
    serde_saphyr::options! { legacy_octal_numbers: true, emit_comments: false, with_snippet: false }
}

/// Describes the error without the parser's advice to programmers.
pub fn yaml_error(error: &serde_saphyr::Error) -> String {
    error.render_with_formatter(&serde_saphyr::UserMessageFormatter)
}

/// The non-empty documents of a YAML or JSON text.
pub fn documents(text: &str) -> Result<Vec<Value>, Invalid> {
    if text.len() > MAX_MANIFEST_BYTES {
        return Err(too_long());
    }
    let text = text.trim_start_matches('\u{feff}');
    let as_yaml = || serde_saphyr::from_multiple_with_options::<Value>(text, yaml_options());
    let mut documents = if looks_like_json(text.as_bytes()) {
        let as_json: Result<Vec<Value>, _> = serde_json::Deserializer::from_str(text).into_iter().collect();
        // JSON with comments, or between `---` lines, is YAML.
        as_json.or_else(|error| as_yaml().map_err(|_| Invalid::new("", format_args!("not valid JSON: {error}"))))?
    } else {
        let hint = if text.contains("{{") { "; if this is a Helm template, render it first" } else { "" };
        as_yaml().map_err(|error| Invalid::new("", format_args!("not valid YAML: {}{hint}", yaml_error(&error))))?
    };
    documents.retain(|document| !document.is_null());
    Ok(documents)
}

/// The inverse of [`documents`].
pub fn write(documents: &[Value], as_json: bool) -> String {
    const CANNOT_FAIL: &str = "a JSON value has a text in both formats";
    if as_json {
        documents.iter().map(|document| serde_json::to_string_pretty(document).expect(CANNOT_FAIL) + "\n").collect()
    } else {
        documents.iter().map(|document| serde_saphyr::to_string(document).expect(CANNOT_FAIL)).join("---\n")
    }
}

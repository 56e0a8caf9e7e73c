//! CEL's functions on strings, and version 2 of its strings extension. Positions count characters, not bytes.

use super::Library;
use crate::cel::value::Value;
use crate::cel::{Failure, Meter, Result};

pub const LIBRARY: Library = Library {
    globals: &["strings.quote"],
    methods: &[
        "contains",
        "startsWith",
        "endsWith",
        "charAt",
        "indexOf",
        "lastIndexOf",
        "lowerAscii",
        "upperAscii",
        "replace",
        "split",
        "substring",
        "trim",
        "join",
    ],
    call,
};

fn call(name: &str, args: &[Value], meter: &mut Meter<'_>) -> Result<Value> {
    let (text, rest) = match (name, args) {
        ("join", [Value::List(items)]) => return join(items, "", meter),
        ("join", [Value::List(items), Value::String(separator)]) => return join(items, separator, meter),
        (_, [Value::String(text), rest @ ..]) => (&**text, rest),
        _ => return Err(Failure::NoOverload),
    };

    Ok(match (name, rest) {
        ("contains", [Value::String(part)]) => Value::Bool(text.contains(&**part)),
        ("startsWith", [Value::String(part)]) => Value::Bool(text.starts_with(&**part)),
        ("endsWith", [Value::String(part)]) => Value::Bool(text.ends_with(&**part)),

        ("lowerAscii", []) => Value::text(&text.to_ascii_lowercase()),
        ("upperAscii", []) => Value::text(&text.to_ascii_uppercase()),
        ("trim", []) => Value::text(text.trim()),
        ("strings.quote", []) => Value::text(&quote(text)),

        ("charAt", &[Value::Int(index)]) => {
            let tail = &text[byte_offset(text, index)?..];
            Value::text(&tail[..tail.chars().next().map_or(0, char::len_utf8)])
        }
        ("substring", &[Value::Int(start)]) => Value::text(&text[byte_offset(text, start)?..]),
        ("substring", &[Value::Int(start), Value::Int(end)]) => {
            let range = byte_offset(text, start)?..byte_offset(text, end)?;
            Value::text(text.get(range).ok_or_else(|| Failure::error("invalid substring range"))?)
        }

        ("indexOf", [Value::String(part)]) => character_position(text, text.find(&**part)),
        ("lastIndexOf", [Value::String(part)]) => character_position(text, text.rfind(&**part)),
        ("indexOf" | "lastIndexOf", [Value::String(part), Value::Int(from)]) => search_from(name, text, part, *from)?,

        ("replace", [Value::String(old), Value::String(new)]) => replace(text, old, new, usize::MAX, meter)?,
        ("replace", [Value::String(old), Value::String(new), Value::Int(most)]) => {
            replace(text, old, new, limit(*most), meter)?
        }
        ("split", [Value::String(separator)]) => split(text, separator, usize::MAX, meter)?,
        ("split", [Value::String(separator), Value::Int(most)]) => split(text, separator, limit(*most), meter)?,
        _ => return Err(Failure::NoOverload),
    })
}

/// A negative limit means none.
pub fn limit(most: i64) -> usize {
    usize::try_from(most).unwrap_or(usize::MAX)
}

/// Where the character with this index starts. The index may be one past the last.
fn byte_offset(text: &str, index: i64) -> Result<usize> {
    let mut offsets = text.char_indices().map(|(offset, _)| offset).chain([text.len()]);
    let offset = usize::try_from(index).ok().and_then(|index| offsets.nth(index));
    offset.ok_or_else(|| Failure::error(format_args!("index out of range: {index}")))
}

fn character_position(text: &str, byte_offset: Option<usize>) -> Value {
    Value::position(byte_offset.map(|offset| text[..offset].chars().count()))
}

/// `indexOf` finds the first match that starts at `from` or later, and `lastIndexOf` the last at `from` or earlier.
fn search_from(name: &str, text: &str, part: &str, from: i64) -> Result<Value> {
    if part.is_empty() {
        return Ok(Value::Int(from));
    }
    if from >= text.chars().count() as i64 {
        return Ok(Value::position(None));
    }

    let start = byte_offset(text, from)?;
    let found = if name == "indexOf" {
        text[start..].find(part).map(|offset| start + offset)
    } else {
        text[..text.floor_char_boundary(start + part.len())].rfind(part)
    };
    Ok(character_position(text, found))
}

fn replace(text: &str, old: &str, new: &str, most: usize, meter: &mut Meter<'_>) -> Result<Value> {
    let count = text.matches(old).take(most).count();
    meter.spend(count)?;
    meter.spend_on_bytes(count.saturating_mul(new.len()))?;
    Ok(Value::text(&text.replacen(old, new, most)))
}

fn split(text: &str, separator: &str, most: usize, meter: &mut Meter<'_>) -> Result<Value> {
    meter.spend(text.matches(separator).take(most).count())?;
    if separator.is_empty() {
        let characters = text.char_indices().take(most).enumerate();
        return Ok(Value::list(characters.map(|(index, (start, character))| {
            let end = if index + 1 == most { text.len() } else { start + character.len_utf8() };
            Value::text(&text[start..end])
        })));
    }
    Ok(Value::list(text.splitn(most, separator).map(Value::text)))
}

fn join(items: &[Value], separator: &str, meter: &mut Meter<'_>) -> Result<Value> {
    meter.spend_on_bytes(items.len().saturating_mul(separator.len()))?;
    let mut parts = Vec::new();
    for item in items {
        let Value::String(part) = item else { return Err(Failure::error("join: an item is not a string")) };
        parts.push(&**part);
    }
    Ok(Value::text(&parts.join(separator)))
}

/// The text as a string literal.
pub fn quote(text: &str) -> String {
    let mut quoted = String::from('"');
    for character in text.chars() {
        let escape = match character {
            '\x07' => 'a',
            '\x08' => 'b',
            '\x0c' => 'f',
            '\n' => 'n',
            '\r' => 'r',
            '\t' => 't',
            '\x0b' => 'v',
            '\\' | '"' => character,
            _ => {
                quoted.push(character);
                continue;
            }
        };
        quoted.extend(['\\', escape]);
    }
    quoted + "\""
}

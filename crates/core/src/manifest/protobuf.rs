//! Reads pods and nodes in Kubernetes' protobuf encoding, in which Cluster Autoscaler sends them to its expander.
//!
//! The bytes are transcribed to JSON by a table of field numbers, so the model has one reader and one set of rules.

mod schema;
#[cfg(test)]
mod tests;

use std::io::Write;

use prost::encoding::{WireType, decode_key, decode_varint};
use serde::de::DeserializeOwned;
use smallvec::SmallVec;

use self::schema::{Cardinality, Field, Type};
use super::{Invalid, defaults};
use crate::model::{Node, Pod};

// The field numbers of a map's entry, and of the messages that wrap a single value.
const MAP_KEY: u32 = 1;
const MAP_VALUE: u32 = 2;
const QUANTITY_STRING: u32 = 1;
const TIME_SECONDS: u32 = 1;

const WRONG_TYPE: &str = "a field has the wrong type";

type Failure = Box<dyn std::error::Error>;

pub fn pod(bytes: &[u8]) -> Result<Pod, Invalid> {
    read(bytes, schema::POD)
}

pub fn node(bytes: &[u8]) -> Result<Node, Invalid> {
    let mut node = read(bytes, schema::NODE)?;
    defaults::node(&mut node);
    Ok(node)
}

fn read<T: DeserializeOwned>(bytes: &[u8], fields: &[Field]) -> Result<T, Invalid> {
    read_through_json(bytes, fields).map_err(|error| Invalid::new("", format_args!("not Kubernetes protobuf: {error}")))
}

fn read_through_json<T: DeserializeOwned>(bytes: &[u8], fields: &[Field]) -> Result<T, Failure> {
    let mut json = Vec::with_capacity(1024);
    write_message(bytes, fields, &mut json)?;
    Ok(serde_json::from_str(str::from_utf8(&json)?)?)
}

/// One occurrence of a field in an encoded message.
#[derive(Clone, Copy)]
struct Record<'a> {
    number: u32,
    value: WireValue<'a>,
}

#[derive(Clone, Copy)]
enum WireValue<'a> {
    Varint(u64),
    Bytes(&'a [u8]),
}

impl<'a> WireValue<'a> {
    fn bytes(self) -> Result<&'a [u8], Failure> {
        match self {
            Self::Bytes(bytes) => Ok(bytes),
            Self::Varint(_) => Err(WRONG_TYPE.into()),
        }
    }
}

/// Few messages have more records than fit here without an allocation.
type Records<'a> = SmallVec<[Record<'a>; 24]>;

/// Splits a message into its records, sorted by field number. The records of one field keep their order.
fn records(mut bytes: &[u8]) -> Result<Records<'_>, Failure> {
    let mut records = Records::new();
    while !bytes.is_empty() {
        let (number, wire_type) = decode_key(&mut bytes)?;
        let length = match wire_type {
            WireType::Varint => {
                records.push(Record { number, value: WireValue::Varint(decode_varint(&mut bytes)?) });
                continue;
            }
            WireType::LengthDelimited => usize::try_from(decode_varint(&mut bytes)?)?,
            WireType::ThirtyTwoBit => 4,
            WireType::SixtyFourBit => 8,
            WireType::StartGroup | WireType::EndGroup => return Err("it has a group".into()),
        };
        let payload = bytes.split_off(..length).ok_or("it is cut short")?;
        records.push(Record { number, value: WireValue::Bytes(payload) });
    }
    records.sort_by_key(|record| record.number);
    Ok(records)
}

/// The value of a field that is not repeated. If it occurs more than once, the last one counts.
fn value_of<'a>(records: &[Record<'a>], number: u32) -> Option<WireValue<'a>> {
    records.iter().rfind(|record| record.number == number).map(|record| record.value)
}

/// Ends an object or a list. Each of its entries was followed by a comma, and JSON allows none after the last.
fn close(json: &mut Vec<u8>, bracket: u8) {
    json.pop_if(|last| *last == b',');
    json.push(bracket);
}

fn write_message(bytes: &[u8], fields: &[Field], json: &mut Vec<u8>) -> Result<(), Failure> {
    json.push(b'{');
    write_fields(bytes, fields, json)?;
    close(json, b'}');
    Ok(())
}

/// Writes each known field of a message, with a comma after it. The recursion follows the schema, so no input can make
/// it deep.
fn write_fields(bytes: &[u8], fields: &[Field], json: &mut Vec<u8>) -> Result<(), Failure> {
    for occurrences in records(bytes)?.chunk_by(|record, next| record.number == next.number) {
        let last = occurrences[occurrences.len() - 1];
        let Some(field) = fields.iter().find(|field| field.number == last.number) else { continue };
        if let Type::Inline(inner_fields) = field.value_type {
            write_fields(last.value.bytes()?, inner_fields, json)?;
            continue;
        }

        json.push(b'"');
        json.extend_from_slice(field.name.as_bytes());
        json.extend_from_slice(b"\":");
        match field.cardinality {
            Cardinality::One => write_value(last.value, &field.value_type, json)?,
            Cardinality::List => write_list(occurrences, &field.value_type, json)?,
            Cardinality::Map => write_map(occurrences, &field.value_type, json)?,
        }
        json.push(b',');
    }
    Ok(())
}

fn write_list(items: &[Record<'_>], item_type: &Type, json: &mut Vec<u8>) -> Result<(), Failure> {
    json.push(b'[');
    for item in items {
        write_value(item.value, item_type, json)?;
        json.push(b',');
    }
    close(json, b']');
    Ok(())
}

fn write_map(entries: &[Record<'_>], value_type: &Type, json: &mut Vec<u8>) -> Result<(), Failure> {
    const EMPTY: WireValue<'_> = WireValue::Bytes(&[]);
    json.push(b'{');
    for entry in entries {
        let entry = records(entry.value.bytes()?)?;
        write_text(value_of(&entry, MAP_KEY).unwrap_or(EMPTY), json)?;
        json.push(b':');
        write_value(value_of(&entry, MAP_VALUE).unwrap_or(EMPTY), value_type, json)?;
        json.push(b',');
    }
    close(json, b'}');
    Ok(())
}

fn write_text(value: WireValue<'_>, json: &mut Vec<u8>) -> Result<(), Failure> {
    Ok(serde_json::to_writer(json, str::from_utf8(value.bytes()?)?)?)
}

fn write_value(value: WireValue<'_>, value_type: &Type, json: &mut Vec<u8>) -> Result<(), Failure> {
    match (value_type, value) {
        (Type::Integer, WireValue::Varint(number)) => serde_json::to_writer(json, &(number as i64))?,
        (Type::Boolean, WireValue::Varint(number)) => serde_json::to_writer(json, &(number != 0))?,
        (Type::Text, _) => write_text(value, json)?,
        (Type::Quantity, WireValue::Bytes(message)) => {
            let text = value_of(&records(message)?, QUANTITY_STRING);
            write_text(text.unwrap_or(WireValue::Bytes(b"0")), json)?;
        }
        (Type::Time, WireValue::Bytes(message)) => match value_of(&records(message)?, TIME_SECONDS) {
            Some(WireValue::Varint(seconds)) => write!(json, "\"{}\"", jiff::Timestamp::from_second(seconds as i64)?)?,
            _ => json.extend_from_slice(b"null"),
        },
        (Type::Message(fields), WireValue::Bytes(message)) => write_message(message, fields, json)?,
        _ => return Err(WRONG_TYPE.into()),
    }
    Ok(())
}

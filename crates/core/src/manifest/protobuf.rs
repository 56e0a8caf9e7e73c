//! Kubernetes' protobuf encoding of pods and nodes, into the same model as their JSON.
//!
//! The bytes are transcribed to JSON by a table of field numbers, so the model has one reader and one set of rules.

mod schema;
#[cfg(test)]
mod tests;

use std::io::Write;

use prost::encoding::{WireType, decode_key, decode_varint};
use serde::de::DeserializeOwned;
use smallvec::SmallVec;

use self::schema::{Count, Field, Type};
use super::{Invalid, defaults};
use crate::model::{Node, Pod};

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
    let mut json = Vec::with_capacity(1024);
    let decoded =
        write_message(bytes, fields, &mut json).and_then(|()| Ok(serde_json::from_str(str::from_utf8(&json)?)?));
    decoded.map_err(|error| Invalid::new("", format_args!("not Kubernetes protobuf: {error}")))
}

#[derive(Clone, Copy)]
enum Wire<'a> {
    Number(u64),
    Bytes(&'a [u8]),
}

/// The message's values by field number, those of one field in their order.
fn values(mut bytes: &[u8]) -> Result<SmallVec<[(u32, Wire<'_>); 24]>, Failure> {
    let mut values = SmallVec::<[_; 24]>::new();
    while !bytes.is_empty() {
        let (number, wire_type) = decode_key(&mut bytes)?;
        let length = match wire_type {
            WireType::Varint => {
                values.push((number, Wire::Number(decode_varint(&mut bytes)?)));
                continue;
            }
            WireType::LengthDelimited => usize::try_from(decode_varint(&mut bytes)?)?,
            WireType::ThirtyTwoBit => 4,
            WireType::SixtyFourBit => 8,
            WireType::StartGroup | WireType::EndGroup => return Err("it has a group".into()),
        };
        values.push((number, Wire::Bytes(bytes.split_off(..length).ok_or("it is cut short")?)));
    }
    values.sort_by_key(|(number, _)| *number);
    Ok(values)
}

/// Of a field that is not repeated, the last value counts.
fn last<'a>(values: &[(u32, Wire<'a>)], number: u32) -> Option<Wire<'a>> {
    values.iter().rfind(|(held, _)| *held == number).map(|(_, value)| *value)
}

impl<'a> Wire<'a> {
    fn bytes(self) -> Result<&'a [u8], Failure> {
        if let Self::Bytes(bytes) = self { Ok(bytes) } else { Err("a field has the wrong type".into()) }
    }
}

/// Ends an object or a list, each of whose entries was followed by a comma.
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

/// The depth of this recursion is the schema's, whatever the input.
fn write_fields(bytes: &[u8], fields: &[Field], json: &mut Vec<u8>) -> Result<(), Failure> {
    for all in values(bytes)?.chunk_by(|a, b| a.0 == b.0) {
        let (number, last_value) = all[all.len() - 1];
        let Some(Field(_, name, count, of)) = fields.iter().find(|field| field.0 == number) else { continue };
        if let Type::Inline(inner) = of {
            write_fields(last_value.bytes()?, inner, json)?;
            continue;
        }
        [b"\"", name.as_bytes(), b"\":"].iter().for_each(|part| json.extend_from_slice(part));
        match count {
            Count::One => write_value(last_value, of, json)?,
            Count::List => {
                json.push(b'[');
                all.iter().try_for_each(|&(_, value)| write_value(value, of, json))?;
                close(json, b']');
                json.push(b',');
            }
            Count::Map => {
                json.push(b'{');
                for (_, entry) in all {
                    let (entry, empty) = (values(entry.bytes()?)?, Wire::Bytes(&[]));
                    write_text(last(&entry, 1).unwrap_or(empty), json)?;
                    json.push(b':');
                    write_value(last(&entry, 2).unwrap_or(empty), of, json)?;
                }
                close(json, b'}');
                json.push(b',');
            }
        }
    }
    Ok(())
}

fn write_text(value: Wire<'_>, json: &mut Vec<u8>) -> Result<(), Failure> {
    Ok(serde_json::to_writer(json, str::from_utf8(value.bytes()?)?)?)
}

/// With the comma that follows it.
fn write_value(value: Wire<'_>, of: &Type, json: &mut Vec<u8>) -> Result<(), Failure> {
    match (of, value) {
        (Type::Integer, Wire::Number(number)) => serde_json::to_writer(&mut *json, &(number as i64))?,
        (Type::Boolean, Wire::Number(number)) => serde_json::to_writer(&mut *json, &(number != 0))?,
        (Type::Text, _) => write_text(value, json)?,
        (Type::Quantity, _) => write_text(last(&values(value.bytes()?)?, 1).unwrap_or(Wire::Bytes(b"0")), json)?,
        (Type::Time, _) => match last(&values(value.bytes()?)?, 1) {
            Some(Wire::Number(seconds)) => write!(json, "\"{}\"", jiff::Timestamp::from_second(seconds as i64)?)?,
            _ => json.extend_from_slice(b"null"),
        },
        (Type::Message(fields), _) => write_message(value.bytes()?, fields, json)?,
        _ => return Err("a field has the wrong type".into()),
    }
    json.push(b',');
    Ok(())
}

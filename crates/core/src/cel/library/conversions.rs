//! Conversions between CEL's basic types, which read and write numbers as Go does.

use super::operators::overflow;
use super::{Library, time};
use crate::cel::value::Value;
use crate::cel::{Failure, Meter, Result};

pub const LIBRARY: Library =
    Library { globals: &["dyn", "type", "bool", "int", "uint", "double", "string", "bytes"], methods: &[], call };

fn call(name: &str, args: &[Value], _: &mut Meter<'_>) -> Result<Value> {
    let [value] = args else { return Err(Failure::NoOverload) };
    let unreadable = || Failure::error(format_args!("type conversion error from 'string' to '{name}'"));

    Ok(match (name, value) {
        ("type", _) => Value::Type(value.type_name()),
        _ if name == "dyn" || name == value.type_name() => value.clone(),

        ("bool", Value::String(text)) => match &**text {
            "1" | "t" | "T" | "true" | "TRUE" | "True" => Value::Bool(true),
            "0" | "f" | "F" | "false" | "FALSE" | "False" => Value::Bool(false),
            _ => return Err(unreadable()),
        },

        ("int", &Value::Uint(number)) => Value::Int(number.try_into().map_err(|_| overflow())?),
        ("int", &Value::Double(number)) if number.abs() < i64::MAX as f64 => Value::Int(number as i64),
        ("int", Value::String(text)) => Value::Int(text.parse().map_err(|_| unreadable())?),
        ("int", &Value::Duration(nanoseconds)) => Value::Int(nanoseconds),
        ("int", Value::Timestamp(time)) => Value::Int(time.unix_seconds()),

        ("uint", &Value::Int(number)) => Value::Uint(number.try_into().map_err(|_| overflow())?),
        ("uint", &Value::Double(number)) if (0.0..u64::MAX as f64).contains(&number) => Value::Uint(number as u64),
        ("uint", Value::String(text)) if text.starts_with('+') => return Err(unreadable()),
        ("uint", Value::String(text)) => Value::Uint(text.parse().map_err(|_| unreadable())?),
        ("int" | "uint", Value::Double(_)) => return Err(overflow()),

        ("double", &Value::Int(number)) => Value::Double(number as f64),
        ("double", &Value::Uint(number)) => Value::Double(number as f64),
        ("double", Value::String(text)) if text.contains("0x") || text.contains("0X") => {
            return Err(Failure::unsupported("it reads a double in hexadecimal"));
        }
        ("double", Value::String(text)) => Value::Double(parse_double(text).ok_or_else(unreadable)?),

        ("bytes", Value::String(text)) => Value::Bytes(text.as_bytes().into()),
        ("string", _) => Value::text(&to_text(value)?),
        _ => return Err(Failure::NoOverload),
    })
}

/// A number that is too large is an error, though `inf` is not.
fn parse_double(text: &str) -> Option<f64> {
    let number: f64 = text.parse().ok()?;
    let overflowed = number.is_infinite() && text.contains(|character: char| character.is_ascii_digit());
    if overflowed { None } else { Some(number) }
}

/// The function `string`, for CEL's own types.
pub fn to_text(value: &Value) -> Result<String> {
    Ok(match value {
        Value::String(text) => text.to_string(),
        Value::Bool(flag) => flag.to_string(),
        Value::Int(number) => number.to_string(),
        Value::Uint(number) => number.to_string(),
        Value::Double(number) => double_to_text(*number),
        Value::Bytes(bytes) => str::from_utf8(bytes).map_err(|_| Failure::error("invalid UTF-8 in bytes"))?.into(),
        Value::Duration(nanoseconds) => time::duration_to_text(*nanoseconds),
        Value::Timestamp(time) => time.to_string(),
        _ => return Err(Failure::NoOverload),
    })
}

/// Go's `%g`: the fewest digits that identify the number, with an exponent if it is very small or a million or more.
fn double_to_text(number: f64) -> String {
    if number.is_infinite() {
        return if number > 0.0 { "+Inf" } else { "-Inf" }.into();
    }
    match split_exponent(&format!("{number:e}")) {
        Some((digits, exponent)) if !(-4..6).contains(&exponent) => format!("{digits}e{exponent:+03}"),
        _ => number.to_string(),
    }
}

/// Splits `1.5e3` into its digits and its exponent.
fn split_exponent(scientific: &str) -> Option<(&str, i32)> {
    let (digits, exponent) = scientific.split_once('e')?;
    Some((digits, exponent.parse().ok()?))
}

//! `'%s has %d'.format([...])`, as version 2 of CEL's strings extension has it: with numbers in American style.

use itertools::Itertools;

use super::conversions::to_text;
use super::{Library, strings};
use crate::cel::value::Value;
use crate::cel::{Failure, Meter, Result};

pub const LIBRARY: Library = Library { globals: &[], methods: &["format"], call };

const DEFAULT_PRECISION: usize = 6;
const MAX_PRECISION: usize = 100;
/// What writing one value costs. A double can have hundreds of digits.
const COST_PER_VALUE: usize = 40;

fn call(_: &str, args: &[Value], meter: &mut Meter<'_>) -> Result<Value> {
    let [Value::String(template), Value::List(values)] = args else { return Err(Failure::NoOverload) };
    let mut values = values.iter();
    let mut output = String::new();
    let mut rest = &**template;

    while let Some((before, clause)) = rest.split_once('%') {
        output += before;
        if let Some(after) = clause.strip_prefix('%') {
            output.push('%');
            rest = after;
            continue;
        }

        let (precision, clause) = split_precision(clause)?;
        let mut characters = clause.chars();
        let verb = characters.next().ok_or_else(|| Failure::error("format: unexpected end of string"))?;
        let value = values.next().ok_or_else(|| Failure::error("format: too few arguments"))?;
        output += &format_clause(verb, precision, value, meter)?;
        rest = characters.as_str();
    }
    Ok(Value::text(&(output + rest)))
}

/// Reads the `.2` of `%.2f`, and returns what follows it too.
fn split_precision(clause: &str) -> Result<(usize, &str)> {
    let Some(clause) = clause.strip_prefix('.') else { return Ok((DEFAULT_PRECISION, clause)) };
    let (digits, rest) = clause.split_at(clause.bytes().take_while(u8::is_ascii_digit).count());
    match digits.parse() {
        Ok(precision) if precision <= MAX_PRECISION => Ok((precision, rest)),
        Ok(_) => Err(Failure::unsupported(format_args!("it formats more than the limit of {MAX_PRECISION} decimals"))),
        Err(_) => Err(Failure::error("format: invalid precision")),
    }
}

fn format_clause(verb: char, precision: usize, value: &Value, meter: &mut Meter<'_>) -> Result<String> {
    meter.spend(COST_PER_VALUE)?;
    Ok(match (verb, value) {
        ('s', _) => plain(value, meter)?,
        ('f', &Value::Double(number)) if number.is_finite() => fixed_point(number, precision),
        ('f', Value::Double(_)) => return Err(unusual_value()),
        ('f', Value::String(text)) if matches!(&**text, "NaN" | "Infinity" | "-Infinity") => {
            return Err(unusual_value());
        }
        // What it writes is typeset, as in 1.5×10⁰³, in a way that depends on the version of a Go library.
        ('e', _) => return Err(Failure::unsupported("it formats with %e")),
        ('b', &Value::Bool(flag)) => u8::from(flag).to_string(),
        ('d' | 'b' | 'o' | 'x', &Value::Int(number)) if number < 0 => {
            format!("-{}", digits(verb, number.unsigned_abs()))
        }
        ('d' | 'b' | 'o' | 'x', &Value::Int(number)) => digits(verb, number.unsigned_abs()),
        ('d' | 'b' | 'o' | 'x', &Value::Uint(number)) => digits(verb, number),
        ('x', Value::String(text)) => hexadecimal(text.as_bytes(), meter)?,
        ('x', Value::Bytes(bytes)) => hexadecimal(bytes, meter)?,
        ('X', _) => format_clause('x', precision, value, meter)?.to_ascii_uppercase(),
        _ => return Err(Failure::error(format_args!("format: %{verb} cannot write a {}", value.type_name()))),
    })
}

fn unusual_value() -> Failure {
    Failure::unsupported("it formats a number that is not finite, or a list with text that is not printable ASCII")
}

fn digits(verb: char, number: u64) -> String {
    match verb {
        'b' => format!("{number:b}"),
        'o' => format!("{number:o}"),
        'x' => format!("{number:x}"),
        _ => number.to_string(),
    }
}

fn hexadecimal(bytes: &[u8], meter: &mut Meter<'_>) -> Result<String> {
    meter.spend(bytes.len())?;
    Ok(format!("{:02x}", bytes.iter().format("")))
}

/// The number with commas between its thousands.
fn fixed_point(number: f64, precision: usize) -> String {
    let mut text = format!("{number:.precision$}");
    let first_digit = usize::from(text.starts_with('-'));
    let mut group_end = text.find('.').unwrap_or(text.len());
    while group_end > first_digit + 3 {
        group_end -= 3;
        text.insert(group_end, ',');
    }
    text
}

/// What `%s` writes.
fn plain(value: &Value, meter: &mut Meter<'_>) -> Result<String> {
    value.ensure_known()?;
    Ok(match value {
        Value::Null => "null".into(),
        Value::Type(name) => name.to_string(),
        Value::List(items) => {
            let items: Vec<String> = items.iter().map(|item| nested(item, meter)).try_collect()?;
            format!("[{}]", items.join(", "))
        }
        Value::Map(map) => {
            let mut entries = Vec::new();
            for (key, value) in &map.entries {
                entries.push([nested(&key.to_value(), meter)?, nested(value, meter)?]);
            }
            entries.sort();
            format!("{{{}}}", entries.iter().map(|entry| entry.join(":")).join(", "))
        }
        _ => to_text(value)?,
    })
}

/// What `%s` writes for a value within a list or a map.
fn nested(value: &Value, meter: &mut Meter<'_>) -> Result<String> {
    meter.spend(COST_PER_VALUE)?;
    let text = plain(value, meter)?;
    meter.spend_on_bytes(text.len())?;

    let is_printable = || text.bytes().all(|byte| matches!(byte, b' '..=b'~' | b'\x07'..=b'\r'));
    Ok(match value {
        Value::String(_) if is_printable() => strings::quote(&text),
        Value::Bytes(_) if is_printable() => format!("b{}", strings::quote(&text)),
        Value::Double(number) if number.is_finite() => format!("{number:.DEFAULT_PRECISION$}"),
        Value::String(_) | Value::Bytes(_) | Value::Double(_) => return Err(unusual_value()),
        Value::Duration(_) => format!("duration(\"{text}\")"),
        Value::Timestamp(_) => format!("timestamp(\"{text}\")"),
        _ => text,
    })
}

//! CEL's durations and timestamps, which are read and written as Go does it.

use std::fmt;
use std::rc::Rc;

use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};

use super::Library;
use super::operators::overflow;
use crate::cel::value::Value;
use crate::cel::{Failure, Meter, Result};

pub const LIBRARY: Library = Library {
    globals: &["duration", "timestamp", "_+_", "_-_"],
    methods: &[
        "getFullYear",
        "getMonth",
        "getDate",
        "getDayOfMonth",
        "getDayOfYear",
        "getDayOfWeek",
        "getHours",
        "getMinutes",
        "getSeconds",
        "getMilliseconds",
    ],
    call,
};

const MILLISECOND: i64 = 1_000_000;
const SECOND: i64 = 1000 * MILLISECOND;
const MINUTE: i64 = 60 * SECOND;
const HOUR: i64 = 60 * MINUTE;
/// The start of the year 1, before which CEL has no timestamps.
const EARLIEST: Timestamp = Timestamp::constant(-62_135_596_800, 0);

/// A timestamp, with the offset that it was written in.
pub struct Time {
    pub instant: Timestamp,
    offset: Offset,
}

impl Time {
    pub fn unix_seconds(&self) -> i64 {
        self.instant.as_nanosecond().div_euclid(SECOND.into()) as i64
    }

    pub fn is_earliest(&self) -> bool {
        self.instant == EARLIEST
    }

    fn shifted(&self, nanoseconds: i128) -> Result<Value> {
        let instant = self.instant.checked_add(SignedDuration::from_nanos_i128(nanoseconds));
        timestamp(instant.ok(), self.offset)
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.offset == Offset::UTC {
            self.instant.fmt(f)
        } else {
            self.instant.display_with_offset(self.offset).fmt(f)
        }
    }
}

fn call(name: &str, args: &[Value], _: &mut Meter<'_>) -> Result<Value> {
    Ok(match (name, args) {
        ("duration", [same @ Value::Duration(_)]) | ("timestamp", [same @ Value::Timestamp(_)]) => same.clone(),
        ("duration", &[Value::Int(nanoseconds)]) => Value::Duration(nanoseconds),
        ("duration", [Value::String(text)]) => {
            Value::Duration(parse_duration(text).ok_or_else(|| Failure::error("invalid duration"))?)
        }
        ("timestamp", &[Value::Int(seconds)]) => timestamp(Timestamp::from_second(seconds).ok(), Offset::UTC)?,
        ("timestamp", [Value::String(text)]) => {
            let time = parse_timestamp(text).ok_or_else(|| Failure::error("invalid timestamp"))?;
            timestamp(Some(time.instant), time.offset)?
        }

        ("_+_", [Value::Timestamp(time), Value::Duration(span)] | [Value::Duration(span), Value::Timestamp(time)]) => {
            time.shifted(i128::from(*span))?
        }
        ("_-_", [Value::Timestamp(time), Value::Duration(span)]) => time.shifted(-i128::from(*span))?,
        ("_-_", [Value::Timestamp(left), Value::Timestamp(right)]) => {
            let difference = left.instant.as_nanosecond() - right.instant.as_nanosecond();
            Value::Duration(difference.try_into().map_err(|_| overflow())?)
        }

        ("getHours", [Value::Duration(span)]) => Value::Int(span / HOUR),
        ("getMinutes", [Value::Duration(span)]) => Value::Int(span / MINUTE),
        ("getSeconds", [Value::Duration(span)]) => Value::Int(span / SECOND),
        ("getMilliseconds", [Value::Duration(span)]) => Value::Int(span / MILLISECOND),

        (_, [Value::Timestamp(time)]) => field(name, time, Offset::UTC)?,
        (_, [Value::Timestamp(time), Value::String(zone)]) if name.starts_with("get") => {
            let offset = if matches!(&**zone, "UTC" | "") { Some(Offset::UTC) } else { parse_offset(zone) };
            field(name, time, offset.ok_or_else(|| Failure::unsupported("it names a time zone"))?)?
        }
        _ => return Err(Failure::NoOverload),
    })
}

/// `None` stands for an instant that is out of jiff's range, which ends a day before CEL's does.
fn timestamp(instant: Option<Timestamp>, offset: Offset) -> Result<Value> {
    match instant {
        Some(instant) if instant >= EARLIEST => Ok(Value::Timestamp(Rc::new(Time { instant, offset }))),
        Some(_) => Err(Failure::error("timestamp overflow")),
        None => Err(Failure::unsupported("it uses a timestamp that is thousands of years away")),
    }
}

fn field(name: &str, time: &Time, offset: Offset) -> Result<Value> {
    let local = offset.to_datetime(time.instant);
    Ok(Value::Int(match name {
        "getFullYear" => local.year().into(),
        "getMonth" => (local.month() - 1).into(),
        "getDate" => local.day().into(),
        "getDayOfMonth" => (local.day() - 1).into(),
        "getDayOfYear" => (local.day_of_year() - 1).into(),
        "getDayOfWeek" => local.weekday().to_sunday_zero_offset().into(),
        "getHours" => local.hour().into(),
        "getMinutes" => local.minute().into(),
        "getSeconds" => local.second().into(),
        "getMilliseconds" => local.millisecond().into(),
        _ => return Err(Failure::NoOverload),
    }))
}

pub fn duration_to_text(nanoseconds: i64) -> String {
    format!("{}s", (nanoseconds / SECOND) as f64 + (nanoseconds % SECOND) as f64 / SECOND as f64)
}

/// Reads a duration such as `-1h30.5m`.
fn parse_duration(text: &str) -> Option<i64> {
    let is_in_number = |character: char| character.is_ascii_digit() || character == '.';
    let mut rest = text.strip_prefix(['+', '-']).unwrap_or(text);
    if rest == "0" {
        return Some(0);
    }

    let mut total = 0i64;
    loop {
        let (number, tail) = rest.split_at(rest.find(|character| !is_in_number(character))?);
        let (unit, tail) = tail.split_at(tail.find(is_in_number).unwrap_or(tail.len()));
        let unit = match unit {
            "ns" => 1,
            "us" | "µs" | "μs" => 1000,
            "ms" => MILLISECOND,
            "s" => SECOND,
            "m" => MINUTE,
            "h" => HOUR,
            _ => return None,
        };

        number.parse::<f64>().ok()?;
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let whole: i64 = format!("0{whole}").parse().ok()?;
        let fraction = &fraction[..fraction.len().min(18)];
        let fraction = format!("0{fraction}").parse::<f64>().ok()? * (unit as f64 / 10f64.powi(fraction.len() as i32));
        total = total.checked_add(whole.checked_mul(unit)?)?.checked_add(fraction as i64)?;

        rest = tail;
        if rest.is_empty() {
            return Some(if text.starts_with('-') { -total } else { total });
        }
    }
}

/// Whether the text is like the pattern, in which `0` stands for any digit.
pub fn has_shape(text: &str, pattern: &str) -> bool {
    let fits = |(byte, wanted): (u8, u8)| if wanted == b'0' { byte.is_ascii_digit() } else { byte == wanted };
    text.len() == pattern.len() && text.bytes().zip(pattern.bytes()).all(fits)
}

/// Reads RFC 3339, and none of the other forms that jiff takes.
pub fn parse_timestamp(text: &str) -> Option<Time> {
    const TO_SECONDS: &str = "0000-00-00T00:00:00";
    let (start, mut zone) = text.split_at_checked(TO_SECONDS.len())?;
    if !has_shape(start, TO_SECONDS) || start.ends_with("60") {
        return None;
    }
    if let Some(fraction) = zone.strip_prefix('.') {
        zone = fraction.trim_start_matches(|character: char| character.is_ascii_digit());
    }
    let offset = if zone == "Z" { Offset::UTC } else { parse_offset(zone)? };
    Some(Time { instant: text.parse().ok()?, offset })
}

/// Reads an offset such as `-02:30`.
fn parse_offset(text: &str) -> Option<Offset> {
    let unsigned = text.strip_prefix(['+', '-']).filter(|unsigned| has_shape(unsigned, "00:00"))?;
    let seconds = (unsigned[..2].parse::<i32>().ok()? * 60 + unsigned[3..].parse::<i32>().ok()?) * 60;
    Offset::from_seconds(if text.starts_with('-') { -seconds } else { seconds }).ok()
}

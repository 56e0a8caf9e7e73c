//! Kubernetes' library of semantic versions.

use std::rc::Rc;

use semver::{BuildMetadata, Version};

use super::Library;
use crate::cel::value::Value;
use crate::cel::{Failure, Meter, Result};

pub const LIBRARY: Library = Library {
    globals: &["semver", "isSemver"],
    methods: &["major", "minor", "patch", "compareTo", "isGreaterThan", "isLessThan"],
    call,
};

fn call(name: &str, args: &[Value], _: &mut Meter<'_>) -> Result<Value> {
    Ok(match (name, args) {
        ("semver" | "isSemver", [Value::String(text), options @ ..]) => {
            let parsed = match options {
                [] | [Value::Bool(false)] => parse(text),
                [Value::Bool(true)] => parse(&normalise(text)),
                _ => return Err(Failure::NoOverload),
            };
            if name == "semver" { parsed? } else { Value::Bool(parsed.is_ok()) }
        }

        ("major", [Value::Semver(version)]) => Value::Int(version.major as i64),
        ("minor", [Value::Semver(version)]) => Value::Int(version.minor as i64),
        ("patch", [Value::Semver(version)]) => Value::Int(version.patch as i64),

        ("compareTo", [Value::Semver(left), Value::Semver(right)]) => Value::Int(left.cmp(right) as i64),
        ("isGreaterThan", [Value::Semver(left), Value::Semver(right)]) => Value::Bool(left > right),
        ("isLessThan", [Value::Semver(left), Value::Semver(right)]) => Value::Bool(left < right),
        _ => return Err(Failure::NoOverload),
    })
}

/// Parses a strict semantic version.
pub fn parse(text: &str) -> Result<Value> {
    let version: Version = text.parse().map_err(Failure::error)?;
    // Build metadata plays no part in comparisons.
    Ok(Value::Semver(Rc::new(Version { build: BuildMetadata::EMPTY, ..version })))
}

/// Drops a leading `v` and leading zeros, and fills in a missing minor or patch number if nothing follows it.
fn normalise(text: &str) -> String {
    let mut parts = Vec::new();
    for part in text.strip_prefix('v').unwrap_or(text).splitn(3, '.') {
        let trimmed = part.trim_start_matches('0');
        if part.len() <= 1 {
            parts.push(part.to_string());
        } else if trimmed.starts_with(|character: char| character.is_ascii_digit()) {
            parts.push(trimmed.to_string());
        } else {
            parts.push(format!("0{trimmed}"));
        }
    }
    parts.resize(3, "0".into());
    parts.join(".")
}

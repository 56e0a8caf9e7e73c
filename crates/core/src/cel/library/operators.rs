//! CEL's operators on its basic types, and `size`. An operator's name has an underscore for each operand.

use super::Library;
use crate::cel::value::Value;
use crate::cel::{Failure, Meter, Result};

/// The operator `in`, before a list of literals. Kubernetes makes that a hash set, and fails to hash a version.
pub const IN_LITERALS: &str = "@in_literals";

pub const LIBRARY: Library = Library {
    globals: &[
        "_==_",
        "_!=_",
        "_<_",
        "_<=_",
        "_>_",
        "_>=_",
        "_+_",
        "_-_",
        "_*_",
        "_/_",
        "_%_",
        "-_",
        "!_",
        "@in",
        "size",
        IN_LITERALS,
    ],
    methods: &["size"],
    call,
};

fn call(name: &str, args: &[Value], _: &mut Meter<'_>) -> Result<Value> {
    Ok(match (name, args) {
        ("_==_", [left, right]) => Value::Bool(left.equals(right)?),
        // Where `==` is an error, `!=` is true.
        ("_!=_", [left, right]) => Value::Bool(!left.equality_is(right, true)?),
        ("_<_", [left, right]) => Value::Bool(left.compare(right)?.is_lt()),
        ("_<=_", [left, right]) => Value::Bool(left.compare(right)?.is_le()),
        ("_>_", [left, right]) => Value::Bool(left.compare(right)?.is_gt()),
        ("_>=_", [left, right]) => Value::Bool(left.compare(right)?.is_ge()),

        ("!_", [Value::Bool(flag)]) => Value::Bool(!flag),
        ("-_", [Value::Int(number)]) => Value::Int(number.checked_neg().ok_or_else(overflow)?),
        ("-_", [Value::Double(number)]) => Value::Double(-number),

        (IN_LITERALS, [Value::Semver(_), _]) => {
            return Err(Failure::error("a version cannot be looked up in this list"));
        }
        ("@in" | IN_LITERALS, [item, Value::List(items)]) => Value::Bool(item.is_in(items)?),
        ("@in", [key, Value::Map(map)]) => Value::Bool(map.get(key).is_some()),

        ("size", [Value::String(text)]) => Value::Int(text.chars().count() as i64),
        ("size", [Value::Bytes(bytes)]) => Value::Int(bytes.len() as i64),
        ("size", [Value::List(items)]) => Value::Int(items.len() as i64),
        ("size", [Value::Map(map)]) => Value::Int(map.entries.len() as i64),

        ("_+_", [Value::String(left), Value::String(right)]) => Value::text(&[&**left, &**right].concat()),
        ("_+_", [Value::Bytes(left), Value::Bytes(right)]) => Value::Bytes([&**left, &**right].concat().into()),
        ("_+_", [Value::List(left), Value::List(right)]) => Value::list(left.iter().chain(right.iter()).cloned()),

        (_, [left, right]) => arithmetic(name, left, right)?,
        _ => return Err(Failure::NoOverload),
    })
}

pub fn overflow() -> Failure {
    Failure::error("integer overflow")
}

/// Applies an operator to two numbers of one type, or adds or subtracts two durations.
pub fn arithmetic(operator: &str, left: &Value, right: &Value) -> Result<Value> {
    match (operator, left, right) {
        ("_%_", Value::Int(i64::MIN), Value::Int(-1)) => Err(overflow()),
        (_, &Value::Int(left), &Value::Int(right)) => whole_arithmetic(operator, left, right).map(Value::Int),
        (_, &Value::Uint(left), &Value::Uint(right)) => whole_arithmetic(operator, left, right).map(Value::Uint),
        ("_+_" | "_-_", &Value::Duration(left), &Value::Duration(right)) => {
            whole_arithmetic(operator, left, right).map(Value::Duration)
        }
        ("_+_", Value::Double(left), Value::Double(right)) => Ok(Value::Double(left + right)),
        ("_-_", Value::Double(left), Value::Double(right)) => Ok(Value::Double(left - right)),
        ("_*_", Value::Double(left), Value::Double(right)) => Ok(Value::Double(left * right)),
        ("_/_", Value::Double(left), Value::Double(right)) => Ok(Value::Double(left / right)),
        _ => Err(Failure::NoOverload),
    }
}

fn whole_arithmetic<T: Into<i128> + TryFrom<i128>>(operator: &str, left: T, right: T) -> Result<T> {
    let left: i128 = left.into();
    let right: i128 = right.into();
    let result = match operator {
        "_+_" => left + right,
        "_-_" => left - right,
        "_*_" => left.saturating_mul(right),
        "_/_" => left.checked_div(right).ok_or_else(|| Failure::error("division by zero"))?,
        "_%_" => left.checked_rem(right).ok_or_else(|| Failure::error("modulus by zero"))?,
        _ => return Err(Failure::NoOverload),
    };
    T::try_from(result).map_err(|_| overflow())
}

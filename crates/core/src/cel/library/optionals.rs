//! The functions of CEL's optional values. Those that skip an operand, such as `orValue`, are part of the evaluator.

use super::Library;
use crate::cel::value::Value;
use crate::cel::{Failure, Meter, Result};

pub const LIBRARY: Library = Library {
    globals: &["optional.of", "optional.ofNonZeroValue", "optional.none", "optional.unwrap"],
    methods: &["hasValue", "value", "first", "last", "unwrapOpt"],
    call,
};

fn call(name: &str, args: &[Value], _: &mut Meter<'_>) -> Result<Value> {
    Ok(match (name, args) {
        ("optional.none", []) => Value::Optional(None),
        ("optional.ofNonZeroValue", [value]) if is_zero(value) => Value::Optional(None),
        ("optional.of" | "optional.ofNonZeroValue", [value]) => Value::optional(Some(value.clone())),

        ("hasValue", [Value::Optional(inner)]) => Value::Bool(inner.is_some()),
        ("value", [Value::Optional(Some(inner))]) => Value::clone(inner),
        ("value", [Value::Optional(None)]) => return Err(Failure::error("optional.none() dereference")),

        ("first", [Value::List(items)]) => Value::optional(items.first().cloned()),
        ("last", [Value::List(items)]) => Value::optional(items.last().cloned()),
        ("optional.unwrap" | "unwrapOpt", [Value::List(items)]) => {
            let mut values = Vec::new();
            for item in items.iter() {
                let Value::Optional(inner) = item else { return Err(Failure::NoOverload) };
                values.extend(inner.as_deref().cloned());
            }
            Value::list(values)
        }
        _ => return Err(Failure::NoOverload),
    })
}

fn is_zero(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) | Value::Int(0) | Value::Uint(0) | Value::Duration(0) => true,
        Value::Double(number) => *number == 0.0,
        Value::String(text) => text.is_empty(),
        Value::Bytes(bytes) => bytes.is_empty(),
        Value::List(items) => items.is_empty(),
        Value::Map(map) => map.entries.is_empty(),
        Value::Timestamp(time) => time.is_earliest(),
        _ => false,
    }
}

//! CEL's sets extension, which treats lists as sets.

use super::{Library, lists};
use crate::cel::value::Value;
use crate::cel::{Failure, Meter, Result};

pub const LIBRARY: Library =
    Library { globals: &["sets.contains", "sets.equivalent", "sets.intersects"], methods: &[], call };

fn call(name: &str, args: &[Value], meter: &mut Meter<'_>) -> Result<Value> {
    let [Value::List(left), Value::List(right)] = args else { return Err(Failure::NoOverload) };
    Ok(Value::Bool(match name {
        "sets.contains" => count_shared(right, left, meter)? == right.len(),
        "sets.intersects" => count_shared(left, right, meter)? > 0,
        _ => count_shared(right, left, meter)? == right.len() && count_shared(left, right, meter)? == left.len(),
    }))
}

/// How many of `items` are in `set`.
fn count_shared(items: &[Value], set: &[Value], meter: &mut Meter<'_>) -> Result<usize> {
    let mut count = 0;
    for item in items {
        count += usize::from(lists::contains(set, item, meter)?);
    }
    Ok(count)
}

//! Kubernetes' list library, and CEL's lists extension.

use std::cmp::Ordering;

use super::{Library, operators};
use crate::cel::value::Value;
use crate::cel::{Failure, Meter, Result};

pub const LIBRARY: Library = Library {
    globals: &["lists.range"],
    methods: &[
        "isSorted",
        "sum",
        "min",
        "max",
        "indexOf",
        "lastIndexOf",
        "includes",
        "slice",
        "flatten",
        "reverse",
        "distinct",
        "sort",
    ],
    call,
};

fn call(name: &str, args: &[Value], meter: &mut Meter<'_>) -> Result<Value> {
    let (items, rest) = match (name, args) {
        (_, [Value::List(items), rest @ ..]) => (&**items, rest),
        ("includes", [single, wanted]) => return single.equality_is(wanted, true).map(Value::Bool),
        ("lists.range", &[Value::Int(count)]) => {
            meter.spend(usize::try_from(count).unwrap_or(0))?;
            return Ok(Value::list((0..count).map(Value::Int)));
        }
        _ => return Err(Failure::NoOverload),
    };

    Ok(match (name, rest) {
        ("isSorted", []) => {
            ensure_ordered(items)?;
            Value::Bool(items.is_sorted_by(|left, right| left.compare(right) != Ok(Ordering::Greater)))
        }
        ("sum", []) => match items.split_first() {
            Some((first, others)) => {
                others.iter().try_fold(first.clone(), |sum, item| operators::arithmetic("_+_", &sum, item))?
            }
            None => Value::Int(0),
        },
        ("min", []) => extreme(items, Ordering::Less)?,
        ("max", []) => extreme(items, Ordering::Greater)?,

        ("indexOf", [wanted]) => Value::position(first_position(items.iter().enumerate(), wanted)?),
        ("lastIndexOf", [wanted]) => Value::position(first_position(items.iter().enumerate().rev(), wanted)?),
        ("includes", [wanted]) => Value::Bool(first_position(items.iter().enumerate(), wanted)?.is_some()),

        ("slice", &[Value::Int(start), Value::Int(end)]) => {
            let bounds = usize::try_from(start).ok().zip(usize::try_from(end).ok());
            let part = bounds.and_then(|(start, end)| items.get(start..end));
            Value::List(part.ok_or_else(|| Failure::error(format_args!("cannot slice({start}, {end})")))?.into())
        }
        ("flatten", []) => flatten(items, 1, meter)?,
        ("flatten", &[Value::Int(depth)]) => flatten(items, depth, meter)?,
        ("reverse", []) => Value::list(items.iter().rev().cloned()),
        ("distinct", []) => distinct(items, meter)?,
        ("sort", []) => sort_by_key(items.iter().map(|item| (item.clone(), item.clone())).collect(), meter)?,
        _ => return Err(Failure::NoOverload),
    })
}

/// Fails unless each item is of a type that has an order.
fn ensure_ordered(items: &[Value]) -> Result<()> {
    let is_unordered = |item: &Value| item.compare(item) == Err(Failure::NoOverload);
    if items.iter().any(is_unordered) { Err(Failure::NoOverload) } else { Ok(()) }
}

/// The first item than which no other is less, or greater.
fn extreme(items: &[Value], wanted: Ordering) -> Result<Value> {
    ensure_ordered(items)?;
    let best = items.iter().reduce(|best, item| if item.compare(best) == Ok(wanted) { item } else { best });
    best.cloned().ok_or_else(|| Failure::error("min or max called on empty list"))
}

fn first_position<'v>(items: impl Iterator<Item = (usize, &'v Value)>, wanted: &Value) -> Result<Option<usize>> {
    for (index, item) in items {
        if item.equality_is(wanted, true)? {
            return Ok(Some(index));
        }
    }
    Ok(None)
}

fn flatten(items: &[Value], depth: i64, meter: &mut Meter<'_>) -> Result<Value> {
    if depth < 0 {
        return Err(Failure::error("level must be non-negative"));
    }

    let mut flat = items.to_vec();
    for _ in 0..depth {
        meter.spend(flat.len())?;
        if !flat.iter().any(|item| matches!(item, Value::List(_) | Value::ValidationMessages)) {
            break;
        }
        for item in std::mem::take(&mut flat) {
            item.ensure_known()?;
            match item {
                Value::List(inner) => flat.extend_from_slice(&inner),
                other => flat.push(other),
            }
        }
    }
    Ok(Value::list(flat))
}

fn distinct(items: &[Value], meter: &mut Meter<'_>) -> Result<Value> {
    let mut seen = Vec::new();
    for item in items {
        if !contains(&seen, item, meter)? {
            seen.push(item.clone());
        }
    }
    Ok(Value::list(seen))
}

/// Whether a list has an item, for a caller that asks many times and so must pay each time.
pub fn contains(items: &[Value], wanted: &Value, meter: &mut Meter<'_>) -> Result<bool> {
    for item in items {
        meter.spend_on(item)?;
        if wanted.equality_is(item, true)? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Takes pairs of a key and an item, and lists the items in the order of their keys.
pub fn sort_by_key(mut pairs: Vec<(Value, Value)>, meter: &mut Meter<'_>) -> Result<Value> {
    let comparisons_per_key = pairs.len().max(1).ilog2();
    for (key, _) in &pairs {
        for _ in 0..=comparisons_per_key {
            meter.spend_on(key)?;
        }
        if key.type_name() != pairs[0].0.type_name() {
            return Err(Failure::error("list elements must have the same type"));
        }
        match key.compare(key) {
            Ok(_) => {}
            Err(Failure::NoOverload) => return Err(Failure::error("list elements must be comparable")),
            Err(_) => return Err(Failure::unsupported("it sorts a list with a NaN")),
        }
    }

    pairs.sort_by(|(left, _), (right, _)| left.compare(right).unwrap_or(Ordering::Equal));
    Ok(Value::list(pairs.into_iter().map(|(_, item)| item)))
}

//! Random edits that leave JSON well formed. Edits to its bytes seldom get past the parser to what reads the values.

use fastrand::Rng;
use serde_json::{Value, json};

/// Numbers at the edges of the integer types.
const NUMBERS: [i64; 9] = [0, 1, -1, 100, i32::MAX as i64, i32::MIN as i64, u32::MAX as i64, i64::MAX, i64::MIN];
/// Strings at the edges of what quantities and names may be.
const TEXTS: [&str; 10] = ["", "0", "-1", "8Ei", "-8Ei", "1e38", "1n", "9223372036854775807", "a/b/c", "é\u{0}\n"];

/// One edit in this many makes a list or a map much longer, by up to this many entries.
const EDITS_PER_GROWTH: u8 = 8;
const MAX_GROWTH: usize = 256;

/// Makes one random edit to the document. Returns `None` if the input is not JSON.
pub fn json(input: &[u8], random: &mut Rng) -> Option<Vec<u8>> {
    let mut document: Value = serde_json::from_slice(input).ok()?;
    let mut pointers = Vec::new();
    collect_pointers(&document, String::new(), &mut pointers);
    let pointer = random.choice(&pointers)?;
    let donor = document.pointer(random.choice(&pointers)?)?.clone();

    // The edit changes `value`. It may use `donor`, a copy of another part of the document.
    let value = document.pointer_mut(pointer)?;
    if random.u8(..EDITS_PER_GROWTH) == 0 {
        grow(value, random.usize(..MAX_GROWTH), random.bool());
        return serde_json::to_vec(&document).ok();
    }
    match (value, donor, random.u8(..4)) {
        (Value::Array(items), _, 0) if !items.is_empty() => drop(items.remove(random.usize(..items.len()))),
        (Value::Array(items), _, 1 | 2) if !items.is_empty() => items.push(items[random.usize(..items.len())].clone()),
        (Value::Object(fields), Value::Object(more), 1..) => fields.extend(more),
        (Value::Bool(flag), _, 1..) => *flag = !*flag,
        (value @ Value::Number(_), _, 1..) => *value = json!(random.choice(NUMBERS)),
        (value @ Value::String(_), _, 1 | 2) => *value = json!(random.choice(TEXTS)),
        (value, donor, _) => *value = if random.bool() { donor } else { Value::Null },
    }
    serde_json::to_vec(&document).ok()
}

/// Adds `count` copies of the first entry of a list or a map. Cost that grows faster than the input shows only on long
/// ones, which edits of one entry at a time would seldom reach.
fn grow(value: &mut Value, count: usize, are_distinct: bool) {
    match value {
        Value::Array(items) if !items.is_empty() => {
            for number in 0..count {
                let mut copy = items[0].clone();
                if are_distinct {
                    number_names(&mut copy, number);
                }
                items.push(copy);
            }
        }
        Value::Object(fields) => {
            let Some((key, first)) = fields.iter().next() else { return };
            let copies: Vec<_> = (0..count).map(|number| (format!("{key}{number}"), first.clone())).collect();
            fields.extend(copies);
        }
        _ => {}
    }
}

/// Appends the number to a string, or to each name and key inside an object, since many lists refuse duplicates.
fn number_names(value: &mut Value, number: usize) {
    match value {
        Value::String(text) => text.push_str(&number.to_string()),
        Value::Array(items) => items.iter_mut().for_each(|item| number_names(item, number)),
        Value::Object(fields) => {
            for (name, field) in fields {
                if !field.is_string() || matches!(name.as_str(), "name" | "key" | "topologyKey") {
                    number_names(field, number);
                }
            }
        }
        _ => {}
    }
}

/// Adds to `all` the JSON pointer of this value, and of every value inside it.
fn collect_pointers(value: &Value, pointer: String, all: &mut Vec<String>) {
    for (index, item) in value.as_array().into_iter().flatten().enumerate() {
        collect_pointers(item, format!("{pointer}/{index}"), all);
    }
    for (key, field) in value.as_object().into_iter().flatten() {
        collect_pointers(field, format!("{pointer}/{}", key.replace('~', "~0").replace('/', "~1")), all);
    }
    all.push(pointer);
}

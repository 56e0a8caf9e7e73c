//! Random edits that leave JSON well formed. Edits to its bytes seldom get past the parser to what reads the values.

use fastrand::Rng;
use serde_json::{Value, json};

/// Numbers at the edges of the integer types.
const NUMBERS: [i64; 9] = [0, 1, -1, 100, i32::MAX as i64, i32::MIN as i64, u32::MAX as i64, i64::MAX, i64::MIN];
/// Strings at the edges of what quantities and names may be.
const TEXTS: [&str; 10] = ["", "0", "-1", "8Ei", "-8Ei", "1e38", "1n", "9223372036854775807", "a/b/c", "é\u{0}\n"];

/// Makes one random edit to the document. Returns `None` if the input is not JSON.
pub fn json(input: &[u8], random: &mut Rng) -> Option<Vec<u8>> {
    let mut document: Value = serde_json::from_slice(input).ok()?;
    let mut pointers = Vec::new();
    collect_pointers(&document, String::new(), &mut pointers);
    let pointer = random.choice(&pointers)?;
    let donor = document.pointer(random.choice(&pointers)?)?.clone();

    // The edit changes `value`. It may use `donor`, a copy of another part of the document.
    let value = document.pointer_mut(pointer)?;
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

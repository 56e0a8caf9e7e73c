//! Reads YAML into JSON values as kubectl does, which is YAML 1.1 with some leniency of its own.

use std::borrow::Cow;
use std::cell::RefCell;
use std::fmt;

use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};
use serde_saphyr::Location;
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::options::{DuplicateKeyPolicy, MergeKeyPolicy};

use super::{MAX_MANIFEST_BYTES, yaml_error, yaml_options};
use crate::budget::Budget;

// Aliases are bounded by what they expand to, however many there are. The parser counts as it expands.
const MAX_VALUES: usize = 250_000;
const MAX_SCALAR_BYTES: usize = 2 * MAX_MANIFEST_BYTES;
const MAX_DEPTH: usize = 64;

/// Each mend costs another pass over the text.
const MAX_MENDS: usize = 8;
const MERGE_KEY: &str = "<<";
const STEPS_PER_VALUE: usize = 20;

thread_local! {
    /// The budget of the parse that this thread is in. The parser has no way to hand it to [`Document`].
    static PARSE_BUDGET: RefCell<Budget> = RefCell::default();
}

/// Returns the documents of the text, or what is wrong with it and on which line.
pub fn documents(text: &str, budget: &Budget) -> Result<Vec<Value>, String> {
    // A text without aliases is as small as it is short, but any other must have room for all that it may expand to.
    let may_have_aliases = text.contains('&') && text.contains('*');
    let possible_bytes = if may_have_aliases { MAX_VALUES * size_of::<Value>() + MAX_SCALAR_BYTES } else { text.len() };

    let mut options = yaml_options();
    // `Document` settles repeated keys and merge keys itself.
    options.duplicate_keys = DuplicateKeyPolicy::PassThrough;
    options.merge_keys = MergeKeyPolicy::AsOrdinary;
    options.budget = serde_saphyr::budget! {
        max_nodes: MAX_VALUES,
        max_total_scalar_bytes: MAX_SCALAR_BYTES,
        max_depth: MAX_DEPTH,
        max_documents: usize::MAX,
        max_aliases: usize::MAX,
        max_anchors: usize::MAX,
        enforce_alias_anchor_ratio: false,
    };

    // Two kinds of scalar that kubectl takes stop the parser. Each is rare, and is mended once it has been met.
    let mut text = Cow::Borrowed(text);
    let mut mends = 0;
    loop {
        budget.check_bytes(possible_bytes).map_err(|exhausted| exhausted.to_string())?;
        PARSE_BUDGET.set(budget.share(1));
        let parsed = serde_saphyr::from_multiple_with_options(&text, options.clone());
        budget.settle(&PARSE_BUDGET.take()).map_err(|exhausted| exhausted.to_string())?;
        let error = match parsed {
            Ok(documents) => return Ok(documents.into_iter().map(|Document(value)| value).collect()),
            Err(error) => error,
        };
        match error.original_error() {
            _ if mends == MAX_MENDS => return Err(describe(&error)),
            // JSON has no form but base64 for bytes that are no text, so they stay as they were written.
            serde_saphyr::Error::BinaryNotUtf8 { .. } => options.ignore_binary_tag_for_string = true,
            serde_saphyr::Error::NonFiniteFloat { value, location } => {
                text = with_number_quoted(&text, value, location).ok_or_else(|| describe(&error))?.into();
            }
            _ => return Err(describe(&error)),
        }
        mends += 1;
    }
}

/// A short hash such as `12e3456` looks like a number that is too large for a float, and kubectl takes it as a string.
/// Returns `None` for `.inf` and `.nan`, which kubectl refuses.
fn with_number_quoted(text: &str, number: &str, location: &Location) -> Option<String> {
    if !number.contains(['e', 'E']) {
        return None;
    }
    let (before, rest) = text.split_at_checked(usize::try_from(location.span().byte_offset()?).ok()?)?;
    let after = rest.strip_prefix(number)?;
    Some(format!("{before}'{number}'{after}"))
}

fn describe(error: &serde_saphyr::Error) -> String {
    let limit = match error.budget_breach() {
        Some(BudgetBreach::Nodes { .. }) => format!("{MAX_VALUES} values"),
        Some(BudgetBreach::ScalarBytes { .. }) => format!("{} MiB", MAX_SCALAR_BYTES >> 20),
        Some(BudgetBreach::Depth { .. }) => format!("{MAX_DEPTH} levels"),
        _ => return format!("not valid YAML: {}", yaml_error(error)),
    };
    let line = error.location().map(|location| format!(", at line {}", location.line())).unwrap_or_default();
    format!("with its aliases expanded, the YAML is over the limit of {limit}{line}")
}

/// A JSON value whose maps are read in kubectl's way: every entry overwrites an earlier one of its key. That holds for
/// the entries that a merge key brings in too, although YAML says that those never overwrite.
struct Document(Value);

impl<'de> Deserialize<'de> for Document {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        PARSE_BUDGET.with_borrow(|budget| budget.spend(STEPS_PER_VALUE)).map_err(D::Error::custom)?;
        deserializer.deserialize_any(ValueVisitor).map(Self)
    }
}

struct ValueVisitor;

impl<'de> Visitor<'de> for ValueVisitor {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Value, E> {
        Ok(flag.into())
    }

    fn visit_i64<E>(self, number: i64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_u64<E>(self, number: u64) -> Result<Value, E> {
        Ok(number.into())
    }

    /// A whole number of more than 64 bits becomes a float.
    fn visit_i128<E>(self, number: i128) -> Result<Value, E> {
        Ok((number as f64).into())
    }

    fn visit_u128<E>(self, number: u128) -> Result<Value, E> {
        Ok((number as f64).into())
    }

    fn visit_f64<E>(self, number: f64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(Document(item)) = list.next_element()? {
            items.push(item);
        }
        Ok(Value::Array(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        let mut entries = Map::new();
        while let Some((key, Document(value))) = map.next_entry::<String, _>()? {
            if key == MERGE_KEY {
                merge(&mut entries, value)?;
            } else {
                entries.insert(key, value);
            }
        }
        Ok(Value::Object(entries))
    }
}

/// Adds the entries of a map, or of a list of maps. In a list, the earlier map wins.
fn merge<E: Error>(entries: &mut Map<String, Value>, merged: Value) -> Result<(), E> {
    let sources = match merged {
        Value::Array(sources) => sources,
        source => vec![source],
    };
    for source in sources.into_iter().rev() {
        let Value::Object(source) = source else {
            return Err(E::custom("the merge key << takes a map, or a list of maps"));
        };
        entries.extend(source);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::budget::{Exhausted, MAX_BYTES};

    #[test]
    fn parsing_stops_where_the_budget_runs_out() {
        let broken_at_the_end = "- item\n".repeat(1000) + "- [";
        let budget = Budget::of(100 * STEPS_PER_VALUE as u64, MAX_BYTES);
        assert_eq!(documents(&broken_at_the_end, &budget), Err(Exhausted::Steps.to_string()));
        assert!(documents(&broken_at_the_end, &Budget::default()).unwrap_err().contains("not valid YAML"));
    }
}

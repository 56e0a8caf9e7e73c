//! Small helpers for messages: quoting users' text, finding misspellings, and printing amounts.

use std::fmt;

use crate::model::names;

/// The length at which a quotation is cut off.
const MAX_QUOTED_BYTES: usize = 300;
/// Comparing two names costs the product of their lengths, so only their beginnings are compared.
const MAX_COMPARED_CHARACTERS: usize = 128;
const BINARY_SUFFIXES: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

/// Whether the character could make a terminal or a log show something other than the text: control characters, and
/// those that reorder the text around them.
pub fn can_mislead(character: char) -> bool {
    let is_direction_mark = matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}');
    let is_direction_override = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let is_line_separator = matches!(character, '\u{2028}' | '\u{2029}');
    character.is_control() || is_direction_mark || is_direction_override || is_line_separator
}

/// Escapes the misleading characters that a JSON writer leaves raw. The text still stands for the same value, since
/// they can occur only inside its strings.
pub fn escape_json(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for character in json.chars() {
        // A raw line break is the writer's own layout.
        if can_mislead(character) && character != '\n' {
            escaped += &format!("\\u{:04x}", u32::from(character));
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// Shortens and escapes a user's text for use in a message, since it can be of any length and hold any character.
#[cold]
pub fn quote_safely(text: impl fmt::Display) -> String {
    let mut quoted = String::new();
    for character in text.to_string().chars() {
        if quoted.len() >= MAX_QUOTED_BYTES {
            return quoted + "...";
        }
        if can_mislead(character) {
            quoted.extend(character.escape_default());
        } else {
            quoted.push(character);
        }
    }
    quoted
}

/// A count with its noun, as in `1 pod` and `2 pods`.
pub fn plural(count: impl Into<u64>, noun: &str) -> String {
    match count.into() {
        1 => format!("1 {noun}"),
        count => format!("{count} {noun}s"),
    }
}

/// How alike two names are, from 0 for not at all to 1 for the same. Case, `-` and `_` make no difference.
pub fn likeness(one: &str, other: &str) -> f64 {
    strsim::normalized_damerau_levenshtein(&normalized(one), &normalized(other))
}

fn normalized(name: &str) -> String {
    let without_separators = name.chars().filter(|character| !matches!(character, '-' | '_'));
    without_separators.take(MAX_COMPARED_CHARACTERS).collect::<String>().to_lowercase()
}

/// Prints an amount in the scheduler's units for people to read: exact for counts and CPU, rounded for bytes.
pub fn readable(resource: &str, amount: i64) -> String {
    if resource == names::CPU {
        return decimal(amount as f64 / 1000.0, 3);
    }

    let power_of_1024 = amount.unsigned_abs().max(1).ilog2() / 10;
    if !names::is_bytes(resource) || power_of_1024 == 0 {
        return amount.to_string();
    }
    let scaled = amount as f64 / 1024f64.powi(power_of_1024 as i32);
    decimal(scaled, 2) + BINARY_SUFFIXES[power_of_1024 as usize - 1]
}

/// Rounds to so many decimal places, and leaves off trailing zeros.
fn decimal(number: f64, places: usize) -> String {
    format!("{number:.places$}").trim_end_matches('0').trim_end_matches('.').to_owned()
}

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
    character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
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

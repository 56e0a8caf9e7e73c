//! Small helpers for messages: quoting users' text, finding misspellings, and printing amounts.

use std::fmt;

use crate::model::names;

const MAX_TEXT: usize = 300;

/// Control characters, and those that reorder the text around them.
pub fn can_mislead(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Messages quote the input, which can be of any length and hold any character.
#[cold]
pub fn quote_safely(text: impl fmt::Display) -> String {
    let mut shown = String::new();
    for c in text.to_string().chars() {
        if shown.len() >= MAX_TEXT {
            return shown + "...";
        }
        if can_mislead(c) { shown.extend(c.escape_default()) } else { shown.push(c) }
    }
    shown
}

/// From 0 to 1, ignoring case and word separators.
pub fn likeness(a: &str, b: &str) -> f64 {
    let fold = |text: &str| -> String { text.chars().filter(|c| !"-_".contains(*c)).take(128).collect() };
    strsim::normalized_damerau_levenshtein(&fold(a).to_lowercase(), &fold(b).to_lowercase())
}

/// An amount for people to read: exact for counts and CPU, rounded for bytes.
pub fn readable(resource: &str, amount: i64) -> String {
    let is_bytes = names::is_bytes(resource);
    let (scale, suffix) = match amount.unsigned_abs().max(1).ilog2() / 10 {
        _ if resource == names::CPU => (1000.0, ""),
        power @ 1.. if is_bytes => {
            (1024f64.powi(power as i32), ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"][power as usize - 1])
        }
        _ => return amount.to_string(),
    };
    let digits = format!("{:.*}", if is_bytes { 2 } else { 3 }, amount as f64 / scale);
    format!("{}{suffix}", digits.trim_end_matches('0').trim_end_matches('.'))
}

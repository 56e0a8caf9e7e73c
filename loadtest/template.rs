//! JSON that is serialised once and then stamped out with a serial number, at the cost of a copy.

use serde_json::Value;

/// The character that stands for the serial number in a template's strings.
pub const SERIAL: char = '@';

/// A text, kept as the pieces between its [`SERIAL`] characters.
pub struct Template(Vec<String>);

impl Template {
    pub fn new(text: &str) -> Self {
        Self(text.split(SERIAL).map(String::from).collect())
    }

    pub fn of(object: &Value) -> Self {
        Self::new(&object.to_string())
    }

    /// Returns the text with this serial number. It always takes nine digits, so that it can end a quantity without
    /// changing the quantity's magnitude.
    pub fn fill(&self, serial: usize) -> String {
        self.0.join(&format!("{serial:09}"))
    }
}

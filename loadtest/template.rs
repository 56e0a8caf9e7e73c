//! JSON that is serialised once and then stamped out with a serial number, at the cost of a copy.

use serde_json::Value;

/// Stands for the serial number in a template's strings.
pub const SERIAL: char = '@';

pub struct Template(Vec<String>);

impl Template {
    pub fn new(text: &str) -> Self {
        Self(text.split(SERIAL).map(String::from).collect())
    }

    pub fn of(object: &Value) -> Self {
        Self::new(&object.to_string())
    }

    /// The number takes nine digits, so that it can end a quantity without changing its magnitude.
    pub fn fill(&self, serial: usize) -> String {
        self.0.join(&format!("{serial:09}"))
    }
}

//! The table that ends a run: each measured figure, its target, and whether it met that target.

use std::fmt;
use std::io::Write;

use tabwriter::TabWriter;

#[derive(Default)]
pub struct Report(Vec<Figure>);

struct Figure {
    name: String,
    value: f64,
    target: String,
    is_met: bool,
}

impl Report {
    pub fn at_most(&mut self, limit: f64, name: impl Into<String>, value: f64) {
        self.add(name.into(), value, format!("at most {limit}"), value <= limit);
    }

    pub fn at_least(&mut self, limit: f64, name: impl Into<String>, value: f64) {
        self.add(name.into(), value, format!("at least {limit}"), value >= limit);
    }

    /// Adds a count whose target is zero.
    pub fn none(&mut self, name: impl Into<String>, count: u64) {
        self.add(name.into(), count as f64, "none".into(), count == 0);
    }

    /// Adds a row. A value that is not finite, such as a ratio to zero, meets no target.
    fn add(&mut self, name: String, value: f64, target: String, is_within: bool) {
        self.0.push(Figure { name, value, target, is_met: is_within && value.is_finite() });
    }

    pub fn has_miss(&self) -> bool {
        self.0.iter().any(|figure| !figure.is_met)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut table = TabWriter::new(Vec::new());
        for Figure { name, value, target, is_met } in &self.0 {
            let decimals = if value.fract() == 0.0 || *value >= 100.0 { 0 } else { 2 };
            let verdict = if *is_met { "met" } else { "MISSED" };
            writeln!(table, "{name}\t{value:.decimals$}\t{target}\t{verdict}").map_err(|_| fmt::Error)?;
        }

        let aligned = table.into_inner().map_err(|_| fmt::Error)?;
        f.write_str(&String::from_utf8_lossy(&aligned))
    }
}

//! The error for input that is wrong in itself, and the field paths by which it says where.

use std::fmt;

use bumpalo::Bump;
use itertools::Itertools;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::Tree;
use crate::budget::Exhausted;
use crate::words::quote_safely;

/// The most violations that are kept: more than anyone fixes in one go, and few enough for gRPC's trailers.
const MAX_VIOLATIONS: usize = 8;

/// What is wrong with some input, as the API server would list it. The default lists nothing, for checks to add to.
#[derive(Debug, Default, thiserror::Error)]
#[error("{}", .0.iter().format("; "))]
pub struct Invalid(Vec<Violation>);

/// One thing that is wrong.
#[derive(Debug)]
pub struct Violation {
    /// The path of the field, which is empty if the fault is with the input as a whole.
    pub field: String,
    pub message: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.field.is_empty() { f.write_str(&self.message) } else { write!(f, "{}: {}", self.field, self.message) }
    }
}

impl Invalid {
    #[cold]
    pub fn new(field: impl fmt::Display, message: impl fmt::Display) -> Self {
        let mut invalid = Self::default();
        invalid.add(field, message);
        invalid
    }

    #[cold]
    pub fn add(&mut self, field: impl fmt::Display, message: impl fmt::Display) {
        if self.0.len() < MAX_VIOLATIONS {
            self.0.push(Violation { field: quote_safely(field), message: quote_safely(message) });
        }
    }

    /// Adds a violation unless `is_valid`.
    #[inline]
    pub fn require(&mut self, is_valid: bool, field: Path<'_>, message: impl fmt::Display) {
        if !is_valid {
            self.add(field, message);
        }
    }

    /// Appends a remark to each message.
    pub fn followed_by(mut self, remark: &str) -> Self {
        for violation in &mut self.0 {
            violation.message += remark;
        }
        self
    }

    pub fn violations(&self) -> &[Violation] {
        &self.0
    }

    /// Returns `Ok` if nothing was found wrong.
    pub fn into_result(self) -> Result<(), Self> {
        if self.0.is_empty() { Ok(()) } else { Err(self) }
    }
}

/// A reader whose budget runs out stops as it would on bad input. The budget stays exhausted, so whoever owns it can
/// tell the two apart.
impl From<Exhausted> for Invalid {
    fn from(exhausted: Exhausted) -> Self {
        Self::new("", exhausted)
    }
}

/// Reads a `T` from the value at `path`. An error names the very field that is wrong.
pub fn from_tree<T: DeserializeOwned>(value: &Tree<'_>, path: Path<'_>) -> Result<T, Invalid> {
    if let Ok(read) = T::deserialize(value) {
        return Ok(read);
    }
    // Tracking the path would slow every good read, so only a bad value is read a second time, with tracking.
    serde_path_to_error::deserialize(value).map_err(|error| {
        let inner_path = error.path().to_string();
        let path = if inner_path == "." { path } else { path.field(&inner_path) };
        Invalid::new(path, for_users(&error.inner().to_string()))
    })
}

/// Does what [`from_tree`] does, for a JSON value.
pub fn from_value<T: DeserializeOwned>(value: &Value, path: Path<'_>) -> Result<T, Invalid> {
    from_tree(&Tree::of_value(value, &Bump::new()), path)
}

/// Rewords one of serde's messages for someone who writes YAML rather than Rust.
fn for_users(message: &str) -> String {
    let hint = if message.ends_with("expected a string") { ": put it in quotes" } else { "" };
    // The empty name in a list of an enum's values is that of the variant that stands for a missing field.
    message.replace("unknown variant", "unsupported value").replace("``, ", "") + hint
}

/// A field's path, which costs nothing until it is printed.
#[derive(Clone, Copy)]
pub enum Path<'a> {
    /// The start of a path: a JSON pointer into the document, such as `/spec/template`.
    Pointer(&'a str),
    /// Printed as `parent.name`.
    Field(&'a Path<'a>, &'a str),
    /// An item of a list, printed as `parent[0]`.
    Index(&'a Path<'a>, usize),
    /// An entry of a map, printed as `parent[key]`.
    Entry(&'a Path<'a>, &'a str),
}

impl<'a> Path<'a> {
    pub const ROOT: Path<'static> = Path::Pointer("");

    pub fn field(&'a self, name: &'a str) -> Self {
        Self::Field(self, name)
    }

    pub fn index(&'a self, index: usize) -> Self {
        Self::Index(self, index)
    }

    pub fn entry(&'a self, key: &'a str) -> Self {
        Self::Entry(self, key)
    }

    /// The items of the list at this path, each with its own path.
    pub fn each<'t, T>(&'a self, items: &'t [T]) -> impl Iterator<Item = (Self, &'t T)> {
        items.iter().enumerate().map(|(index, item)| (self.index(index), item))
    }
}

impl fmt::Display for Path<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Pointer(pointer) => {
                for (depth, step) in pointer.split('/').skip(1).enumerate() {
                    match step.parse::<usize>() {
                        Ok(index) => write!(f, "[{index}]")?,
                        Err(_) if depth == 0 => f.write_str(step)?,
                        Err(_) => write!(f, ".{step}")?,
                    }
                }
                Ok(())
            }
            Self::Field(Self::Pointer(""), name) => f.write_str(name),
            Self::Field(parent, name) => write!(f, "{parent}.{name}"),
            Self::Index(parent, index) => write!(f, "{parent}[{index}]"),
            Self::Entry(parent, key) => write!(f, "{parent}[{key}]"),
        }
    }
}

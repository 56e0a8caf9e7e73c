//! Refusals, each with the path of its field.

use std::fmt;

use bumpalo::Bump;
use itertools::Itertools;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::Tree;
use crate::words::quote_safely;

/// More than anyone fixes in one go, and few enough for gRPC's trailers.
const MAX_VIOLATIONS: usize = 8;

/// Input that the API server would refuse.
#[derive(Debug, Default, thiserror::Error)]
#[error("{}", .0.iter().format("; "))]
pub struct Invalid(Vec<Violation>);

#[derive(Debug)]
pub struct Violation {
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

    #[inline]
    pub fn require(&mut self, holds: bool, field: Path<'_>, message: impl fmt::Display) {
        if !holds {
            self.add(field, message);
        }
    }

    pub fn followed_by(mut self, remark: &str) -> Self {
        self.0.iter_mut().for_each(|violation| violation.message += remark);
        self
    }

    pub fn violations(&self) -> &[Violation] {
        &self.0
    }

    pub fn into_result(self) -> Result<(), Self> {
        if self.0.is_empty() { Ok(()) } else { Err(self) }
    }
}

/// Reads a `T`, and on failure reads again to learn the path: tracking it would slow every good read.
pub fn from_tree<T: DeserializeOwned>(value: &Tree<'_>, at: Path<'_>) -> Result<T, Invalid> {
    T::deserialize(value).or_else(|_| serde_path_to_error::deserialize(value)).map_err(|error| {
        let inner = error.path().to_string();
        let message = error.inner().to_string();
        let hint = if message.ends_with("expected a string") { ": put it in quotes" } else { "" };
        let message = message.replace("unknown variant", "unsupported value").replace("``, ", "");
        Invalid::new(if inner == "." { at } else { at.field(&inner) }, message + hint)
    })
}

pub fn from_value<T: DeserializeOwned>(value: &Value, at: Path<'_>) -> Result<T, Invalid> {
    from_tree(&Tree::of_value(value, &Bump::new()), at)
}

/// A field's path, which costs nothing until it is printed.
#[derive(Clone, Copy)]
pub enum Path<'a> {
    /// A JSON pointer into the document.
    Pointer(&'a str),
    Field(&'a Path<'a>, &'a str),
    Index(&'a Path<'a>, usize),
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

    pub fn each<'t, T>(&'a self, items: &'t [T]) -> impl Iterator<Item = (Self, &'t T)> {
        items.iter().enumerate().map(|(index, item)| (self.index(index), item))
    }
}

impl fmt::Display for Path<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Pointer(pointer) => {
                pointer.split('/').skip(1).enumerate().try_for_each(|(depth, step)| match step.parse::<usize>() {
                    Ok(index) => write!(f, "[{index}]"),
                    Err(_) => write!(f, "{}{step}", if depth == 0 { "" } else { "." }),
                })
            }
            Self::Field(Self::Pointer(""), name) => f.write_str(name),
            Self::Field(parent, name) => write!(f, "{parent}.{name}"),
            Self::Index(parent, index) => write!(f, "{parent}[{index}]"),
            Self::Entry(parent, key) => write!(f, "{parent}[{key}]"),
        }
    }
}

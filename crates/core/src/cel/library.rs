//! The functions that a selector can call: CEL's own, and the libraries that Kubernetes adds. Each has a file.
//!
//! Kubernetes' authorization library is left out, since a selector has no `authorizer` to call it on.

mod conversions;
pub mod lists;
pub mod named_format;
pub mod network;
mod operators;
mod optionals;
pub mod quantity;
pub mod regex;
mod sets;
mod string_format;
mod strings;
pub mod time;
pub mod url;
pub mod version;

pub use self::operators::IN_LITERALS;
use super::value::Value;
use super::{Failure, Meter, Result};

static LIBRARIES: [Library; 14] = [
    operators::LIBRARY,
    conversions::LIBRARY,
    optionals::LIBRARY,
    strings::LIBRARY,
    string_format::LIBRARY,
    regex::LIBRARY,
    lists::LIBRARY,
    sets::LIBRARY,
    time::LIBRARY,
    quantity::LIBRARY,
    version::LIBRARY,
    url::LIBRARY,
    network::LIBRARY,
    named_format::LIBRARY,
];

/// A group of functions. Several libraries may have a function of one name, for different types.
pub struct Library {
    /// The functions that are called as `name(args)`.
    globals: &'static [&'static str],
    /// The functions that are called as `receiver.name(args)`.
    methods: &'static [&'static str],
    /// Runs the function with this name, or gives [`Failure::NoOverload`]. Going once through the arguments is already
    /// paid for, so a function pays only for any further work.
    call: fn(&str, &[Value], &mut Meter<'_>) -> Result<Value>,
}

#[derive(Clone, Copy)]
pub enum CallStyle {
    Global,
    Method,
}

/// A function's name, and the libraries that have it.
pub struct Function {
    pub name: &'static str,
    libraries: Vec<&'static Library>,
}

impl Function {
    pub fn find(style: CallStyle, name: &str) -> Option<Self> {
        let mut found = None;
        for library in &LIBRARIES {
            let names = match style {
                CallStyle::Global => library.globals,
                CallStyle::Method => library.methods,
            };
            if let Some(name) = names.iter().find(|known| **known == name) {
                found.get_or_insert(Self { name, libraries: Vec::new() }).libraries.push(library);
            }
        }
        found
    }

    pub fn call(&self, args: &[Value], meter: &mut Meter<'_>) -> Result<Value> {
        for arg in args {
            arg.ensure_known()?;
            meter.spend_on(arg)?;
        }
        for library in &self.libraries {
            match (library.call)(self.name, args, meter) {
                Err(Failure::NoOverload) => {}
                result => return result,
            }
        }
        Err(Failure::NoOverload)
    }
}

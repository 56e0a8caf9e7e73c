//! Kubernetes' quantity library.
//!
//! Some results depend on how Kubernetes stores a quantity, and not only on its amount: `1000m` and `1.5Gi` are not
//! integers to it. So the stored form is followed here too.

use std::rc::Rc;

use super::Library;
use crate::cel::value::Value;
use crate::cel::{Failure, Meter, Result};
use crate::model::Quantity;

pub const LIBRARY: Library = Library {
    globals: &["quantity", "isQuantity", "sign"],
    methods: &[
        "isInteger",
        "asInteger",
        "asApproximateFloat",
        "add",
        "sub",
        "compareTo",
        "isGreaterThan",
        "isLessThan",
    ],
    call,
};

/// [`Quantity`] saturates a little above this.
const MAX_EXACT: f64 = 1e28;
/// The finest power of ten.
const NANO: i32 = -9;

pub struct CelQuantity {
    amount: Quantity,
    /// The power of ten, if Kubernetes stores the amount as a 64-bit multiple of one and not as a big decimal.
    scale: Option<i32>,
    /// Whether `add` or `sub` made it.
    is_computed: bool,
}

impl CelQuantity {
    /// Kubernetes' `==` fails if a computed quantity is on its right.
    pub fn equals(&self, other: &Self) -> Result<bool> {
        if other.is_computed { Err(Failure::NoOverload) } else { Ok(self.amount == other.amount) }
    }

    fn as_integer(&self) -> Option<i64> {
        let units = self.amount.units();
        let is_integer = self.scale.is_some_and(|scale| scale >= 0) && Quantity::from_units(units) == self.amount;
        is_integer.then_some(units)
    }

    /// Kubernetes multiplies the stored digits by a power of ten, and so gets 0.30000000000000004 for 0.3.
    fn as_approximate_float(&self) -> f64 {
        match self.scale {
            Some(scale) if scale < 0 => {
                let divisor = 10f64.powi(-scale);
                (self.amount.as_f64() * divisor).round() * (1.0 / divisor)
            }
            _ => self.amount.as_f64(),
        }
    }

    fn into_value(self) -> Result<Value> {
        if self.amount.as_f64().abs() > MAX_EXACT {
            return Err(Failure::unsupported(format_args!("it uses a quantity above the limit of {MAX_EXACT:e}")));
        }
        Ok(Value::Quantity(Rc::new(self)))
    }
}

fn call(name: &str, args: &[Value], _: &mut Meter<'_>) -> Result<Value> {
    let (this, rest) = match (name, args) {
        ("quantity", [Value::String(text)]) => return parse(text),
        ("isQuantity", [Value::String(text)]) => return Ok(Value::Bool(text.parse::<Quantity>().is_ok())),
        (_, [Value::Quantity(this), rest @ ..]) => (this, rest),
        _ => return Err(Failure::NoOverload),
    };

    Ok(match (name, rest) {
        ("sign", []) => Value::Int(this.amount.cmp(&Quantity::ZERO) as i64),
        ("isInteger", []) => Value::Bool(this.as_integer().is_some()),
        ("asInteger", []) => {
            Value::Int(this.as_integer().ok_or_else(|| Failure::error("cannot convert value to integer"))?)
        }
        ("asApproximateFloat", []) => Value::Double(this.as_approximate_float()),

        ("compareTo", [Value::Quantity(other)]) => Value::Int(this.amount.cmp(&other.amount) as i64),
        ("isGreaterThan", [Value::Quantity(other)]) => Value::Bool(this.amount > other.amount),
        ("isLessThan", [Value::Quantity(other)]) => Value::Bool(this.amount < other.amount),

        ("add", [Value::Quantity(other)]) => add(this, other.amount, other.scale)?,
        ("sub", [Value::Quantity(other)]) => add(this, Quantity::ZERO - other.amount, other.scale)?,
        ("add", &[Value::Int(units)]) => add(this, Quantity::from_units(units), Some(0))?,
        ("sub", &[Value::Int(units)]) => add(this, Quantity::ZERO - Quantity::from_units(units), Some(0))?,
        _ => return Err(Failure::NoOverload),
    })
}

fn add(this: &CelQuantity, amount: Quantity, scale: Option<i32>) -> Result<Value> {
    // A sum has the finer scale, but a zero has no say in it.
    let scale = match this.scale.zip(scale) {
        Some((own, _)) if amount == Quantity::ZERO => Some(own),
        Some((_, other)) if this.amount == Quantity::ZERO => Some(other),
        Some((own, other)) => Some(own.min(other)),
        None => None,
    };
    CelQuantity { amount: this.amount + amount, scale, is_computed: true }.into_value()
}

pub fn parse(text: &str) -> Result<Value> {
    let amount = text.parse().map_err(Failure::error)?;
    CelQuantity { amount, scale: stored_scale(text), is_computed: false }.into_value()
}

/// Kubernetes' parser keeps a valid quantity in 64 bits only if its count of digits shows that it fits.
fn stored_scale(text: &str) -> Option<i32> {
    let unsigned = text.trim_start_matches(['+', '-']).trim_start_matches('0');
    let suffix = unsigned.trim_start_matches(|character: char| character.is_ascii_digit() || character == '.');
    let number = &unsigned[..unsigned.len() - suffix.len()];
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let whole_digits = whole.len().max(1);

    if let Some(prefix) = suffix.strip_suffix('i') {
        let suffix_digits = 3 * ("KMGTPE".find(prefix)? + 1);
        return (fraction.is_empty() && whole_digits + suffix_digits < 15).then_some(0);
    }

    let exponent = match ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"].iter().position(|known| *known == suffix) {
        Some(index) => NANO + 3 * index as i32,
        None => suffix.get(1..)?.parse().ok()?,
    };
    let scale = exponent.checked_sub(fraction.len() as i32)?;
    (whole_digits + fraction.len() <= 18 && scale >= NANO).then_some(scale)
}

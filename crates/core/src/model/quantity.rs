//! Exact Kubernetes quantities. The crates on offer pass through `f64`, which loses bytes.

use std::{fmt, ops, str::FromStr};

use serde::de::{self, Deserialize, Deserializer, Visitor};
use serde::{Serialize, Serializer};

use super::names;

const UNIT: i128 = 1_000_000_000;
const MILLI: i128 = 1_000_000;
const BINARY_SUFFIXES: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const DECIMAL_SUFFIXES: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
/// Far more digits than can matter, and few enough to keep parsing cheap.
const MAX_LENGTH: usize = 128;

/// A number of billionths, Kubernetes' finest step. Arithmetic saturates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Quantity(i128);

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0:?} is not a quantity: write a number and perhaps a suffix, such as 2, 1.5, 500m, 16Gi or 16G")]
pub struct NotAQuantity(String);

impl Quantity {
    pub const ZERO: Self = Self(0);

    pub const fn from_units(units: i64) -> Self {
        Self(units as i128 * UNIT)
    }

    pub const fn from_millis(millis: i64) -> Self {
        Self(millis as i128 * MILLI)
    }

    /// The inverse of [`Self::amount`].
    pub fn from_amount(resource: &str, amount: i64) -> Self {
        if resource == names::CPU { Self::from_millis(amount) } else { Self::from_units(amount) }
    }

    /// What the scheduler counts: millicores of CPU, whole units of anything else, rounded up.
    pub fn amount(self, resource: &str) -> i64 {
        self.steps(if resource == names::CPU { MILLI } else { UNIT })
    }

    pub fn units(self) -> i64 {
        self.steps(UNIT)
    }

    fn steps(self, step: i128) -> i64 {
        self.steps_away_from_zero(step).clamp(i64::MIN.into(), i64::MAX.into()) as i64
    }

    fn steps_away_from_zero(self, step: i128) -> i128 {
        self.0 / step + (self.0 % step).signum()
    }

    pub fn rounded_up_to_millis(self) -> Self {
        Self(self.steps_away_from_zero(MILLI).saturating_mul(MILLI))
    }

    pub fn is_whole(self) -> bool {
        self.0 % UNIT == 0
    }

    pub fn as_f64(self) -> f64 {
        self.0 as f64 / UNIT as f64
    }
}

impl ops::Add for Quantity {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl ops::Sub for Quantity {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

/// The suffix as a power of two and a power of ten.
fn scale(suffix: &str) -> Option<(u32, i64)> {
    if let Some(at) = DECIMAL_SUFFIXES.iter().position(|known| *known == suffix) {
        return Some((0, at as i64 * 3 - 9));
    }
    if let Some(at) = BINARY_SUFFIXES.iter().position(|known| *known == suffix) {
        return Some((at as u32 * 10 + 10, 0));
    }
    Some((0, suffix.strip_prefix(['e', 'E'])?.parse::<i32>().ok()?.into()))
}

/// `digits * factor * 10^exponent`, rounded up.
fn magnitude(digits: &[u8], factor: i128, exponent: i64) -> i128 {
    let dropped = usize::try_from(-exponent).unwrap_or(0);
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(dropped));
    let value = |digit: &u8| i128::from(digit - b'0');
    let whole = whole.iter().fold(0i128, |sum, digit| sum.saturating_mul(10).saturating_add(value(digit)));
    // Long multiplication from the last digit. Rounding up at every step equals rounding up once at the end.
    let leading_zeros = std::iter::repeat_n(0, (dropped - fraction.len()).min(20));
    let fraction = fraction.iter().rev().map(value).chain(leading_zeros);
    let carry = fraction.fold(0, |carry, digit| (digit * factor + carry + 9) / 10);
    let shift = 10i128.saturating_pow(exponent.clamp(0, 40) as u32);
    whole.saturating_mul(factor).saturating_add(carry).saturating_mul(shift)
}

impl FromStr for Quantity {
    type Err = NotAQuantity;

    fn from_str(text: &str) -> Result<Self, NotAQuantity> {
        let refuse = || NotAQuantity(text.chars().take(MAX_LENGTH).collect());
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let (number, suffix) =
            unsigned.split_at(unsigned.bytes().take_while(|b| matches!(b, b'0'..=b'9' | b'.')).count());
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if text.is_empty() || text.len() > MAX_LENGTH || fraction.contains('.') {
            return Err(refuse());
        }
        let (twos, tens) = scale(suffix).ok_or_else(refuse)?;
        let digits: smallvec::SmallVec<[u8; 32]> = whole.bytes().chain(fraction.bytes()).collect();
        let mut nanos = magnitude(&digits, 1 << twos, tens + 9 - fraction.len() as i64);
        if twos > 0 {
            // Kubernetes caps only the binary forms.
            nanos = nanos.min(Self::from_units(i64::MAX).0);
        }
        Ok(Self(if text.starts_with('-') { -nanos } else { nanos }))
    }
}

/// The shortest exact form that people use: `1536Mi`, `192G`, `2000`, `1500m`.
impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut number, mut decimal) = (self.0, 0);
        while decimal < 3 && number % 1000 == 0 {
            (number, decimal) = (number / 1000, decimal + 1);
        }
        let mut suffix = DECIMAL_SUFFIXES[decimal];
        if suffix.is_empty() && (1 << 16..=i64::MAX.into()).contains(&number) {
            let twos = (number.trailing_zeros() / 10).min(6);
            let tens = (2..=6).rev().find(|&power| number % 1000i128.pow(power) == 0);
            match tens {
                Some(tens) if tens > twos => {
                    (number, suffix) = (number / 1000i128.pow(tens), DECIMAL_SUFFIXES[3 + tens as usize]);
                }
                _ if twos > 0 => (number, suffix) = (number >> (10 * twos), BINARY_SUFFIXES[twos as usize - 1]),
                _ => {}
            }
        }
        write!(f, "{number}{suffix}")
    }
}

impl Serialize for Quantity {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(QuantityVisitor)
    }
}

struct QuantityVisitor;

impl Visitor<'_> for QuantityVisitor {
    type Value = Quantity;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a quantity such as 2, 500m or 16Gi")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Quantity, E> {
        text.trim().parse().map_err(E::custom)
    }

    fn visit_i64<E>(self, units: i64) -> Result<Quantity, E> {
        Ok(Quantity::from_units(units))
    }

    fn visit_u64<E>(self, units: u64) -> Result<Quantity, E> {
        Ok(Quantity(i128::from(units) * UNIT))
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<Quantity, E> {
        self.visit_str(&format!("{number:e}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Quantity {
        text.parse().unwrap()
    }

    #[test]
    fn parses_exactly_and_rounds_up() {
        for (text, units) in [
            ("1.5Gi", 1_610_612_736),
            ("0.3Ti", 329_853_488_333),
            ("400m", 1),
            ("2e11", 200_000_000_000),
            ("1E3", 1000),
            ("1E", 1_000_000_000_000_000_000),
            ("+.5k", 500),
            ("9007199254740993", 9_007_199_254_740_993),
            ("1e-2000000000", 1),
            ("1e2000000000", i64::MAX),
            ("16Ei", i64::MAX),
            ("0e99", 0),
            ("-1", -1),
        ] {
            assert_eq!(parse(text).units(), units, "{text}");
        }
        assert_eq!(parse("0.0005").amount(names::CPU), 1);
        assert_eq!(parse("0.0000000001Ki"), Quantity(103));
    }

    #[test]
    fn refuses_what_kubernetes_refuses() {
        for text in ["", "16GB", "16gi", "1,5", "1 Gi", "1.2.3", "1K", "1e", "1e1.5", "--1", "١"] {
            assert!(text.parse::<Quantity>().is_err(), "{text}");
        }
    }

    #[test]
    fn prints_the_familiar_form() {
        for text in ["0", "8", "2000", "1500m", "1536Mi", "192G", "64Ki", "47060071478", "-1", "5n"] {
            assert_eq!(parse(text).to_string(), text);
        }
    }

    #[test]
    fn any_value_survives_printing() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let factor = random.choice([1, MILLI, UNIT, UNIT << 20, UNIT * UNIT, UNIT << 50]).unwrap();
            let value = Quantity(i128::from(random.i32(..) >> random.u32(..31)) * factor);
            assert_eq!(parse(&value.to_string()), value);
        }
    }
}

//! Exact Kubernetes quantities. The crates on offer pass through `f64`, which loses bytes.

use std::{fmt, ops, str::FromStr};

use serde::de::{self, Deserialize, Deserializer, Visitor};
use serde::{Serialize, Serializer};

use super::names;

/// One whole unit, in billionths.
const UNIT: i128 = 1_000_000_000;
/// One thousandth of a unit, in billionths.
const MILLI: i128 = 1_000_000;
/// Each is 1,024 times the one before, beginning with 1,024 units.
const BINARY_SUFFIXES: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
/// Each is 1,000 times the one before, beginning with a billionth.
const DECIMAL_SUFFIXES: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
/// The position of the empty suffix among the decimal ones.
const NO_SUFFIX: usize = 3;
/// Whole numbers below this are printed in full, since they are more likely counts than bytes.
const MIN_ABBREVIATED: i128 = 1 << 16;
/// The longest text that is read: far more digits than can matter, and few enough to keep parsing cheap.
const MAX_LENGTH: usize = 128;

/// An amount of a resource, kept as a number of billionths, which is Kubernetes' finest step. Arithmetic saturates.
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

    /// The number of whole units, rounded up.
    pub fn units(self) -> i64 {
        self.steps(UNIT)
    }

    /// The number of thousandths, rounded up.
    pub fn millis(self) -> i64 {
        self.steps(MILLI)
    }

    /// How many whole times `part`, which must be positive, goes into this.
    pub fn holds(self, part: Self) -> usize {
        usize::try_from(self.0.max(0) / part.0).unwrap_or(usize::MAX)
    }

    /// The number of steps of this size, rounded away from zero and capped at what an `i64` holds.
    fn steps(self, step: i128) -> i64 {
        self.steps_away_from_zero(step).clamp(i64::MIN.into(), i64::MAX.into()) as i64
    }

    fn steps_away_from_zero(self, step: i128) -> i128 {
        self.0 / step + (self.0 % step).signum()
    }

    pub fn rounded_up_to_millis(self) -> Self {
        Self(self.steps_away_from_zero(MILLI).saturating_mul(MILLI))
    }

    pub fn times(self, factor: u32) -> Self {
        Self(self.0.saturating_mul(factor.into()))
    }

    /// The quantity as Kubernetes prints it. A parsed quantity does not keep its notation, so bytes are given the one
    /// that suits them best, and everything else the decimal one.
    pub fn canonical(self, is_bytes: bool) -> String {
        let whole = self.0 / UNIT;
        if is_bytes
            && self.is_whole()
            && whole > 0
            && let (number, suffix) = abbreviate(whole)
            && suffix.ends_with('i')
        {
            return format!("{number}{suffix}");
        }
        let mut number = self.0;
        let mut suffix_index = if number == 0 { NO_SUFFIX } else { 0 };
        while number != 0 && number % 1000 == 0 && suffix_index + 1 < DECIMAL_SUFFIXES.len() {
            number /= 1000;
            suffix_index += 1;
        }
        format!("{number}{}", DECIMAL_SUFFIXES[suffix_index])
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

/// What a suffix multiplies a number by: a power of two and a power of ten.
struct Scale {
    power_of_two: u32,
    power_of_ten: i64,
}

impl Scale {
    /// Reads a decimal suffix, a binary suffix, or an exponent such as `e3`.
    fn of_suffix(suffix: &str) -> Option<Self> {
        if let Some(index) = DECIMAL_SUFFIXES.iter().position(|known| *known == suffix) {
            return Some(Self { power_of_two: 0, power_of_ten: (index as i64 - NO_SUFFIX as i64) * 3 });
        }
        if let Some(index) = BINARY_SUFFIXES.iter().position(|known| *known == suffix) {
            return Some(Self { power_of_two: (index as u32 + 1) * 10, power_of_ten: 0 });
        }
        let exponent: i32 = suffix.strip_prefix(['e', 'E'])?.parse().ok()?;
        Some(Self { power_of_two: 0, power_of_ten: exponent.into() })
    }
}

/// Computes `digits * factor * 10^exponent`, rounded up. `digits` is a whole number in ASCII.
fn multiply(digits: &[u8], factor: i128, exponent: i64) -> i128 {
    let value = |digit: &u8| i128::from(digit - b'0');

    // A negative exponent moves the last digits behind the decimal point.
    let decimal_places = usize::try_from(-exponent).unwrap_or(0);
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(decimal_places));
    let whole = whole.iter().fold(0i128, |sum, digit| sum.saturating_mul(10).saturating_add(value(digit)));

    // This is long multiplication from the last digit. Rounding up at every step equals rounding up once at the end.
    // The largest factor has 19 digits, so zeros beyond the twentieth change nothing.
    let leading_zeros = std::iter::repeat_n(0, (decimal_places - fraction.len()).min(20));
    let fraction = fraction.iter().rev().map(value).chain(leading_zeros);
    let carry = fraction.fold(0, |carry, digit| (digit * factor + carry + 9) / 10);

    // 10^40 is already more than an `i128` holds.
    let power_of_ten = 10i128.saturating_pow(exponent.clamp(0, 40) as u32);
    whole.saturating_mul(factor).saturating_add(carry).saturating_mul(power_of_ten)
}

impl FromStr for Quantity {
    type Err = NotAQuantity;

    fn from_str(text: &str) -> Result<Self, NotAQuantity> {
        let refuse = || NotAQuantity(text.chars().take(MAX_LENGTH).collect());

        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let number_length = unsigned.bytes().take_while(|byte| matches!(byte, b'0'..=b'9' | b'.')).count();
        let (number, suffix) = unsigned.split_at(number_length);
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if text.is_empty() || text.len() > MAX_LENGTH || fraction.contains('.') {
            return Err(refuse());
        }
        let scale = Scale::of_suffix(suffix).ok_or_else(refuse)?;

        // The digits are read without their decimal point, and a unit is 10^9 billionths.
        let digits: smallvec::SmallVec<[u8; 32]> = whole.bytes().chain(fraction.bytes()).collect();
        let exponent = scale.power_of_ten + 9 - fraction.len() as i64;
        let mut billionths = multiply(&digits, 1 << scale.power_of_two, exponent);
        if scale.power_of_two > 0 {
            // Kubernetes caps only the binary forms.
            billionths = billionths.min(i128::from(i64::MAX) * UNIT);
        }
        Ok(Self(if text.starts_with('-') { -billionths } else { billionths }))
    }
}

/// Prints the shortest exact form that people use: `1536Mi`, `192G`, `2000`, `1500m`.
impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut number = self.0;
        let mut suffix_index = 0;
        while suffix_index < NO_SUFFIX && number % 1000 == 0 {
            number /= 1000;
            suffix_index += 1;
        }

        let may_abbreviate = suffix_index == NO_SUFFIX && (MIN_ABBREVIATED..=i64::MAX.into()).contains(&number);
        let (number, suffix) =
            if may_abbreviate { abbreviate(number) } else { (number, DECIMAL_SUFFIXES[suffix_index]) };
        write!(f, "{number}{suffix}")
    }
}

/// Divides a whole number by the largest suffix that leaves no remainder, and returns both. A binary suffix wins over
/// the decimal one of its rank, and `k` is never used.
fn abbreviate(number: i128) -> (i128, &'static str) {
    let power_of_1024 = (number.trailing_zeros() / 10).min(6);
    let power_of_1000 = (2..=6).rev().find(|&power| number % 1000i128.pow(power) == 0).unwrap_or(0);
    if power_of_1000 > power_of_1024 {
        (number / 1000i128.pow(power_of_1000), DECIMAL_SUFFIXES[NO_SUFFIX + power_of_1000 as usize])
    } else if power_of_1024 > 0 {
        (number >> (10 * power_of_1024), BINARY_SUFFIXES[power_of_1024 as usize - 1])
    } else {
        (number, "")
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

/// Reads a quantity that is written as a string or as a number.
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

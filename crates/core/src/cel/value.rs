//! CEL's values, and how they are compared.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::rc::Rc;

use super::library::named_format::NamedFormat;
use super::library::network::Cidr;
use super::library::quantity::CelQuantity;
use super::library::time::Time;
use super::library::url::Url;
use super::{Failure, Result};

/// A value. Cloning one never copies its contents.
#[derive(Clone)]
pub enum Value {
    Null,
    Bool(bool),
    Int(i64),
    Uint(u64),
    Double(f64),
    String(Rc<str>),
    Bytes(Rc<[u8]>),
    List(Rc<[Value]>),
    Map(Rc<Map>),
    Optional(Option<Rc<Value>>),
    /// A type, by its name.
    Type(&'static str),
    /// A number of nanoseconds.
    Duration(i64),
    Timestamp(Rc<Time>),
    Quantity(Rc<CelQuantity>),
    Semver(Rc<semver::Version>),
    Url(Rc<Url>),
    Ip(IpAddr),
    Cidr(Cidr),
    Format(&'static NamedFormat),
    /// The list of messages that `validate` gives. Their wording changes between releases, so it cannot be looked into.
    ValidationMessages,
}

/// The names of the types that an expression can refer to.
pub const TYPE_NAMES: [&str; 15] = [
    "null_type",
    "bool",
    "int",
    "uint",
    "double",
    "string",
    "bytes",
    "list",
    "map",
    "optional_type",
    "type",
    "google.protobuf.Duration",
    "google.protobuf.Timestamp",
    "net.IP",
    "net.CIDR",
];

#[derive(Default)]
pub struct Map {
    pub entries: BTreeMap<Key, Value>,
    /// What looking up any other key gives. Only a device's maps of domains have one.
    pub default: Option<Value>,
}

/// A value that can be a map's key.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    Bool(bool),
    Int(i64),
    Uint(u64),
    String(Rc<str>),
}

impl Key {
    pub fn of(value: &Value) -> Option<Self> {
        match value {
            Value::Bool(flag) => Some(Self::Bool(*flag)),
            Value::Int(number) => Some(Self::Int(*number)),
            Value::Uint(number) => Some(Self::Uint(*number)),
            Value::String(text) => Some(Self::String(text.clone())),
            _ => None,
        }
    }

    pub fn to_value(&self) -> Value {
        match self {
            Self::Bool(flag) => Value::Bool(*flag),
            Self::Int(number) => Value::Int(*number),
            Self::Uint(number) => Value::Uint(*number),
            Self::String(text) => Value::String(text.clone()),
        }
    }
}

impl Map {
    /// The entry for a key. A number finds an equal number of any type.
    pub fn get(&self, key: &Value) -> Option<&Value> {
        if let Some(found) = Key::of(key).and_then(|key| self.entries.get(&key)) {
            return Some(found);
        }
        let number = key.as_whole_number()?;
        let keys = [i64::try_from(number).map(Key::Int), u64::try_from(number).map(Key::Uint)];
        keys.iter().flatten().find_map(|key| self.entries.get(key))
    }
}

impl Value {
    pub fn text(text: &str) -> Self {
        Self::String(text.into())
    }

    pub fn list(items: impl IntoIterator<Item = Self>) -> Self {
        Self::List(items.into_iter().collect())
    }

    pub fn map(entries: BTreeMap<Key, Self>) -> Self {
        Self::Map(Rc::new(Map { entries, default: None }))
    }

    pub fn optional(value: Option<Self>) -> Self {
        Self::Optional(value.map(Rc::new))
    }

    /// A size, or a position that is -1 if there is none.
    pub fn position(index: Option<usize>) -> Self {
        Self::Int(index.map_or(-1, |index| index as i64))
    }

    pub fn type_name(&self) -> &'static str {
        match self {
            Self::Null => "null_type",
            Self::Bool(_) => "bool",
            Self::Int(_) => "int",
            Self::Uint(_) => "uint",
            Self::Double(_) => "double",
            Self::String(_) => "string",
            Self::Bytes(_) => "bytes",
            Self::List(_) | Self::ValidationMessages => "list",
            Self::Map(_) => "map",
            Self::Optional(_) => "optional_type",
            Self::Type(_) => "type",
            Self::Duration(_) => "google.protobuf.Duration",
            Self::Timestamp(_) => "google.protobuf.Timestamp",
            Self::Quantity(_) => "kubernetes.Quantity",
            Self::Semver(_) => "kubernetes.Semver",
            Self::Url(_) => "kubernetes.URL",
            Self::Ip(_) => "net.IP",
            Self::Cidr(_) => "net.CIDR",
            Self::Format(_) => "kubernetes.NamedFormat",
        }
    }

    /// Fails for a value whose contents Landfall does not know.
    pub fn ensure_known(&self) -> Result<()> {
        match self {
            Self::ValidationMessages => Err(Failure::unsupported("it reads the messages that validate() gives")),
            _ => Ok(()),
        }
    }

    pub fn as_bool(&self) -> Result<bool> {
        if let Self::Bool(flag) = self { Ok(*flag) } else { Err(Failure::NoOverload) }
    }

    pub fn as_whole_number(&self) -> Option<i128> {
        match *self {
            Self::Int(number) => Some(number.into()),
            Self::Uint(number) => Some(number.into()),
            Self::Double(number) if number.fract() == 0.0 => Some(number as i128),
            _ => None,
        }
    }

    fn as_double(&self) -> Option<f64> {
        match *self {
            Self::Int(number) => Some(number as f64),
            Self::Uint(number) => Some(number as f64),
            Self::Double(number) => Some(number),
            _ => None,
        }
    }

    /// The order of two numbers of any types, or of two values of one ordered type.
    pub fn compare(&self, other: &Self) -> Result<Ordering> {
        match (self, other) {
            (Self::Int(_) | Self::Uint(_), Self::Int(_) | Self::Uint(_)) => {
                Ok(self.as_whole_number().cmp(&other.as_whole_number()))
            }
            (Self::Bool(left), Self::Bool(right)) => Ok(left.cmp(right)),
            (Self::String(left), Self::String(right)) => Ok(left.cmp(right)),
            (Self::Bytes(left), Self::Bytes(right)) => Ok(left.cmp(right)),
            (Self::Duration(left), Self::Duration(right)) => Ok(left.cmp(right)),
            (Self::Timestamp(left), Self::Timestamp(right)) => Ok(left.instant.cmp(&right.instant)),
            _ => {
                let (left, right) = self.as_double().zip(other.as_double()).ok_or(Failure::NoOverload)?;
                left.partial_cmp(&right).ok_or_else(|| Failure::error("NaN values cannot be ordered"))
            }
        }
    }

    /// The operator `==`. Values of different types are unequal, except that one of Kubernetes' own types on the left
    /// makes that an error.
    pub fn equals(&self, other: &Self) -> Result<bool> {
        self.ensure_known()?;
        other.ensure_known()?;
        match (self, other) {
            (Self::Null, Self::Null) => Ok(true),
            (Self::Null, _) | (_, Self::Null) => Ok(false),
            (Self::Type(left), Self::Type(right)) => Ok(left == right),
            (Self::Optional(Some(left)), Self::Optional(Some(right))) => left.equals(right),
            (Self::Optional(None), Self::Optional(None)) => Ok(true),
            (Self::List(left), Self::List(right)) => lists_are_equal(left, right),
            (Self::Map(left), Self::Map(right)) => maps_are_equal(left, right),
            (Self::Quantity(left), Self::Quantity(right)) => left.equals(right),
            (Self::Semver(left), Self::Semver(right)) => Ok(left == right),
            (Self::Url(left), Self::Url(right)) => Ok(left.equals(right)),
            (Self::Ip(left), Self::Ip(right)) => Ok(left == right),
            (Self::Cidr(left), Self::Cidr(right)) => Ok(left == right),
            (Self::Format(left), Self::Format(right)) => Ok(left.name == right.name),
            (Self::Quantity(_) | Self::Semver(_) | Self::Url(_) | Self::Ip(_) | Self::Cidr(_) | Self::Format(_), _) => {
                Err(Failure::NoOverload)
            }
            _ => Ok(self.compare(other) == Ok(Ordering::Equal)),
        }
    }

    /// Whether `==` gives exactly `wanted`, and not the opposite or an error.
    pub fn equality_is(&self, other: &Self, wanted: bool) -> Result<bool> {
        match self.equals(other) {
            Ok(is_equal) => Ok(is_equal == wanted),
            Err(failure) if failure.is_cel_error() => Ok(false),
            Err(failure) => Err(failure),
        }
    }

    /// Whether the value equals some item of the list.
    pub fn is_in(&self, items: &[Self]) -> Result<bool> {
        for item in items {
            if self.equality_is(item, true)? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// As in Kubernetes, items whose comparison is an error do not make two lists differ.
fn lists_are_equal(left: &[Value], right: &[Value]) -> Result<bool> {
    if left.len() != right.len() {
        return Ok(false);
    }
    for (left, right) in left.iter().zip(right) {
        if left.equality_is(right, false)? {
            return Ok(false);
        }
    }
    Ok(true)
}

fn maps_are_equal(left: &Map, right: &Map) -> Result<bool> {
    if left.entries.len() != right.entries.len() {
        return Ok(false);
    }
    for (key, left) in &left.entries {
        let Some(right) = right.get(&key.to_value()).or(right.default.as_ref()) else { return Ok(false) };
        if left.equality_is(right, false)? {
            return Ok(false);
        }
    }
    Ok(true)
}

//! Kubernetes' format library, as in `format.dns1123Label().validate(text)`.

use super::url::Url;
use super::{Library, time};
use crate::cel::value::Value;
use crate::cel::{Failure, Meter, Result};
use crate::model::names::{is_dns_label, is_dns_subdomain, is_label_value, is_qualified_name};

pub const LIBRARY: Library = Library { globals: &GLOBALS, methods: &["validate"], call };

pub struct NamedFormat {
    /// The function that gives the format.
    pub name: &'static str,
    is_valid: fn(&str) -> bool,
}

static FORMATS: [NamedFormat; 13] = [
    NamedFormat { name: "format.dns1123Label", is_valid: is_dns_label },
    NamedFormat { name: "format.dns1123Subdomain", is_valid: is_dns_subdomain },
    NamedFormat { name: "format.dns1035Label", is_valid: is_dns_1035_label },
    NamedFormat { name: "format.dns1123LabelPrefix", is_valid: |text| is_dns_label(&complete_prefix(text)) },
    NamedFormat { name: "format.dns1123SubdomainPrefix", is_valid: |text| is_dns_subdomain(&complete_prefix(text)) },
    NamedFormat { name: "format.dns1035LabelPrefix", is_valid: |text| is_dns_1035_label(&complete_prefix(text)) },
    NamedFormat { name: "format.qualifiedName", is_valid: is_qualified_name },
    NamedFormat { name: "format.labelValue", is_valid: is_label_value },
    NamedFormat { name: "format.uri", is_valid: Url::is_valid },
    NamedFormat { name: "format.uuid", is_valid: is_uuid },
    NamedFormat { name: "format.byte", is_valid: is_base64 },
    NamedFormat { name: "format.date", is_valid: is_date },
    NamedFormat { name: "format.datetime", is_valid: |text| time::parse_timestamp(&text.to_uppercase()).is_some() },
];

/// Each format's function, and `format.named`.
static GLOBALS: [&str; FORMATS.len() + 1] = {
    let mut names = ["format.named"; FORMATS.len() + 1];
    let mut index = 0;
    while index < FORMATS.len() {
        names[index] = FORMATS[index].name;
        index += 1;
    }
    names
};

fn call(name: &str, args: &[Value], meter: &mut Meter<'_>) -> Result<Value> {
    let find = |name: &str| FORMATS.iter().find(|format| format.name == name).map(Value::Format);
    match (name, args) {
        (_, []) => find(name).ok_or(Failure::NoOverload),
        ("format.named", [Value::String(name)]) => Ok(Value::optional(find(&format!("format.{name}")))),
        ("validate", [Value::Format(format), Value::String(text)]) => {
            meter.spend(text.len())?;
            Ok(Value::optional(if (format.is_valid)(text) { None } else { Some(Value::ValidationMessages) }))
        }
        _ => Err(Failure::NoOverload),
    }
}

fn is_dns_1035_label(text: &str) -> bool {
    is_dns_label(text) && text.starts_with(|character: char| character.is_ascii_lowercase())
}

/// A prefix may end in a dash. Kubernetes allows for that by putting a letter in place of the last two bytes.
fn complete_prefix(text: &str) -> String {
    if text.len() > 1
        && text.ends_with('-')
        && let Some(start) = text.get(..text.len() - 2)
    {
        return format!("{start}a");
    }
    text.into()
}

/// The dashes are optional.
fn is_uuid(text: &str) -> bool {
    let mut rest = text;
    for (index, length) in [8, 4, 4, 4, 12].into_iter().enumerate() {
        if index > 0 {
            rest = rest.strip_prefix('-').unwrap_or(rest);
        }
        match rest.split_at_checked(length) {
            Some((group, tail)) if group.bytes().all(|byte| byte.is_ascii_hexdigit()) => rest = tail,
            _ => return false,
        }
    }
    rest.is_empty()
}

fn is_base64(text: &str) -> bool {
    let unpadded = text.strip_suffix("==").or(text.strip_suffix('=')).unwrap_or(text);
    let is_digit = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'+' || byte == b'/';
    !text.is_empty() && text.len().is_multiple_of(4) && unpadded.bytes().all(is_digit)
}

fn is_date(text: &str) -> bool {
    time::has_shape(text, "0000-00-00") && text.parse::<jiff::civil::Date>().is_ok()
}

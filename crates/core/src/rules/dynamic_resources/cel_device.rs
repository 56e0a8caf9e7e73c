//! The `device` variable that a CEL selector sees.

use std::collections::HashMap;

use cel::Value;

use super::analysis::AttributeDomain;
use super::cel_library::{parse_version, quantity_value};
use crate::model::{Attribute, DeviceCapacity, Text};

/// The part of a device that one expression reads. Devices with equal views get the same result.
#[derive(PartialEq, Eq, Hash)]
pub struct DeviceView<'a> {
    pub driver: &'a Text,
    pub attributes: Vec<(&'a Text, &'a Attribute)>,
    pub capacity: Vec<(&'a Text, &'a DeviceCapacity)>,
}

impl DeviceView<'_> {
    /// Builds the variable for an expression that looks up `domains_read`.
    pub fn to_cel(&self, domains_read: &[AttributeDomain]) -> Value {
        let attributes = self.attributes.iter().map(|&(name, attribute)| (name, attribute_value(attribute)));
        let capacity = self.capacity.iter().map(|&(name, capacity)| (name, quantity_value(capacity.value)));
        Value::from(HashMap::from([
            ("driver", Value::from(self.driver.as_str())),
            ("attributes", self.group_by_domain(attributes, domains_read)),
            ("capacity", self.group_by_domain(capacity, domains_read)),
        ]))
    }

    /// Makes a map from domain to name to value. A name without a domain belongs to the driver's.
    fn group_by_domain<'n>(
        &self,
        entries: impl Iterator<Item = (&'n Text, Value)>,
        domains_read: &[AttributeDomain],
    ) -> Value {
        let mut by_domain = HashMap::<String, HashMap<String, Value>>::new();

        // In Kubernetes, looking up a domain that the device lacks gives an empty map and not an error.
        for domain in domains_read {
            let name = match domain {
                AttributeDomain::Named(name) => name,
                AttributeDomain::OfDriver => self.driver,
            };
            by_domain.insert(name.to_string(), HashMap::new());
        }

        for (qualified_name, value) in entries {
            let (domain, name) = qualified_name.split_once('/').unwrap_or((self.driver, qualified_name));
            by_domain.entry(domain.into()).or_default().insert(name.into(), value);
        }
        Value::from(by_domain)
    }
}

fn attribute_value(attribute: &Attribute) -> Value {
    if let Some(number) = attribute.int {
        Value::Int(number)
    } else if let Some(flag) = attribute.bool {
        Value::Bool(flag)
    } else if let Some(text) = &attribute.string {
        Value::from(text.as_str())
    } else if let Some(version) = &attribute.version {
        parse_version(version).unwrap_or(Value::Null)
    } else {
        Value::Null
    }
}

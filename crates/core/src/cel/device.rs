//! The `device` variable that a selector sees.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::library::{quantity, version};
use super::value::{Key, Map, Value};
use super::{DeviceReads, Failure, Meter, Result};
use crate::model::{Attribute, Device, Quantity, Text};

/// What building the variable costs, and what each attribute or capacity adds.
const BASE_COST: usize = 30;
const COST_PER_NAME: usize = 10;

/// The part of a device that one expression reads. Devices with equal views get the same result.
#[derive(PartialEq, Eq, Hash)]
pub struct DeviceView<'a> {
    driver: &'a Text,
    allow_multiple_allocations: bool,
    attributes: Vec<(&'a Text, &'a Attribute)>,
    capacity: Vec<(&'a Text, Quantity)>,
}

impl<'a> DeviceView<'a> {
    pub fn new(driver: &'a Text, device: &'a Device, reads: &DeviceReads) -> Self {
        let capacity = device.capacity.iter().filter(|(name, _)| reads.includes(name));
        Self {
            driver,
            allow_multiple_allocations: reads.allow_multiple_allocations && device.allow_multiple_allocations,
            attributes: device.attributes.iter().filter(|(name, _)| reads.includes(name)).collect(),
            capacity: capacity.map(|(name, capacity)| (name, capacity.value)).collect(),
        }
    }

    /// About how much memory the view takes.
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + size_of_val(&self.attributes[..]) + size_of_val(&self.capacity[..])
    }

    pub(super) fn to_value(&self, meter: &mut Meter<'_>) -> Result<Value> {
        meter.spend(BASE_COST + COST_PER_NAME * (self.attributes.len() + self.capacity.len()))?;
        let attributes = self.attributes.iter().map(|&(name, attribute)| (name, attribute_value(attribute)));
        let capacity = self.capacity.iter().map(|&(name, amount)| (name, quantity::parse(&amount.to_string())));

        let fields = [
            ("driver", Value::text(self.driver)),
            ("allowMultipleAllocations", Value::Bool(self.allow_multiple_allocations)),
            ("attributes", self.group_by_domain(attributes)?),
            ("capacity", self.group_by_domain(capacity)?),
        ];
        Ok(Value::map(fields.into_iter().map(|(name, value)| (Key::String(name.into()), value)).collect()))
    }

    /// Makes a map from domain to name to value. A name without a domain belongs to the driver's.
    fn group_by_domain(&self, values: impl Iterator<Item = (&'a Text, Result<Value>)>) -> Result<Value> {
        let mut by_domain = BTreeMap::<&str, BTreeMap<Key, Value>>::new();
        for (qualified_name, value) in values {
            let (domain, name) = qualified_name.split_once('/').unwrap_or((self.driver, qualified_name));
            by_domain.entry(domain).or_default().insert(Key::String(name.into()), value?);
        }

        let entries = by_domain.into_iter().map(|(domain, names)| (Key::String(domain.into()), Value::map(names)));
        // Looking up a domain that the device lacks gives an empty map and not an error.
        Ok(Value::Map(Rc::new(Map { entries: entries.collect(), default: Some(Value::map(BTreeMap::new())) })))
    }
}

fn attribute_value(attribute: &Attribute) -> Result<Value> {
    if let Some(number) = attribute.int {
        Ok(Value::Int(number))
    } else if let Some(flag) = attribute.bool {
        Ok(Value::Bool(flag))
    } else if let Some(text) = &attribute.string {
        Ok(Value::text(text))
    } else if let Some(text) = &attribute.version {
        version::parse(text)
    } else {
        Err(Failure::unsupported("it reads an attribute that is not a single number, boolean, string or version"))
    }
}

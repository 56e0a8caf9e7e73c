//! Consumable capacity: how much of a device a request takes, and whether the device has that much.
//!
//! A request takes some of every capacity of a device, including those that it does not name. The same sums apply to a
//! device that cannot be shared, where they make a named amount a minimum size.

use crate::model::{CapacityRange, Device, DeviceCapacity, Features, Gate, Map, Quantity, Text};

/// The amounts that one option of a request names.
#[derive(Clone, Copy)]
pub struct CapacityRequest<'a> {
    pub named: &'a Map<Quantity>,
    allows_fractions: bool,
}

impl<'a> CapacityRequest<'a> {
    /// With the gate off, the API server drops the amounts from the claim.
    pub fn new(named: &'a Map<Quantity>, features: Features) -> Self {
        let named = if features.is_on(Gate::DRAConsumableCapacity) { named } else { Self::none().named };
        Self { named, allows_fractions: features.is_on(Gate::DRAFractionalCapacityRange) }
    }

    pub fn none() -> Self {
        static NONE: Map<Quantity> = Map::new();
        Self { named: &NONE, allows_fractions: false }
    }

    /// The first capacity that rules the device out, given how much of each is `consumed` already.
    ///
    /// Names are compared as they are written, with no driver's name added.
    pub fn first_lacking<'n>(self, device: &'n Device, consumed: impl Fn(&Text) -> Quantity) -> Option<&'n Text>
    where
        'a: 'n,
    {
        if let Some(absent) = self.named.keys().find(|name| !device.capacity.contains(name)) {
            return Some(absent);
        }
        let has_room = |name: &Text, capacity: &DeviceCapacity| {
            self.amount(name, capacity).is_some_and(|amount| consumed(name) + amount <= capacity.value)
        };
        device.capacity.iter().find(|(name, capacity)| !has_room(name, capacity)).map(|(name, _)| name)
    }

    /// What a share of the device consumes of each capacity.
    pub fn share_of(self, device: &Device) -> Map<Quantity> {
        let capacities = device.capacity.iter();
        capacities.filter_map(|(name, capacity)| Some((name.clone(), self.amount(name, capacity)?))).collect()
    }

    /// What the request consumes of one capacity, or `None` if the capacity's policy allows no amount that is enough.
    pub fn amount(self, name: &str, capacity: &DeviceCapacity) -> Option<Quantity> {
        let policy = capacity.request_policy.as_deref();
        let Some(&requested) = self.named.get(name) else {
            return Some(policy.and_then(|policy| policy.default).unwrap_or(capacity.value));
        };
        let Some(policy) = policy else { return Some(requested) };

        if let Some(range) = &policy.valid_range {
            let amount = self.round_up(requested, range);
            range.max.is_none_or(|max| amount <= max).then_some(amount)
        } else if policy.valid_values.is_empty() {
            Some(requested)
        } else {
            policy.valid_values.iter().copied().find(|&value| value >= requested)
        }
    }

    /// Rounds up to the range's minimum plus a whole number of its steps.
    fn round_up(self, requested: Quantity, range: &CapacityRange) -> Quantity {
        if requested <= range.min {
            return range.min;
        }
        let Some(step) = range.step.filter(|&step| step > Quantity::ZERO) else { return requested };

        let next_step = |requested: i64, min: i64, step: i64| {
            let steps = requested.abs_diff(min).div_ceil(step.unsigned_abs());
            min.saturating_add_unsigned(steps.saturating_mul(step.unsigned_abs()))
        };
        let is_fractional = [range.min, step].into_iter().chain(range.max).any(|bound| !bound.is_whole());
        if self.allows_fractions && is_fractional {
            Quantity::from_millis(next_step(requested.millis(), range.min.millis(), step.millis()))
        } else {
            Quantity::from_units(next_step(requested.units(), range.min.units(), step.units()))
        }
    }
}

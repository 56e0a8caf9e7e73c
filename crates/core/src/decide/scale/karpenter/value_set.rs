//! Karpenter's arithmetic on requirements: the values that a label may have, as a set.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use crate::model::{Text, names};

/// The older names of labels, which Karpenter reads as the newer ones.
const RENAMED_LABELS: [(&str, &str); 5] = [
    ("beta.kubernetes.io/arch", "kubernetes.io/arch"),
    ("beta.kubernetes.io/instance-type", names::INSTANCE_TYPE),
    ("beta.kubernetes.io/os", names::OS),
    ("failure-domain.beta.kubernetes.io/region", "topology.kubernetes.io/region"),
    ("failure-domain.beta.kubernetes.io/zone", names::ZONE),
];

/// The values that each label may have.
#[derive(Clone, Default)]
pub struct Requirements(pub BTreeMap<Text, ValueSet>);

#[derive(Clone)]
pub struct ValueSet {
    /// `None` for any value.
    pub only: Option<BTreeSet<Text>>,
    except: BTreeSet<Text>,
    bounds: Option<RangeInclusive<i64>>,
    /// Whether a node without the label meets the requirements, as it does `NotIn` and `DoesNotExist`.
    pub allows_absence: bool,
}

impl Requirements {
    pub fn add(&mut self, key: &str, operator: &str, values: &[Text]) {
        let key = RENAMED_LABELS.iter().find(|(old, _)| *old == key).map_or(key, |(_, new)| new);
        let added = ValueSet::new(operator, values);
        let set = self.0.get(key).map_or_else(|| added.clone(), |earlier| earlier.intersection(&added));
        self.0.insert(key.into(), set);
    }
}

impl ValueSet {
    fn new(operator: &str, values: &[Text]) -> Self {
        let any = Self { only: None, except: BTreeSet::new(), bounds: None, allows_absence: false };
        let listed = || values.iter().cloned().collect();
        let bound: i64 = values.first().and_then(|value| value.parse().ok()).unwrap_or(0);
        match operator {
            "In" => Self { only: Some(listed()), ..any },
            "NotIn" => Self { except: listed(), allows_absence: true, ..any },
            "DoesNotExist" => Self { only: Some(BTreeSet::new()), allows_absence: true, ..any },
            "Gt" => Self { bounds: Some(bound.saturating_add(1)..=i64::MAX), ..any },
            "Gte" => Self { bounds: Some(bound..=i64::MAX), ..any },
            "Lt" => Self { bounds: Some(i64::MIN..=bound.saturating_sub(1)), ..any },
            "Lte" => Self { bounds: Some(i64::MIN..=bound), ..any },
            _ => any,
        }
    }

    pub fn contains(&self, value: &Text) -> bool {
        let is_within = |bounds: &RangeInclusive<i64>| value.parse().is_ok_and(|number| bounds.contains(&number));
        self.only.as_ref().is_none_or(|only| only.contains(value))
            && !self.except.contains(value)
            && self.bounds.as_ref().is_none_or(is_within)
    }

    pub fn intersection(&self, other: &Self) -> Self {
        let is_in_both = |value: &&Text| self.contains(value) && other.contains(value);
        let listed = self.only.as_ref().or(other.only.as_ref());
        let bounds = [&self.bounds, &other.bounds].into_iter().flatten().cloned();
        Self {
            only: listed.map(|values| values.iter().filter(is_in_both).cloned().collect()),
            except: &self.except | &other.except,
            bounds: bounds.reduce(|one, other| *one.start().max(other.start())..=*one.end().min(other.end())),
            allows_absence: self.allows_absence && other.allows_absence,
        }
    }

    /// Whether any node at all could meet it.
    pub fn is_possible(&self) -> bool {
        let has_value = self.only.as_ref().is_none_or(|only| !only.is_empty())
            && self.bounds.as_ref().is_none_or(|bounds| !bounds.is_empty());
        has_value || self.allows_absence
    }
}

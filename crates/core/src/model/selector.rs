//! Selectors over labels, for pods, namespaces and nodes.

use std::{cmp::Ordering, fmt, slice, str::FromStr};

use itertools::Itertools;

use super::{Labels, Text, names};

api_enums! {
    /// The operator of a `matchExpressions` entry. Only node selectors have `Gt` and `Lt`.
    #[derive(Default)]
    pub enum Operator {
        /// The operator was left out, which validation refuses.
        #[default]
        #[serde(rename = "")]
        Unset,
        In,
        NotIn,
        Exists,
        DoesNotExist,
        Gt,
        Lt,
    }
}

api_structs! {
    /// An entry of `matchExpressions` or `matchFields`.
    pub struct Requirement {
        pub key: Text,
        pub operator: Operator,
        pub values: Vec<Text>,
    }

    /// An empty selector matches everything. Where a selector is optional, leaving it out matches nothing.
    pub struct LabelSelector {
        pub match_labels: Labels,
        pub match_expressions: Vec<Requirement>,
    }

    /// A node selector matches a node that any of its terms matches.
    pub struct NodeSelector {
        pub node_selector_terms: Vec<NodeTerm>,
    }

    /// Kubernetes' `NodeSelectorTerm`. A node must meet all its requirements, but an empty term matches nothing.
    pub struct NodeTerm {
        pub match_expressions: Vec<Requirement>,
        pub match_fields: Vec<Requirement>,
    }
}

/// A borrowed requirement, so that an entry of `matchLabels` and one of `matchExpressions` can be treated alike.
#[derive(Clone, Copy, Debug)]
pub struct RequirementRef<'a> {
    pub key: &'a Text,
    pub operator: Operator,
    pub values: &'a [Text],
}

impl<'a> RequirementRef<'a> {
    /// The requirement that an entry of `matchLabels` or `nodeSelector` stands for.
    pub fn equals((key, value): (&'a Text, &'a Text)) -> Self {
        Self { key, operator: Operator::In, values: slice::from_ref(value) }
    }

    /// Whether a label with this value, or with `None` no such label, meets the requirement.
    pub fn accepts(self, value: Option<&Text>) -> bool {
        match self.operator {
            Operator::In => value.is_some_and(|value| self.values.contains(value)),
            Operator::NotIn => !value.is_some_and(|value| self.values.contains(value)),
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
            Operator::Gt => self.compare_to_bound(value) == Some(Ordering::Greater),
            Operator::Lt => self.compare_to_bound(value) == Some(Ordering::Less),
            Operator::Unset => false,
        }
    }

    pub fn matches(self, labels: &Labels) -> bool {
        self.accepts(labels.get(self.key))
    }

    /// Returns `None` unless both the label's value and the bound are whole numbers.
    fn compare_to_bound(self, value: Option<&Text>) -> Option<Ordering> {
        let number: i64 = value?.parse().ok()?;
        Some(number.cmp(&self.bound()?))
    }

    /// The number that `Gt` and `Lt` compare with.
    fn bound(self) -> Option<i64> {
        self.values.iter().exactly_one().ok()?.parse().ok()
    }

    /// Whether the scheduler can parse the requirement. The API server admits some that it cannot.
    pub fn is_parsable(self) -> bool {
        let needs_number = matches!(self.operator, Operator::Gt | Operator::Lt);
        self.values.iter().all(|value| names::is_label_value(value)) && (!needs_number || self.bound().is_some())
    }

    /// The number of its key and values, which is what testing it against one label costs in a budget's steps.
    pub fn size(self) -> usize {
        1 + self.values.len()
    }

    pub fn to_requirement(self) -> Requirement {
        Requirement { key: self.key.clone(), operator: self.operator, values: self.values.to_vec() }
    }
}

/// Prints the syntax of `kubectl --selector`.
impl fmt::Display for RequirementRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let key = self.key;
        let values = self.values.iter().format(",");
        match (self.operator, self.values.len()) {
            (Operator::In, 1) => write!(f, "{key}={values}"),
            (Operator::In, _) => write!(f, "{key} in ({values})"),
            (Operator::NotIn, 1) => write!(f, "{key}!={values}"),
            (Operator::NotIn, _) => write!(f, "{key} notin ({values})"),
            (Operator::Exists | Operator::Unset, _) => write!(f, "{key}"),
            (Operator::DoesNotExist, _) => write!(f, "!{key}"),
            (Operator::Gt, _) => write!(f, "{key}>{values}"),
            (Operator::Lt, _) => write!(f, "{key}<{values}"),
        }
    }
}

impl Requirement {
    pub fn new(key: &str, operator: Operator, values: impl IntoIterator<Item = impl Into<Text>>) -> Self {
        Self { key: key.into(), operator, values: values.into_iter().map(Into::into).collect() }
    }

    pub fn to_ref(&self) -> RequirementRef<'_> {
        RequirementRef { key: &self.key, operator: self.operator, values: &self.values }
    }
}

impl NodeTerm {
    pub fn is_empty(&self) -> bool {
        self.match_expressions.is_empty() && self.match_fields.is_empty()
    }

    /// The sum of its requirements' [sizes](RequirementRef::size).
    pub fn size(&self) -> usize {
        self.match_expressions.iter().chain(&self.match_fields).map(|requirement| requirement.to_ref().size()).sum()
    }

    /// Whether the scheduler can parse all of `matchExpressions`.
    pub fn is_parsable(&self) -> bool {
        self.match_expressions.iter().all(|requirement| requirement.to_ref().is_parsable())
    }
}

impl LabelSelector {
    /// The entries of `matchLabels`, and then those of `matchExpressions`.
    pub fn requirements(&self) -> impl Iterator<Item = RequirementRef<'_>> + Clone {
        self.match_labels
            .iter()
            .map(RequirementRef::equals)
            .chain(self.match_expressions.iter().map(Requirement::to_ref))
    }

    pub fn is_empty(&self) -> bool {
        self.requirements().next().is_none()
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.requirements().all(|requirement| requirement.matches(labels))
    }

    /// The sum of its requirements' [sizes](RequirementRef::size).
    pub fn size(&self) -> usize {
        self.requirements().map(RequirementRef::size).sum()
    }

    /// Requires, or with `NotIn` forbids, the value that `labels` has for each of `keys`. This is how the API server
    /// merges `matchLabelKeys` and `mismatchLabelKeys` into a selector.
    pub fn require_values_of(&mut self, labels: &Labels, keys: &[Text], operator: Operator) {
        for key in keys {
            if let Some(value) = labels.get(key) {
                self.match_expressions.push(Requirement::new(key, operator, [value.clone()]));
            }
        }
    }
}

impl fmt::Display for LabelSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_empty() { f.write_str("{}") } else { write!(f, "{}", self.requirements().format(",")) }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("cannot read {0:?} as part of a label selector such as `zone=a,tier in (x,y),!spot`")]
pub struct NotASelector(String);

/// Reads the syntax of `kubectl --selector`.
impl FromStr for LabelSelector {
    type Err = NotASelector;

    fn from_str(text: &str) -> Result<Self, NotASelector> {
        // A comma separates requirements, except inside the parentheses of a list of values.
        let mut is_in_list = false;
        let parts = text.split(|character| {
            match character {
                '(' => is_in_list = true,
                ')' => is_in_list = false,
                _ => {}
            }
            character == ',' && !is_in_list
        });

        let mut selector = Self::default();
        for part in parts.map(str::trim).filter(|part| !part.is_empty()) {
            let requirement = parse_requirement(part).filter(is_valid).ok_or_else(|| NotASelector(part.into()))?;
            selector.match_expressions.push(requirement);
        }
        Ok(selector)
    }
}

/// The signs of `key=value` and its like. A sign comes before any shorter one that it contains.
const SIGNS: [(&str, Operator); 5] =
    [("!=", Operator::NotIn), ("==", Operator::In), ("=", Operator::In), (">", Operator::Gt), ("<", Operator::Lt)];

/// Reads `key=value` and its like, `key in (a,b)`, `key notin (a,b)`, `!key` or `key`.
fn parse_requirement(text: &str) -> Option<Requirement> {
    for (sign, operator) in SIGNS {
        if let Some((key, value)) = text.split_once(sign) {
            return Some(Requirement::new(key.trim(), operator, [value.trim()]));
        }
    }

    if let Some((before_list, list)) = text.strip_suffix(')').and_then(|text| text.split_once('(')) {
        let (key, word) = before_list.split_whitespace().collect_tuple()?;
        let operator = match word {
            "in" => Operator::In,
            "notin" => Operator::NotIn,
            _ => return None,
        };
        return Some(Requirement::new(key, operator, list.split(',').map(str::trim)));
    }

    let (key, operator) = match text.strip_prefix('!') {
        Some(key) => (key, Operator::DoesNotExist),
        None => (text, Operator::Exists),
    };
    Some(Requirement { key: key.trim().into(), operator, values: Vec::new() })
}

fn is_valid(requirement: &Requirement) -> bool {
    names::is_qualified_name(&requirement.key) && requirement.to_ref().is_parsable()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_and_writes_kubectl_syntax() {
        let selector: LabelSelector = "a==1, b != 2,c in (x, y),d notin (x,y),e,!f,g>3".parse().unwrap();
        assert_eq!(selector.to_string(), "a=1,b!=2,c in (x,y),d notin (x,y),e,!f,g>3");
        for text in ["a=b c", "a in (x", "a within (x)", "=1", "a>big"] {
            assert!(text.parse::<LabelSelector>().is_err(), "{text}");
        }
    }
}

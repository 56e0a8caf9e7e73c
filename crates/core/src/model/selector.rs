//! Selectors over labels, for pods, namespaces and nodes.

use std::{fmt, slice, str::FromStr};

use itertools::Itertools;

use super::{Labels, Text, names};

api_enums! {
    #[derive(Default)]
    pub enum Operator {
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
    pub struct Requirement {
        pub key: Text,
        pub operator: Operator,
        pub values: Vec<Text>,
    }

    /// Empty, it matches everything. Where it is optional, none matches nothing.
    pub struct LabelSelector {
        pub match_labels: Labels,
        pub match_expressions: Vec<Requirement>,
    }

    /// Matches a node that any of its terms matches.
    pub struct NodeSelector {
        pub node_selector_terms: Vec<NodeTerm>,
    }

    /// Empty, it matches nothing.
    pub struct NodeTerm {
        pub match_expressions: Vec<Requirement>,
        pub match_fields: Vec<Requirement>,
    }
}

/// One condition on a label, whichever way it was written.
#[derive(Clone, Copy, Debug)]
pub struct RequirementRef<'a> {
    pub key: &'a Text,
    pub operator: Operator,
    pub values: &'a [Text],
}

impl<'a> RequirementRef<'a> {
    pub fn equals((key, value): (&'a Text, &'a Text)) -> Self {
        Self { key, operator: Operator::In, values: slice::from_ref(value) }
    }

    pub fn accepts(self, value: Option<&Text>) -> bool {
        let compare = || Some(value?.parse::<i64>().ok()?.cmp(&self.bound()?));
        match self.operator {
            Operator::In => value.is_some_and(|value| self.values.contains(value)),
            Operator::NotIn => !value.is_some_and(|value| self.values.contains(value)),
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
            Operator::Gt => compare().is_some_and(|order| order.is_gt()),
            Operator::Lt => compare().is_some_and(|order| order.is_lt()),
            Operator::Unset => false,
        }
    }

    pub fn matches(self, labels: &Labels) -> bool {
        self.accepts(labels.get(self.key))
    }

    fn bound(self) -> Option<i64> {
        self.values.iter().exactly_one().ok()?.parse().ok()
    }

    /// The API server admits some tests that the scheduler then cannot parse.
    pub fn is_parsable(self) -> bool {
        let needs_number = matches!(self.operator, Operator::Gt | Operator::Lt);
        self.values.iter().all(|value| names::is_label_value(value)) && (!needs_number || self.bound().is_some())
    }

    pub fn to_requirement(self) -> Requirement {
        Requirement { key: self.key.clone(), operator: self.operator, values: self.values.to_vec() }
    }
}

/// In the syntax of `kubectl --selector`.
impl fmt::Display for RequirementRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (key, values) = (self.key, self.values.iter().format(","));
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

    pub fn is_parsable(&self) -> bool {
        self.match_expressions.iter().all(|requirement| requirement.to_ref().is_parsable())
    }
}

impl LabelSelector {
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
        self.requirements().all(|test| test.matches(labels))
    }

    /// Requires, or with `NotIn` forbids, the value that `labels` has for each of `keys`.
    pub fn require_values_of(&mut self, labels: &Labels, keys: &[Text], operator: Operator) {
        let present = keys.iter().filter_map(|key| Some(Requirement::new(key, operator, [labels.get(key)?.clone()])));
        self.match_expressions.extend(present);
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
        let mut in_list = false;
        let parts = text.split(|c| {
            in_list = c == '(' || in_list && c != ')';
            c == ',' && !in_list
        });
        let match_expressions = parts
            .map(str::trim)
            .filter(|part| !part.is_empty())
            .map(|part| parse_requirement(part).ok_or_else(|| NotASelector(part.into())))
            .try_collect()?;
        Ok(Self { match_expressions, ..Self::default() })
    }
}

fn parse_requirement(text: &str) -> Option<Requirement> {
    use Operator::*;
    let binary = [("!=", NotIn), ("==", In), ("=", In), (">", Gt), ("<", Lt)]
        .into_iter()
        .find_map(|(sign, operator)| text.split_once(sign).map(|(key, value)| (key, operator, vec![value])));
    let (key, operator, values) = if let Some(binary) = binary {
        binary
    } else if let Some((head, list)) = text.strip_suffix(')').and_then(|text| text.split_once('(')) {
        let (key, word) = head.split_whitespace().collect_tuple()?;
        let (_, operator) = [("in", In), ("notin", NotIn)].into_iter().find(|(name, _)| *name == word)?;
        (key, operator, list.split(',').collect())
    } else {
        text.strip_prefix('!').map_or((text, Exists, vec![]), |key| (key, DoesNotExist, vec![]))
    };
    let requirement = Requirement::new(key.trim(), operator, values.into_iter().map(str::trim));
    (names::is_qualified_name(&requirement.key) && requirement.to_ref().is_parsable()).then_some(requirement)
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

//! Taints and tolerations, and the rule by which one matches the other.

use std::cmp::Ordering;
use std::fmt;

use super::{Text, names};

api_enums! {
    #[derive(Default)]
    pub enum Effect {
        /// The effect was left out. Only a toleration may do that, and it then matches every effect.
        #[default]
        #[serde(rename = "")]
        Any,
        NoSchedule,
        PreferNoSchedule,
        NoExecute,
    }

    #[derive(Default)]
    pub enum TolerationOperator {
        #[default]
        #[serde(alias = "")]
        Equal,
        Exists,
        /// `Gt` and `Lt` say how the taint's value must compare with the toleration's. The API server refuses both
        /// unless the gate TaintTolerationComparisonOperators is on.
        Gt,
        Lt,
    }
}

api_structs! {
    pub struct Taint {
        pub key: Text,
        pub value: Text,
        pub effect: Effect,
    }

    pub struct Toleration {
        pub key: Text,
        pub operator: TolerationOperator,
        pub value: Text,
        pub effect: Effect,
        pub toleration_seconds: Option<i64>,
    }
}

impl Taint {
    /// Whether the taint keeps off new pods that do not tolerate it, rather than only lowering the score.
    pub fn blocks_scheduling(&self) -> bool {
        matches!(self.effect, Effect::NoSchedule | Effect::NoExecute)
    }

    /// Whether the taint marks a node that is broken, leaving or reserved for Kubernetes itself. No ordinary job
    /// should tolerate such a taint.
    pub fn is_system(&self) -> bool {
        names::is_system_taint(&self.key)
    }

    /// For how many seconds a pod with these tolerations stays on a node with this taint, or `None` if for ever.
    /// The first toleration that matches decides.
    pub fn evicts_after(&self, tolerations: &[Toleration]) -> Option<i64> {
        if self.effect != Effect::NoExecute {
            return None;
        }
        match tolerations.iter().find(|toleration| toleration.tolerates(self)) {
            Some(toleration) => toleration.toleration_seconds.map(|seconds| seconds.max(0)),
            None => Some(0),
        }
    }

    /// The taint of a cordoned node.
    pub fn cordon() -> Self {
        Self { key: Text::new_static(names::UNSCHEDULABLE), value: Text::default(), effect: Effect::NoSchedule }
    }

    pub fn is_tolerated_by(&self, tolerations: &[Toleration]) -> bool {
        tolerations.iter().any(|toleration| toleration.tolerates(self))
    }
}

/// Prints the syntax of `kubectl taint`.
impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = if self.value.is_empty() { "" } else { "=" };
        write!(f, "{}{sign}{}:{}", self.key, self.value, self.effect)
    }
}

impl Toleration {
    /// How long a pod stays on a node that is not ready or is unreachable, unless it says otherwise.
    pub const DEFAULT_SECONDS: i64 = 300;

    /// A toleration of every taint that has this key and effect, whatever its value.
    pub fn of_key(key: &str, effect: Effect) -> Self {
        Self { key: key.into(), operator: TolerationOperator::Exists, effect, ..Self::default() }
    }

    pub fn tolerates(&self, taint: &Taint) -> bool {
        if self.effect != Effect::Any && self.effect != taint.effect {
            return false;
        }
        if !self.key.is_empty() && self.key != taint.key {
            return false;
        }
        match self.operator {
            TolerationOperator::Exists => true,
            TolerationOperator::Equal => self.value == taint.value,
            TolerationOperator::Gt => self.compare(taint) == Some(Ordering::Greater),
            TolerationOperator::Lt => self.compare(taint) == Some(Ordering::Less),
        }
    }

    /// Whether the operator is `Gt` or `Lt`.
    pub fn compares(&self) -> bool {
        matches!(self.operator, TolerationOperator::Gt | TolerationOperator::Lt)
    }

    /// The value, if `Gt` and `Lt` can compare with it.
    pub fn integer_value(&self) -> Option<i64> {
        plain_integer(&self.value)
    }

    fn compare(&self, taint: &Taint) -> Option<Ordering> {
        Some(plain_integer(&taint.value)?.cmp(&self.integer_value()?))
    }
}

/// Reads a decimal integer that has no `+` and no leading zero.
fn plain_integer(text: &str) -> Option<i64> {
    let digits = text.strip_prefix('-').unwrap_or(text);
    if text != "0" && digits.starts_with(['0', '+']) { None } else { text.parse().ok() }
}

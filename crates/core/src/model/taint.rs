use std::fmt;

use super::{Text, names};

api_enums! {
    #[derive(Default)]
    pub enum Effect {
        /// Only a toleration leaves its effect out.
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
        /// Behind a feature gate from 1.35. Read so that such a pod still counts; never matches.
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
    pub fn blocks_scheduling(&self) -> bool {
        matches!(self.effect, Effect::NoSchedule | Effect::NoExecute)
    }

    /// Marks a node that is broken, leaving or reserved for Kubernetes itself. No ordinary job should tolerate it.
    pub fn is_system(&self) -> bool {
        names::is_system_taint(&self.key)
    }

    /// How long a pod stays on a node with this taint; `None` for ever. The first toleration that matches decides.
    pub fn evicts_after(&self, tolerations: &[Toleration]) -> Option<i64> {
        let toleration = tolerations.iter().find(|toleration| toleration.tolerates(self));
        toleration
            .map_or(Some(0), |it| it.toleration_seconds)
            .filter(|_| self.effect == Effect::NoExecute)
            .map(|it| it.max(0))
    }

    pub fn cordon() -> Self {
        Self { key: Text::new_static(names::UNSCHEDULABLE), value: Text::default(), effect: Effect::NoSchedule }
    }

    pub fn is_tolerated_by(&self, tolerations: &[Toleration]) -> bool {
        tolerations.iter().any(|toleration| toleration.tolerates(self))
    }
}

/// In the syntax of `kubectl taint`.
impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = if self.value.is_empty() { "" } else { "=" };
        write!(f, "{}{sign}{}:{}", self.key, self.value, self.effect)
    }
}

impl Toleration {
    pub fn of_key(key: &str, effect: Effect) -> Self {
        Self { key: key.into(), operator: TolerationOperator::Exists, effect, ..Self::default() }
    }

    pub fn tolerates(&self, taint: &Taint) -> bool {
        (self.effect == Effect::Any || self.effect == taint.effect)
            && (self.key.is_empty() || self.key == taint.key)
            && match self.operator {
                TolerationOperator::Exists => true,
                TolerationOperator::Equal => self.value == taint.value,
                TolerationOperator::Gt | TolerationOperator::Lt => false,
            }
    }
}

use std::fmt;

use super::Text;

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

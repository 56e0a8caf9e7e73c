//! What `--kubernetes-version` and `--feature-gates` say. Each overrules what the cluster's objects show.

use std::str::FromStr;

use itertools::Itertools;

use super::Gate;
use crate::model::Version;
use crate::words::{likeness, quote_safely};

/// The names of the gates of Kubernetes 1.31 to 1.37 that are not a [`Gate`], one on each line.
const OTHER_GATE_NAMES: &str = include_str!("other_gates.txt");

/// What the operator says of a cluster's release and gates.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FeatureFlags {
    pub version: Option<Version>,
    /// If a gate is set twice, the later setting counts.
    pub gates: Vec<GateSetting>,
}

/// One `Name=true` or `Name=false`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GateSetting {
    Modelled {
        gate: Gate,
        is_on: bool,
    },
    /// Kubernetes has a gate of this name, and Landfall does not know what it changes.
    NotModelled(&'static str),
}

/// Why a text is not a [`GateSetting`].
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadGate {
    #[error("Kubernetes has no feature gate \"{name}\"; did you mean {nearest}?")]
    Unknown { name: String, nearest: &'static str },
    #[error("write {0}=true or {0}=false")]
    NoValue(&'static str),
}

impl FeatureFlags {
    /// Whether the flags turn the gate on or off. This is `None` if they do not name it.
    pub fn setting_of(&self, wanted: Gate) -> Option<bool> {
        self.gates.iter().rev().find_map(|setting| match *setting {
            GateSetting::Modelled { gate, is_on } if gate == wanted => Some(is_on),
            _ => None,
        })
    }

    /// The gates that are set and that Landfall does not model, each named once.
    pub fn not_modelled(&self) -> impl Iterator<Item = &'static str> {
        let names = self.gates.iter().filter_map(|setting| match *setting {
            GateSetting::NotModelled(name) => Some(name),
            GateSetting::Modelled { .. } => None,
        });
        names.unique()
    }
}

fn all_names() -> impl Iterator<Item = &'static str> {
    Gate::ALL.iter().map(|gate| gate.name()).chain(OTHER_GATE_NAMES.lines())
}

/// Accepts what kube-scheduler's own flag does, so that its value can be copied.
impl FromStr for GateSetting {
    type Err = BadGate;

    fn from_str(text: &str) -> Result<Self, BadGate> {
        let (written, value) = text.split_once('=').unwrap_or((text, ""));
        let written = written.trim();
        let written = written.strip_prefix("kube:").unwrap_or(written);

        let Some(name) = all_names().find(|name| *name == written) else {
            let nearest = all_names().max_by(|one, other| likeness(written, one).total_cmp(&likeness(written, other)));
            return Err(BadGate::Unknown { name: quote_safely(written), nearest: nearest.unwrap_or_default() });
        };
        let is_on = match value.trim() {
            "true" | "True" | "TRUE" | "t" | "T" | "1" => true,
            "false" | "False" | "FALSE" | "f" | "F" | "0" => false,
            _ => return Err(BadGate::NoValue(name)),
        };

        Ok(match Gate::ALL.iter().find(|gate| gate.name() == name) {
            Some(&gate) => Self::Modelled { gate, is_on },
            None => Self::NotModelled(name),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_gate_is_listed_twice() {
        assert_eq!(all_names().duplicates().collect_vec(), [""; 0]);
    }

    #[test]
    fn a_setting_is_read_as_kubernetes_reads_it() {
        let image_volume = |is_on| Ok(GateSetting::Modelled { gate: Gate::ImageVolume, is_on });
        assert_eq!("ImageVolume=true".parse(), image_volume(true));
        assert_eq!(" kube:ImageVolume = 0".parse(), image_volume(false));
        assert_eq!("WatchList=false".parse(), Ok(GateSetting::NotModelled("WatchList")));

        for text in ["ImageVolume", "ImageVolume=", "ImageVolume=yes"] {
            assert_eq!(text.parse::<GateSetting>(), Err(BadGate::NoValue("ImageVolume")));
        }
        let misspelt = BadGate::Unknown { name: "imagevolumes".into(), nearest: "ImageVolume" };
        assert_eq!("imagevolumes=true".parse::<GateSetting>(), Err(misspelt));
    }
}

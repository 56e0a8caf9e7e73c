//! Keeps a cluster's [`Features`] up to date as its objects come and go, so that a decision only copies them.
//!
//! The release is the operator's, or else the API server's, or else the newest kubelet's. A gate is as the operator
//! sets it, or else on if a stored object shows that it is, or else as the release has it by default.

use std::sync::Arc;

use imbl::OrdMap;
use itertools::Itertools;

use super::{Direction, Nodes};
use crate::model::{FeatureFlags, Features, Gate, Kind, Object, Version, Warning, WarningKind, gates_shown_by};

/// A cluster's features, and what they are made from.
#[derive(Clone, Default)]
pub struct FeatureIndex {
    current: Features,
    /// The changes that a fork tries out are no evidence of anything, so its features stay as they are.
    is_frozen: bool,
    inputs: Arc<Inputs>,
}

#[derive(Clone, Default)]
struct Inputs {
    flags: FeatureFlags,
    api_server_version: Option<Version>,
    newest_kubelet: Option<Version>,
    /// How many stored objects of each kind show that each gate is on. No count is 0.
    evidence: OrdMap<(Gate, Kind), u32>,
}

/// A gate that is not as the cluster's release has it by default.
pub struct ChangedGate {
    pub gate: Gate,
    pub is_on: bool,
    pub reason: GateReason,
}

pub enum GateReason {
    /// `--feature-gates` sets it.
    Flag,
    /// A stored object of this kind has a field that needs it.
    StoredObject(Kind),
}

impl Inputs {
    fn features(&self) -> Features {
        let version = self.flags.version.or(self.api_server_version).or(self.newest_kubelet);
        let mut features = Features::of_release(version.unwrap_or(Version::DEFAULT));
        for &(gate, _) in self.evidence.keys() {
            features = features.with(gate, true);
        }
        for &gate in Gate::ALL {
            if let Some(is_on) = self.flags.setting_of(gate) {
                features = features.with(gate, is_on);
            }
        }
        features
    }

    /// Returns whether the object was the first or the last of its kind to show the gate.
    fn count_evidence(&mut self, gate: Gate, kind: Kind, direction: Direction) -> bool {
        let count = self.evidence.entry((gate, kind)).or_default();
        if direction == Direction::Add {
            *count += 1;
            return *count == 1;
        }
        *count -= 1;
        let is_last = *count == 0;
        if is_last {
            self.evidence.remove(&(gate, kind));
        }
        is_last
    }
}

impl FeatureIndex {
    pub(super) fn frozen(features: Features) -> Self {
        Self { current: features, is_frozen: true, inputs: Arc::default() }
    }

    pub(super) fn current(&self) -> Features {
        self.current
    }

    pub(super) fn freeze(&mut self) {
        self.is_frozen = true;
    }

    pub(super) fn set_flags(&mut self, flags: &FeatureFlags) {
        if self.inputs.flags != *flags {
            Arc::make_mut(&mut self.inputs).flags.clone_from(flags);
            self.current = self.inputs.features();
        }
    }

    /// Takes note that `new` has replaced `old`. `nodes` must have been updated already.
    pub(super) fn replace(&mut self, old: Option<&Object>, new: Option<&Object>, nodes: &Nodes) {
        let Some(kind) = new.or(old).map(Object::kind) else { return };
        if self.is_frozen {
            return;
        }
        let mut is_outdated = false;

        let shown_before = old.map(gates_shown_by).unwrap_or_default();
        let shown_now = new.map(gates_shown_by).unwrap_or_default();
        if shown_before != shown_now {
            let inputs = Arc::make_mut(&mut self.inputs);
            for (gates, direction) in [(shown_now, Direction::Add), (shown_before, Direction::Remove)] {
                for gate in gates.iter() {
                    is_outdated |= inputs.count_evidence(gate, kind, direction);
                }
            }
        }

        if kind == Kind::ClusterInfo {
            Arc::make_mut(&mut self.inputs).api_server_version = match new {
                Some(Object::ClusterInfo(info)) => info.kubernetes_version.parse().ok(),
                _ => None,
            };
            is_outdated = true;
        }
        if kind == Kind::Node && nodes.newest_kubelet() != self.inputs.newest_kubelet {
            Arc::make_mut(&mut self.inputs).newest_kubelet = nodes.newest_kubelet();
            is_outdated = true;
        }

        if is_outdated {
            self.current = self.inputs.features();
        }
    }

    /// The first kind of which a stored object shows that the gate is on.
    pub fn evidence_of(&self, wanted: Gate) -> Option<Kind> {
        self.inputs.evidence.keys().find(|(gate, _)| *gate == wanted).map(|&(_, kind)| kind)
    }

    /// The gates that differ from the release's defaults, by name.
    pub fn changed_gates(&self) -> Vec<ChangedGate> {
        let defaults = Features::of_release(self.current.version());
        let mut changed = Vec::new();
        for &gate in Gate::ALL.iter().sorted_by_key(|gate| gate.name()) {
            let is_on = self.current.is_on(gate);
            if is_on == defaults.is_on(gate) {
                continue;
            }
            let reason = match self.evidence_of(gate) {
                Some(kind) if self.inputs.flags.setting_of(gate).is_none() => GateReason::StoredObject(kind),
                _ => GateReason::Flag,
            };
            changed.push(ChangedGate { gate, is_on, reason });
        }
        changed
    }

    /// Warns of a release, and of gates, that Landfall does not model. Any answer could be wrong because of them.
    pub fn warnings(&self) -> Vec<Warning> {
        let mut warnings = Vec::new();

        let version = self.current.version();
        let (oldest, newest) = Version::MODELLED_MINORS.into_inner();
        let nearest = version.minor.clamp(oldest, newest);
        if nearest != version.minor {
            let message = format!(
                "the cluster runs {version}; Landfall models 1.{oldest} to 1.{newest}, and answers as 1.{nearest}"
            );
            warnings.push(Warning::new(WarningKind::KubernetesVersion, message));
        }

        if !self.inputs.flags.gates.is_empty() {
            let names = self.inputs.flags.not_modelled().join(", ");
            if !names.is_empty() {
                let message = format!("--feature-gates sets {names}, which Landfall does not model");
                warnings.push(Warning::new(WarningKind::NotModelled, message));
            }
        }
        warnings
    }
}

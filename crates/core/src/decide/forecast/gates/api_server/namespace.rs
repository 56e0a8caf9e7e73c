//! The admission plugins PodNodeSelector and PodTolerationRestriction, which go by a namespace's annotations.
//!
//! Nothing shows whether an API server runs them. A namespace has such an annotation only where it does.

use crate::decide::forecast::HoldCause;
use crate::model::{Effect, Labels, Namespace, PodSpec, Toleration, TolerationOperator, names};

/// Adds the namespace's node selector to the pod's, and returns what was added.
pub fn add_node_selector(namespace: &Namespace, pod: &mut PodSpec) -> Result<Labels, HoldCause> {
    let annotations = names::NAMESPACE_NODE_SELECTORS.iter().filter_map(|key| namespace.metadata.annotation(key));
    let pairs = annotations.flat_map(|selector| selector.split(',')).filter_map(|pair| pair.split_once('='));

    let mut added = Labels::new();
    for (key, value) in pairs.map(|(key, value)| (key.trim(), value.trim())) {
        match pod.node_selector.get(key) {
            None => added.insert(key, value.into()),
            Some(own) if own == value => {}
            Some(own) => {
                let name = &namespace.metadata.name;
                let message =
                    format!("the pod selects {key}={own}, and the node selector of namespace {name} has {key}={value}");
                return Err(HoldCause::Refused(message));
            }
        }
    }
    pod.node_selector.fill_from(&added);
    Ok(added)
}

/// Adds the namespace's default tolerations, and refuses a pod with one that its list of allowed ones does not cover.
pub fn add_tolerations(namespace: &Namespace, pod: &mut PodSpec) -> Result<(), HoldCause> {
    let listed = |key: &str| -> Vec<Toleration> {
        namespace.metadata.annotation(key).and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
    };
    pod.tolerations.extend(listed(names::DEFAULT_TOLERATIONS));

    let allowed = listed(names::ALLOWED_TOLERATIONS);
    let is_refused =
        |toleration: &&Toleration| !allowed.is_empty() && !allowed.iter().any(|wider| covers(wider, toleration));
    match pod.tolerations.iter().find(is_refused) {
        Some(Toleration { key, .. }) => {
            let name = &namespace.metadata.name;
            Err(HoldCause::Refused(format!(
                "the tolerationsWhitelist of namespace {name} does not allow tolerating {key:?}"
            )))
        }
        None => Ok(()),
    }
}

/// Whether `wider` tolerates all that `toleration` does, for at least as long.
fn covers(wider: &Toleration, toleration: &Toleration) -> bool {
    let takes_any_value = wider.operator == TolerationOperator::Exists;
    let lasts_as_long = wider.effect != Effect::NoExecute
        || wider.toleration_seconds.is_none_or(|most| toleration.toleration_seconds.is_some_and(|own| own <= most));
    (wider.key == toleration.key || wider.key.is_empty() && takes_any_value)
        && (wider.effect == Effect::Any || wider.effect == toleration.effect)
        && (takes_any_value || toleration.operator != TolerationOperator::Exists && wider.value == toleration.value)
        && lasts_as_long
}

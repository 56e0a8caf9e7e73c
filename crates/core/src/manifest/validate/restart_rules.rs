//! Validation of a container's `restartPolicy` and `restartPolicyRules`.

use crate::manifest::Invalid;
use crate::manifest::invalid::Path;
use crate::model::{Container, Features, Gate, PodSpec};

const POLICIES: [&str; 3] = ["Always", "OnFailure", "Never"];
const MAX_RULES: usize = 20;

pub fn check(spec: &PodSpec, spec_path: Path<'_>, features: Features, invalid: &mut Invalid) {
    for (path, container) in spec_path.field("containers").each(&spec.containers) {
        check_policy_and_rules(container, path, features, invalid);
    }
    for (path, container) in spec_path.field("initContainers").each(&spec.init_containers) {
        if container.is_sidecar() {
            // A sidecar restarts anyway, so its rules can only restart the others too.
            let is_useful = container.restart_policy_rules.iter().all(|rule| rule.restarts_all_containers());
            invalid.require(is_useful, path.field("restartPolicyRules"), "of a sidecar must be RestartAllContainers");
            check_rules(container, path, features, invalid);
        } else {
            check_policy_and_rules(container, path, features, invalid);
        }
    }
}

fn check_policy_and_rules(container: &Container, path: Path<'_>, features: Features, invalid: &mut Invalid) {
    let policy_path = path.field("restartPolicy");
    let gate = Gate::ContainerRestartRules;
    match container.restart_policy.as_deref() {
        None => {
            invalid.require(
                container.restart_policy_rules.is_empty(),
                policy_path,
                "is required with restartPolicyRules",
            );
        }
        Some(_) if !features.is_on(gate) => {
            let message =
                format_args!("can only be Always, in an init container, since the feature gate {gate} is off");
            invalid.add(policy_path, message);
        }
        Some(policy) => {
            invalid.require(POLICIES.contains(&policy), policy_path, format_args!("must be one of {POLICIES:?}"))
        }
    }
    check_rules(container, path, features, invalid);
}

fn check_rules(container: &Container, container_path: Path<'_>, features: Features, invalid: &mut Invalid) {
    let rules = &container.restart_policy_rules;
    let path = container_path.field("restartPolicyRules");
    invalid.require(rules.len() <= MAX_RULES, path, format_args!("must have at most {MAX_RULES} entries"));

    for (path, rule) in path.each(rules).take(MAX_RULES) {
        let gate = Gate::RestartAllContainersOnContainerExits;
        if rule.restarts_all_containers() {
            let message = format_args!("RestartAllContainers needs the feature gate {gate}, which is off");
            invalid.require(features.is_on(gate), path.field("action"), message);
        } else {
            invalid.require(rule.action == "Restart", path.field("action"), "must be Restart or RestartAllContainers");
        }
    }
}

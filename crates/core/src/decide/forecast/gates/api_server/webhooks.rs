//! Warns of the admission webhooks and policies that would see a pod. What they would do to it cannot be known.

use itertools::Itertools;

use crate::decide::forecast::trial::Trial;
use crate::model::{
    Kind, Meta, MutatingAdmissionPolicy, MutatingAdmissionPolicyBinding, MutatingWebhookConfiguration, Pod,
    PolicyBindingSpec, RequestMatcher, Text, ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding,
    ValidatingWebhookConfiguration, WarningKind,
};
use crate::words::quote_safely;

pub fn warn_of_matches(trial: &mut Trial<'_>, pod: &Pod) {
    trial.consult(&[Kind::MutatingWebhookConfiguration]);
    let catalog = &trial.cluster().catalog;
    let labels = &pod.metadata.labels;
    let namespace_labels = catalog.namespace_labels(&pod.metadata.namespace);
    let matches = |matcher: &RequestMatcher| matcher.matches_new_pod(labels, namespace_labels);

    // What Kueue's webhooks do is the queue's gate.
    let webhook_name = |metadata: &Meta, webhooks: &[RequestMatcher]| {
        (!metadata.name.starts_with("kueue-") && webhooks.iter().any(matches)).then(|| metadata.name.clone())
    };
    let policy_name = |binding: &PolicyBindingSpec, constraints: &RequestMatcher| {
        let applies = matches(constraints) && binding.match_resources.keeps_new_pod(labels, namespace_labels);
        applies.then(|| binding.policy_name.clone())
    };
    let warn = |names: Vec<Text>, effect: &str| {
        if !names.is_empty() {
            let names = quote_safely(names.iter().unique().format(", "));
            let message = format!("these webhooks and policies match the pod, and may {effect} it: {names}");
            trial.warning_log.warn(WarningKind::AdmissionWebhook, message);
        }
    };

    let webhooks = catalog
        .all::<MutatingWebhookConfiguration>()
        .filter_map(|found| webhook_name(&found.metadata, &found.webhooks));
    let policies = catalog.all::<MutatingAdmissionPolicyBinding>().filter_map(|binding| {
        policy_name(
            &binding.spec,
            &catalog.named::<MutatingAdmissionPolicy>(&binding.spec.policy_name)?.spec.match_constraints,
        )
    });
    warn(webhooks.chain(policies).collect(), "change");

    let webhooks = catalog
        .all::<ValidatingWebhookConfiguration>()
        .filter_map(|found| webhook_name(&found.metadata, &found.webhooks));
    let denying = catalog
        .all::<ValidatingAdmissionPolicyBinding>()
        .filter(|binding| binding.spec.validation_actions.iter().any(|action| action == "Deny"));
    let policies = denying.filter_map(|binding| {
        policy_name(
            &binding.spec,
            &catalog.named::<ValidatingAdmissionPolicy>(&binding.spec.policy_name)?.spec.match_constraints,
        )
    });
    warn(webhooks.chain(policies).collect(), "refuse");
}

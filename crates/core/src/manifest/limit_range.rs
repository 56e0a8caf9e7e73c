//! The LimitRanger admission plugin, which gives containers a namespace's default resources and enforces its bounds.

use super::Invalid;
use super::invalid::Path;
use crate::model::{Limit, LimitRange, PodSpec, Quantity, Resources};

/// This absorbs the rounding of a division. Ratios are set in thousandths, so it hides no real difference.
const RATIO_MARGIN: f64 = 1e-12;

/// Gives each container the range's default for every request and limit that it lacks.
pub fn apply_defaults(range: &LimitRange, spec: &mut PodSpec) {
    // Within one LimitRange the last default wins.
    for limit in range.spec.limits.iter().rev().filter(|limit| limit.subject == "Container") {
        for container in spec.all_containers_mut() {
            container.resources.limits.fill_from(&limit.default);
            container.resources.requests.fill_from(&limit.default_request);
        }
    }
}

/// A remark for an error, if some container's limit is the range's default and is below its request.
pub fn default_below_request(range: &LimitRange, spec: &PodSpec) -> Option<String> {
    let mut defaults = range.spec.limits.iter().flat_map(|limit| limit.default.iter());
    let (resource, default) = defaults.find(|&(resource, default)| {
        spec.all_containers().any(|container| {
            let Resources { requests, limits, .. } = &container.resources;
            limits.get(resource) == Some(default) && requests.get(resource) > Some(default)
        })
    })?;
    Some(format!(" (LimitRange {} sets a default {resource} limit of {default})", range.metadata.name))
}

/// Refuses a pod that is outside the range's bounds, as a whole or in any container.
pub fn enforce(range: &LimitRange, spec: &PodSpec, spec_path: Path<'_>) -> Result<(), Invalid> {
    let mut invalid = Invalid::default();
    let mut check = |limit: &Limit, resources: &Resources, path: Path<'_>| {
        for violation in violations(limit, resources) {
            invalid.add(path, format_args!("LimitRange {} {violation}", range.metadata.name));
        }
    };

    for limit in &range.spec.limits {
        match limit.subject.as_str() {
            "Pod" => check(limit, &pod_totals(spec), spec_path),
            "Container" => {
                for (path, container) in spec_path.field("initContainers").each(&spec.init_containers) {
                    check(limit, &container.resources, path.field("resources"));
                }
                for (path, container) in spec_path.field("containers").each(&spec.containers) {
                    check(limit, &container.resources, path.field("resources"));
                }
            }
            _ => {}
        }
    }
    invalid.into_result()
}

/// The pod's own requests and limits where it has them, and otherwise its containers' totals.
fn pod_totals(spec: &PodSpec) -> Resources {
    let mut totals = spec.resources.clone();
    totals.requests.fill_from(&spec.container_requests());
    totals.limits.fill_from(&spec.container_limits());
    totals
}

/// Describes each bound of the rule that the resources break. A missing request breaks a minimum, and a missing limit
/// breaks a maximum.
fn violations(rule: &Limit, resources: &Resources) -> Vec<String> {
    let Resources { requests, limits, .. } = resources;
    let subject = &rule.subject;
    let mut violations = Vec::new();

    for (name, min) in rule.min.iter() {
        if requests.get(name).is_none_or(|request| request < min) || limits.get(name).is_some_and(|limit| limit < min) {
            violations.push(format!("requires a {name} request of at least {min} per {subject}"));
        }
    }
    for (name, max) in rule.max.iter() {
        if limits.get(name).is_none_or(|limit| limit > max) || requests.get(name).is_some_and(|request| request > max) {
            violations.push(format!("requires a {name} limit of at most {max} per {subject}"));
        }
    }
    for (name, max_ratio) in rule.max_limit_request_ratio.iter() {
        let max_ratio = max_ratio.as_f64();
        if ratio(limits.get(name), requests.get(name)).is_none_or(|ratio| ratio > max_ratio + RATIO_MARGIN) {
            violations.push(format!("requires a {name} limit of at most {max_ratio} times the request per {subject}"));
        }
    }
    violations
}

/// Returns `None` unless both are set and above zero.
fn ratio(limit: Option<&Quantity>, request: Option<&Quantity>) -> Option<f64> {
    let limit = limit?.as_f64();
    let request = request?.as_f64();
    if limit > 0.0 && request > 0.0 { Some(limit / request) } else { None }
}

//! The LimitRanger admission plugin.

use super::Invalid;
use super::invalid::Path;
use crate::model::{Limit, LimitRange, PodSpec, Quantity, Resources};

pub fn fill(range: &LimitRange, spec: &mut PodSpec) {
    // Within one LimitRange the last default wins.
    for limit in range.spec.limits.iter().rev().filter(|limit| limit.subject == "Container") {
        for container in spec.all_containers_mut() {
            container.resources.limits.fill_from(&limit.default);
            container.resources.requests.fill_from(&limit.default_request);
        }
    }
}

pub fn enforce(range: &LimitRange, spec: &PodSpec, at: Path<'_>) -> Result<(), Invalid> {
    let mut invalid = Invalid::default();
    let mut check = |limit: &Limit, resources: &Resources, at: Path<'_>| {
        for breach in breaches(limit, resources) {
            invalid.add(at, format_args!("LimitRange {} {breach}", range.metadata.name));
        }
    };
    for limit in &range.spec.limits {
        match limit.subject.as_str() {
            "Pod" => check(limit, &pod_totals(spec), at),
            "Container" => {
                for (field, containers) in [("initContainers", &spec.init_containers), ("containers", &spec.containers)]
                {
                    for (at, container) in at.field(field).each(containers) {
                        check(limit, &container.resources, at.field("resources"));
                    }
                }
            }
            _ => {}
        }
    }
    invalid.into_result()
}

fn pod_totals(spec: &PodSpec) -> Resources {
    let mut totals = spec.resources.clone();
    totals.requests.fill_from(&spec.container_requests());
    totals.limits.fill_from(&spec.container_limits());
    totals
}

fn breaches(rule: &Limit, Resources { requests, limits, .. }: &Resources) -> Vec<String> {
    let (subject, mut found) = (&rule.subject, Vec::new());
    for (name, min) in rule.min.iter() {
        if requests.get(name).is_none_or(|request| request < min) || limits.get(name).is_some_and(|limit| limit < min) {
            found.push(format!("requires a {name} request of at least {min} per {subject}"));
        }
    }
    for (name, max) in rule.max.iter() {
        if limits.get(name).is_none_or(|limit| limit > max) || requests.get(name).is_some_and(|request| request > max) {
            found.push(format!("requires a {name} limit of at most {max} per {subject}"));
        }
    }
    for (name, ratio) in rule.max_limit_request_ratio.iter() {
        let positive = |quantity: Option<&Quantity>| quantity.map(|it| it.as_f64()).filter(|&it| it > 0.0);
        let observed =
            positive(limits.get(name)).zip(positive(requests.get(name))).map(|(limit, request)| limit / request);
        // The margin absorbs the division's rounding; ratios are set in thousandths.
        if observed.is_none_or(|observed| observed > ratio.as_f64() + 1e-12) {
            found
                .push(format!("requires a {name} limit of at most {} times the request per {subject}", ratio.as_f64()));
        }
    }
    found
}

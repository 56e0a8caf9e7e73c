//! Tells whether applying a manifest changes a workload's pods, by a digest of their template.
//!
//! The API server fills in defaults, so a stored template never equals the written one. Each is hashed without its
//! defaults. Snapshot files hold digests, so a change to what is hashed makes unchanged workloads look changed.

use std::hash::Hasher;

use fnv::FnvHasher;
use itertools::Itertools;
use serde::Deserialize;
use serde_json::Value;
use smol_str::format_smolstr;

use crate::model::{Kind, Quantity, Text};

/// The fields of a pod template that the API server fills in, each with its default as JSON.
const DEFAULTS: [(&str, &str); 22] = [
    ("apiVersion", r#""v1""#),
    ("defaultMode", "420"),
    ("divisor", r#""0""#),
    ("dnsPolicy", r#""ClusterFirst""#),
    ("expirationSeconds", "3600"),
    ("failureThreshold", "3"),
    ("hostIPC", "false"),
    ("hostNetwork", "false"),
    ("hostPID", "false"),
    ("initialDelaySeconds", "0"),
    ("path", r#""/""#),
    ("periodSeconds", "10"),
    ("protocol", r#""TCP""#),
    ("readOnly", "false"),
    ("restartPolicy", r#""Always""#),
    ("schedulerName", r#""default-scheduler""#),
    ("scheme", r#""HTTP""#),
    ("successThreshold", "1"),
    ("terminationGracePeriodSeconds", "30"),
    ("terminationMessagePath", r#""/dev/termination-log""#),
    ("terminationMessagePolicy", r#""File""#),
    ("timeoutSeconds", "1"),
];

/// The fields that others write into a stored template, and that applying a manifest leaves as they are.
const WRITTEN_BY_OTHERS: [&str; 2] = ["kubectl.kubernetes.io/restartedAt", "serviceAccount"];

/// `None` if the object has no pods in it.
///
/// For a Deployment or a StatefulSet, any change to the template makes new pods. The controllers and queues of other
/// kinds write into their templates, so there only the containers count.
pub fn template_digest(kind: Kind, object: &Value) -> Option<Text> {
    let spec = &object["spec"];
    let mut parts = Vec::new();
    match kind {
        Kind::Deployment | Kind::ReplicaSet | Kind::StatefulSet => parts.extend(spec.get("template")),
        Kind::InferenceService => parts.extend(spec.get("predictor")),
        Kind::TrainJob => parts.extend([&spec["runtimeRef"]["name"], &spec["trainer"]]),
        _ => find_containers(spec, &mut parts),
    }
    if parts.is_empty() {
        return None;
    }

    let mut hasher = FnvHasher::default();
    for part in parts {
        hash_at(part, FnvHasher::default().finish(), false, &mut hasher);
    }
    Some(format_smolstr!("{:016x}", hasher.finish()))
}

fn find_containers<'a>(value: &'a Value, found: &mut Vec<&'a Value>) {
    match value {
        Value::Object(fields) if fields.contains_key("containers") => found.push(&fields["containers"]),
        Value::Object(fields) => sorted(fields).for_each(|(_, field)| find_containers(field, found)),
        Value::Array(items) => items.iter().for_each(|item| find_containers(item, found)),
        _ => {}
    }
}

fn sorted(fields: &serde_json::Map<String, Value>) -> impl Iterator<Item = (&String, &Value)> {
    fields.iter().sorted_by_key(|(key, _)| *key)
}

/// Hashes each value that is set, after the hash of its path. So an empty map or list counts for nothing.
fn hash_at(value: &Value, path: u64, holds_quantities: bool, hasher: &mut FnvHasher) {
    match value {
        Value::Object(fields) => {
            for (key, field) in sorted(fields).filter(|(key, field)| !is_default(key, field, value)) {
                let is_quantity = holds_quantities || matches!(key.as_str(), "requests" | "limits" | "sizeLimit");
                hash_at(field, extended(path, key.as_bytes()), is_quantity, hasher);
            }
        }
        Value::Array(items) => {
            for (index, item) in (0u64..).zip(items) {
                hash_at(item, extended(path, &index.to_le_bytes()), false, hasher);
            }
        }
        Value::Null => {}
        Value::String(text) if text.is_empty() => {}
        scalar => {
            let quantity = Quantity::deserialize(scalar).ok().filter(|_| holds_quantities);
            let text = quantity.map_or_else(|| scalar.to_string(), |quantity| quantity.to_string());
            hasher.write(&path.to_le_bytes());
            hasher.write(text.as_bytes());
        }
    }
}

/// The hash of a path with one more step.
fn extended(path: u64, step: &[u8]) -> u64 {
    let mut hasher = FnvHasher::with_key(path);
    hasher.write(b"/");
    hasher.write(step);
    hasher.finish()
}

fn is_default(key: &str, field: &Value, parent: &Value) -> bool {
    match key {
        "imagePullPolicy" => field == default_pull_policy(parent["image"].as_str().unwrap_or_default()),
        "volumeMode" => field == "Filesystem",
        // On the host's network, the API server sets each port's `hostPort` to its `containerPort`.
        "hostPort" => *field == parent["containerPort"],
        _ if WRITTEN_BY_OTHERS.contains(&key) => true,
        _ => DEFAULTS
            .iter()
            .any(|&(name, default)| name == key && serde_json::to_string(field).is_ok_and(|json| json == default)),
    }
}

fn default_pull_policy(image: &str) -> &'static str {
    let name = image.rsplit('/').next().unwrap_or_default();
    let is_latest =
        name.split('@').next().is_some_and(|tagged| tagged.ends_with(":latest")) || !name.contains([':', '@']);
    if is_latest { "Always" } else { "IfNotPresent" }
}

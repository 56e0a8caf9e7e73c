//! The PodSecurity admission plugin: the levels `baseline` and `restricted`, as their latest version defines them.
//!
//! It reads the template as it was written, since no other part of Landfall needs these fields.

use serde_json::Value;

use crate::decide::forecast::HoldCause;
use crate::model::{Namespace, PodSpec};

const ENFORCE: &str = "pod-security.kubernetes.io/enforce";

/// What a container runtime grants by default, which `baseline` lets a container add.
const DEFAULT_CAPABILITIES: [&str; 13] = [
    "AUDIT_WRITE",
    "CHOWN",
    "DAC_OVERRIDE",
    "FOWNER",
    "FSETID",
    "KILL",
    "MKNOD",
    "NET_BIND_SERVICE",
    "SETFCAP",
    "SETGID",
    "SETPCAP",
    "SETUID",
    "SYS_CHROOT",
];
const SAFE_SYSCTLS: [&str; 12] = [
    "kernel.shm_rmid_forced",
    "net.ipv4.ip_local_port_range",
    "net.ipv4.ip_local_reserved_ports",
    "net.ipv4.ip_unprivileged_port_start",
    "net.ipv4.ping_group_range",
    "net.ipv4.tcp_fin_timeout",
    "net.ipv4.tcp_keepalive_intvl",
    "net.ipv4.tcp_keepalive_probes",
    "net.ipv4.tcp_keepalive_time",
    "net.ipv4.tcp_rmem",
    "net.ipv4.tcp_syncookies",
    "net.ipv4.tcp_wmem",
];
const CONTAINER_SELINUX_TYPES: [&str; 5] =
    ["", "container_t", "container_init_t", "container_kvm_t", "container_engine_t"];
/// The fields that a volume may have under `restricted`.
const RESTRICTED_VOLUME_FIELDS: [&str; 10] = [
    "name",
    "configMap",
    "csi",
    "downwardAPI",
    "emptyDir",
    "ephemeral",
    "image",
    "persistentVolumeClaim",
    "projected",
    "secret",
];

/// One field that the level forbids, or that it demands.
#[derive(Clone, PartialEq)]
pub struct SecurityViolation {
    /// The field's JSON pointer from the pod's spec.
    pub pointer: String,
    /// The value that the level would take. It is null if the field has to go, and `None` if no edit of it alone would do.
    pub allowed: Option<Value>,
}

pub fn enforce(namespace: &Namespace, admitted: &PodSpec, written: &Value) -> Result<(), HoldCause> {
    let Some(level) = namespace.metadata.labels.get(ENFORCE).filter(|level| *level != "privileged") else {
        return Ok(());
    };
    let mut inspection = Inspection { spec: written, violations: Vec::new() };
    inspection.check_baseline(admitted);
    // The API server takes a level that it does not know for the strictest.
    if level != "baseline" {
        inspection.check_restricted();
    }
    if inspection.violations.is_empty() {
        return Ok(());
    }
    Err(HoldCause::PodSecurity { level: level.clone(), violations: inspection.violations })
}

struct Inspection<'a> {
    spec: &'a Value,
    violations: Vec<SecurityViolation>,
}

impl<'a> Inspection<'a> {
    fn at(&self, pointer: &str) -> &'a Value {
        self.spec.pointer(pointer).unwrap_or(&Value::Null)
    }

    /// The pointer to each item of the list at `pointer`.
    fn items(&self, pointer: &str) -> Vec<String> {
        let count = self.at(pointer).as_array().map_or(0, Vec::len);
        (0..count).map(|index| format!("{pointer}/{index}")).collect()
    }

    fn containers(&self) -> Vec<String> {
        [self.items("/initContainers"), self.items("/containers")].concat()
    }

    fn add(&mut self, pointer: String, allowed: Option<Value>) {
        if self.violations.iter().all(|earlier| earlier.pointer != pointer) {
            self.violations.push(SecurityViolation { pointer, allowed });
        }
    }

    fn forbid(&mut self, pointer: String, is_forbidden: impl Fn(&Value) -> bool) {
        let value = self.at(&pointer);
        if !value.is_null() && is_forbidden(value) {
            self.add(pointer, Some(Value::Null));
        }
    }

    fn check_baseline(&mut self, admitted: &PodSpec) {
        let is_true = |value: &Value| value == true;
        let is_none_of =
            |allowed: &'static [&'static str]| move |value: &Value| !allowed.iter().any(|name| value == name);
        for field in ["/hostNetwork", "/hostPID", "/hostIPC"] {
            self.forbid(field.into(), is_true);
        }
        for volume in self.items("/volumes") {
            if !self.at(&volume)["hostPath"].is_null() {
                self.add(format!("{volume}/hostPath"), None);
            }
        }
        for sysctl in self.items("/securityContext/sysctls") {
            self.forbid(sysctl, |sysctl| is_none_of(&SAFE_SYSCTLS)(&sysctl["name"]));
        }

        for container in self.containers() {
            self.forbid(format!("{container}/securityContext/privileged"), is_true);
            if admitted.host_users != Some(false) {
                self.forbid(format!("{container}/securityContext/procMount"), is_none_of(&["Default"]));
            }
            for capability in self.items(&format!("{container}/securityContext/capabilities/add")) {
                self.forbid(capability, is_none_of(&DEFAULT_CAPABILITIES));
            }
            for port in self.items(&format!("{container}/ports")) {
                self.forbid(format!("{port}/hostPort"), |port| port != 0);
            }
        }
        for owner in self.containers().into_iter().chain([String::new()]) {
            let context = format!("{owner}/securityContext");
            self.forbid(format!("{context}/windowsOptions/hostProcess"), is_true);
            self.forbid(format!("{context}/seccompProfile"), |profile| profile["type"] == "Unconfined");
            self.forbid(format!("{context}/appArmorProfile"), |profile| profile["type"] == "Unconfined");
            self.forbid(format!("{context}/seLinuxOptions/type"), is_none_of(&CONTAINER_SELINUX_TYPES));
            self.forbid(format!("{context}/seLinuxOptions/user"), is_none_of(&[""]));
            self.forbid(format!("{context}/seLinuxOptions/role"), is_none_of(&[""]));
        }
    }

    fn check_restricted(&mut self) {
        for volume in self.items("/volumes") {
            let mut fields = self.at(&volume).as_object().into_iter().flatten().filter(|(_, source)| !source.is_null());
            if let Some((source, _)) = fields.find(|(field, _)| !RESTRICTED_VOLUME_FIELDS.contains(&field.as_str())) {
                self.add(format!("{volume}/{source}"), None);
            }
        }
        if self.spec["hostUsers"] != false {
            self.demand_of_pod_or_each_container("runAsNonRoot", true.into());
            for owner in self.containers().into_iter().chain([String::new()]) {
                self.forbid(format!("{owner}/securityContext/runAsUser"), |user| user == 0);
                self.forbid(format!("{owner}/securityContext/runAsNonRoot"), |is_non_root| is_non_root == false);
            }
        }
        if self.spec["os"]["name"] != "windows" {
            self.demand_of_pod_or_each_container("seccompProfile", serde_json::json!({"type": "RuntimeDefault"}));
            self.containers().iter().for_each(|container| self.check_restricted_privileges(container));
        }
    }

    fn demand_of_pod_or_each_container(&mut self, field: &str, value: Value) {
        let is_set_by = |owner: &str| !self.at(&format!("{owner}/securityContext/{field}")).is_null();
        if !is_set_by("") && !self.containers().iter().all(|container| is_set_by(container)) {
            self.add(format!("/securityContext/{field}"), Some(value));
        }
    }

    fn check_restricted_privileges(&mut self, container: &str) {
        let escalation = format!("{container}/securityContext/allowPrivilegeEscalation");
        if self.at(&escalation) != false {
            self.add(escalation, Some(false.into()));
        }
        let dropped = format!("{container}/securityContext/capabilities/drop");
        if !self.at(&dropped).as_array().is_some_and(|names| names.contains(&"ALL".into())) {
            self.add(dropped, Some(serde_json::json!(["ALL"])));
        }
        for capability in self.items(&format!("{container}/securityContext/capabilities/add")) {
            self.forbid(capability, |name| name != "NET_BIND_SERVICE");
        }
    }
}

//! What operators add to the pods that they make from a template.

use smol_str::format_smolstr;

use super::document::Cursor;
use crate::manifest::PodSet;
use crate::model::{Container, ContainerPort, LabelSelector, Operator, PodTerm, Requirement};

impl PodSet {
    /// Adds the labels that a controller would, with `prefix` before each key.
    pub(super) fn add_labels(&mut self, prefix: &str, labels: &[(&str, &str)]) {
        for &(key, value) in labels {
            self.pod.metadata.labels.insert(&format!("{prefix}{key}"), value.into());
        }
    }

    /// Gives the first container a port. On the host's network that is a host port, so a node takes one such pod.
    pub(super) fn add_port(&mut self, number: i32) {
        let spec = &mut self.pod.spec;
        let has_it =
            spec.all_containers().flat_map(|container| &container.ports).any(|port| port.container_port == number);
        if let Some(container) = spec.containers.first_mut().filter(|_| !has_it) {
            container.ports.push(ContainerPort { container_port: number, ..ContainerPort::default() });
        }
    }

    /// As [`Self::add_port`], unless a container of the template has a port of this name.
    pub(super) fn add_default_port(&mut self, template: &Cursor<'_>, name: &str, number: i32) {
        let mut ports =
            template.value["spec"]["containers"].items().iter().flat_map(|container| container["ports"].items());
        if !ports.any(|port| port["name"] == name) {
            self.add_port(number);
        }
    }

    /// Gives the pods one domain to themselves, as the webhooks of JobSet and LeaderWorkerSet do: they are drawn to the
    /// pods that have their value of `label`, and kept from those with another.
    pub(super) fn keep_exclusive(&mut self, label: &str, value: &str, topology_key: &str) {
        self.pod.metadata.labels.insert(label, value.into());
        let term = |match_expressions| PodTerm {
            label_selector: Some(LabelSelector { match_expressions, ..LabelSelector::default() }),
            topology_key: topology_key.into(),
            ..PodTerm::default()
        };
        let has_label = Requirement::new(label, Operator::Exists, [""; 0]);
        let affinity = &mut self.pod.spec.affinity;
        affinity.pod_affinity.required.push(term(vec![Requirement::new(label, Operator::In, [value])]));
        affinity
            .pod_anti_affinity
            .required
            .push(term(vec![has_label, Requirement::new(label, Operator::NotIn, [value])]));
    }

    /// Fills in what an operator would, and what placement hardly reads: a container, and each one's name and image.
    pub(super) fn complete_containers(&mut self) {
        let spec = &mut self.pod.spec;
        if spec.containers.is_empty() {
            spec.containers.push(Container::default());
        }
        for (index, container) in spec.all_containers_mut().enumerate() {
            if container.name.is_empty() {
                container.name = format_smolstr!("container-{index}");
            }
            if container.image.is_empty() {
                container.image = "unspecified".into();
            }
        }
    }
}

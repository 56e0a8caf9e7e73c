//! Finding templates and counts in a document of any kind.

use serde::de::DeserializeOwned;
use serde_json::Value;
use smol_str::format_smolstr;

use crate::manifest::invalid::{Path, from_value};
use crate::manifest::{Invalid, PodSet, Workload, fields};
use crate::model::{Meta, Pod, PodStatus, Text, names};

/// Stands for the hashes and identifiers that a controller makes up: no existing pod has it.
pub const UNBORN: &str = "new";

pub struct Document<'a> {
    pub api_version: &'a str,
    pub kind: &'a str,
    all: &'a [Value],
    index: usize,
}

/// A value of a document, `null` if absent, that knows its place.
#[derive(Clone)]
pub struct Cursor<'a> {
    pub value: &'a Value,
    document: usize,
    pointer: String,
}

impl<'a> Document<'a> {
    pub fn new(all: &'a [Value], index: usize) -> Result<Self, Invalid> {
        let value = &all[index];
        if !value.is_object() {
            return Err(Invalid::new("", format_args!("document {} is not a Kubernetes object", index + 1)));
        }
        let kind = value["kind"].as_str().ok_or_else(|| Invalid::new("kind", "is required"))?;
        Ok(Self { api_version: value["apiVersion"].as_str().unwrap_or_default(), kind, all, index })
    }

    pub fn root(&self) -> Cursor<'a> {
        Cursor { value: &self.all[self.index], document: self.index, pointer: String::new() }
    }

    /// The object's name and namespace, as the API server would settle them.
    pub fn identity(&self, workload: &Workload) -> Result<Meta, Invalid> {
        settle(self.root().at("metadata").read()?, workload)
    }

    pub fn pod(&self, workload: &mut Workload) -> Result<PodSet, Invalid> {
        let root = self.root();
        fields::POD.check(root.value, Path::ROOT, &mut workload.warnings)?;
        let mut pod: Pod = root.read()?;
        pod.metadata = settle(pod.metadata, workload)?;
        let is_admitted = !pod.metadata.uid.is_empty() && pod.spec.priority.is_some();
        Ok(PodSet { is_admitted, ..root.pod_set(pod.metadata.name.clone(), 1, pod) })
    }
}

fn settle(mut meta: Meta, workload: &Workload) -> Result<Meta, Invalid> {
    if meta.namespace.is_empty() {
        meta.namespace = workload.namespace.clone();
    }
    if meta.name.is_empty() && !meta.generate_name.is_empty() {
        meta.name = format_smolstr!("{}{UNBORN}", meta.generate_name);
    }
    match (names::is_dns_subdomain(&meta.name), names::is_dns_label(&meta.namespace)) {
        _ if meta.name.is_empty() => Err(Invalid::new("metadata.name", "name or generateName is required")),
        (false, _) => Err(Invalid::new("metadata.name", "must be lower-case letters, digits, '-' and '.'")),
        (_, false) => Err(Invalid::new("metadata.namespace", "must be lower-case letters, digits and '-'")),
        _ => Ok(meta),
    }
}

impl Cursor<'_> {
    /// Follows field names separated by `/`.
    pub fn at(&self, steps: &str) -> Self {
        let value = steps.split('/').fold(self.value, |value, step| &value[step]);
        Self { value, document: self.document, pointer: format!("{}/{steps}", self.pointer) }
    }

    pub fn path(&self) -> Path<'_> {
        Path::Pointer(&self.pointer)
    }

    pub fn read<T: DeserializeOwned + Default>(&self) -> Result<T, Invalid> {
        if self.value.is_null() { Ok(T::default()) } else { from_value(self.value, self.path()) }
    }

    pub fn count(&self) -> Result<Option<u32>, Invalid> {
        let count = self.value.as_i64().and_then(|count| u32::try_from(i32::try_from(count).ok()?).ok());
        match count {
            None if !self.value.is_null() => Err(Invalid::new(self.path(), "must be a whole number, 0 or more")),
            count => Ok(count),
        }
    }

    /// Reads the pod template here as `count` pods of `owner`.
    pub fn template(&self, owner: &Meta, name: &str, count: u32, workload: &mut Workload) -> Result<PodSet, Invalid> {
        if self.value.is_null() {
            return Err(Invalid::new(self.path(), "is required"));
        }
        fields::TEMPLATE.check(self.value, self.path(), &mut workload.warnings)?;
        let mut pod: Pod = self.read()?;
        let identity = Meta::named(&owner.namespace, &format!("{}-{UNBORN}", owner.name));
        pod.metadata = Meta { labels: pod.metadata.labels, annotations: pod.metadata.annotations, ..identity };
        Ok(self.pod_set(name.into(), count, pod))
    }

    fn pod_set(&self, name: Text, count: u32, mut pod: Pod) -> PodSet {
        pod.status = PodStatus::default();
        let (document, pointer) = (self.document, self.pointer.clone());
        PodSet { name, count, pod, is_admitted: false, stateful_claims: Vec::new(), document, pointer }
    }
}

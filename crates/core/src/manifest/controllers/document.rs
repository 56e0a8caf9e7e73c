//! Finding templates and counts in a document of any kind.

use serde::de::{Deserialize, DeserializeOwned};
use smol_str::format_smolstr;

use crate::manifest::invalid::{Path, from_tree};
use crate::manifest::{Invalid, PodSet, Tree, Workload, fields};
use crate::model::{Meta, Pod, PodStatus, Text, Warning, WarningKind, names};

/// Stands for the hashes and identifiers that a controller makes up: no existing pod has it.
pub const UNBORN: &str = "new";

pub struct Document<'a> {
    pub api_version: &'a str,
    pub kind: &'a str,
    all: &'a [Tree<'a>],
    index: usize,
}

/// A value of a document, `null` if absent, that knows its place.
#[derive(Clone)]
pub struct Cursor<'a> {
    pub value: &'a Tree<'a>,
    document: usize,
    pointer: String,
}

impl<'a> Document<'a> {
    pub fn new(all: &'a [Tree<'a>], index: usize) -> Result<Self, Invalid> {
        let value = &all[index];
        if !matches!(value, Tree::Map(_)) {
            return Err(Invalid::new("", format_args!("document {} is not a Kubernetes object", index + 1)));
        }
        let kind = value["kind"].as_str().ok_or_else(|| Invalid::new("kind", "is required"))?;
        Ok(Self { api_version: value["apiVersion"].as_str().unwrap_or_default(), kind, all, index })
    }

    pub fn root(&self) -> Cursor<'a> {
        Cursor { value: &self.all[self.index], document: self.index, pointer: String::new() }
    }

    /// Another document of the manifest.
    pub fn sibling(&self, kind: &str, name: &str) -> Option<Cursor<'a>> {
        let document = self.all.iter().position(|it| it["kind"] == kind && it["metadata"]["name"] == name)?;
        Some(Cursor { value: &self.all[document], document, pointer: String::new() })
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

fn unborn_pod(owner: &Meta) -> Meta {
    Meta::named(&owner.namespace, &format!("{}-{UNBORN}", owner.name))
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

    /// One entry of the map here. Unlike a field's name, its key may hold a `/`.
    pub fn entry(&self, key: &str) -> Self {
        Self {
            value: &self.value[key],
            document: self.document,
            pointer: format!("{}/{}", self.pointer, key.replace('/', "~1")),
        }
    }

    /// The entries of the list here, if there is one.
    pub fn items(&self) -> Result<Vec<Self>, Invalid> {
        let item = |(at, value)| Self { value, document: self.document, pointer: format!("{}/{at}", self.pointer) };
        match self.value {
            Tree::Null => Ok(Vec::new()),
            Tree::List(items) if items.len() <= fields::MAX_LIST_LENGTH => {
                Ok(items.iter().enumerate().map(item).collect())
            }
            _ => Err(Invalid::new(
                self.path(),
                format_args!("must be a list of at most {} entries", fields::MAX_LIST_LENGTH),
            )),
        }
    }

    pub fn is_set(&self) -> bool {
        !self.value.is_null()
    }

    pub fn required(self) -> Result<Self, Invalid> {
        let is_empty = self.value.is_null() || *self.value == "" || *self.value == Tree::List(&[]);
        if is_empty { Err(Invalid::new(self.path(), "is required")) } else { Ok(self) }
    }

    /// Warns, if the field is set, that it is not evaluated.
    pub fn disregard(&self, consequence: &str, workload: &mut Workload) {
        if self.is_set() {
            let path = self.path().to_string().replace("~1", "/");
            let message = format!("{path} is not evaluated: {consequence}");
            workload.warnings.push(Warning::new(WarningKind::NotModelled, message).at(path));
        }
    }

    pub fn path(&self) -> Path<'_> {
        Path::Pointer(&self.pointer)
    }

    pub fn read<T: DeserializeOwned + Default>(&self) -> Result<T, Invalid> {
        if self.value.is_null() { Ok(T::default()) } else { from_tree(self.value, self.path()) }
    }

    pub fn count(&self) -> Result<Option<u32>, Invalid> {
        let count = i32::deserialize(self.value).ok().and_then(|count| u32::try_from(count).ok());
        match count {
            None if !self.value.is_null() => Err(Invalid::new(self.path(), "must be a whole number, 0 or more")),
            count => Ok(count),
        }
    }

    /// Reads the pod template here as `count` pods of `owner`.
    pub fn template(&self, owner: &Meta, name: &str, count: u32, workload: &mut Workload) -> Result<PodSet, Invalid> {
        self.clone().required()?;
        fields::TEMPLATE.check(self.value, self.path(), &mut workload.warnings)?;
        let mut pod: Pod = self.read()?;
        pod.metadata = Meta { labels: pod.metadata.labels, annotations: pod.metadata.annotations, ..unborn_pod(owner) };
        Ok(self.pod_set(name.into(), count, pod))
    }

    /// One pod of `owner`, for the caller to fill in, where the template here is left to its default.
    pub fn absent_template(&self, owner: &Meta, name: &str) -> PodSet {
        self.pod_set(name.into(), 1, Pod { metadata: unborn_pod(owner), ..Pod::default() })
    }

    fn pod_set(&self, name: Text, count: u32, mut pod: Pod) -> PodSet {
        pod.status = PodStatus::default();
        let (document, pointer) = (self.document, self.pointer.clone());
        PodSet { name, count, pod, document, pointer, ..PodSet::default() }
    }
}

impl PodSet {
    /// Adds the labels that a controller would, with `prefix` before each key.
    pub(super) fn labelled<'l>(mut self, prefix: &str, labels: impl IntoIterator<Item = (&'l str, &'l str)>) -> Self {
        for (key, value) in labels {
            self.pod.metadata.labels.insert(&format!("{prefix}{key}"), value.into());
        }
        self
    }
}

/// Lowers the sets' minimums to add up to `total`, a gang's minimum over all of them. Each keeps the one that it has,
/// and the rest comes from the earliest sets.
pub fn share_minimum(sets: &mut [PodSet], total: &Cursor<'_>, workload: &mut Workload) -> Result<(), Invalid> {
    let Some(wanted) = total.count()? else { return Ok(()) };
    let floor = |set: &PodSet| set.min_count.unwrap_or(0).min(set.count);
    let spare = |set: &PodSet| u64::from(set.count - floor(set));
    let mut rest = u64::from(wanted).saturating_sub(sets.iter().map(|set| u64::from(floor(set))).sum());
    let (flexible, all_spare) = (sets.iter().filter(|set| spare(set) > 0).count(), sets.iter().map(spare).sum());
    if rest > all_spare {
        return Err(Invalid::new(total.path(), "is more than the job's pods"));
    }
    if flexible > 1 && (1..all_spare).contains(&rest) {
        let message = format!("{} is met from the first pod sets; other mixes are not tried", total.path());
        workload.warnings.push(Warning::new(WarningKind::NotModelled, message).at(total.path().to_string()));
    }
    for set in sets {
        let share = rest.min(spare(set));
        (set.min_count, rest) = (Some(floor(set) + share as u32), rest - share);
    }
    Ok(())
}

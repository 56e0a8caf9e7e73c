//! What the readers of all workload kinds share: finding templates, counts and names in a document.

use std::cell::OnceCell;

use foldhash::HashMap;
use serde::de::{Deserialize, DeserializeOwned};
use smol_str::format_smolstr;

use crate::budget::Budget;
use crate::manifest::expansion::{Expansion, size_of_tree, size_of_volumes};
use crate::manifest::fields::{self, MAX_LIST_LENGTH};
use crate::manifest::invalid::{Path, from_tree};
use crate::manifest::{Invalid, PodSet, Tree, Workload};
use crate::model::{Meta, Pod, PodStatus, Text, Warning, WarningKind, names};

/// This stands for every hash, UID and random suffix that Kubernetes would generate. No existing pod has it.
pub const GENERATED: &str = "new";

/// The objects of a manifest, while they are being read.
pub struct Manifest<'a> {
    objects: &'a [Tree<'a>],
    /// The index of the first object of each kind and name. Few manifests need it, so it is made on first use.
    by_kind_and_name: OnceCell<HashMap<(Text, Text), usize>>,
    pub expansion: Expansion<'a>,
}

/// One Kubernetes object of a manifest.
pub struct Document<'a> {
    pub api_version: &'a str,
    pub kind: &'a str,
    /// Its position in the manifest.
    pub index: usize,
    manifest: &'a Manifest<'a>,
    root: Cursor<'a>,
}

/// A value inside a document, together with its place there. The value of an absent field is `null`.
#[derive(Clone)]
pub struct Cursor<'a> {
    pub value: &'a Tree<'a>,
    /// The index of the document in its manifest.
    document: usize,
    /// The JSON pointer from the document's root to the value.
    pointer: String,
    expansion: &'a Expansion<'a>,
}

impl<'a> Manifest<'a> {
    pub fn new(objects: &'a [Tree<'a>], budget: &'a Budget) -> Self {
        Self { objects, by_kind_and_name: OnceCell::new(), expansion: Expansion::new(budget) }
    }

    pub fn documents(&'a self) -> impl Iterator<Item = Document<'a>> {
        (0..self.objects.len()).map(|index| self.document_at(self.root(index)))
    }

    fn document_at(&'a self, root: Cursor<'a>) -> Document<'a> {
        Document {
            api_version: root.value["apiVersion"].as_str().unwrap_or_default(),
            kind: root.value["kind"].as_str().unwrap_or_default(),
            index: root.document,
            manifest: self,
            root,
        }
    }

    fn root(&'a self, index: usize) -> Cursor<'a> {
        Cursor { value: &self.objects[index], document: index, pointer: String::new(), expansion: &self.expansion }
    }

    fn find(&self, kind: &Text, name: &Text) -> Option<usize> {
        let by_kind_and_name = self.by_kind_and_name.get_or_init(|| {
            let mut by_kind_and_name = HashMap::default();
            for (index, root) in self.objects.iter().enumerate() {
                if let Some((kind, name)) = root["kind"].as_str().zip(root["metadata"]["name"].as_str()) {
                    by_kind_and_name.entry((kind.into(), name.into())).or_insert(index);
                }
            }
            by_kind_and_name
        });
        by_kind_and_name.get(&(kind.clone(), name.clone())).copied()
    }
}

impl<'a> Document<'a> {
    pub fn root(&self) -> Cursor<'a> {
        self.root.clone()
    }

    /// An object that this one holds whole.
    pub fn embedded(&self, root: Cursor<'a>) -> Self {
        self.manifest.document_at(root)
    }

    /// The API group, which is empty for the core group.
    pub fn group(&self) -> &'a str {
        self.api_version.split_once('/').map_or("", |(group, _)| group)
    }

    /// Finds another object of the same manifest.
    pub fn sibling(&self, kind: &Text, name: &Text) -> Option<Cursor<'a>> {
        self.manifest.find(kind, name).map(|index| self.manifest.root(index))
    }

    /// A reader charges this before it copies anything. [`Cursor::read`] charges for itself.
    pub fn expansion(&self) -> &'a Expansion<'a> {
        &self.manifest.expansion
    }

    /// The object's metadata, with the name and namespace that it would be created under.
    pub fn metadata(&self, workload: &Workload) -> Result<Meta, Invalid> {
        with_name_and_namespace(self.root().get("metadata").read()?, &workload.namespace)
    }

    /// Reads the document as a Pod.
    pub fn pod(&self, workload: &mut Workload) -> Result<PodSet, Invalid> {
        let root = self.root();
        fields::POD.check(root.value, Path::ROOT, &mut workload.warnings)?;
        let mut pod = root.read_pod()?;
        pod.metadata = with_name_and_namespace(pod.metadata, &workload.namespace)?;

        // Only the API server sets both of these.
        let passed_api_admission = !pod.metadata.uid.is_empty() && pod.spec.priority.is_some();
        Ok(PodSet { passed_api_admission, ..root.pod_set(pod.metadata.name.clone(), 1, pod) })
    }
}

/// The metadata of an object that a controller names after `owner`, with a generated suffix.
pub fn generated_child(owner: &Meta) -> Meta {
    Meta::named(&owner.namespace, &format!("{}-{GENERATED}", owner.name))
}

/// Fills in the namespace and a generated name where they are missing, and validates both.
fn with_name_and_namespace(mut metadata: Meta, default_namespace: &Text) -> Result<Meta, Invalid> {
    if metadata.namespace.is_empty() {
        metadata.namespace = default_namespace.clone();
    }
    if metadata.name.is_empty() {
        if metadata.generate_name.is_empty() {
            return Err(Invalid::new("metadata.name", "name or generateName is required"));
        }
        metadata.name = format_smolstr!("{}{GENERATED}", metadata.generate_name);
    }

    if !names::is_dns_subdomain(&metadata.name) {
        return Err(Invalid::new("metadata.name", "must be lower-case letters, digits, '-' and '.'"));
    }
    if !names::is_dns_label(&metadata.namespace) {
        return Err(Invalid::new("metadata.namespace", "must be lower-case letters, digits and '-'"));
    }
    Ok(metadata)
}

impl<'a> Cursor<'a> {
    /// Follows field names that are separated by `/`, as in `spec/template`.
    pub fn get(&self, fields: &str) -> Self {
        let value = fields.split('/').fold(self.value, |value, field| &value[field]);
        self.child(value, fields)
    }

    /// One entry of the map here. Unlike a field's name, its key may hold a `/`.
    pub fn entry(&self, key: &str) -> Self {
        self.child(&self.value[key], key.replace('/', "~1"))
    }

    /// The entries of the map here, with their keys.
    pub fn entries(&self) -> impl Iterator<Item = (&'a str, Self)> {
        self.value.fields().iter().map(|(key, value)| (*key, self.child(value, key.replace('/', "~1"))))
    }

    /// The entries of the list here. An absent list has none.
    pub fn items(&self) -> Result<Vec<Self>, Invalid> {
        match self.value {
            Tree::Null => Ok(Vec::new()),
            Tree::List(items) if items.len() <= MAX_LIST_LENGTH => {
                Ok(items.iter().enumerate().map(|(index, item)| self.child(item, index)).collect())
            }
            _ => Err(Invalid::new(self.path(), format_args!("must be a list of at most {MAX_LIST_LENGTH} entries"))),
        }
    }

    fn child(&self, value: &'a Tree<'a>, steps: impl std::fmt::Display) -> Self {
        Self { value, document: self.document, pointer: format!("{}/{steps}", self.pointer), expansion: self.expansion }
    }

    pub fn path(&self) -> Path<'_> {
        Path::Pointer(&self.pointer)
    }

    pub fn is_set(&self) -> bool {
        !self.value.is_null()
    }

    /// Refuses an absent field, an empty string and an empty list.
    pub fn required(self) -> Result<Self, Invalid> {
        match self.value {
            Tree::Null | Tree::Text("") | Tree::List([]) => Err(Invalid::new(self.path(), "is required")),
            _ => Ok(self),
        }
    }

    /// Warns, if the field is set, that Landfall does not evaluate it.
    pub fn warn_if_set(&self, consequence: &str, workload: &mut Workload) {
        if self.is_set() {
            let path = self.path().to_string().replace("~1", "/");
            let message = format!("{path} is not evaluated: {consequence}");
            workload.warnings.push(Warning::new(WarningKind::NotModelled, message).at(path));
        }
    }

    /// Reads the value as a `T`. An absent field gives the default.
    pub fn read<T: DeserializeOwned + Default>(&self) -> Result<T, Invalid> {
        if !self.is_set() {
            return Ok(T::default());
        }
        self.expansion.charge(size_of_tree(self.value))?;
        from_tree(self.value, self.path())
    }

    fn read_pod(&self) -> Result<Pod, Invalid> {
        let pod: Pod = self.read()?;
        self.expansion.charge(size_of_volumes(&pod))?;
        Ok(pod)
    }

    /// Reads a count such as `replicas`, which Kubernetes keeps in an `int32`. An absent field gives `None`.
    pub fn count(&self) -> Result<Option<u32>, Invalid> {
        if !self.is_set() {
            return Ok(None);
        }
        match i32::deserialize(self.value).map(u32::try_from) {
            Ok(Ok(count)) => Ok(Some(count)),
            _ if self.value.as_str().is_some() => {
                Err(Invalid::new(self.path(), "must be a whole number, without quotes"))
            }
            _ => Err(Invalid::new(self.path(), "must be a whole number, 0 or more")),
        }
    }

    /// Reads the pod template here as a set of `count` pods of `owner`.
    pub fn template(&self, owner: &Meta, name: &str, count: u32, workload: &mut Workload) -> Result<PodSet, Invalid> {
        self.clone().required()?;
        fields::TEMPLATE.check(self.value, self.path(), &mut workload.warnings)?;
        let mut pod = self.read_pod()?;

        // Of a template's metadata, a controller copies only the labels and annotations.
        let Meta { labels, annotations, .. } = pod.metadata;
        pod.metadata = Meta { labels, annotations, ..generated_child(owner) };
        Ok(self.pod_set(name.into(), count, pod))
    }

    /// As [`Self::template`], where the fields of a pod's spec stand here by themselves, perhaps among others.
    pub fn bare_spec(&self, owner: &Meta, name: &str, count: u32) -> Result<PodSet, Invalid> {
        let pod = Pod { metadata: generated_child(owner), spec: self.read()?, ..Pod::default() };
        self.expansion.charge(size_of_volumes(&pod))?;
        Ok(PodSet { is_bare_spec: true, ..self.pod_set(name.into(), count, pod) })
    }

    /// A set of one empty pod of `owner`, for the caller to fill in when the template here is left to its default.
    pub fn absent_template(&self, owner: &Meta, name: &str) -> PodSet {
        self.pod_set(name.into(), 1, Pod { metadata: generated_child(owner), ..Pod::default() })
    }

    fn pod_set(&self, name: Text, count: u32, mut pod: Pod) -> PodSet {
        pod.status = PodStatus::default();
        PodSet { name, count, pod, document: self.document, pointer: self.pointer.clone(), ..PodSet::default() }
    }
}

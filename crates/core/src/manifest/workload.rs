//! A manifest, read as sets of alike pods and the objects that come with them.

use std::fmt::Write;
use std::sync::Arc;

use bumpalo::Bump;
use itertools::Itertools;
use serde_json::Value;

use super::controllers::{self, Document};
use super::invalid::Path;
use super::written::{Origin, Written};
use super::{Decoder, Invalid, Tree, defaults, fields, text};
use crate::model::{Event, Kind, Meta, Object, PersistentVolumeClaim, Pod, PodInfo, Text, Warning, WarningKind, names};
use crate::words::quote_safely;

/// Kinds that count as created when a manifest holds them beside the workload.
const COMPANIONS: [Kind; 11] = [
    Kind::Namespace,
    Kind::PriorityClass,
    Kind::RuntimeClass,
    Kind::LimitRange,
    Kind::Service,
    Kind::StorageClass,
    Kind::PersistentVolume,
    Kind::PersistentVolumeClaim,
    Kind::DeviceClass,
    Kind::ResourceClaim,
    Kind::ResourceClaimTemplate,
];

const USUAL_TREE_BYTES: usize = 7 << 10;

#[derive(Clone, Default)]
pub struct Workload {
    pub written: Written,
    pub is_json: bool,
    /// The documents are rebuilt from what placement reads, so they are no manifest to hand back.
    pub is_excerpt: bool,
    /// The namespace of objects that name none.
    pub namespace: Text,
    /// Never empty.
    pub pod_sets: Vec<PodSet>,
    pub companions: Vec<Object>,
    pub warnings: Vec<Warning>,
}

/// Pods from one template.
#[derive(Clone, Default)]
pub struct PodSet {
    pub name: Text,
    pub count: u32,
    /// The fewest with which an elastic job starts. `None` if it needs them all.
    pub min_count: Option<u32>,
    /// The first pod, as its controller would submit it, with the API server's defaults.
    pub pod: Pod,
    /// The pod has been through the API server already, as the output of a dry run has.
    pub is_admitted: bool,
    /// What a StatefulSet's claim templates give that pod.
    pub stateful_claims: Vec<PersistentVolumeClaim>,
    /// Which document holds the template, and where.
    pub document: usize,
    pub pointer: String,
}

impl PodSet {
    pub fn path(&self) -> Path<'_> {
        Path::Pointer(&self.pointer)
    }

    /// The volume claims that controllers would create for a pod of the set.
    pub fn own_claims(&self, Pod { metadata: meta, spec, .. }: &Pod) -> impl Iterator<Item = Object> {
        let ephemeral = spec.volumes.iter().filter_map(|volume| {
            let template = volume.ephemeral.as_ref()?.volume_claim_template.as_deref()?;
            let metadata = Meta { name: volume.claim_name(&meta.name)?, ..template.metadata.clone() };
            Some(PersistentVolumeClaim { metadata, ..template.clone() })
        });
        ephemeral.chain(self.stateful_claims.iter().cloned()).map(|mut claim| {
            claim.metadata.namespace = meta.namespace.clone();
            claim.into()
        })
    }
}

impl Workload {
    pub fn parse(manifest: &str, namespace: &str) -> Result<Self, Invalid> {
        let is_json = text::looks_like_json(manifest.as_bytes());
        let arena = Bump::with_capacity(USUAL_TREE_BYTES);
        // What programs send: one object, in JSON. It needs no `Value`, unless someone asks what was written.
        if is_json
            && manifest.len() <= text::MAX_MANIFEST_BYTES
            && let Ok(document) = Tree::of_json(manifest, &arena)
            && document["items"].is_null()
        {
            let written = Written::lazy(Origin::Json(manifest.into()));
            return Ok(Self { written, is_json, ..Self::read(&[document], namespace)? });
        }
        Ok(Self { is_json, ..Self::from_documents(text::documents(manifest)?, namespace)? })
    }

    pub fn from_documents(documents: Vec<Value>, namespace: &str) -> Result<Self, Invalid> {
        let (documents, arena) = (unpack_lists(documents), Bump::new());
        let trees = documents.iter().map(|document| Tree::of_value(document, &arena)).collect_vec();
        let workload = Self::read(&trees, namespace)?;
        Ok(Self { written: Written::Documents(documents), ..workload })
    }

    fn read(documents: &[Tree<'_>], namespace: &str) -> Result<Self, Invalid> {
        let namespace = if namespace.is_empty() { names::DEFAULT_NAMESPACE } else { namespace };
        let mut workload = Self { namespace: namespace.into(), ..Self::default() };
        for (index, value) in documents.iter().enumerate() {
            let document = Document::new(documents, index)?;
            let first_warning = workload.warnings.len();
            let read = controllers::read(&document, &mut workload);
            let read =
                read.and_then(|makes_pods| if makes_pods { Ok(()) } else { workload.add_companion(&document, value) });
            if documents.len() == 1 {
                read?;
                continue;
            }
            let place = quote_safely(format_args!(
                " (in {} {})",
                document.kind,
                value["metadata"]["name"].as_str().unwrap_or("without a name")
            ));
            workload.warnings[first_warning..].iter_mut().for_each(|warning| warning.message += &place);
            read.map_err(|invalid| invalid.followed_by(&place))?;
        }
        if workload.pod_sets.is_empty() {
            let found = documents.iter().filter_map(|document| document["kind"].as_str()).unique().join(", ");
            let mut message = format!("the manifest holds no workload: Landfall reads {}", controllers::kind_names());
            if !found.is_empty() {
                let _ = write!(message, "; it found {found}");
            }
            return Err(Invalid::new("", message));
        }
        for set in &mut workload.pod_sets {
            defaults::pod(&mut set.pod.spec);
        }
        workload.number_namesakes();
        Ok(workload)
    }

    /// A pod that the cluster already holds.
    pub fn of_pod_info(pod_info: &Arc<PodInfo>) -> Self {
        let (name, pod) = (pod_info.key.name.clone(), pod_info.to_pod());
        let set = PodSet { name, count: 1, pod, is_admitted: true, ..PodSet::default() };
        let (written, namespace) = (Written::lazy(Origin::PodInfo(pod_info.clone())), pod_info.key.namespace.clone());
        Self { written, is_excerpt: true, namespace, pod_sets: vec![set], ..Self::default() }
    }

    /// The set's pod spec, as written.
    pub fn written_spec(&self, set: &PodSet) -> Value {
        self.written.documents()[set.document].pointer(&format!("{}/spec", set.pointer)).cloned().unwrap_or_default()
    }

    /// This workload with another pod spec for one set.
    pub fn with_spec(&self, set: &PodSet, spec: Value) -> Result<Self, Invalid> {
        let mut documents = self.written.documents().to_vec();
        if let Some(template) = documents[set.document].pointer_mut(&set.pointer) {
            template["spec"] = spec;
        }
        Ok(Self {
            is_json: self.is_json,
            is_excerpt: self.is_excerpt,
            ..Self::from_documents(documents, &self.namespace)?
        })
    }

    /// The index of the set of this name or, given none, of the first that asks for most GPUs.
    pub fn choose(&self, name: &str) -> Result<usize, Invalid> {
        let sets = &self.pod_sets;
        let appetite = |set: &PodSet| {
            let per_pod = set.pod.spec.requests().gpus().saturating_add(set.pod.spec.resource_claims.len() as i64);
            (per_pod.saturating_mul(set.count.into()), per_pod)
        };
        let found = match name {
            "" => sets.iter().position_min_by(|a, b| appetite(b).cmp(&appetite(a))),
            _ => sets.iter().position(|set| set.name == name),
        };
        found.ok_or_else(|| {
            let known = sets.iter().map(|set| &set.name).format(", ");
            Invalid::new("workload.pod_set", format_args!("{name:?} is not among the manifest's pod sets: {known}"))
        })
    }

    fn add_companion(&mut self, document: &Document<'_>, value: &Tree<'_>) -> Result<(), Invalid> {
        let Some(kind) = COMPANIONS.into_iter().find(|kind| kind.info().name == document.kind) else {
            if has_containers(value) {
                let message = format!(
                    "Landfall does not read the kind {:?}, so its pods are left out",
                    quote_safely(document.kind)
                );
                self.warnings.push(Warning::new(WarningKind::NotModelled, message));
            }
            return Ok(());
        };
        if Kind::find(document.api_version, document.kind).is_none() {
            let (found, known) = (document.api_version, kind.info().api_version);
            if kind != Kind::Service {
                let message =
                    format!("the {kind} of {found:?} in the manifest is not evaluated: Landfall reads {known}");
                self.warnings.push(Warning::new(WarningKind::NotModelled, message));
            }
            return Ok(());
        }
        if let Some(level) = fields::of_companion(kind) {
            level.check(value, Path::ROOT, &mut self.warnings)?;
        }
        let mut value = value.to_value();
        if let Some(metadata) = value["metadata"].as_object_mut() {
            metadata.entry("namespace").or_insert_with(|| self.namespace.as_str().into());
        }
        if let Event::Apply(object) = Decoder::default().decode(kind, &value.to_string())? {
            super::validate::companion(&object)?;
            self.companions.push(object);
        }
        Ok(())
    }

    fn number_namesakes(&mut self) {
        for at in 1..self.pod_sets.len() {
            let (earlier, rest) = self.pod_sets.split_at_mut(at);
            if earlier.iter().any(|set| set.name == rest[0].name) {
                rest[0].name = smol_str::format_smolstr!("{}#{}", rest[0].name, at + 1);
            }
        }
    }
}

fn has_containers(value: &Tree<'_>) -> bool {
    let mut within = value.items().iter().chain(value.fields().iter().map(|(_, value)| value));
    matches!(value["containers"], Tree::List(_)) || within.any(has_containers)
}

pub fn unpack_lists(documents: Vec<Value>) -> Vec<Value> {
    let mut unpacked = Vec::with_capacity(documents.len());
    for document in documents {
        match &document["items"] {
            Value::Array(items) if document["kind"].as_str().is_some_and(|kind| kind.ends_with("List")) => {
                unpacked.extend_from_slice(items)
            }
            _ => unpacked.push(document),
        }
    }
    unpacked
}

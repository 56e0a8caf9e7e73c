//! A manifest, read as sets of alike pods and the objects that come with them.

use std::cmp::Reverse;
use std::sync::Arc;

use bumpalo::Bump;
use foldhash::HashSet;
use itertools::Itertools;
use serde_json::Value;
use smol_str::format_smolstr;

use super::controllers::{self, Document, KindTable, Manifest};
use super::expansion::{Expansion, size_of_tree};
use super::invalid::Path;
use super::written::{Origin, Written};
use super::{Invalid, Tree, companions, defaults, excerpt, text};
use crate::budget::Budget;
use crate::model::{
    Accelerators, Catalog, Meta, Object, PersistentVolumeClaim, Pod, PodInfo, Text, Warning, WarningKind, names,
};
use crate::words::quote_safely;

/// An arena of this size holds the tree of a usual manifest without growing.
const USUAL_TREE_BYTES: usize = 7 << 10;
/// Adding up a pod's requests takes time in the square of the number of different resources that it names.
const MAX_RESOURCES: usize = 100;
const MAX_LIMIT_RANGES: usize = 100;
const MAX_WARNINGS: usize = 50;

/// What a caller asks about: the pods that a manifest would make, and the objects that would be created with them.
#[derive(Clone, Default)]
pub struct Workload {
    /// The manifest's documents as they were written.
    pub written: Written,
    /// Whether the manifest was JSON, so that a fixed manifest can be handed back in the same format.
    pub is_json: bool,
    /// Whether the documents were rebuilt from the fields that placement reads. Such documents are not whole, and
    /// must not be handed back as a manifest.
    pub is_excerpt: bool,
    /// The namespace of objects that name none.
    pub namespace: Text,
    /// There is always at least one.
    pub pod_sets: Vec<PodSet>,
    /// The claims, classes, owners and other objects in the manifest, which are taken to exist when the pods are
    /// scheduled.
    pub companions: Vec<Object>,
    /// What the manifest has that is unknown or is not evaluated.
    pub warnings: Vec<Warning>,
    /// The operator's own kinds, with which it was read.
    pub custom_kinds: KindTable,
    /// How many documents at the end are excerpts of the cluster's objects, which the manifest refers to.
    pub stored_documents: usize,
}

/// What a manifest is read against.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    /// For objects that name none.
    pub namespace: &'a str,
    pub custom_kinds: &'a KindTable,
    /// Where a TrainJob's runtime is looked for, if the manifest lacks it.
    pub catalog: Option<&'a Catalog>,
}

/// The pods that come from one template. The name is Kueue's.
#[derive(Clone, Default)]
pub struct PodSet {
    pub name: Text,
    pub count: u32,
    /// The fewest pods with which an elastic job starts. It is `None` if the job needs them all.
    pub min_count: Option<u32>,
    /// The first pod, as its controller would submit it, with the API server's defaults.
    pub pod: Pod,
    /// Whether the pod has been through the API server already, as the output of a dry run has.
    pub passed_api_admission: bool,
    /// The claims that a StatefulSet's claim templates give the first pod.
    pub stateful_claims: Vec<PersistentVolumeClaim>,
    /// The index of the document of the object that makes the pods.
    pub owner_document: usize,
    /// The index of the document that holds the template. It differs for a TrainJob, whose runtime does.
    pub document: usize,
    /// The JSON pointer to the template in that document.
    pub pointer: String,
    /// Whether the pod's spec is at `pointer` itself, and not in a field `spec` there.
    pub is_bare_spec: bool,
}

impl PodSet {
    /// How many of its pods have to start.
    pub fn required_count(&self) -> u32 {
        self.min_count.map_or(self.count, |min_count| min_count.min(self.count))
    }

    /// The template's path in its document.
    pub fn path(&self) -> Path<'_> {
        Path::Pointer(&self.pointer)
    }

    /// The JSON pointer to the pod's spec in its document.
    pub fn spec_pointer(&self) -> String {
        if self.is_bare_spec { self.pointer.clone() } else { format!("{}/spec", self.pointer) }
    }

    /// The volume claims that controllers would create for a pod of the set: those of its ephemeral volumes, and those
    /// from a StatefulSet's templates.
    pub fn own_claims(&self, pod: &Pod) -> impl Iterator<Item = Object> {
        let ephemeral = pod.spec.volumes.iter().filter_map(|volume| {
            let template = volume.ephemeral.as_ref()?.volume_claim_template.as_deref()?;
            let metadata = Meta { name: volume.claim_name(&pod.metadata.name)?, ..template.metadata.clone() };
            Some(PersistentVolumeClaim { metadata, ..template.clone() })
        });
        ephemeral.chain(self.stateful_claims.iter().cloned()).map(|mut claim| {
            claim.metadata.namespace = pod.metadata.namespace.clone();
            claim.into()
        })
    }

    fn check_resource_count(&self) -> Result<(), Invalid> {
        let spec = &self.pod.spec;
        let resources = spec.all_containers().map(|container| &container.resources).chain([&spec.resources]);
        let lists = resources.flat_map(|resources| [&resources.requests, &resources.limits]).chain([&spec.overhead]);
        let names = lists.flat_map(|list| list.keys());

        // Counting the names is cheaper than comparing them, and for most pods it is enough.
        if names.clone().count() > MAX_RESOURCES && names.unique().count() > MAX_RESOURCES {
            let message = format_args!("names more than the limit of {MAX_RESOURCES} different resources");
            return Err(Invalid::new(self.path().field("spec"), message));
        }
        Ok(())
    }

    /// The GPUs that the whole set asks for, and then those of one pod. A device claim counts as one GPU, and
    /// so does a fraction of one.
    fn gpu_demand(&self, accelerators: &Accelerators) -> (i64, i64) {
        let spec = &self.pod.spec;
        let requests = spec.requests();
        let gpus = accelerators.count(&requests).max(accelerators.are_requested(&requests).into());
        let per_pod = gpus.saturating_add(spec.resource_claims.len() as i64);
        (per_pod.saturating_mul(self.count.into()), per_pod)
    }
}

impl Workload {
    /// Reads a YAML or JSON manifest. Objects that name no namespace are put in `namespace`. What the manifest
    /// expands to is charged to `budget`.
    pub fn parse(manifest: &str, namespace: &str, budget: &Budget) -> Result<Self, Invalid> {
        Self::parse_in(manifest, Context { namespace, custom_kinds: &KindTable::default(), catalog: None }, budget)
    }

    /// As [`Self::parse`], for a caller who has a cluster and its settings.
    pub fn parse_in(manifest: &str, context: Context<'_>, budget: &Budget) -> Result<Self, Invalid> {
        let is_json = text::looks_like_json(manifest.as_bytes());
        let arena = Bump::with_capacity(USUAL_TREE_BYTES);

        // Programs send one object in JSON. That is read straight into a tree, and becomes a `Value` only if an
        // explanation or a fix needs it.
        if is_json
            && manifest.len() <= text::MAX_MANIFEST_BYTES
            && let Ok(document) = Tree::of_json(manifest, &arena)
            && document["kind"].as_str().is_some_and(|kind| kind != "TrainJob")
            && document["items"].is_null()
        {
            let written = Written::lazy(Origin::Json(manifest.into()));
            return Ok(Self { written, is_json, ..Self::read(&[document], context, budget)? });
        }
        let mut documents = text::objects_within(manifest, budget)?;
        let stored = context
            .catalog
            .map(|catalog| excerpt::missing_runtimes(&documents, context.namespace, catalog))
            .unwrap_or_default();
        let stored_documents = stored.len();
        documents.extend(stored);
        Ok(Self { is_json, stored_documents, ..Self::read_values(documents, context, budget)? })
    }

    /// Reads Kubernetes objects, none of which is a list. It is for objects that Landfall made or has paid for already.
    pub fn from_documents(documents: Vec<Value>, namespace: &str) -> Result<Self, Invalid> {
        Self::read_values(
            documents,
            Context { namespace, custom_kinds: &KindTable::default(), catalog: None },
            &Budget::default(),
        )
    }

    fn read_values(documents: Vec<Value>, context: Context<'_>, budget: &Budget) -> Result<Self, Invalid> {
        let arena = Bump::new();
        let trees = documents.iter().map(|document| Tree::of_value(document, &arena)).collect_vec();
        let workload = Self::read(&trees, context, budget)?;
        Ok(Self { written: Written::Documents(documents), ..workload })
    }

    /// The workload of a pod that the cluster already holds.
    pub fn of_pod_info(pod_info: &Arc<PodInfo>) -> Self {
        let name = pod_info.key.name.clone();
        let set = PodSet { name, count: 1, pod: pod_info.to_pod(), passed_api_admission: true, ..PodSet::default() };
        Self {
            written: Written::lazy(Origin::PodInfo(pod_info.clone())),
            is_excerpt: true,
            namespace: pod_info.key.namespace.clone(),
            pod_sets: vec![set],
            ..Self::default()
        }
    }

    fn read(documents: &[Tree<'_>], context: Context<'_>, budget: &Budget) -> Result<Self, Invalid> {
        let Context { namespace, custom_kinds, .. } = context;
        let namespace = if namespace.is_empty() { names::DEFAULT_NAMESPACE } else { namespace };
        let mut workload = Self { namespace: namespace.into(), custom_kinds: custom_kinds.clone(), ..Self::default() };
        let manifest = Manifest::new(documents, budget);
        for document in manifest.documents() {
            if documents.len() == 1 {
                workload.add(&document)?;
            } else {
                budget.check()?;
                workload.add_one_of_several(&document)?;
            }
        }

        if workload.pod_sets.is_empty() {
            return Err(no_workload(&manifest));
        }
        workload.count_limit_range_defaults(documents, &manifest.expansion)?;
        for set in &mut workload.pod_sets {
            set.check_resource_count()?;
            defaults::pod_template(&mut set.pod.spec);
        }
        workload.make_set_names_unique();
        workload.shorten_warnings();
        Ok(workload)
    }

    pub(super) fn add(&mut self, document: &Document<'_>) -> Result<(), Invalid> {
        if controllers::read(document, self)? || companions::read(document, self)? {
            return Ok(());
        }
        controllers::guess(document, self)
    }

    /// Adds the document, and says in each of its warnings and errors which object it is about.
    fn add_one_of_several(&mut self, document: &Document<'_>) -> Result<(), Invalid> {
        let name = document.root().value["metadata"]["name"].as_str().unwrap_or("without a name");
        let remark = quote_safely(format_args!(" (in {} {name})", document.kind));

        let earlier_warnings = self.warnings.len();
        self.add(document).map_err(|invalid| invalid.followed_by(&remark))?;
        for warning in &mut self.warnings[earlier_warnings..] {
            warning.message += &remark;
        }
        Ok(())
    }

    /// Counts the bytes that the manifest's LimitRanges could add, as defaults on every container, against the limit
    /// on what a manifest expands to.
    fn count_limit_range_defaults(&self, documents: &[Tree<'_>], expansion: &Expansion<'_>) -> Result<(), Invalid> {
        let ranges = documents.iter().filter(|document| document["kind"] == "LimitRange").collect_vec();
        if ranges.len() > MAX_LIMIT_RANGES {
            let message = format_args!("the manifest has more than the limit of {MAX_LIMIT_RANGES} LimitRanges");
            return Err(Invalid::new("", message));
        }
        let range_bytes: usize = ranges.iter().map(|range| size_of_tree(&range["spec"])).sum();
        let containers: usize = self.pod_sets.iter().map(|set| set.pod.spec.all_containers().count()).sum();
        expansion.charge(range_bytes.saturating_mul(containers))
    }

    /// Every answer repeats the warnings, so they must not grow with the manifest.
    fn shorten_warnings(&mut self) {
        if self.warnings.len() > MAX_WARNINGS {
            let message = format!("the manifest has {} more warnings", self.warnings.len() - MAX_WARNINGS);
            self.warnings.truncate(MAX_WARNINGS);
            self.warnings.push(Warning::new(WarningKind::NotModelled, message));
        }
    }

    /// Appends its position, as in `worker#3`, to the name of each set that has the name of an earlier one.
    fn make_set_names_unique(&mut self) {
        if self.pod_sets.len() == 1 {
            return;
        }
        let mut names = HashSet::default();
        for (index, set) in self.pod_sets.iter_mut().enumerate() {
            if names.contains(&set.name) {
                set.name = format_smolstr!("{}#{}", set.name, index + 1);
            }
            names.insert(set.name.clone());
        }
    }

    /// The set's pod spec, as it was written.
    pub fn written_spec(&self, set: &PodSet) -> Value {
        let document = &self.written.documents()[set.document];
        document.pointer(&set.spec_pointer()).cloned().unwrap_or_default()
    }

    /// This workload with another pod spec for one set.
    pub fn with_spec(&self, set: &PodSet, spec: Value) -> Result<Self, Invalid> {
        let mut documents = self.written.documents().to_vec();
        if let Some(template) = documents[set.document].pointer_mut(&set.pointer) {
            *(if set.is_bare_spec { template } else { &mut template["spec"] }) = spec;
        }
        self.with_documents(documents)
    }

    /// The workload as it would be read from these documents, which are its own after an edit.
    pub fn with_documents(&self, documents: Vec<Value>) -> Result<Self, Invalid> {
        let context = Context { namespace: &self.namespace, custom_kinds: &self.custom_kinds, catalog: None };
        let edited = Self::read_values(documents, context, &Budget::default())?;
        Ok(Self {
            is_json: self.is_json,
            is_excerpt: self.is_excerpt,
            stored_documents: self.stored_documents,
            ..edited
        })
    }

    /// The index of the set of this name. Given no name, it is that of the first set that asks for most GPUs.
    pub fn choose(&self, name: &str, accelerators: &Accelerators) -> Result<usize, Invalid> {
        let sets = &self.pod_sets;
        let found = match name {
            "" if sets.len() == 1 => Some(0),
            // Of equal sets this takes the first, where `position_max` would take the last.
            "" => sets.iter().map(|set| Reverse(set.gpu_demand(accelerators))).position_min(),
            _ => sets.iter().position(|set| set.name == name),
        };
        found.ok_or_else(|| {
            let known = sets.iter().map(|set| &set.name).format(", ");
            Invalid::new("workload.pod_set", format_args!("{name:?} is not among the manifest's pod sets: {known}"))
        })
    }
}

fn no_workload<'a>(manifest: &'a Manifest<'a>) -> Invalid {
    let kinds = manifest.documents().map(|document| match document.group() {
        "" => format!("{:?}", document.kind),
        group => format!("{:?} of {group}", document.kind),
    });
    let found = kinds.unique().join(", ");
    let only = if found.is_empty() { found } else { format!(", only {found}") };
    Invalid::new(
        "",
        format_args!(
            "the manifest holds no workload{only}: expected a Pod, Deployment, Job or other object with a pod template"
        ),
    )
}

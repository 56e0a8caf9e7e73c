use std::cell::{OnceCell, RefCell};
use std::sync::Arc;

use smallvec::SmallVec;

use crate::index::{NodeSet, Nodes, PodNodes, Snapshot};
use crate::model::{
    Amounts, Catalog, Coverage, ExistingPodTerm, Key, Kind, PersistentVolumeClaim, Pod, Profile, RequirementRef, Text,
    Version, Volume, Warning, WarningKind,
};
use crate::visibility::{PodVisibility, RedactedName};

/// One attempt to place one admitted pod.
pub struct Cycle<'a> {
    pub cluster: &'a Snapshot,
    pub pod: &'a Pod,
    pub profile: &'a Profile,
    pub version: Version,
    pub requests: Amounts,
    pub warning_log: &'a WarningLog,
    selected: OnceCell<NodeSet>,
    /// Not references, which in a cell would make `'a` invariant.
    existing_pod_terms: OnceCell<Vec<(Arc<ExistingPodTerm>, PodNodes)>>,
}

/// What the rules have to say besides their verdict, and to whom.
#[derive(Default)]
pub struct WarningLog {
    pub visibility: PodVisibility,
    warnings: RefCell<Vec<Warning>>,
    consulted: RefCell<SmallVec<[Kind; Kind::ALL.len()]>>,
}

impl WarningLog {
    pub fn new(visibility: &PodVisibility) -> Self {
        Self { visibility: visibility.clone(), ..Self::default() }
    }

    #[cold]
    pub fn warn(&self, kind: WarningKind, message: impl Into<String>) {
        self.add(Warning::new(kind, message));
    }

    #[cold]
    pub fn add(&self, warning: Warning) {
        let mut warnings = self.warnings.borrow_mut();
        if !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }

    /// Records that the answer depends on objects of these kinds.
    pub fn consult(&self, kinds: &[Kind]) {
        let mut consulted = self.consulted.borrow_mut();
        for kind in kinds {
            if !consulted.contains(kind) {
                consulted.push(*kind);
            }
        }
    }

    pub fn warnings(&self, catalog: &Catalog) -> Vec<Warning> {
        let missing = Warning::of_missing_kinds(catalog, &self.consulted.borrow());
        self.warnings.borrow().iter().cloned().chain(missing).collect()
    }
}

impl<'a> Cycle<'a> {
    pub fn new(
        cluster: &'a Snapshot,
        pod: &'a Pod,
        profile: &'a Profile,
        version: Version,
        warning_log: &'a WarningLog,
    ) -> Self {
        let (selected, existing_pod_terms) = Default::default();
        Self {
            cluster,
            pod,
            profile,
            version,
            requests: pod.spec.requests(),
            warning_log,
            selected,
            existing_pod_terms,
        }
    }

    pub fn nodes(&self) -> &'a Nodes {
        &self.cluster.nodes
    }

    /// The only way in which a rule names a pod of the cluster.
    pub fn redact(&self, pod: &Key) -> RedactedName {
        self.warning_log.visibility.redact(pod)
    }

    pub fn namespace(&self) -> &'a Text {
        &self.pod.metadata.namespace
    }

    /// The nodes that pass the pod's node selector and required node affinity.
    pub fn selected_nodes(&self) -> &NodeSet {
        self.selected.get_or_init(|| {
            let spec = &self.pod.spec;
            let mut nodes = match &spec.affinity.node_affinity.required {
                Some(required) => self.nodes().matching(required),
                None => self.nodes().all().clone(),
            };
            self.nodes().retain(&mut nodes, spec.node_selector.iter().map(RequirementRef::equals));
            nodes
        })
    }

    /// The affinity terms of residents that match the pod, each with the nodes of the pods that carry it.
    pub fn existing_pod_terms(&self) -> &[(Arc<ExistingPodTerm>, PodNodes)] {
        self.existing_pod_terms.get_or_init(|| {
            let (Snapshot { terms, catalog, .. }, meta) = (self.cluster, &self.pod.metadata);
            if terms.any_selects_namespaces() {
                self.warning_log.consult(&[Kind::Namespace]);
            }
            terms.matching(&meta.namespace, catalog.namespace_labels(&meta.namespace), &meta.labels)
        })
    }

    /// Each volume that has a claim, with the claim's name and the claim, if it exists.
    pub fn volume_claims(&self) -> impl Iterator<Item = (&'a Volume, Text, Option<&'a Arc<PersistentVolumeClaim>>)> {
        self.pod.spec.volumes.iter().filter_map(|volume| {
            let name = volume.claim_name(&self.pod.metadata.name)?;
            let claim = self.cluster.catalog.get(self.namespace(), &name);
            Some((volume, name, claim))
        })
    }

    /// Whether a missing object is a "no". It is not when the source may not read its kind.
    pub fn can_see(&self, kind: Kind) -> bool {
        self.warning_log.consult(&[kind]);
        self.cluster.catalog.coverage(kind) != Coverage::Denied
    }
}

//! The workloads that are in the cluster: objects that make pods.
//!
//! A forecast reads them to tell an update from a new workload, and to answer for one by its name.

use super::{Kind, LabelSelector, Meta, Object, OwnerReference, Text};

api_structs! {
    /// What Landfall keeps of a workload's manifest. The decoder makes it, since it is no field of Kubernetes'.
    pub struct Excerpt {
        /// The object as JSON, without anything that could hold a secret, such as commands and variables.
        pub document: Text,
        /// Stands for the pod template, including what `document` leaves out.
        pub template_digest: Text,
    }

    pub struct ReplicaSet {
        pub metadata: Meta,
        pub spec: Selects,
        /// Empty for a Deployment's ReplicaSet.
        pub excerpt: Excerpt,
    }

    pub struct StatefulSet {
        pub metadata: Meta,
        pub spec: Selects,
        pub excerpt: Excerpt,
    }

    /// The spec of an object of which only the label selector is read.
    pub struct Selects {
        pub selector: Option<LabelSelector>,
    }
}

/// Declares the kinds of which only the excerpt is kept, and gives [`Object`] access to those of all workloads.
macro_rules! workloads {
    (excerpt_only: $($plain:ident),*; with_own_fields: $($own:ident),*;) => {
        api_structs! {$(
            pub struct $plain {
                pub metadata: Meta,
                pub excerpt: Excerpt,
            }
        )*}
        workloads!($($plain,)* $($own,)*);
    };
    ($($kind:ident,)*) => {
        impl Kind {
            /// Whether objects of the kind have an excerpt.
            pub fn is_workload(self) -> bool {
                matches!(self, $(Self::$kind)|*)
            }
        }

        impl Object {
            /// `None` unless the object is a workload.
            fn as_workload(&self) -> Option<(&Meta, &Excerpt)> {
                match self {
                    $(Self::$kind(body) => Some((&body.metadata, &body.excerpt)),)*
                    _ => None,
                }
            }

            /// As [`Self::excerpt`], for the decoder to fill in.
            pub fn excerpt_mut(&mut self) -> Option<&mut Excerpt> {
                match self {
                    $(Self::$kind(body) => Some(&mut std::sync::Arc::make_mut(body).excerpt),)*
                    _ => None,
                }
            }
        }
    };
}

workloads! {
    excerpt_only: Deployment, CronJob, JobSet, PyTorchJob, MpiJob, TrainJob, TrainingRuntime, ClusterTrainingRuntime,
        RayCluster, RayJob, LeaderWorkerSet, VolcanoJob, TfJob, JaxJob, XgBoostJob, PaddleJob, Notebook,
        InferenceService, RayService;
    with_own_fields: ReplicaSet, StatefulSet, Job;
}

impl Object {
    /// `None` unless the object is a workload.
    pub fn excerpt(&self) -> Option<&Excerpt> {
        self.as_workload().map(|(_, excerpt)| excerpt)
    }

    /// The controller of a pod or a workload.
    pub fn controller(&self) -> Option<&OwnerReference> {
        match self {
            Self::Pod(pod) => pod.controller(),
            _ => self.as_workload()?.0.controller(),
        }
    }
}

impl Excerpt {
    pub fn is_empty(&self) -> bool {
        self.document.is_empty()
    }
}

/// The short names that kubectl takes for workloads.
const SHORT_NAMES: [(&str, Kind); 12] = [
    ("isvc", Kind::InferenceService),
    ("ds", Kind::DaemonSet),
    ("wl", Kind::KueueWorkload),
    ("kwl", Kind::KueueWorkload),
    ("po", Kind::Pod),
    ("deploy", Kind::Deployment),
    ("rs", Kind::ReplicaSet),
    ("sts", Kind::StatefulSet),
    ("cj", Kind::CronJob),
    ("lws", Kind::LeaderWorkerSet),
    ("vcjob", Kind::VolcanoJob),
    ("vj", Kind::VolcanoJob),
];

impl Kind {
    /// The kind of workload that kubectl means by a word such as `deploy`, `Job` or `jobs.batch`.
    pub fn of_workload_named(word: &str) -> Option<Self> {
        let word = word.to_ascii_lowercase();
        let (name, group) = word.split_once('.').map_or((word.as_str(), None), |(name, group)| (name, Some(group)));
        let makes_pods = |kind: &Self| {
            matches!(kind, Self::Pod | Self::DaemonSet | Self::KueueWorkload)
                || kind.is_workload() && !kind.info().name.ends_with("Runtime")
        };
        Self::watched().filter(makes_pods).find(|&kind| {
            let info = kind.info();
            let has_name =
                info.name.eq_ignore_ascii_case(name) || info.plural == name || SHORT_NAMES.contains(&(name, kind));
            has_name && group.is_none_or(|group| group == kind.group())
        })
    }
}

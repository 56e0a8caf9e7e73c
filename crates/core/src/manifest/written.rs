//! A manifest's documents as they were written, for explanations to quote and fixes to edit.

use std::sync::{Arc, OnceLock};

use bumpalo::Bump;
use serde_json::Value;

use super::Tree;
use crate::model::{Object, PodInfo};

/// The documents of a manifest, with each `List` replaced by its items.
#[derive(Clone)]
pub enum Written {
    Documents(Vec<Value>),
    /// One document, which most calls never look at, so it is made on first use.
    Lazy(Origin, OnceLock<[Value; 1]>),
}

/// What a lazy document is made from.
#[derive(Clone)]
pub enum Origin {
    /// The text of one JSON object, which is known to parse.
    Json(String),
    /// A pod that the cluster holds.
    PodInfo(Arc<PodInfo>),
}

impl Default for Written {
    fn default() -> Self {
        Self::Documents(Vec::new())
    }
}

impl Written {
    pub(super) fn lazy(origin: Origin) -> Self {
        Self::Lazy(origin, OnceLock::new())
    }

    pub fn documents(&self) -> &[Value] {
        match self {
            Self::Documents(documents) => documents,
            Self::Lazy(origin, document) => document.get_or_init(|| [origin.document()]),
        }
    }
}

impl Origin {
    fn document(&self) -> Value {
        match self {
            Self::Json(json) => Tree::of_json(json, &Bump::new()).expect("the text has been read before").to_value(),
            Self::PodInfo(pod_info) => {
                let mut document = serde_json::json!(Object::Pod(pod_info.clone()));
                // A UID marks the pod as admitted, should the document be edited and read again.
                document["metadata"]["uid"] = "stored".into();
                document
            }
        }
    }
}

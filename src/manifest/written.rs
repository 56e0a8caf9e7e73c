//! A manifest's documents as they were written, for explanations to quote and fixes to edit.

use std::sync::OnceLock;

use bumpalo::Bump;
use serde_json::Value;

use super::Tree;

#[derive(Clone, Default)]
pub struct Written {
    /// The one document, if it has been left as JSON. Most calls never look at it again.
    json: String,
    documents: OnceLock<Vec<Value>>,
}

impl Written {
    /// `json` has been read as a tree already.
    pub(super) fn of_json(json: &str) -> Self {
        Self { json: json.into(), documents: OnceLock::new() }
    }

    pub(super) fn of_documents(documents: Vec<Value>) -> Self {
        Self { json: String::new(), documents: documents.into() }
    }

    pub fn documents(&self) -> &[Value] {
        self.documents.get_or_init(|| {
            vec![Tree::of_json(&self.json, &Bump::new()).expect("the same text has been read before").to_value()]
        })
    }
}

//! Kinds of workload that are described by where their templates and counts are.

use std::sync::{Arc, LazyLock};

use itertools::Itertools;

use super::document::{Cursor, Document};
use crate::manifest::invalid::{Path, from_value};
use crate::manifest::{Invalid, Workload, text};
use crate::model::{Meta, Text, api_structs};

const VERSION: u32 = 1;

/// A clone is cheap, and an empty table allocates nothing.
#[derive(Clone, Debug, Default)]
pub struct KindTable(Option<Arc<[KindRow]>>);

api_structs! {
    #[serde(deny_unknown_fields)]
    pub struct KindFile {
        pub version: Option<u32>,
        pub kinds: Vec<KindRow>,
    }

    #[serde(deny_unknown_fields)]
    pub struct KindRow {
        pub group: Text,
        pub kind: Text,
        pub pod_sets: Vec<SetRow>,
    }

    /// Each path is field names joined by dots.
    #[serde(deny_unknown_fields)]
    pub struct SetRow {
        /// The default is the entry's key or `name` under `each`, and otherwise the object's name.
        pub name: Text,
        /// A list or a map with one pod set in each entry. The other paths then start at the entry.
        pub each: Text,
        /// A pod template: metadata and a spec.
        pub template: Text,
        /// Or a pod's spec alone.
        pub pod_spec: Text,
        /// The default is one pod.
        pub count: Text,
        pub min_count: Text,
        /// A port that the operator adds, unless the template has one of that name.
        pub port: Option<PortRow>,
    }

    #[serde(deny_unknown_fields)]
    pub struct PortRow {
        pub name: Text,
        pub number: i32,
    }
}

impl KindTable {
    pub(super) fn built_in() -> &'static Self {
        static TABLE: LazyLock<KindTable> =
            LazyLock::new(|| KindTable::parse(include_str!("kinds.yaml")).expect("the built-in table is valid"));
        &TABLE
    }

    pub fn parse(file: &str) -> Result<Self, Invalid> {
        let document =
            text::documents(file)?.into_iter().exactly_one().map_err(|_| Invalid::new("", "must be one document"))?;
        let KindFile { version, kinds } = from_value(&document, Path::ROOT)?;
        if version.is_some_and(|version| version != VERSION) {
            return Err(Invalid::new("version", format_args!("this release reads version {VERSION}")));
        }
        let mut invalid = Invalid::default();
        for (path, row) in Path::ROOT.field("kinds").each(&kinds) {
            invalid.require(!row.kind.is_empty(), path.field("kind"), "is required");
            invalid.require(!row.pod_sets.is_empty(), path.field("podSets"), "is required");
            for (path, set) in path.field("podSets").each(&row.pod_sets) {
                invalid.require(
                    set.template.is_empty() != set.pod_spec.is_empty(),
                    path,
                    "needs exactly one of template and podSpec",
                );
            }
        }
        invalid.into_result().map(|()| Self(Some(kinds.into())))
    }

    pub(super) fn find(&self, document: &Document<'_>) -> Option<&KindRow> {
        self.0.as_ref()?.iter().find(|row| row.kind == document.kind && row.group == document.group())
    }
}

impl KindRow {
    pub(super) fn read(&self, document: &Document<'_>, workload: &mut Workload) -> Result<(), Invalid> {
        let owner = document.metadata(workload)?;
        let root = document.root();
        let earlier_sets = workload.pod_sets.len();
        for row in &self.pod_sets {
            if row.each.is_empty() {
                row.read(&root, &owner.name, &owner, workload)?;
                continue;
            }
            let entries = follow(&root, &row.each);
            for (key, entry) in entries.entries() {
                row.read(&entry, &key.to_lowercase(), &owner, workload)?;
            }
            for entry in entries.items().unwrap_or_default() {
                row.read(&entry, entry.value["name"].as_str().unwrap_or(&owner.name), &owner, workload)?;
            }
        }
        if workload.pod_sets.len() == earlier_sets {
            let expected = self.pod_sets.iter().map(|row| {
                [&row.each, &row.template, &row.pod_spec]
                    .into_iter()
                    .find(|path| !path.is_empty())
                    .cloned()
                    .unwrap_or_default()
            });
            return Err(Invalid::new(expected.format(" or "), "is required"));
        }
        Ok(())
    }
}

impl SetRow {
    /// An absent template makes no pod set, since many kinds have optional roles.
    fn read(
        &self,
        entry: &Cursor<'_>,
        default_name: &str,
        owner: &Meta,
        workload: &mut Workload,
    ) -> Result<(), Invalid> {
        let count_at = |path: &Text| if path.is_empty() { Ok(None) } else { follow(entry, path).count() };
        let name = if self.name.is_empty() { default_name } else { &self.name };
        let count = count_at(&self.count)?.unwrap_or(1);
        let pods = follow(entry, if self.template.is_empty() { &self.pod_spec } else { &self.template });
        if !pods.is_set() {
            return Ok(());
        }

        let mut set = if self.template.is_empty() {
            pods.bare_spec(owner, name, count)?
        } else {
            pods.template(owner, name, count, workload)?
        };
        set.min_count = count_at(&self.min_count)?;
        set.complete_containers();
        if let Some(port) = &self.port {
            set.add_default_port(&pods, &port.name, port.number);
        }
        workload.pod_sets.push(set);
        super::check_pod_set_count(workload.pod_sets.len())
    }
}

fn follow<'a>(from: &Cursor<'a>, path: &str) -> Cursor<'a> {
    path.trim_start_matches('.').split('.').fold(from.clone(), |cursor, field| cursor.entry(field))
}

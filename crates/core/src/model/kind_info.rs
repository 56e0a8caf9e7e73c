//! The descriptor of a kind: how the API server knows it, which versions Landfall reads, and what it keeps.
//!
//! The descriptors themselves are in `registry.rs`.

use serde::de::DeserializeOwned;

use super::{HasMeta, Meta, Object, Stored, names};

/// All that Landfall knows about one kind of cluster object, apart from its model type.
#[derive(Clone, Copy)]
pub struct KindInfo {
    /// The group and version that the model type follows. Landfall prefers it, and writes objects in it.
    pub api_version: &'static str,
    /// Other versions of the same group that Landfall can read, best first.
    pub other_versions: &'static [OtherVersion],
    pub name: &'static str,
    pub plural: &'static str,
    pub is_namespaced: bool,
    /// Whether Landfall refuses to start without this kind. Without an optional one, answers carry a warning.
    pub is_required: bool,
    /// Leaves out of lists and watches the objects that cannot matter.
    pub field_selector: Option<&'static str>,
    pub metadata: KeptMetadata,
}

impl KindInfo {
    /// An optional kind with one version, of whose metadata only the name is kept.
    pub const fn cluster_scoped(api_version: &'static str, name: &'static str, plural: &'static str) -> Self {
        Self {
            api_version,
            other_versions: &[],
            name,
            plural,
            is_namespaced: false,
            is_required: false,
            field_selector: None,
            metadata: KeptMetadata::NAME_ONLY,
        }
    }

    /// As [`Self::cluster_scoped`], for a kind whose objects are in namespaces.
    pub const fn namespaced(api_version: &'static str, name: &'static str, plural: &'static str) -> Self {
        Self { is_namespaced: true, ..Self::cluster_scoped(api_version, name, plural) }
    }

    /// The API group, which is empty for the core group.
    pub fn group(&self) -> &'static str {
        group_of(self.api_version)
    }

    /// Its plural with its group, as in `jobs.batch`.
    pub fn resource(&self) -> String {
        [self.plural, self.group()].join(".").trim_end_matches('.').to_owned()
    }

    /// The name of the only objects that are read, if the field selector gives one. RBAC then need grant no others.
    pub fn only_name(&self) -> Option<&'static str> {
        self.field_selector?.strip_prefix("metadata.name=")
    }

    /// Every `apiVersion` that Landfall can read, best first.
    pub fn api_versions(&self) -> impl Iterator<Item = &'static str> + use<> {
        let others = self.other_versions.iter().map(|version| version.api_version);
        std::iter::once(self.api_version).chain(others)
    }

    /// Drops the metadata that is not read of this kind, so that a change to it publishes nothing.
    pub fn reduce(&self, meta: &mut Meta) -> Result<(), Malformed> {
        if meta.name.is_empty() {
            return Err(Malformed { field: "metadata.name".into(), message: "is required".into() });
        }

        if !self.is_namespaced {
            meta.namespace = Default::default();
        } else if meta.namespace.is_empty() {
            meta.namespace = names::DEFAULT_NAMESPACE.into();
        }

        self.metadata.clear_the_rest(meta);
        Ok(())
    }
}

/// The group of an `apiVersion`, which is empty for the core group.
pub fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _version)| group)
}

/// Which parts of an object's metadata are kept, besides its namespace and name.
#[derive(Clone, Copy)]
pub struct KeptMetadata {
    pub uid: bool,
    pub labels: bool,
    pub owner_references: bool,
    pub creation_timestamp: bool,
    pub deletion_timestamp: bool,
    /// The annotations kept, by their whole key. The others can be large, and can hold secrets.
    pub annotations: &'static [&'static str],
    /// More annotations kept, by the start of their key.
    pub annotation_prefixes: &'static [&'static str],
}

impl KeptMetadata {
    pub const NAME_ONLY: Self = Self {
        uid: false,
        labels: false,
        owner_references: false,
        creation_timestamp: false,
        deletion_timestamp: false,
        annotations: &[],
        annotation_prefixes: &[],
    };

    pub fn keeps_annotation(&self, key: &str) -> bool {
        self.annotations.contains(&key) || self.annotation_prefixes.iter().any(|prefix| key.starts_with(prefix))
    }

    pub fn keeps_any_annotations(&self) -> bool {
        !self.annotations.is_empty() || !self.annotation_prefixes.is_empty()
    }

    fn clear_the_rest(&self, meta: &mut Meta) {
        fn clear_unless<T: Default>(is_kept: bool, field: &mut T) {
            if !is_kept {
                *field = T::default();
            }
        }

        meta.generate_name = Default::default();
        clear_unless(self.uid, &mut meta.uid);
        clear_unless(self.labels, &mut meta.labels);
        clear_unless(self.owner_references, &mut meta.owner_references);
        clear_unless(self.creation_timestamp, &mut meta.creation_timestamp);
        clear_unless(self.deletion_timestamp, &mut meta.deletion_timestamp);
        meta.annotations.retain(|key| self.keeps_annotation(key));
    }
}

/// Turns the JSON of one version of a kind into its model type, with the metadata reduced.
pub type DecodeFn = fn(&str) -> Result<Object, Malformed>;

/// A version of a kind other than the one that its model type follows.
#[derive(Clone, Copy)]
pub struct OtherVersion {
    pub api_version: &'static str,
    pub decode: DecodeFn,
}

impl OtherVersion {
    /// A version in which the fields that Landfall reads are those of `Model`.
    pub const fn alike<Model>(api_version: &'static str) -> Self
    where
        Model: DeserializeOwned + Stored + HasMeta + Into<Object>,
    {
        Self::converted::<Model, Model>(api_version)
    }

    /// A version with other fields, which is read as `Served` and then converted.
    pub const fn converted<Served, Model>(api_version: &'static str) -> Self
    where
        Served: DeserializeOwned + Into<Model>,
        Model: Stored + HasMeta + Into<Object>,
    {
        Self { api_version, decode: decode_as::<Served, Model> }
    }
}

pub(super) fn decode_as<Served, Model>(json: &str) -> Result<Object, Malformed>
where
    Served: DeserializeOwned + Into<Model>,
    Model: Stored + HasMeta + Into<Object>,
{
    let mut model: Model = parse_object::<Served>(json)?.into();
    Model::KIND.info().reduce(model.meta_mut())?;
    Ok(model.into())
}

/// Why an object's JSON cannot be read.
#[derive(Debug)]
pub struct Malformed {
    /// The path of the field at fault. It is empty if the fault is the whole text's.
    pub field: String,
    pub message: String,
}

/// Reads a `T`, and on failure reads again to learn the field's path: tracking it would slow every good read.
pub fn parse_object<T: DeserializeOwned>(json: &str) -> Result<T, Malformed> {
    if let Ok(object) = serde_json::from_str(json) {
        return Ok(object);
    }

    let value: serde_json::Value =
        serde_json::from_str(json).map_err(|error| Malformed { field: String::new(), message: error.to_string() })?;
    serde_path_to_error::deserialize(&value).map_err(|error| {
        let has_path = error.path().iter().next().is_some();
        let field = if has_path { error.path().to_string() } else { String::new() };

        // These are the API server's words. An enum's empty variant stands for an absent field, so it is no choice.
        let mut message = error.inner().to_string().replace("unknown variant", "unsupported value").replace("``, ", "");
        if message.ends_with("expected a string") {
            message += ": put it in quotes";
        }
        Malformed { field, message }
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Kind, PriorityClass, Text};

    api_structs! {
        /// A version of PriorityClass that calls its value by another name.
        pub struct RankedClass {
            pub metadata: Meta,
            pub rank: i32,
        }
    }

    impl From<RankedClass> for PriorityClass {
        fn from(served: RankedClass) -> Self {
            Self { metadata: served.metadata, value: served.rank, ..Self::default() }
        }
    }

    #[test]
    fn a_version_with_other_fields_is_converted_and_then_reduced() {
        let version = OtherVersion::converted::<RankedClass, PriorityClass>("scheduling.k8s.io/v1alpha0");
        let decoded = (version.decode)(r#"{"metadata": {"name": "high", "labels": {"a": "b"}}, "rank": 7}"#);

        let expected = PriorityClass { metadata: Meta::named("", "high"), value: 7, ..PriorityClass::default() };
        assert_eq!(decoded.unwrap(), Object::from(expected));
        assert_eq!((version.decode)(r#"{"rank": "seven"}"#).unwrap_err().field, "rank");
    }

    #[test]
    fn a_kind_keeps_its_own_annotations_and_no_other_kinds() {
        let annotations =
            serde_json::json!({names::DEFAULT_STORAGE_CLASS: "true", names::SELECTED_NODE: "a", "x": "y"});
        let json = serde_json::json!({"name": "fast", "annotations": annotations}).to_string();

        let mut meta: Meta = parse_object(&json).unwrap();
        Kind::StorageClass.info().reduce(&mut meta).unwrap();

        let kept: Vec<&Text> = meta.annotations.iter().map(|(key, _)| key).collect();
        assert_eq!(kept, [names::DEFAULT_STORAGE_CLASS]);
    }
}

//! The tables by which unknown fields are found, against the types that are generated from Kubernetes' OpenAPI schema.

use std::collections::BTreeSet;

use k8s_openapi::api::{apps, batch, core, node, resource, scheduling, storage};
use k8s_openapi::apimachinery::pkg::apis::meta;
use landfall_core::manifest::fields::{self, PREFERRED, REQUIRED, Schema};
use landfall_core::model::Kind;
use serde::de::value::Error;
use serde::de::{self, DeserializeOwned, Deserializer, Visitor};

type Names = BTreeSet<&'static str>;

/// A deserializer that reads nothing, and only notes the fields that a struct asks it for.
struct FieldProbe<'a>(&'a mut Names);

impl<'de> Deserializer<'de> for FieldProbe<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
        Err(de::Error::custom("there is nothing to read"))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.0.extend(fields);
        self.deserialize_any(visitor)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit unit_struct newtype_struct
        seq tuple tuple_struct map enum identifier ignored_any
    }
}

fn fields_of<T: DeserializeOwned>() -> Names {
    let mut names = Names::new();
    assert!(T::deserialize(FieldProbe(&mut names)).is_err());
    names
}

/// Follows the fields of `path` from `root`, and compares the schema there with Kubernetes' type.
#[track_caller]
fn assert_fields(root: &'static Schema, path: &str, expected: Names) {
    let schema = path.split_terminator('.').fold(root, |schema, field| schema.child(field).expect(field));
    assert_eq!(schema.field_names().collect::<Names>(), expected, "at {path:?}");
}

#[test]
fn a_pod_has_kubernetes_fields() {
    let pod = &fields::POD;
    assert_fields(pod, "", fields_of::<core::v1::Pod>());
    assert_fields(&fields::TEMPLATE, "", fields_of::<core::v1::PodTemplateSpec>());
    assert_fields(pod, "metadata", fields_of::<meta::v1::ObjectMeta>());
    let mut spec_fields = fields_of::<core::v1::PodSpec>();
    // These came after the release that `k8s_openapi` is built for.
    spec_fields.extend(["workloadRef", "schedulingGroup"]);
    assert_fields(pod, "spec", spec_fields);
    assert_fields(pod, "spec.tolerations", fields_of::<core::v1::Toleration>());
    assert_fields(pod, "spec.resourceClaims", fields_of::<core::v1::PodResourceClaim>());
    assert_fields(pod, "spec.topologySpreadConstraints", fields_of::<core::v1::TopologySpreadConstraint>());
    assert_fields(pod, "spec.volumes", fields_of::<core::v1::Volume>());
    let claim_source = fields_of::<core::v1::PersistentVolumeClaimVolumeSource>();
    assert_fields(pod, "spec.volumes.persistentVolumeClaim", claim_source);

    assert_fields(pod, "spec.containers", fields_of::<core::v1::Container>());
    assert_fields(pod, "spec.containers.ports", fields_of::<core::v1::ContainerPort>());
    assert_fields(pod, "spec.containers.resources", fields_of::<core::v1::ResourceRequirements>());
}

#[test]
fn affinity_has_kubernetes_fields() {
    let affinity = fields::POD.child("spec").and_then(|spec| spec.child("affinity")).unwrap();
    assert_fields(affinity, "", fields_of::<core::v1::Affinity>());

    let nodes = affinity.child("nodeAffinity").unwrap();
    assert_fields(nodes, "", fields_of::<core::v1::NodeAffinity>());
    assert_fields(nodes, REQUIRED, fields_of::<core::v1::NodeSelector>());
    let preferred = nodes.child(PREFERRED).unwrap();
    assert_fields(preferred, "", fields_of::<core::v1::PreferredSchedulingTerm>());
    assert_fields(preferred, "preference", fields_of::<core::v1::NodeSelectorTerm>());
    assert_fields(preferred, "preference.matchExpressions", fields_of::<core::v1::NodeSelectorRequirement>());

    let pods = affinity.child("podAffinity").unwrap();
    assert_fields(pods, "", fields_of::<core::v1::PodAffinity>());
    assert_fields(pods, PREFERRED, fields_of::<core::v1::WeightedPodAffinityTerm>());
    let term = pods.child(REQUIRED).unwrap();
    assert_fields(term, "", fields_of::<core::v1::PodAffinityTerm>());
    assert_fields(term, "labelSelector", fields_of::<meta::v1::LabelSelector>());
}

#[test]
fn workloads_have_kubernetes_fields() {
    assert_fields(&fields::DEPLOYMENT, "", fields_of::<apps::v1::Deployment>());
    assert_fields(&fields::DEPLOYMENT, "spec", fields_of::<apps::v1::DeploymentSpec>());
    assert_fields(&fields::STATEFUL_SET, "spec", fields_of::<apps::v1::StatefulSetSpec>());
    assert_fields(&fields::JOB, "spec", fields_of::<batch::v1::JobSpec>());
    assert_fields(&fields::CRON_JOB, "spec", fields_of::<batch::v1::CronJobSpec>());
}

#[test]
fn claims_and_classes_have_kubernetes_fields() {
    let schema = |kind: Kind| fields::of_companion(kind, kind.info().api_version).unwrap();
    assert_fields(schema(Kind::PersistentVolumeClaim), "spec", fields_of::<core::v1::PersistentVolumeClaimSpec>());
    assert_fields(schema(Kind::PriorityClass), "", fields_of::<scheduling::v1::PriorityClass>());
    assert_fields(schema(Kind::StorageClass), "", fields_of::<storage::v1::StorageClass>());
    assert_fields(schema(Kind::RuntimeClass), "", fields_of::<node::v1::RuntimeClass>());
    assert_fields(schema(Kind::RuntimeClass), "scheduling", fields_of::<node::v1::Scheduling>());
    assert_fields(schema(Kind::DeviceClass), "spec", fields_of::<resource::v1::DeviceClassSpec>());
    assert_fields(schema(Kind::ResourceClaimTemplate), "", fields_of::<resource::v1::ResourceClaimTemplate>());

    let claim = schema(Kind::ResourceClaim);
    assert_fields(claim, "spec.devices", fields_of::<resource::v1::DeviceClaim>());
    assert_fields(claim, "spec.devices.constraints", fields_of::<resource::v1::DeviceConstraint>());
    assert_fields(claim, "spec.devices.requests", fields_of::<resource::v1::DeviceRequest>());
    // One schema serves both forms of a request.
    let either_form = &fields_of::<resource::v1::ExactDeviceRequest>() | &fields_of::<resource::v1::DeviceSubRequest>();
    assert_fields(claim, "spec.devices.requests.exactly", either_form);
    assert_fields(claim, "spec.devices.requests.exactly.selectors", fields_of::<resource::v1::DeviceSelector>());
}

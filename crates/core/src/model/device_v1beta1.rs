//! Reads `resource.k8s.io/v1beta1`, the only version of Dynamic Resource Allocation that Kubernetes 1.32 serves.
//!
//! It has the fields of `v1` in two other places: a device's are under `basic`, and a request's are not under `exactly`.
//! They are moved in the JSON, so that a field which the model gains is read at this version too.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::kind_info::{Malformed, OtherVersion, decode_as, parse_object};
use super::{DeviceClass, HasMeta, Object, ResourceClaim, ResourceClaimTemplate, ResourceSlice, Stored};

pub const API_VERSION: &str = "resource.k8s.io/v1beta1";

pub const CLASS: OtherVersion = OtherVersion::alike::<DeviceClass>(API_VERSION);
pub const SLICE: OtherVersion = OtherVersion {
    api_version: API_VERSION,
    decode: |json| decode::<ResourceSlice>(json, "/spec/devices", lift_out_of_basic),
};
pub const CLAIM: OtherVersion = OtherVersion {
    api_version: API_VERSION,
    decode: |json| decode::<ResourceClaim>(json, "/spec/devices/requests", move_under_exactly),
};
pub const CLAIM_TEMPLATE: OtherVersion = OtherVersion {
    api_version: API_VERSION,
    decode: |json| decode::<ResourceClaimTemplate>(json, "/spec/spec/devices/requests", move_under_exactly),
};

type Fields = Map<String, Value>;

/// Decodes an object once `upgrade` has been applied to each entry of the list at `pointer`.
fn decode<Model>(json: &str, pointer: &str, upgrade: fn(&mut Fields)) -> Result<Object, Malformed>
where
    Model: DeserializeOwned + Stored + HasMeta + Into<Object>,
{
    let mut object: Value = parse_object(json)?;
    if let Some(Value::Array(entries)) = object.pointer_mut(pointer) {
        entries.iter_mut().filter_map(Value::as_object_mut).for_each(upgrade);
    }
    decode_as::<Model, Model>(&object.to_string())
}

fn lift_out_of_basic(device: &mut Fields) {
    device.retain(|field, _| field == "name" || field == "basic");
    if let Some(Value::Object(basic)) = device.remove("basic") {
        device.extend(basic);
    }
}

/// A request that has `firstAvailable` leaves its own fields empty.
fn move_under_exactly(request: &mut Fields) {
    let (kept, exactly): (Fields, Fields) =
        std::mem::take(request).into_iter().partition(|(field, _)| field == "name" || field == "firstAvailable");
    *request = kept;

    let has_options = request.get("firstAvailable").and_then(Value::as_array).is_some_and(|list| !list.is_empty());
    let names_class = exactly.get("deviceClassName").and_then(Value::as_str).is_some_and(|name| !name.is_empty());
    if names_class || !has_options {
        request.insert("exactly".into(), exactly.into());
    }
}

//! The OpenAPI description of the HTTP methods, made from the protos and their comments.

use prost_reflect::{FieldDescriptor, FileDescriptor, Kind, MessageDescriptor, MethodDescriptor};
use serde_json::{Map, Value, json};

use super::{JSON, UNARY_METHODS};

pub fn description() -> Value {
    let mut schemas = Map::new();
    let paths = UNARY_METHODS.iter().map(|method| {
        let path = format!("/{}/{}", method.parent_service().full_name(), method.name());
        (path, json!({"post": operation(method, &mut schemas)}))
    });
    let paths: Map<_, _> = paths.collect();
    json!({
        "openapi": "3.1.0",
        "info": {"title": "Landfall", "version": env!("CARGO_PKG_VERSION")},
        "paths": paths,
        "security": [{}, {"token": []}],
        "components": {"schemas": schemas, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    })
}

fn operation(method: &MethodDescriptor, schemas: &mut Map<String, Value>) -> Value {
    let content = |schema: Value| json!({JSON: {"schema": schema}});
    let text = json!({"type": "string"});
    let error = json!({"type": "object", "properties": {"code": text, "message": text, "details": {"type": "array"}}});
    json!({
        "operationId": method.name(),
        "description": comment(&method.parent_file(), method.path()),
        "requestBody": {"required": true, "content": content(reference(&method.input(), schemas))},
        "responses": {
            "200": {"description": "The answer", "content": content(reference(&method.output(), schemas))},
            "default": {"description": "An error of the Connect protocol", "content": content(error)},
        },
    })
}

/// Adds the message's schema, and those that it needs, unless it is there.
fn reference(message: &MessageDescriptor, schemas: &mut Map<String, Value>) -> Value {
    let name = message.full_name();
    if name == "google.protobuf.Timestamp" {
        return json!({"type": "string", "format": "date-time"});
    }
    if !schemas.contains_key(name) {
        // The placeholder ends the recursion for a message that holds itself.
        schemas.insert(name.into(), Value::Null);
        let fields = message.fields().map(|field| (field.json_name().to_owned(), property(&field, schemas)));
        let properties: Map<_, _> = fields.collect();
        let description = comment(&message.parent_file(), message.path());
        schemas[name] = json!({"type": "object", "description": description, "properties": properties});
    }
    json!({"$ref": format!("#/components/schemas/{name}")})
}

fn property(field: &FieldDescriptor, schemas: &mut Map<String, Value>) -> Value {
    let mut schema = match field.kind() {
        Kind::Message(entry) if field.is_map() => {
            json!({"type": "object", "additionalProperties": value(entry.map_entry_value_field().kind(), schemas)})
        }
        kind if field.is_list() => json!({"type": "array", "items": value(kind, schemas)}),
        kind => value(kind, schemas),
    };
    schema["description"] = comment(&field.parent_file(), field.path()).into();
    schema
}

fn value(kind: Kind, schemas: &mut Map<String, Value>) -> Value {
    match kind {
        Kind::Message(message) => reference(&message, schemas),
        Kind::Enum(values) => {
            json!({"type": "string", "enum": Vec::from_iter(values.values().map(|value| value.name().to_owned()))})
        }
        Kind::Bool => json!({"type": "boolean"}),
        Kind::String => json!({"type": "string"}),
        Kind::Bytes => json!({"type": "string", "format": "byte"}),
        Kind::Double | Kind::Float => json!({"type": "number"}),
        Kind::Int32 | Kind::Uint32 | Kind::Sint32 | Kind::Fixed32 | Kind::Sfixed32 => json!({"type": "integer"}),
        Kind::Int64 | Kind::Uint64 | Kind::Sint64 | Kind::Fixed64 | Kind::Sfixed64 => {
            json!({"type": "string", "format": "int64"})
        }
    }
}

/// The comment above the item at this path of its file.
fn comment(file: &FileDescriptor, path: &[i32]) -> String {
    let mut locations = file.file_descriptor_proto().source_code_info.iter().flat_map(|info| &info.location);
    let above = locations.find(|location| location.path == path).map_or("", |location| location.leading_comments());
    above.split_whitespace().collect::<Vec<_>>().join(" ")
}

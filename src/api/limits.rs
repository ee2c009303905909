//! Schemas and rules that several kinds share to refuse what cannot work. `docs/limits.md` has
//! the reason for each number.

use kube::core::Rule;
use schemars::{Schema, SchemaGenerator, json_schema};
use serde_json::{Value, json};

/// An Event is named as its object, with a dot and 16 digits, and a name has at most 253 characters.
pub fn task_name() -> Rule {
    Rule::new("size(self.metadata.name) <= 236")
        .message("the name becomes part of longer ones: use at most 236 characters")
}

/// Whether the bucket's key in `location`, plus `extra` bytes, is at most `limit` bytes.
pub fn key_fits(location: &str, extra: &str, limit: usize) -> String {
    let fits = |store| {
        let store = format!("{location}.{store}");
        format!(
            "(!has({store}) || !has({store}.key) || size(bytes({store}.key)){extra} <= {limit})"
        )
    };
    ["s3", "gcs", "azure"].map(fits).join(" && ")
}

/// The key of a folder that takes backups of any name leaves room for the longest in 1024 bytes.
pub fn folder_key(field: &str) -> Value {
    json!({
        "rule": key_fits(&format!("self.{field}"), "", 768),
        "message": format!("the key of {field} must leave room for the backups' names: use at most 768 bytes"),
    })
}

pub fn no_url(field: &str) -> Value {
    json!({
        "rule": format!("!has(self.{field}) || !has(self.{field}.url)"),
        "message": format!("a url names one snapshot to restore: give {field} as s3, pvc, gcs or azure"),
    })
}

/// For a span that an agent would refuse at zero.
pub fn above_zero(field: &str) -> Value {
    json!({
        "rule": format!("!has(self.{field}) || self.{field}.matches('[1-9]')"),
        "message": format!("{field} must be above zero"),
    })
}

/// By pattern, since CEL's `format.qualifiedName` needs Kubernetes 1.32. `letters` are those that
/// the prefix may have.
fn key_syntax(letters: &str) -> Value {
    let label = format!("[{letters}0-9]([-{letters}0-9]*[{letters}0-9])?");
    let name = "[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?";
    json!({
        "rule": format!("self.all(key, key.matches('^({label}([.]{label})*/)?{name}$') && key.indexOf('/') <= 253)"),
        "message": "a key is at most 63 letters, digits, '-', '_' and '.', after an optional DNS name and '/'",
    })
}

fn label_map(entries: usize) -> Schema {
    json_schema!({
        "type": "object",
        "maxProperties": entries,
        "additionalProperties": {
            "type": "string",
            "maxLength": 63,
            "pattern": "^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$",
        },
        "x-kubernetes-validations": [
            key_syntax("a-z"),
        ],
    })
}

pub fn labels(_: &mut SchemaGenerator) -> Schema {
    label_map(256)
}

pub fn node_selector(_: &mut SchemaGenerator) -> Schema {
    label_map(32)
}

/// Kubernetes allows an object 256 KiB, of which the operator's own need some.
pub fn annotations(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "object",
        "maxProperties": 256,
        "additionalProperties": {"type": "string"},
        "x-kubernetes-validations": [
            key_syntax("A-Za-z"),
            {"rule": "self.map(key, size(key) + size(self[key])).sum() <= 245760",
             "message": "keys and values together can have at most 245760 characters"},
        ],
    })
}

/// The API server does not enforce the format int32, and the operator could not read an object
/// with a larger number.
pub fn bound_integers(schema: &mut Value) {
    match schema {
        Value::Array(items) => items.iter_mut().for_each(bound_integers),
        Value::Object(fields) => {
            if fields.get("format").is_some_and(|format| format == "int32") {
                fields.entry("minimum").or_insert(i32::MIN.into());
                fields.entry("maximum").or_insert(i32::MAX.into());
            }
            fields.values_mut().for_each(bound_integers);
        }
        _ => {}
    }
}

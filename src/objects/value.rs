//! Tells what a stored value is, and decodes it.

use serde::Deserialize;
use serde_json::Value;

use super::encryption::{EncryptionKeys, Envelope};
use super::{cbor, protobuf};

#[derive(Debug, PartialEq)]
pub enum Content {
    /// With a note on what it lacks.
    Object(Value, Option<String>),
    /// Encrypted or damaged, as this says.
    Unreadable(String),
    /// Not kube-apiserver's.
    Other,
}

pub fn decode(key: &[u8], value: &[u8], keys: &EncryptionKeys) -> Content {
    let Some(envelope) = Envelope::of(value) else {
        return decode_plain(value, false);
    };
    let opened = keys.open(key, &envelope);
    let mut contents = opened.iter().map(|plain| decode_plain(plain, false));
    let object = contents.find(|it| matches!(it, Content::Object(..)));
    object.unwrap_or_else(|| Content::Unreadable(envelope.describe(keys)))
}

/// What a value says of itself, at a fraction of the cost of decoding it.
pub enum Head {
    Object(Metadata),
    /// Encrypted or damaged.
    Unreadable,
    Other,
}

#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Metadata {
    pub uid: String,
    pub deletion_timestamp: Option<String>,
    pub owner_references: Option<Vec<Owner>>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Owner {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
}

pub fn head(value: &[u8]) -> Head {
    #[derive(Deserialize)]
    struct Object {
        metadata: Metadata,
    }
    let object = match value {
        _ if Envelope::of(value).is_some() => return Head::Unreadable,
        [b'{', ..] => serde_json::from_slice::<Object>(value),
        _ => match decode_plain(value, true) {
            Content::Object(object, _) => serde_json::from_value(object),
            Content::Unreadable(_) => return Head::Unreadable,
            Content::Other => return Head::Other,
        },
    };
    object.map_or(Head::Other, |it| Head::Object(it.metadata))
}

fn decode_plain(value: &[u8], only_metadata: bool) -> Content {
    let decoded = if let Some(envelope) = value.strip_prefix(protobuf::MAGIC) {
        protobuf::decode(envelope, only_metadata)
    } else if value.starts_with(cbor::MAGIC) {
        cbor::decode(value).map(|object| (object, None))
    } else {
        let is_object = |it: &Value| it["apiVersion"].is_string() && it["kind"].is_string();
        let json = serde_json::from_slice(value).ok().filter(is_object);
        return json.map_or(Content::Other, |object| Content::Object(object, None));
    };
    match decoded {
        Ok((object, note)) => Content::Object(object, note),
        Err(error) => Content::Unreadable(format!("cannot be decoded: {error:#}")),
    }
}

//! Kubernetes' protobuf, as the JSON that kube-apiserver would make of it.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use prost::encoding::{WireType, decode_key, decode_varint};
use serde_json::{Map, Value, json};

use super::schema::{Field, Rule, SCHEMA, Shape};

pub(super) const MAGIC: &[u8] = b"k8s\0";
const METADATA: &str = "meta.v1.objectmeta";
const MAX_DEPTH: usize = 64;

/// One field on the wire.
#[derive(Clone, Copy)]
enum Wire<'a> {
    Number(u64),
    Bytes(&'a [u8]),
}

/// The fields of one message, in their order on the wire.
struct Fields<'a>(Vec<(u32, Wire<'a>)>);

impl<'a> Fields<'a> {
    fn read(mut bytes: &'a [u8]) -> Result<Self> {
        let mut fields = Vec::new();
        while !bytes.is_empty() {
            let (number, wire) = decode_key(&mut bytes)?;
            let length = match wire {
                WireType::Varint => {
                    fields.push((number, Wire::Number(decode_varint(&mut bytes)?)));
                    continue;
                }
                WireType::LengthDelimited => decode_varint(&mut bytes)?.try_into()?,
                WireType::SixtyFourBit => 8,
                WireType::ThirtyTwoBit => 4,
                WireType::StartGroup | WireType::EndGroup => bail!("it has a group"),
            };
            let field = bytes.split_off(..length).context("it is truncated")?;
            fields.push((number, Wire::Bytes(field)));
        }
        Ok(Self(fields))
    }

    fn get(&self, number: u32) -> Option<Wire<'a>> {
        Some(self.0.iter().rfind(|field| field.0 == number)?.1)
    }

    fn bytes(&self, number: u32) -> &'a [u8] {
        match self.get(number) {
            Some(Wire::Bytes(bytes)) => bytes,
            _ => &[],
        }
    }

    fn text(&self, number: u32) -> String {
        String::from_utf8_lossy(self.bytes(number)).into()
    }

    fn integer(&self, number: u32) -> i64 {
        match self.get(number) {
            Some(Wire::Number(number)) => number as i64,
            _ => 0,
        }
    }
}

/// The object, and a note on what it lacks. `envelope` follows the magic.
pub(super) fn decode(envelope: &[u8], only_metadata: bool) -> Result<(Value, Option<String>)> {
    let envelope = Fields::read(envelope)?;
    let (types, raw) = (Fields::read(envelope.bytes(1))?, envelope.bytes(2));
    let (api_version, kind) = (types.text(1), types.text(2));
    let mut decoder = Decoder {
        only_metadata,
        unknown: BTreeSet::new(),
    };
    let (mut object, note) = match SCHEMA.message_of(&api_version, &kind) {
        Some(message) if !only_metadata => {
            let mut object = decoder.message(message, raw, 0)?.into();
            super::defaults::apply(message, &mut object);
            let unknown = Vec::from_iter(decoder.unknown).join(", ");
            let note = format!("fields of another Kubernetes version are left out: {unknown}");
            (object, (!unknown.is_empty()).then_some(note))
        }
        _ => {
            let metadata = decoder.message(METADATA, Fields::read(raw)?.bytes(1), 0)?;
            let note = "this kind is not known, so only its metadata is shown";
            let object = json!({"metadata": metadata});
            (object, Some(note.into()))
        }
    };
    (object["apiVersion"], object["kind"]) = (api_version.into(), kind.into());
    Ok((object, note))
}

struct Decoder {
    only_metadata: bool,
    /// Such as `core.v1.podspec 99`.
    unknown: BTreeSet<String>,
}

impl Decoder {
    fn message(&mut self, name: &str, bytes: &[u8], depth: usize) -> Result<Map<String, Value>> {
        ensure!(depth < MAX_DEPTH, "it is nested too deeply");
        let known = SCHEMA.messages.get(name).map_or(&[][..], Vec::as_slice);
        let mut object = Map::new();
        for (number, wire) in Fields::read(bytes)?.0 {
            match known.iter().find(|field| field.number == number) {
                // They are most of the metadata, and say nothing of the object.
                Some(field) if self.only_metadata && field.name == "managedFields" => {}
                Some(field) => self.field(&mut object, field, wire, depth + 1)?,
                // Go writes unset fields too.
                None if matches!(wire, Wire::Number(0) | Wire::Bytes([])) => {}
                None => drop(self.unknown.insert(format!("{name} {number}"))),
            }
        }
        for field in known.iter().filter(|it| it.rule == Rule::NullIfAbsent) {
            object.entry(field.name).or_insert(Value::Null);
        }
        Ok(object)
    }

    fn field(
        &mut self,
        object: &mut Map<String, Value>,
        field: &Field,
        wire: Wire,
        depth: usize,
    ) -> Result<()> {
        match (field.shape, wire) {
            (Shape::One, _) => match (field.rule, self.value(field.of, wire, depth)?) {
                (Rule::Inline, Value::Object(fields)) => object.extend(fields),
                (Rule::OmitEmpty, value) if is_empty(&value) => {}
                (_, value) => drop(object.insert(field.name.into(), value)),
            },
            (Shape::List, _) => {
                let item = self.value(field.of, wire, depth)?;
                if let Value::Array(items) = object.entry(field.name).or_insert(json!([])) {
                    items.push(item);
                }
            }
            (Shape::Map, Wire::Bytes(entry)) => {
                let entry = Fields::read(entry)?;
                let value = self.value(field.of, Wire::Bytes(entry.bytes(2)), depth)?;
                if let Value::Object(map) = object.entry(field.name).or_insert(json!({})) {
                    map.insert(entry.text(1), value);
                }
            }
            (Shape::Map, Wire::Number(_)) => bail!("{} is not a map", field.name),
        }
        Ok(())
    }

    fn value(&mut self, of: &str, wire: Wire, depth: usize) -> Result<Value> {
        Ok(match (of, wire) {
            ("int", Wire::Number(number)) => (number as i64).into(),
            ("bool", Wire::Number(number)) => (number != 0).into(),
            ("int" | "bool", _) | (_, Wire::Number(_)) => bail!("a field is not of the type {of}"),
            ("string", Wire::Bytes(text)) => String::from_utf8_lossy(text).into(),
            ("bytes", Wire::Bytes(bytes)) => BASE64_STANDARD.encode(bytes).into(),
            (_, Wire::Bytes(bytes)) if of.contains('.') => self.message(of, bytes, depth)?.into(),
            (_, Wire::Bytes(bytes)) => special(of, &Fields::read(bytes)?)?,
        })
    }
}

/// The types that have their own way to JSON.
fn special(of: &str, fields: &Fields) -> Result<Value> {
    let time = |nanoseconds: i64| {
        let time = Timestamp::new(fields.integer(1), nanoseconds.try_into()?)?;
        anyhow::Ok(time)
    };
    Ok(match of {
        "Time" | "MicroTime" if fields.0.is_empty() => Value::Null,
        "Time" => format!("{:.0}", time(0)?).into(),
        "MicroTime" => format!("{:.6}", time(fields.integer(2))?).into(),
        "Quantity" => fields.text(1).into(),
        "IntOrString" if fields.integer(1) == 0 => fields.integer(2).into(),
        "IntOrString" => fields.text(3).into(),
        "ExtraValue" => {
            let items = fields.0.iter().filter_map(|(_, wire)| match wire {
                Wire::Bytes(text) => Some(String::from_utf8_lossy(text)),
                Wire::Number(_) => None,
            });
            items.collect()
        }
        "RawExtension" | "FieldsV1" => match fields.bytes(1) {
            [] => Value::Null,
            raw if raw.starts_with(super::cbor::MAGIC) => super::cbor::decode(raw)?,
            raw => {
                serde_json::from_slice(raw).unwrap_or_else(|_| BASE64_STANDARD.encode(raw).into())
            }
        },
        _ => bail!("the type {of} is not known"),
    })
}

fn is_empty(value: &Value) -> bool {
    value.is_null() || *value == 0 || *value == false || *value == ""
}

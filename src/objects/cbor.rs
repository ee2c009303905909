//! Kubernetes' CBOR, as JSON.

use anyhow::{Context, Result, anyhow, bail};
use base64::{Engine, prelude::BASE64_STANDARD};
use ciborium::Value as Cbor;
use serde_json::Value;

/// The tag that says "this is CBOR".
pub(super) const MAGIC: &[u8] = &[0xd9, 0xd9, 0xf7];
/// Marks bytes that JSON has in base64.
const BASE64: u64 = 22;

pub(super) fn decode(bytes: &[u8]) -> Result<Value> {
    // ciborium limits the depth. Its own messages may quote the value.
    to_json(ciborium::from_reader(bytes).map_err(|_| anyhow!("it is not valid CBOR"))?)
}

fn to_json(value: Cbor) -> Result<Value> {
    Ok(match value {
        Cbor::Null => Value::Null,
        Cbor::Bool(on) => on.into(),
        Cbor::Integer(number) => i64::try_from(number)?.into(),
        Cbor::Float(number) => number.into(),
        Cbor::Text(text) => text.into(),
        // Kubernetes writes its strings as bytes.
        Cbor::Bytes(text) => String::from_utf8_lossy(&text).into(),
        Cbor::Tag(tag, inner) => match (tag, *inner) {
            (BASE64, Cbor::Bytes(bytes)) => BASE64_STANDARD.encode(bytes).into(),
            (_, inner) => to_json(inner)?,
        },
        Cbor::Array(items) => items.into_iter().map(to_json).collect::<Result<_>>()?,
        Cbor::Map(entries) => {
            let entries = entries.into_iter().map(|(key, value)| {
                let key = to_json(key)?;
                let key = key.as_str().context("a map's key is not text")?.to_owned();
                Ok((key, to_json(value)?))
            });
            Value::Object(entries.collect::<Result<_>>()?)
        }
        _ => bail!("it holds a type that JSON lacks"),
    })
}

//! Prints others' text, which must not steer the terminal, and lists of any length.

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::{
    api::to_yaml,
    ctl::{options::Format, term},
    keys::{escape, escape_lines},
};

pub fn say(text: &str) -> Result<()> {
    let text = text.strip_suffix('\n').unwrap_or(text);
    term::say(escape_lines(text.as_bytes()))
}

pub fn data(format: Format, data: &Value) -> Result<()> {
    match format {
        Format::Json => say(&format!("{data:#}")),
        Format::Yaml => say(&to_yaml(data)?),
    }
}

/// The start of an item for `-o`.
pub fn item(key: &[u8]) -> Value {
    match str::from_utf8(key) {
        Ok(key) => json!({"key": key}),
        Err(_) => json!({"key": escape(key), "keyBase64": BASE64_STANDARD.encode(key)}),
    }
}

/// A list for `-o`, printed as it grows.
pub struct Items {
    format: Format,
    /// In JSON, only the next item shows whether this one needs a comma.
    last: Option<Value>,
}

impl Items {
    pub fn new(format: Format) -> Self {
        Self { format, last: None }
    }

    pub fn push(&mut self, item: Value) -> Result<()> {
        match (self.last.replace(item), self.format) {
            (None, Format::Json) => say("["),
            (None, Format::Yaml) => Ok(()),
            (Some(last), Format::Json) => say(&format!("{last},")),
            (Some(last), Format::Yaml) => say(&to_yaml(&[last])?),
        }
    }

    pub fn finish(self) -> Result<()> {
        match (self.last, self.format) {
            (None, _) => say("[]"),
            (Some(last), Format::Json) => say(&format!("{last}\n]")),
            (Some(last), Format::Yaml) => say(&to_yaml(&[last])?),
        }
    }
}

//! `docs/api.md`, written from the CRDs so that it cannot disagree with them.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::{deploy, repository};

/// The fields that are not expanded: `kubectl explain` describes them.
const BORROWED: &str = include_str!("../../src/api/borrowed.txt");

const HEAD: &str = "# API reference

The group is `etcd-operator.cozystack.io` and the version `v1alpha2`. `cargo xtask generate` writes this
page from the CRDs, and `kubectl explain` shows the same text. A field in bold is required wherever its
parent is set. `[]` marks a list's items.
";

pub fn path() -> PathBuf {
    repository().join("docs/api.md")
}

pub fn expected() -> Result<String> {
    let mut crds = deploy::parse(&deploy::crds()?)?;
    crds.sort_by_key(|crd| crd["spec"]["names"]["kind"] != "EtcdCluster");
    let (mut page, mut stores) = (String::from(HEAD), None);
    for crd in &crds {
        let kind = crd["spec"]["names"]["kind"].as_str().context("no kind")?;
        let schema = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
        page += &format!("\n## {kind}\n\n{}\n", prose(schema));
        // The operator writes an EtcdMember's spec, mostly from the cluster's.
        let parts = ["spec", "status"].into_iter();
        let mut table = Table::default();
        for part in parts.skip(usize::from(kind == "EtcdMember")) {
            table.add_fields(&format!("{part}."), &schema["properties"][part]);
        }
        page += &table.text();
        stores = stores.or(table.location);
    }
    let mut table = Table::default();
    table.add_fields("", stores.context("no CRD has a location")?);
    Ok(page + "\n## Location\n\nSet exactly one store.\n" + &table.text())
}

#[derive(Default)]
struct Table<'a> {
    rows: String,
    /// The schema of a location, which is described once for all.
    location: Option<&'a Value>,
}

impl<'a> Table<'a> {
    fn add_fields(&mut self, prefix: &str, object: &'a Value) {
        let required = object["required"].as_array().map_or(&[][..], Vec::as_slice);
        for (name, field) in object["properties"].as_object().into_iter().flatten() {
            let path = format!("{prefix}{name}");
            let shown = match required.contains(&name.as_str().into()) {
                true => format!("**`{path}`**"),
                false => format!("`{path}`"),
            };
            let default = match &field["default"] {
                Value::Null | Value::Object(_) => String::new(),
                Value::String(text) if text.is_empty() => String::new(),
                Value::String(text) => format!("`{text}`"),
                other => format!("`{other}`"),
            };
            let (kind, about) = (type_of(field), prose(field));
            self.rows += &format!("| {shown} | {kind} | {default} | {about} |\n");
            if is_location(field) {
                self.location = Some(field);
            } else if !is_reference(field) && !BORROWED.lines().any(|it| it == name) {
                self.add_fields(&format!("{path}."), field);
                if !is_reference(&field["items"]) {
                    self.add_fields(&format!("{path}[]."), &field["items"]);
                }
            }
        }
    }

    fn text(&self) -> String {
        let head = "| Field | Type | Default | Meaning |\n|---|---|---|---|";
        format!("\n{head}\n{}", self.rows)
    }
}

fn is_location(schema: &Value) -> bool {
    schema["properties"]["s3"].is_object()
}

fn is_reference(schema: &Value) -> bool {
    let fields = schema["properties"].as_object();
    fields.is_some_and(|fields| fields.keys().eq(["name"]))
}

fn type_of(schema: &Value) -> String {
    if let Some(values) = schema["enum"].as_array() {
        let words = values.iter().filter_map(Value::as_str);
        let words = words.filter(|word| !word.is_empty());
        return Vec::from_iter(words.map(|word| format!("`{word}`"))).join(", ");
    }
    match schema["type"].as_str() {
        _ if is_location(schema) => "[location](#location)".into(),
        _ if is_reference(schema) => "`{name}`".into(),
        _ if schema["format"] == "date-time" => "time".into(),
        Some("array") => format!("list of {}", type_of(&schema["items"])),
        Some("object") if schema["additionalProperties"].is_object() => "map".into(),
        Some(name) => name.into(),
        None => "quantity".into(),
    }
}

fn prose(schema: &Value) -> String {
    let text = schema["description"].as_str().unwrap_or_default();
    let line = Vec::from_iter(text.split_whitespace()).join(" ");
    line.replace('|', "\\|")
}

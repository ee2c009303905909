//! Splits a template into the part that may be used, and the fields that are refused.

use super::{
    PodOverrides, Subject,
    rules::{self, Objection},
};
use crate::{
    api::{PodTemplate, names},
    runtime::{conditions::clipped, metadata},
};
use k8s_openapi::api::core::v1::PodSpec;
use serde_json::{Value, json};

/// The cluster state holds a copy for each of up to 16 members in one ConfigMap.
const SIZE_LIMIT: usize = 32 << 10;

/// Names the refused fields of the template at `path`, each with its remedy.
pub fn refusal(
    path: &str,
    template: &PodTemplate,
    subject: Subject,
    overrides: PodOverrides,
) -> Option<String> {
    if *template == PodTemplate::default() {
        return None;
    }
    if subject == Subject::Member && json!(template).to_string().len() > SIZE_LIMIT {
        return Some(format!(
            "{path} is larger than {SIZE_LIMIT} bytes as JSON; move its content to a ConfigMap"
        ));
    }
    let (own, given) = (metadata::cluster_labels(""), &template.metadata);
    let is_prefixed = |key: &&String| key.starts_with(names::PREFIX);
    let labels = (given.labels.keys())
        .filter(|key| is_prefixed(key) || own.contains_key(*key) || *key == names::MEMBER_LABEL)
        .map(|key| format!("metadata.labels[{key}]"));
    let annotations = (given.annotations.keys().filter(is_prefixed))
        .map(|key| format!("metadata.annotations[{key}]"));
    let refused = (labels.chain(annotations))
        .map(|field| format!("{field} is the operator's own: remove it"))
        .chain(allowed(template, subject, overrides).1)
        .map(|refused| format!("{path}.{refused}"));
    let all = Vec::from_iter(refused).join("; ");
    (!all.is_empty()).then(|| clipped(all, 1600))
}

/// The template's spec without its refused fields, and a sentence on each of those.
pub(super) fn allowed(
    template: &PodTemplate,
    subject: Subject,
    overrides: PodOverrides,
) -> (PodSpec, Vec<String>) {
    let written = Value::Object(template.spec.clone());
    let parsed: PodSpec = match serde_path_to_error::deserialize(&written) {
        Ok(parsed) => parsed,
        Err(error) => {
            let cause = clipped(error.inner().to_string(), 200);
            let refused = format!("spec.{} is malformed: {cause}", error.path());
            return (PodSpec::default(), vec![refused]);
        }
    };
    // The rules judge exactly what would be merged.
    let mut known = json!(parsed);
    let mut check = Check {
        subject,
        overrides,
        refused: Vec::new(),
    };
    check.unknown(&written, &known, "spec");
    check.within(&mut known, "", "spec");
    let allowed = serde_json::from_value(known).unwrap_or_default();
    (allowed, check.refused)
}

struct Check {
    subject: Subject,
    overrides: PodOverrides,
    refused: Vec<String>,
}

impl Check {
    /// Parsing drops a field that a Pod does not have, and a misspelling must not pass unnoticed.
    fn unknown(&mut self, written: &Value, known: &Value, path: &str) {
        let fields = written.as_object().into_iter().flatten();
        for (name, value) in fields.filter(|(_, value)| !value.is_null()) {
            match known.get(name) {
                Some(known) => self.unknown(value, known, &format!("{path}.{name}")),
                None => self.refused.push(format!(
                    "{path}.{name} is not a field that this operator knows: correct or remove it"
                )),
            }
        }
        for (at, item) in written.as_array().into_iter().flatten().enumerate() {
            self.unknown(item, &known[at], &item_path(path, at, item));
        }
    }

    /// `field` is as the rules spell it, and `path` as the user would.
    fn within(&mut self, value: &mut Value, field: &str, path: &str) {
        match value {
            Value::Object(fields) => fields.retain(|name, value| {
                let field = format!("{field}.{name}");
                self.keeps(
                    value,
                    field.trim_start_matches('.'),
                    &format!("{path}.{name}"),
                )
            }),
            Value::Array(items) => {
                let mut at = 0;
                items.retain_mut(|item| {
                    let path = item_path(path, at, item);
                    at += 1;
                    self.keeps(item, &rules::item(self.subject, field, item), &path)
                });
            }
            _ => {}
        }
    }

    fn keeps(&mut self, value: &mut Value, field: &str, path: &str) -> bool {
        let why = match rules::objection(field, value) {
            Some(Objection::Always(why)) => why,
            Some(Objection::Restricted) if self.overrides == PodOverrides::Restricted => {
                "needs a manager with --pod-overrides=all: remove it, or ask its administrator"
            }
            _ => {
                self.within(value, field, path);
                return true;
            }
        };
        self.refused.push(format!("{path} {why}"));
        false
    }
}

fn item_path(list: &str, at: usize, item: &Value) -> String {
    match item["name"].as_str().filter(|name| !name.is_empty()) {
        Some(name) => format!("{list}[{name}]"),
        None => format!("{list}[{at}]"),
    }
}

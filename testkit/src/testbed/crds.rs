//! Installs a checkout's CRDs without taking away the fields that another checkout's tests use.

use std::fs;

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{kubectl, state_dir};
use crate::{digest, tools};

/// Installs exactly these, for a test that is alone. The next lease brings this checkout's back.
pub fn replace(yaml: &str) -> Result<()> {
    for record in ["crds", "crds.json"] {
        fs::remove_file(state_dir().join(record))?;
    }
    install(yaml)
}

pub fn install(yaml: &str) -> Result<()> {
    let _lock = tools::lock("crds")?;
    let (marker, path) = (state_dir().join("crds"), state_dir().join("crds.json"));
    let wanted = digest(yaml.as_bytes());
    if fs::read_to_string(&marker).is_ok_and(|installed| installed == wanted) {
        return Ok(());
    }
    let mut all: Value = match fs::read(&path) {
        Ok(earlier) => serde_json::from_slice(&earlier)?,
        Err(_) => json!({"apiVersion": "v1", "kind": "List", "items": []}),
    };
    let earlier = all["items"].as_array().cloned().unwrap_or_default();
    let mut items = Vec::new();
    for document in serde_yaml::Deserializer::from_str(yaml) {
        let mut crd = Value::deserialize(document)?;
        const SCHEMA: &str = "/spec/versions/0/schema/openAPIV3Schema";
        let same = earlier
            .iter()
            .find(|old| old["metadata"]["name"] == crd["metadata"]["name"]);
        if let (Some(new), Some(old)) = (
            crd.pointer_mut(SCHEMA),
            same.and_then(|old| old.pointer(SCHEMA)),
        ) {
            keep_fields(new, old);
        }
        items.extend(crd.is_object().then_some(crd));
    }
    let is_new = |old: &&Value| {
        items
            .iter()
            .all(|crd| crd["metadata"]["name"] != old["metadata"]["name"])
    };
    let others = Vec::from_iter(earlier.iter().filter(is_new).cloned());
    all["items"] = [items, others].concat().into();

    let staged = state_dir().join("crds.next.json");
    fs::write(&staged, all.to_string())?;
    let file = format!("--filename={}", staged.display());
    // kubectl checks a List by itself, and refuses the null that a nullable enum holds.
    let apply = "apply --server-side --force-conflicts --validate=false";
    kubectl(&Vec::from_iter(apply.split(' ').chain([&*file])))?;
    // Until a new CRD has any condition, this fails at once.
    super::retry("the CRDs to be served", || {
        kubectl(&["wait", "--for=condition=Established", &file]).map(drop)
    })?;
    fs::rename(staged, path)?;
    Ok(fs::write(marker, wanted)?)
}

/// Where the old schema knows fields that the new one lacks, it is the later of the two, and its
/// rules stay with them. A rule to which the new one adds an alternative is the exception.
fn keep_fields(new: &mut Value, old: &Value) {
    const RULES: &str = "x-kubernetes-validations";
    let own = new[RULES].as_array().cloned().unwrap_or_default();
    let mut behind = false;
    for (name, old_field) in old["properties"].as_object().into_iter().flatten() {
        match new["properties"].get_mut(name) {
            Some(field) => keep_fields(field, old_field),
            None => (new["properties"][name], behind) = (old_field.clone(), true),
        }
    }
    for key in [RULES, "required"] {
        if let (true, Some(rules)) = (behind, old.get(key)) {
            new[key] = rules.clone();
        }
    }
    let text = |rule: &Value| rule["rule"].as_str().unwrap_or_default().to_owned();
    let kept = new.get_mut(RULES).and_then(Value::as_array_mut);
    for rule in kept
        .into_iter()
        .flatten()
        .filter(|rule| !own.contains(rule))
    {
        let start = text(rule) + " || ";
        if let Some(wider) = own.iter().find(|it| text(it).starts_with(&start)) {
            *rule = wider.clone();
        }
    }
}

use super::{EtcdCluster, EtcdMember, EtcdRestore, EtcdSnapshot};
use kube::CustomResourceExt;
use serde_json::{Value, json};

/// The fields that hold Kubernetes' own types, or a copy of the spec. `docs/api.md` reads it too.
const BORROWED: &str = include_str!("borrowed.txt");

/// Every CustomResourceDefinition, as one YAML stream.
pub fn crds_yaml() -> String {
    definitions()
        .map(|crd| format!("---\n{}", super::to_yaml(&crd).expect("JSON is YAML")))
        .collect()
}

fn definitions() -> impl Iterator<Item = Value> {
    [
        EtcdCluster::crd(),
        super::EtcdDefrag::crd(),
        EtcdMember::crd(),
        EtcdRestore::crd(),
        EtcdSnapshot::crd(),
        super::EtcdUser::crd(),
        super::EtcdBackupCopy::crd(),
        super::EtcdKeyRestore::crd(),
        super::EtcdSite::crd(),
    ]
    .into_iter()
    .map(|crd| {
        let mut crd = serde_json::to_value(crd).expect("a CRD is JSON");
        shorten(&mut crd, 0);
        super::limits::bound_integers(&mut crd);
        start_unobserved(&mut crd);
        keep_switches_empty(&mut crd);
        crd
    })
}

/// An object such as `managed: {}` must stay empty when stored. Server-side apply would take away
/// its defaulted fields, and leave null in its place.
fn keep_switches_empty(crd: &mut Value) {
    for path in ["tls.client.managed", "backup.continuous", "healing"] {
        let spec = "/spec/versions/0/schema/openAPIV3Schema/properties/spec";
        let pointer = format!("{spec}/properties/{}", path.replace('.', "/properties/"));
        let Some(Value::Object(switch)) = crd.pointer_mut(&pointer) else {
            continue;
        };
        // Null would turn it off without a word.
        switch.remove("nullable");
        let fields = switch["properties"].as_object_mut().into_iter().flatten();
        for field in fields.filter_map(|(_, field)| field.as_object_mut()) {
            if let (Some(default), Some(Value::String(text))) =
                (field.remove("default"), field.get_mut("description"))
            {
                *text = format!(
                    "{text} {} unless set.",
                    default.to_string().trim_matches('"')
                );
            }
        }
    }
}

/// Helm and Flux take an object without a status for ready.
fn start_unobserved(crd: &mut Value) {
    let status =
        &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"];
    status["default"] = json!({"observedGeneration": -1});
    let field = &mut status["properties"]["observedGeneration"];
    if field.is_null() {
        *field = json!({"type": "integer", "format": "int64", "description": "-1 until the operator has seen the object."});
    }
}

/// Kubernetes' own types bring pages of prose, and `kubectl apply` must fit a whole CRD into one
/// annotation. Keeps the first sentence inside those types; `kubectl explain pod` has the rest.
fn shorten(schema: &mut Value, depth_in_borrowed: u8) {
    match schema {
        Value::Array(items) => items
            .iter_mut()
            .for_each(|item| shorten(item, depth_in_borrowed)),
        Value::Object(fields) => {
            if let (2.., Some(Value::String(text))) =
                (depth_in_borrowed, fields.get_mut("description"))
            {
                let ends = [". ", "\n"].map(|end| text.find(end).map_or(text.len(), |at| at + 1));
                text.truncate(ends[0].min(ends[1]));
                text.truncate(text.trim_end().len());
            }
            for (key, value) in fields {
                let inside = depth_in_borrowed > 0 || BORROWED.lines().any(|it| it == key);
                shorten(value, depth_in_borrowed + u8::from(inside));
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_fits_the_annotation_of_kubectl_apply() {
        for crd in super::definitions() {
            let size = crd.to_string().len();
            assert!(
                size < 200 << 10,
                "{} has {size} bytes",
                crd["metadata"]["name"]
            );
        }
    }
}

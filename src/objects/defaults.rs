//! What kube-apiserver adds to an object each time that it reads it, and does not store.

use serde_json::Value;

pub(super) fn apply(message: &str, object: &mut Value) {
    match message {
        "batch.v1.job" => {
            let labels = object.pointer("/spec/template/metadata/labels").cloned();
            if let Some(labels) = labels {
                set_unless_present(object.get_mut("metadata"), "labels", labels);
            }
        }
        "core.v1.persistentvolumeclaim" => {
            set_unless_present(object.get_mut("status"), "phase", "Pending".into());
        }
        "apps.v1.statefulset" => {
            let claims = object.pointer_mut("/spec/volumeClaimTemplates");
            for claim in claims.and_then(Value::as_array_mut).into_iter().flatten() {
                set_unless_present(Some(claim), "apiVersion", "v1".into());
                set_unless_present(Some(claim), "kind", "PersistentVolumeClaim".into());
            }
        }
        _ => {}
    }
}

fn set_unless_present(parent: Option<&mut Value>, name: &str, value: Value) {
    if let Some(fields) = parent.and_then(Value::as_object_mut) {
        fields.entry(name).or_insert(value);
    }
}

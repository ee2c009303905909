//! Keeps a Secret's data off the screen.

use serde_json::Value;

/// kubectl copies the whole Secret there.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// Replaces each value of a Secret. One that differs from its `earlier` version says so, or a
/// comparison of the two would show no change.
pub fn hide_secrets(object: &mut Value, earlier: Option<&Value>) {
    if object["kind"] != "Secret" {
        return;
    }
    for part in ["/data", "/stringData", "/metadata/annotations"] {
        let entries = object.pointer_mut(part).and_then(Value::as_object_mut);
        for (name, value) in entries.into_iter().flatten() {
            if part.starts_with("/metadata") && name != LAST_APPLIED {
                continue;
            }
            let before = earlier.and_then(|it| it.pointer(part)?.get(name));
            *value = match before.is_some_and(|before| before != value) {
                true => "(hidden, changed)".into(),
                false => "(hidden)".into(),
            };
        }
    }
}

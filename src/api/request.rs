//! Tells a request that came back with its namespace from a new one. A backup tool drops the status
//! and the UID, so a finished EtcdRestore returns looking as if it had never run.

use super::names;
use kube::{Resource, ResourceExt};

/// Velero sets it on all that it restores.
const VELERO_LABEL: &str = "velero.io/restore-name";

pub const NOT_RUN_AGAIN: &str = "Nothing was done: this request was restored from a backup of its namespace, and may have run before; \
                                 to run it, create it under another name";

pub fn is_restored_by_velero(object: &impl Resource) -> bool {
    object.labels().contains_key(VELERO_LABEL)
}

/// The value that [`names::SEEN_ANNOTATION`] has on this very object.
pub fn seen_mark(request: &impl Resource) -> String {
    format!(
        "{}@{}",
        request.name_any(),
        request.uid().unwrap_or_default()
    )
}

/// A copy under another name is a new request.
pub fn is_restored_request(request: &impl Resource) -> bool {
    let seen = request.annotations().get(names::SEEN_ANNOTATION);
    match seen.and_then(|mark| mark.split_once('@')) {
        Some((name, uid)) => {
            name == request.name_any() && Some(uid) != request.meta().uid.as_deref()
        }
        None => is_restored_by_velero(request),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use k8s_openapi::api::core::v1::ConfigMap;
    use serde_json::{from_value, json};

    #[test]
    fn only_a_request_that_another_object_was_is_restored() {
        for (seen, by_velero, restored) in [
            (None, false, false),
            (None, true, true),
            (Some("r@1"), true, false),
            (Some("r@0"), false, true),
            (Some("other@0"), true, false),
        ] {
            let labels = by_velero.then(|| json!({VELERO_LABEL: "x"}));
            let annotations = seen.map(|seen| json!({names::SEEN_ANNOTATION: seen}));
            let metadata =
                json!({"name": "r", "uid": "1", "labels": labels, "annotations": annotations});
            let request: ConfigMap = from_value(json!({"metadata": metadata})).unwrap();
            assert_eq!(is_restored_request(&request), restored, "{metadata}");
        }
    }
}

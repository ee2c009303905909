//! Reading Kubernetes objects as plain JSON, so that the plugin works with an operator that is
//! older or newer than itself.

use jiff::Timestamp;
use serde_json::Value;

use crate::api::names;

/// Whatever is absent reads as empty. A path is a JSON pointer.
pub trait Object {
    fn at(&self, path: &str) -> &Value;

    fn text(&self, path: &str) -> &str {
        self.at(path).as_str().unwrap_or_default()
    }

    fn filled(&self, path: &str) -> Option<&str> {
        Some(self.text(path)).filter(|text| !text.is_empty())
    }

    fn count(&self, path: &str) -> u64 {
        self.at(path).as_u64().unwrap_or_default()
    }

    fn items(&self, path: &str) -> &[Value] {
        self.at(path).as_array().map_or(&[], Vec::as_slice)
    }

    fn time(&self, path: &str) -> Option<Timestamp> {
        self.text(path).parse().ok()
    }

    fn name(&self) -> &str {
        self.text("/metadata/name")
    }

    fn namespace(&self) -> &str {
        self.text("/metadata/namespace")
    }

    fn uid(&self) -> &str {
        self.text("/metadata/uid")
    }

    fn label(&self, key: &str) -> Option<&str> {
        self.at("/metadata/labels")[key].as_str()
    }

    fn is_terminating(&self) -> bool {
        !self.at("/metadata/deletionTimestamp").is_null()
    }

    fn condition(&self, kind: &str) -> &Value {
        let mut conditions = self.items("/status/conditions").iter();
        let found = conditions.find(|condition| condition["type"] == kind);
        found.unwrap_or(&Value::Null)
    }

    fn is(&self, condition: &str) -> bool {
        self.condition(condition)["status"] == "True"
    }

    /// Of a one-shot kind.
    fn is_finished(&self) -> bool {
        matches!(self.text("/status/phase"), "Complete" | "Failed")
    }

    /// Of a Pod.
    fn etcd_container(&self, list: &str) -> &Value {
        let mut containers = self.items(list).iter();
        let found = containers.find(|container| container["name"] == names::CONTAINER);
        found.unwrap_or(&Value::Null)
    }

    /// The value of a Pod's etcd flag, such as `--cert-file`.
    fn etcd_flag(&self, flag: &str) -> Option<&str> {
        let etcd = self.etcd_container("/spec/containers");
        let mut words = etcd.items("/command").iter().chain(etcd.items("/args"));
        words.find_map(|word| word.as_str()?.strip_prefix(flag)?.strip_prefix('='))
    }
}

impl Object for Value {
    fn at(&self, path: &str) -> &Value {
        self.pointer(path).unwrap_or(&Value::Null)
    }
}

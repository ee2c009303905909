//! Checks that what an earlier release stored opens with nothing lost.

use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

/// Reads `stored` as a `T`, and panics unless writing it again gives every value back.
pub fn opens_whole<T: Serialize + DeserializeOwned>(stored: &Value) -> T {
    let opened = T::deserialize(stored).unwrap();
    assert_kept(stored, &serde_json::to_value(&opened).unwrap(), "");
    opened
}

fn assert_kept(stored: &Value, written: &Value, path: &str) {
    match stored {
        Value::Object(fields) if written.is_object() => {
            for (name, field) in fields {
                assert_kept(field, &written[name], &format!("{path}.{name}"));
            }
        }
        Value::Array(items) if written.as_array().map(Vec::len) == Some(items.len()) => {
            for (at, item) in items.iter().enumerate() {
                assert_kept(item, &written[at], &format!("{path}[{at}]"));
            }
        }
        _ => assert_eq!(stored, written, "{path}"),
    }
}

#[test]
fn the_resources_of_the_first_release_open_whole() {
    use super::*;
    let sample = include_str!("../../testdata/resources-v1alpha2.yaml");
    for object in &testkit::deploy::parse(sample).unwrap() {
        match object["kind"].as_str().unwrap() {
            "EtcdCluster" => drop(opens_whole::<EtcdCluster>(object)),
            "EtcdMember" => drop(opens_whole::<EtcdMember>(object)),
            "EtcdSnapshot" => drop(opens_whole::<EtcdSnapshot>(object)),
            "EtcdRestore" => drop(opens_whole::<EtcdRestore>(object)),
            "EtcdDefrag" => drop(opens_whole::<EtcdDefrag>(object)),
            "EtcdBackupCopy" => drop(opens_whole::<EtcdBackupCopy>(object)),
            "EtcdUser" => drop(opens_whole::<EtcdUser>(object)),
            "EtcdSite" => drop(opens_whole::<EtcdSite>(object)),
            kind => panic!("{kind} is no kind of the first release"),
        }
    }
}

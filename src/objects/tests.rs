//! What no kube-apiserver would store. `tests/keys` has what one does.

use prost::encoding::{bytes, int64};
use serde_json::json;

use super::schema::SCHEMA;
use super::*;

fn message(fields: &[(u32, &[u8])]) -> Vec<u8> {
    let mut encoded = Vec::new();
    for (number, field) in fields {
        bytes::encode(*number, &field.to_vec(), &mut encoded);
    }
    encoded
}

fn stored(api_version: &str, kind: &str, raw: &[u8]) -> Vec<u8> {
    let types = message(&[(1, api_version.as_bytes()), (2, kind.as_bytes())]);
    [b"k8s\0", &message(&[(1, &types), (2, raw)])[..]].concat()
}

fn plain(value: &[u8]) -> Content {
    decode(b"", value, &EncryptionKeys::default())
}

#[test]
fn every_type_in_the_table_is_in_the_table() {
    for field in SCHEMA.messages.values().flatten() {
        let is_known = SCHEMA.messages.contains_key(field.of);
        assert!(is_known || !field.of.contains('.'), "{}", field.of);
    }
    assert!(include_str!("fields.txt").contains("\nformat 1\n"));
}

#[test]
fn an_unknown_kind_shows_its_metadata_and_an_unknown_field_is_named() {
    let mut raw = message(&[(1, &message(&[(1, b"web")])), (2, b"\x0a\x01k\x12\x01v")]);
    let Content::Object(route, Some(note)) = plain(&stored("route.openshift.io/v1", "Route", &raw))
    else {
        panic!("no object with a note");
    };
    let expected = json!({"apiVersion": "route.openshift.io/v1", "kind": "Route", "metadata": {"name": "web"}});
    assert!(route == expected && note.contains("only its metadata"));

    int64::encode(99, &7, &mut raw);
    let Content::Object(map, Some(note)) = plain(&stored("v1", "ConfigMap", &raw)) else {
        panic!("no object with a note");
    };
    assert!(map["data"] == json!({"k": "v"}) && note.ends_with("core.v1.configmap 99"));
}

/// A message of this type with some of its fields, whose values need not make sense.
fn any(of: &str, depth: u8, rng: &mut fastrand::Rng) -> Vec<u8> {
    let mut encoded = Vec::new();
    let Some(fields) = SCHEMA.messages.get(of).filter(|it| !it.is_empty()) else {
        int64::encode(rng.u32(1..3), &crate::fuzz::edge(rng), &mut encoded);
        return encoded;
    };
    for _ in 0..rng.u8(..=depth) {
        let field = &fields[rng.usize(..fields.len())];
        match field.of {
            "int" | "bool" => int64::encode(field.number, &crate::fuzz::edge(rng), &mut encoded),
            of => bytes::encode(field.number, &any(of, depth - 1, rng), &mut encoded),
        }
    }
    encoded
}

#[test]
fn fuzz() {
    let time = message(&[(8, b"\x08\x80\x80\x80\x80\x05\x10\x01"), (1, b"web")]);
    let pod = message(&[(1, &time), (2, &message(&[(2, &message(&[(1, b"c")]))]))]);
    let config = "resources: [{providers: [{aescbc: &k {keys: [{name: k, secret: MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY=}]}}, {aesgcm: *k}, {secretbox: *k}]}]";
    let keys = EncryptionKeys::parse(config).unwrap();
    let sealed = |provider: &str| format!("k8s:enc:{provider}:v1:k:{:064}", 0).into_bytes();
    let samples = [
        stored("v1", "Pod", &pod),
        b"\xd9\xd9\xf7\xa1\x44kind\x82\xd6\x41x\xf9\x3e\x00".to_vec(),
        sealed("aescbc"),
        sealed("aesgcm"),
        sealed("secretbox"),
        br#"{"apiVersion":"v1","kind":"Secret","metadata":{"annotations":{"a":"b"}},"data":{"k":"dg=="}}"#.to_vec(),
    ];
    assert_eq!(
        plain(&samples[1]),
        Content::Object(json!({"kind": ["eA==", 1.5]}), None)
    );
    let kinds = SCHEMA.resources.iter().flat_map(|it| {
        let version = format!("{}/v1", it.group)
            .replace("core/", "")
            .trim_start_matches('/')
            .to_owned();
        Some((SCHEMA.message_of(&version, it.kind)?, version, it.kind))
    });
    let kinds = Vec::from_iter(kinds);
    crate::fuzz::run(5000, |rng| {
        let (name, version, kind) = &kinds[rng.usize(..kinds.len())];
        let mut value = match samples.get(rng.usize(..3 * samples.len())) {
            Some(sample) => sample.clone(),
            None => stored(version, kind, &any(name, 5, rng)),
        };
        if rng.bool() {
            crate::fuzz::mutate(&mut value, rng);
        }
        head(&value);
        let Content::Object(mut object, _) = decode(b"", &value, &keys) else {
            return false;
        };
        hide_secrets(&mut object, None);
        serde_yaml::to_string(&object).is_ok()
    });
    let deep = [&b"\xd9\xd9\xf7"[..], &[0x81; 100_000]].concat();
    assert!(matches!(plain(&deep), Content::Unreadable(_)));
}

#[test]
fn an_encrypted_value_is_named_and_a_bad_config_is_not_quoted() {
    let expected = "encrypted by kms v2 with the key vault; only that KMS can open it";
    assert_eq!(
        plain(b"k8s:enc:kms:v2:vault:\x01"),
        Content::Unreadable(expected.into())
    );
    for (config, cause) in [
        ("a: [hunter2", "not one YAML"),
        ("kind: hunter2", "no key"),
        (
            "resources: [{providers: [{aescbc: {keys: [{name: k, secret: hunter2!}]}}]}]",
            "not base64",
        ),
    ] {
        let error = EncryptionKeys::parse(config).err().unwrap().to_string();
        assert!(
            error.contains(cause) && !error.contains("hunter2"),
            "{error}"
        );
    }
}

#[test]
fn keys_are_read_under_any_prefix() {
    #[rustfmt::skip]
    let cases = [
        ("/registry/services/specs/shop/web", "/registry/", "services", Some("shop")),
        ("/kubernetes.io/minions/web", "/kubernetes.io/", "nodes", None),
        ("/a/b/gateway.networking.k8s.io/gateways/pods/web", "/a/b/", "gateways.gateway.networking.k8s.io", Some("pods")),
    ];
    for (key, prefix, resource, namespace) in cases {
        let path = Path::find(key.as_bytes()).unwrap();
        assert_eq!(
            (path.prefix, &*path.folder.resource(), path.namespace),
            (prefix, resource, namespace)
        );
        assert_eq!((path.name, &*path.key()), ("web", key));
    }
    assert_eq!(Path::find(b"/app/config/a"), None);
    assert_eq!([" a//b/", ""].map(etcd_prefix), ["/a/b/", "/"]);
}

#[test]
fn resources_go_by_the_names_that_kubectl_takes() {
    for (typed, folder, expected) in [
        ("Deployment", "deployments", true),
        ("deployments.v1.apps", "deployments", true),
        ("svc", "services/specs", true),
        ("service", "serving.knative.dev/services", false),
        ("service.serving.knative.dev", "services/specs", false),
        (
            "service.serving.knative.dev",
            "serving.knative.dev/services",
            true,
        ),
        ("policy", "example.com/policies", true),
        (
            "crd",
            "apiextensions.k8s.io/customresourcedefinitions",
            true,
        ),
        ("widget.example.org", "example.com/widgets", false),
    ] {
        assert_eq!(
            Resource::parse(typed).is_in(Folder(folder)),
            expected,
            "{typed}"
        );
    }
}

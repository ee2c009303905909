use crate::controllers::cluster::observe::security::source::is_of_another_namespace;

#[test]
fn services_of_other_namespaces_are_known_in_every_spelling() {
    let is_foreign = |name| is_of_another_namespace(name, "n", "corp.example");
    for name in [
        "*.c.other.svc",
        "c-0.c.other.svc",
        "*.other.svc",
        "*.svc",
        "c.n.other.svc",
        "c.nn.svc",
        "C.Other.SVC.",
        "*.c.other.svc.corp.example",
        "*.svc.corp.example.",
        "c.other.svc.cluster.local",
    ] {
        assert!(is_foreign(name), "{name}");
    }
    for name in [
        "alias.n.svc",
        "*.old.N.svc.corp.example",
        "etcd.svc.example.com",
        "etcd.corp.example",
        "etcd",
        "10.0.0.1",
    ] {
        assert!(!is_foreign(name), "{name}");
    }
}

use super::cluster;
use crate::{
    api::{EtcdCluster, MemberTls, Reference, names},
    controllers::cluster::model::peers::{ExistingPeers, resolve},
};
use kube::{ResourceExt, api::ObjectMeta};
use serde_json::json;

fn client_tls() -> EtcdCluster {
    cluster(json!({"client": {"serverSecretRef": {"name": "own"}}}))
}

fn is_managed(cluster: &EtcdCluster, existing: ExistingPeers, in_use: &[MemberTls]) -> bool {
    let (resolved, _) = resolve(cluster, existing, in_use);
    resolved
        .spec
        .peer_tls()
        .is_some_and(|t| t.managed.is_some())
}

#[test]
fn peers_get_tls_where_clients_need_it_or_a_login_unless_told_otherwise() {
    let mut login = cluster(json!(null));
    let auth = json!({"enabled": true, "rootCredentialsSecretRef": {"name": "root"}});
    login.spec.auth = serde_json::from_value(auth).unwrap();
    let mut auto = client_tls();
    (auto.annotations_mut()).insert(names::PEER_AUTO_TLS_ANNOTATION.into(), "true".into());
    let with_peer = |peer| cluster(json!({"client": {"managed": {}}, "peer": peer}));
    let plaintext = with_peer(json!({"plaintext": true}));
    assert_eq!(plaintext.spec.peer_tls(), None);
    for (cluster, expected) in [
        (client_tls(), true),
        (login, true),
        (auto, false),
        (plaintext, false),
        (with_peer(json!({"secretRef": {"name": "own"}})), false),
        (cluster(json!(null)), false),
    ] {
        let managed = is_managed(&cluster, ExistingPeers::default(), &[]);
        assert_eq!(managed, expected, "{:?}", cluster.spec.tls);
    }
}

#[test]
fn adopted_peers_stay_in_plain_text_but_never_go_back_to_it() {
    let adopted = |https| ExistingPeers {
        any: true,
        https,
        adopted: true,
    };
    let dialling = MemberTls {
        peer_secret_ref: Some(Reference { name: "c".into() }),
        peer_plaintext: true,
        ..MemberTls::default()
    };
    let (cluster, plain) = (client_tls(), [MemberTls::default()]);
    assert!(!is_managed(&cluster, adopted(None), &[]));
    assert!(!is_managed(&cluster, adopted(Some(false)), &plain));
    assert!(is_managed(&cluster, adopted(Some(false)), &[dialling]));
    assert!(is_managed(&cluster, adopted(Some(true)), &[]));
}

#[test]
fn data_resumes_with_the_scheme_that_most_of_it_has() {
    let existing = |schemes: &[&str]| {
        let claims = Vec::from_iter(schemes.iter().map(|scheme| ObjectMeta {
            annotations: Some([(names::PEER_SCHEME_ANNOTATION.into(), (*scheme).into())].into()),
            ..ObjectMeta::default()
        }));
        ExistingPeers::of(claims.iter())
    };
    let (implied, named) = (client_tls(), cluster(json!({"peer": {"managed": {}}})));
    for (schemes, plaintext) in [
        (&[][..], [false, false]),
        (&["", ""], [true, false]),
        (&["http", "https", "http"], [true, true]),
        (&["http", "https", "https"], [false, false]),
    ] {
        let found = [&implied, &named].map(|cluster| existing(schemes).is_plaintext(cluster));
        assert_eq!(found, plaintext, "{schemes:?}");
    }
    let plain = cluster(json!(null));
    assert!(existing(&["https"]).refusal(&plain).is_some());
    assert!(existing(&["https"]).refusal(&named).is_none());
    assert!(existing(&["http"]).refusal(&plain).is_none());
}

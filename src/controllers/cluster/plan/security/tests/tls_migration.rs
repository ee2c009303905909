use super::{cluster, member, port};
use crate::{
    api::{EtcdCluster, MemberTls, names},
    controllers::cluster::plan::security::tls_migration::{Standing, wanted},
    runtime::active_tls::ActiveTls,
};
use kube::ResourceExt;
use serde_json::json;
use testkit::local::Signer;

fn active_tls() -> ActiveTls {
    let mut port = port(&Signer::new().unwrap().issue(&member()).unwrap());
    port.operator = Some(port.leaf.clone());
    ActiveTls {
        client: Some(port.clone()),
        peer: Some(port),
        ..ActiveTls::default()
    }
}

/// Certificates, etcd's own, and none.
fn targets() -> [EtcdCluster; 3] {
    let mut auto = cluster(json!({}));
    (auto.annotations_mut()).insert(names::PEER_AUTO_TLS_ANNOTATION.into(), "true".into());
    [
        cluster(json!({"peer": {"managed": {}}})),
        auto,
        cluster(json!({})),
    ]
}

fn can_dial(from: &MemberTls, to: &MemberTls) -> bool {
    match to.peer_secret_ref {
        _ if !to.peer_https() => true,
        Some(_) => from.peer_secret_ref.is_some(),
        None => from.peer_auto_tls,
    }
}

/// Restarts one member if one is out of date.
fn roll(target: &EtcdCluster, active_tls: &ActiveTls, members: &mut [MemberTls]) -> bool {
    let standing = Standing {
        in_use: members.to_vec(),
        bootstrapping: false,
        stable_and_plain: !members.iter().any(MemberTls::peer_https),
        resumes_plaintext: false,
    };
    let next = wanted(target, active_tls, &standing);
    let outdated = members.iter_mut().find(|tls| **tls != next);
    let restarted = outdated.map(|tls| *tls = next).is_some();
    for from in &*members {
        assert!(members.iter().all(|to| can_dial(from, to)), "{members:?}");
    }
    restarted
}

#[test]
fn peers_reach_each_other_at_every_step_even_if_the_spec_changes_midway() {
    let (active_tls, targets) = (active_tls(), targets());
    let fresh = |target| wanted(target, &active_tls, &Standing::default());
    for (start, detour, end) in (0..27).map(|n| (n / 9, n / 3 % 3, n % 3)) {
        for steps in 0..12 {
            let mut members = vec![fresh(&targets[start]); 3];
            for _ in 0..steps {
                roll(&targets[detour], &active_tls, &mut members);
            }
            let restarts = (0..20).take_while(|_| roll(&targets[end], &active_tls, &mut members));
            assert!(restarts.count() <= 9);
            assert_eq!(members, vec![fresh(&targets[end]); 3]);
        }
    }
}

#[test]
fn no_member_listens_with_tls_before_the_cluster_is_stable() {
    let (active_tls, [secure, ..]) = (active_tls(), targets());
    let standing = |tls: &MemberTls, bootstrapping, stable_and_plain| Standing {
        in_use: vec![tls.clone()],
        bootstrapping,
        stable_and_plain,
        resumes_plaintext: false,
    };
    let plain = MemberTls::default();
    let bootstrapping = standing(&plain, true, false);
    assert_eq!(wanted(&secure, &active_tls, &bootstrapping), plain);
    let calm = standing(&plain, false, true);
    assert_eq!(wanted(&secure, &ActiveTls::default(), &calm), plain);

    let dialling = wanted(&secure, &active_tls, &calm);
    assert!(dialling.peer_secret_ref.is_some() && !dialling.peer_https());
    let listens =
        |calm| wanted(&secure, &active_tls, &standing(&dialling, false, calm)).peer_https();
    assert_eq!([false, true].map(listens), [false, true]);
}

#[test]
fn members_that_resume_plaintext_data_get_certificates_before_they_listen() {
    let (active_tls, [secure, ..]) = (active_tls(), targets());
    for stable_and_plain in [false, true] {
        let standing = Standing {
            stable_and_plain,
            resumes_plaintext: true,
            ..Standing::default()
        };
        let first = wanted(&secure, &active_tls, &standing);
        assert!(first.peer_secret_ref.is_some() && !first.peer_https());
    }
}

#[test]
fn client_tls_stays_until_authentication_is_off() {
    let (mut active_tls, on) = (active_tls(), cluster(json!({"client": {"managed": {}}})));
    let secured = wanted(&on, &active_tls, &Standing::default());
    assert!(secured.client_https() && secured.client_mtls);
    let standing = Standing {
        in_use: vec![secured.clone()],
        ..Standing::default()
    };
    let off = cluster(json!({}));
    assert_eq!(wanted(&off, &active_tls, &standing), MemberTls::default());
    active_tls.password = Some("secret".into());
    assert_eq!(wanted(&off, &active_tls, &standing), secured);
}

#[test]
fn client_tls_goes_under_authentication_where_plaintext_is_allowed() {
    let (mut active_tls, mut cluster) = (active_tls(), cluster(json!({"client": {"managed": {}}})));
    active_tls.password = Some("secret".into());
    let auth = json!({"enabled": true, "allowPlaintext": true});
    cluster.spec.auth = serde_json::from_value(auth).unwrap();
    let secured = wanted(&cluster, &active_tls, &Standing::default());
    assert!(secured.client_https());
    let standing = Standing {
        in_use: vec![secured],
        ..Standing::default()
    };
    cluster.spec.tls = None;
    assert!(!wanted(&cluster, &active_tls, &standing).client_https());
}

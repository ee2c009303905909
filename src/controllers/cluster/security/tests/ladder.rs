use super::{cluster, member, port};
use crate::{
    api::{EtcdCluster, MemberTls, names},
    controllers::cluster::security::ladder::{Standing, wanted},
    runtime::keyring::Keyring,
};
use kube::ResourceExt;
use serde_json::json;
use xtask::local::Signer;

fn keyring() -> Keyring {
    let mut port = port(&Signer::new().unwrap().issue(&member()).unwrap());
    port.operator = Some(port.leaf.clone());
    Keyring {
        client: Some(port.clone()),
        peer: Some(port),
        ..Keyring::default()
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
fn roll(target: &EtcdCluster, keyring: &Keyring, members: &mut [MemberTls]) -> bool {
    let standing = Standing {
        in_use: members.to_vec(),
        founding: false,
        calm_and_plain: !members.iter().any(MemberTls::peer_https),
        resumes_plaintext: false,
    };
    let next = wanted(target, keyring, &standing);
    let outdated = members.iter_mut().find(|tls| **tls != next);
    let restarted = outdated.map(|tls| *tls = next).is_some();
    for from in &*members {
        assert!(members.iter().all(|to| can_dial(from, to)), "{members:?}");
    }
    restarted
}

#[test]
fn peers_reach_each_other_at_every_step_even_if_the_spec_changes_midway() {
    let (keyring, targets) = (keyring(), targets());
    let fresh = |target| wanted(target, &keyring, &Standing::default());
    for (start, detour, end) in (0..27).map(|n| (n / 9, n / 3 % 3, n % 3)) {
        for steps in 0..12 {
            let mut members = vec![fresh(&targets[start]); 3];
            for _ in 0..steps {
                roll(&targets[detour], &keyring, &mut members);
            }
            let restarts = (0..20).take_while(|_| roll(&targets[end], &keyring, &mut members));
            assert!(restarts.count() <= 9);
            assert_eq!(members, vec![fresh(&targets[end]); 3]);
        }
    }
}

#[test]
fn no_member_listens_with_tls_before_the_cluster_is_calm() {
    let (keyring, [secure, ..]) = (keyring(), targets());
    let standing = |tls: &MemberTls, founding, calm_and_plain| Standing {
        in_use: vec![tls.clone()],
        founding,
        calm_and_plain,
        resumes_plaintext: false,
    };
    let plain = MemberTls::default();
    let founding = standing(&plain, true, false);
    assert_eq!(wanted(&secure, &keyring, &founding), plain);
    let calm = standing(&plain, false, true);
    assert_eq!(wanted(&secure, &Keyring::default(), &calm), plain);

    let dialling = wanted(&secure, &keyring, &calm);
    assert!(dialling.peer_secret_ref.is_some() && !dialling.peer_https());
    let listens = |calm| wanted(&secure, &keyring, &standing(&dialling, false, calm)).peer_https();
    assert_eq!([false, true].map(listens), [false, true]);
}

#[test]
fn members_that_resume_plaintext_data_get_certificates_before_they_listen() {
    let (keyring, [secure, ..]) = (keyring(), targets());
    for calm_and_plain in [false, true] {
        let standing = Standing {
            calm_and_plain,
            resumes_plaintext: true,
            ..Standing::default()
        };
        let first = wanted(&secure, &keyring, &standing);
        assert!(first.peer_secret_ref.is_some() && !first.peer_https());
    }
}

#[test]
fn client_tls_stays_until_authentication_is_off() {
    let (mut keyring, on) = (keyring(), cluster(json!({"client": {"managed": {}}})));
    let secured = wanted(&on, &keyring, &Standing::default());
    assert!(secured.client_https() && secured.client_mtls);
    let standing = Standing {
        in_use: vec![secured.clone()],
        ..Standing::default()
    };
    let off = cluster(json!({}));
    assert_eq!(wanted(&off, &keyring, &standing), MemberTls::default());
    keyring.password = Some("secret".into());
    assert_eq!(wanted(&off, &keyring, &standing), secured);
}

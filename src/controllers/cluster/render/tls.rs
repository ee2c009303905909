//! A member's certificates: the files in its Pod, and the flags that name them.

use crate::{
    api::{MemberTls, Reference, names},
    controllers::cluster::model::{MemberState, Spec},
    runtime::{
        access,
        active_tls::{self, CLIENT, PEER},
    },
};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

const FOLDER: &str = "/etc/etcd/tls";

pub fn flags(spec: &Spec, member: &MemberState) -> Vec<(&'static str, String)> {
    let (tls, mut flags) = (&member.template.tls, Vec::new());
    let file = |port, name| format!("{FOLDER}/{port}/{name}");
    if tls.client_https() {
        flags.push(("cert-file", file(CLIENT, "tls.crt")));
        flags.push(("key-file", file(CLIENT, "tls.key")));
    }
    if tls.client_mtls {
        flags.push(("client-cert-auth", "true".into()));
        flags.push(("trusted-ca-file", file(CLIENT, "ca.crt")));
    }
    if tls.peer_secret_ref.is_some() {
        flags.extend([
            ("peer-cert-file", file(PEER, "tls.crt")),
            ("peer-key-file", file(PEER, "tls.key")),
            ("peer-trusted-ca-file", file(PEER, "ca.crt")),
            ("peer-client-cert-auth", "true".into()),
            // etcd would look a caller's address up in reverse DNS, which lags behind a new Pod
            // and may name the wrong Service. The name in the certificate is checked instead.
            ("peer-skip-client-san-verification", "true".into()),
        ]);
        // etcd takes only one of the two.
        let extra = &member.template.settings.options.extra_args;
        if !extra.contains_key("peer-cert-allowed-cn") {
            flags.push(("peer-cert-allowed-hostname", spec.host(&member.name)));
        }
    } else if tls.peer_auto_tls {
        flags.push(("peer-auto-tls", "true".into()));
    }
    flags
}

/// Mounts the certificates, and records on the Pod how it uses them.
pub fn attach(pod: &mut Pod, cluster: &str, tls: &MemberTls) {
    if *tls != MemberTls::default() {
        let json = serde_json::to_string(tls).expect("settings are JSON");
        (pod.annotations_mut()).insert(names::TLS_ANNOTATION.into(), json);
    }
    let spec = pod.spec.get_or_insert_default();
    for (port, secret, trust) in [
        (CLIENT, &tls.client_server_secret_ref, &tls.client_trust),
        (PEER, &tls.peer_secret_ref, &tls.peer_trust),
    ] {
        let Some(Reference { name }) = secret else {
            continue;
        };
        let mut files = Vec::new();
        // Any other Secret has the usual keys, and is mounted whole.
        if *name == names::active_tls(cluster) {
            files.push((active_tls::cert_key(port), "tls.crt"));
            files.push((active_tls::key_key(port), "tls.key"));
            files.extend(
                trust
                    .iter()
                    .map(|id| (active_tls::bundle_key(id), "ca.crt")),
            );
        }
        let (volume, path) = (format!("tls-{port}"), format!("{FOLDER}/{port}"));
        let (volume, mount) = access::secret_files(&volume, name, files, &path);
        spec.volumes.get_or_insert_default().push(volume);
        for etcd in spec.containers.iter_mut().take(1) {
            etcd.volume_mounts
                .get_or_insert_default()
                .push(mount.clone());
        }
    }
}

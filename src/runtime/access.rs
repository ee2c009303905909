//! How the manager and the agents reach a cluster's members.

use super::{
    Context, Key,
    active_tls::{self, ActiveTls, CLIENT, OPERATOR},
    secrets::Reader,
};
use crate::{
    api::{ClientTls, EtcdCluster, MemberTls, names},
    etcd::{Endpoint, Identity, Login, ROOT, Security, Tls},
};
use k8s_openapi::api::core::v1::{EnvVar, KeyToPath, Pod, SecretVolumeSource, Volume, VolumeMount};
use kube::ResourceExt;
use std::net::{IpAddr, SocketAddr};

const AGENT_FOLDER: &str = "/etc/etcd/pki";

/// The certificates and login that the manager uses for a cluster.
pub async fn security(context: &Context, cluster: &EtcdCluster) -> anyhow::Result<Security> {
    let (key, needs) = (Key::of(cluster), Needs::of(context, cluster));
    if !needs.tls && !needs.plaintext_login {
        return Ok(Security::default());
    }
    let reader = Reader {
        object: &key,
        queue: None,
    };
    let secret = context
        .secrets
        .get(reader, &names::active_tls(&key.name))
        .await?;
    let active_tls = secret.map(|secret| ActiveTls::parse(&secret)).transpose()?;
    let ActiveTls {
        client, password, ..
    } = active_tls.unwrap_or_default();
    let Some(port) = client.filter(|_| needs.tls) else {
        let password = password.filter(|_| needs.plaintext_login);
        return Ok(Security {
            tls: None,
            login: password.map(|text| Login::root(&text)),
        });
    };
    let operator = port.operator.as_ref();
    let is_root = needs.certificate_counts
        && operator.is_some_and(|leaf| leaf.common_name().as_deref() == Some(ROOT));
    Ok(Security {
        tls: Some(Tls {
            ca: Some(port.trust.pem().into()),
            identity: operator.map(|leaf| Identity {
                cert: leaf.cert_pem().into(),
                key: leaf.key_pem().into(),
            }),
        }),
        login: password.filter(|_| !is_root).map(|text| Login::root(&text)),
    })
}

/// What it takes to reach every member, also while a roll changes that.
struct Needs {
    tls: bool,
    certificate: bool,
    /// Every member takes the name in a client's certificate for its user.
    certificate_counts: bool,
    /// The password may be sent without TLS.
    plaintext_login: bool,
}

impl Needs {
    fn of(context: &Context, cluster: &EtcdCluster) -> Self {
        let pods = context.pods.of(&Key::of(cluster));
        let members = pods.iter().filter(|pod| is_member(pod));
        let running = Vec::from_iter(members.filter_map(|pod| tls_of(pod)));
        let asked = cluster.spec.client_tls();
        let certificate = asked.is_some_and(ClientTls::requires_client_cert);
        // Members go on asking for it until they have followed a spec that no longer allows that.
        let auth_enabled = cluster.status.as_ref().is_some_and(|it| it.auth_enabled);
        let tls = asked.is_some() || running.iter().any(MemberTls::client_https);
        let any_plain = !tls || running.iter().any(|tls| !tls.client_https());
        Self {
            plaintext_login: cluster.spec.has_plaintext_login() || (auth_enabled && any_plain),
            tls,
            certificate: certificate || running.iter().any(|tls| tls.client_mtls),
            certificate_counts: certificate && running.iter().all(|tls| tls.client_mtls),
        }
    }

    fn login(&self, cluster: &EtcdCluster) -> bool {
        let managed = (cluster.spec.client_tls()).is_some_and(|tls| tls.managed.is_some());
        cluster.spec.root_secret().is_some() && !(managed && self.certificate_counts)
    }
}

/// Whether an agent must log in, since no certificate makes it root.
pub fn needs_login(context: &Context, cluster: &EtcdCluster) -> bool {
    Needs::of(context, cluster).login(cluster)
}

/// How a member's Pod uses TLS. `None` for one that another operator made, which is taken to be as
/// the spec says.
pub fn tls_of(pod: &Pod) -> Option<MemberTls> {
    let annotations = pod.annotations();
    match annotations.get(names::TLS_ANNOTATION) {
        Some(json) => serde_json::from_str(json).ok(),
        None => (annotations.contains_key(names::TEMPLATE_ANNOTATION)).then(MemberTls::default),
    }
}

fn is_plain(pod: &Pod) -> bool {
    tls_of(pod).is_some_and(|tls| !tls.client_https())
}

pub fn is_member(pod: &Pod) -> bool {
    pod.labels()
        .get(names::APP_LABEL)
        .is_some_and(|app| app == "etcd")
        && pod.labels().get(names::MEMBER_LABEL) == pod.metadata.name.as_ref()
}

/// A Pod that has ended may have passed its address on to another.
pub fn pod_ip(pod: &Pod) -> Option<IpAddr> {
    let status = pod.status.as_ref()?;
    let ended = matches!(status.phase.as_deref(), Some("Failed" | "Succeeded"));
    status.pod_ip.as_ref().filter(|_| !ended)?.parse().ok()
}

fn host(cluster: &Key, pod: &Pod) -> String {
    let service = pod.spec.as_ref().and_then(|spec| spec.subdomain.as_ref());
    names::member_host(
        &pod.name_any(),
        service.unwrap_or(&cluster.name),
        &cluster.namespace,
    )
}

/// The Pod's own address, so that no DNS cache delays a decision, with its name for TLS.
pub fn endpoint(cluster: &Key, pod: &Pod) -> Option<Endpoint> {
    let host = host(cluster, pod);
    let endpoint = Endpoint::at(SocketAddr::new(pod_ip(pod)?, names::CLIENT_PORT), &host);
    Some(match is_plain(pod) {
        true => endpoint.in_the_clear(),
        false => endpoint,
    })
}

/// What an agent's Pod needs to reach a cluster.
#[derive(Debug, Default)]
pub struct AgentAccess {
    /// The URLs of the members that serve clients.
    pub endpoints: Vec<String>,
    /// The user, and the paths of the certificates and the password.
    pub env: Vec<EnvVar>,
    pub volumes: Vec<Volume>,
    pub mounts: Vec<VolumeMount>,
}

pub fn for_agent(context: &Context, cluster: &EtcdCluster) -> AgentAccess {
    let (key, needs) = (Key::of(cluster), Needs::of(context, cluster));
    let endpoints = context
        .pods
        .of(&key)
        .iter()
        .filter(|pod| is_member(pod) && pod.labels().contains_key(names::SERVING_LABEL))
        .map(|pod| {
            let host = host(&key, pod);
            let tls = if needs.tls && !is_plain(pod) { "s" } else { "" };
            format!("http{tls}://{host}:{}", names::CLIENT_PORT)
        })
        .collect();
    let mut access = AgentAccess {
        endpoints,
        ..Default::default()
    };
    if needs.tls || needs.login(cluster) {
        access.secure(cluster, &needs);
    }
    access
}

impl AgentAccess {
    fn secure(&mut self, cluster: &EtcdCluster, needs: &Needs) {
        let secret = names::active_tls(&cluster.name_any());
        let variable = |name: &str, value: String| EnvVar {
            name: name.into(),
            value: Some(value),
            value_from: None,
        };
        let mut files = Vec::new();
        if needs.tls {
            files.push(("ETCD_TLS_CA_PATH", active_tls::ca_key(CLIENT), "ca.crt"));
        }
        if needs.certificate {
            files.push((
                "ETCD_TLS_CERT_PATH",
                active_tls::cert_key(OPERATOR),
                "tls.crt",
            ));
            files.push((
                "ETCD_TLS_KEY_PATH",
                active_tls::key_key(OPERATOR),
                "tls.key",
            ));
        }
        if needs.login(cluster) {
            self.env.push(variable("ETCD_USERNAME", ROOT.into()));
            // A variable would keep the old password for as long as the log agent runs.
            files.push((
                "ETCD_PASSWORD_PATH",
                active_tls::PASSWORD.into(),
                "password",
            ));
        }
        for (name, _, file) in &files {
            (self.env).push(variable(name, format!("{AGENT_FOLDER}/{file}")));
        }
        let files = files.into_iter().map(|(_, key, file)| (key, file));
        let (volume, mount) = secret_files("etcd-tls", &secret, files.collect(), AGENT_FOLDER);
        self.volumes.push(volume);
        self.mounts.push(mount);
    }
}

/// Mounts some keys of a Secret as files or, given none, all of them.
pub fn secret_files(
    volume: &str,
    secret: &str,
    files: Vec<(String, &str)>,
    folder: &str,
) -> (Volume, VolumeMount) {
    let items = Vec::from_iter(files.into_iter().map(|(key, file)| KeyToPath {
        key,
        path: file.into(),
        mode: None,
    }));
    let source = SecretVolumeSource {
        secret_name: Some(secret.into()),
        items: (!items.is_empty()).then_some(items),
        default_mode: Some(0o440),
        optional: None,
    };
    let mount = VolumeMount {
        name: volume.into(),
        mount_path: folder.into(),
        read_only: Some(true),
        ..Default::default()
    };
    let volume = Volume {
        name: volume.into(),
        secret: Some(source),
        ..Default::default()
    };
    (volume, mount)
}

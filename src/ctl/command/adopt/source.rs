//! Reads the cluster to adopt, from its Pods and from etcd itself. It changes nothing.

use anyhow::{Context, Result, anyhow, ensure};
use k8s_openapi::api::{
    apps::v1::StatefulSet,
    core::v1::{PersistentVolumeClaim, Pod},
};

use super::{
    Losses,
    aenix::Aenix,
    certificates::{Client, Files, Port},
    member::{Data, Member},
    related::Related,
    unsupported,
};
use crate::{
    agent_api::text,
    api::{Version, names},
    ctl::{
        client::{Kube, Link, bare_name},
        objects::{Meta, Object, PodExt},
        options::Options,
    },
    etcd::{Consistency, Login, ROOT, Security, Status},
    runtime::object::belongs_to,
};

pub struct Source {
    pub set: Object<StatefulSet>,
    /// The Service in the members' URLs.
    pub headless: String,
    pub aenix: Option<Aenix>,
    /// Never empty.
    pub members: Vec<Running>,
    pub version: Version,
    pub client: Option<Client>,
    pub peers: Peers,
    /// The Secret with root's password, if etcd asks for it.
    pub root_secret: Option<String>,
    pub related: Related,
}

pub struct Running {
    pub member: Member,
    pub data: Data,
    pub claim: Option<PersistentVolumeClaim>,
    pub link: Link,
    pub status: Status,
}

pub enum Peers {
    Plain,
    AutoTls,
    Certificates(Box<Port>),
}

impl Source {
    pub async fn read(
        kube: &Kube,
        options: &Options,
        set: Object<StatefulSet>,
        client_secret: Option<&str>,
        losses: &mut Losses,
    ) -> Result<Self> {
        let aenix = Aenix::behind(kube, &set, losses).await?;
        let secrets = aenix.as_ref().and_then(Aenix::secrets).unwrap_or_default();
        let all_pods = Vec::from_iter(kube.list::<Pod>("").await?.into_iter().map(|pod| pod.typed));
        let mut members = Vec::new();
        for pod in ready_pods(&set, &all_pods)? {
            members.push(Member::read(kube, pod).await?);
        }
        let service = set.spec.as_ref().and_then(|it| it.service_name.as_deref());
        let Some(service) = service.filter(|name| !name.is_empty()) else {
            return Err(unsupported("the StatefulSet names no headless Service"));
        };
        let host = |member: &str| names::member_host(member, service, &kube.namespace);

        let client_files = |member: &Member| {
            member
                .serves_tls()
                .then(|| Files::of(member, ""))
                .transpose()
        };
        let files = common("client certificates", members.iter().map(client_files))?;
        let mut client = None;
        if let Some(files) = &files {
            let port = Port::read(kube, files, secrets.server_ca.as_deref()).await?;
            port.check(&host("*"), port.checks_callers(), losses)?;
            let named = client_secret.or(secrets.client.as_deref());
            client = Some(Client::with(kube, port, named).await?);
        }
        let login = login(kube, options).await?;
        let security = Security {
            tls: client.as_ref().map(Client::tls),
            login: login.as_ref().map(|(_, login)| login.clone()),
        };

        let (mut running, mut root_secret) = (Vec::new(), None);
        for mut member in members {
            let name = member.name().to_owned();
            if member.excludes_loopback() {
                let cause = format!(
                    "{name} listens only on its Pod's address, where port-forwarding does not reach"
                );
                return Err(unsupported(cause));
            }
            let link = Link::open(kube, &name, &host(&name), &security, options).await?;
            let unreachable = |error| unhealthy(format!("{:#}", link.explain(error)));
            member.correct(link.call(link.etcd.command_line()).await)?;
            if member
                .listener("listen-client-urls", names::CLIENT_PORT)
                .is_none()
            {
                return Err(unsupported(format!(
                    "{name} is not known to take clients on port 2379"
                )));
            }
            if client_files(&member)? != files {
                return Err(unsupported(format!(
                    "the Pod {name} does not show which certificates it uses"
                )));
            }
            if running.is_empty() && link.etcd.auth_enabled().await.map_err(unreachable)? {
                root_secret =
                    root_secret_of(&link, &member, client.as_ref(), login.as_ref(), losses).await?;
            }
            let status = link.etcd.status().await.map_err(unreachable)?;
            let metrics = member.listener("listen-metrics-urls", names::METRICS_PORT);
            if metrics.is_none_or(|url| url.scheme() != "http")
                && link.etcd.member_metrics().await.is_err()
            {
                return Err(unsupported(format!(
                    "{name} serves its metrics on neither port 2381 nor 2379"
                )));
            }
            let data = member.data()?;
            let claim = match &data.volume.persistent_volume_claim {
                Some(claim) => Some(kube.get(&claim.claim_name).await?.typed),
                None => None,
            };
            running.push(Running {
                member,
                data,
                claim,
                link,
                status,
            });
        }
        check_volumes(&running)?;
        let encrypted = check_membership(&running, service, &kube.namespace).await?;

        let version = |running: &Running| {
            running
                .status
                .version
                .parse::<Version>()
                .map_err(|cause: String| unsupported(cause))
        };
        let version: Version = common("etcd versions", running.iter().map(version))?;
        if version < Version::new(3, 4, 0) {
            return Err(unsupported(format!("etcd {version} is older than 3.4")));
        }
        let peer_files = |Running { member, .. }: &Running| {
            let automatic =
                member.flags.is_on("peer-auto-tls") && member.flags.get("peer-cert-file").is_none();
            (encrypted && !automatic)
                .then(|| Files::of(member, "peer-"))
                .transpose()
        };
        let peers = match common("peer certificates", running.iter().map(peer_files))? {
            Some(files) => {
                let port = Port::read(kube, &files, None).await?;
                port.check(&host("*"), true, losses)?;
                Peers::Certificates(port.into())
            }
            None if encrypted => Peers::AutoTls,
            None => Peers::Plain,
        };
        let related = Related::find(kube, &set, service, &running, all_pods, losses).await?;
        Ok(Self {
            headless: service.into(),
            set,
            aenix,
            members: running,
            version,
            client,
            peers,
            root_secret,
            related,
        })
    }
}

fn unhealthy(cause: impl std::fmt::Display) -> anyhow::Error {
    anyhow!("the cluster is not healthy: {cause}; fix that first")
}

/// The one value that every member has.
pub fn common<T: PartialEq>(what: &str, mut values: impl Iterator<Item = Result<T>>) -> Result<T> {
    let first = values.next().context("there are no members")??;
    for value in values {
        ensure!(
            value? == first,
            "the members have different {what}; finish the rollout, or give them all the same"
        );
    }
    Ok(first)
}

fn ready_pods(set: &StatefulSet, all: &[Pod]) -> Result<Vec<Pod>> {
    let pods = Vec::from_iter(all.iter().filter(|pod| belongs_to(*pod, set)).cloned());
    let replicas = set.spec.as_ref().and_then(|it| it.replicas).unwrap_or(1);
    ensure!(
        replicas > 0,
        "{} is scaled to 0; start it first",
        set.name()
    );
    if pods.len() != replicas as usize {
        return Err(unhealthy(format!(
            "it has {} Pods for {replicas} replicas",
            pods.len()
        )));
    }
    match pods
        .iter()
        .find(|pod| pod.is_terminating() || !pod.is_ready())
    {
        Some(pod) => Err(unhealthy(format!("{} is not ready", pod.name()))),
        None => Ok(pods),
    }
}

/// The Secret that `-s` names, which the EtcdCluster will name too.
async fn login(kube: &Kube, options: &Options) -> Result<Option<(String, Login)>> {
    let Some(given) = &options.credentials_secret else {
        return Ok(None);
    };
    let name = bare_name(
        given
            .trim()
            .trim_start_matches(&format!("{}/", kube.namespace)),
    )?;
    let password = kube
        .secret(name)
        .await?
        .and_then(|mut entries| entries.remove("password"));
    let password = password.with_context(|| {
        format!(
            "there is no Secret {name} with an entry `password` {}",
            kube.scope()
        )
    })?;
    let login = Login::root(text::strip_line(&String::from_utf8_lossy(&password)));
    Ok(Some((name.into(), login)))
}

/// How the operator will be root of a cluster that has authentication on.
async fn root_secret_of(
    link: &Link,
    member: &Member,
    client: Option<&Client>,
    login: Option<&(String, Login)>,
    losses: &mut Losses,
) -> Result<Option<String>> {
    if let Some((secret, login)) = login {
        let accepted = link.call(link.etcd.accepts(login)).await?;
        ensure!(
            accepted,
            "etcd rejects the password in Secret {secret} for root"
        );
        return Ok(Some(secret.clone()));
    }
    let holder = client
        .and_then(|client| client.identity.as_ref())
        .and_then(|(_, leaf)| leaf.common_name());
    ensure!(
        member.flags.is_on("client-cert-auth") && holder.as_deref() == Some(ROOT),
        "etcd has authentication on; name a Secret with root's `password` with -s, or one with a certificate for root with --client-secret"
    );
    losses.push("spec.auth, since root has no known password: authentication stays on, and the operator is root by its certificate".into());
    Ok(None)
}

fn check_volumes(running: &[Running]) -> Result<()> {
    let claims = Vec::from_iter(running.iter().filter_map(|running| running.claim.as_ref()));
    if let Some(claim) = claims.iter().find(|claim| claim.is_terminating()) {
        return Err(unhealthy(format!(
            "the claim {} is being deleted",
            claim.name()
        )));
    }
    let distinct = std::collections::BTreeSet::from_iter(claims.iter().map(|claim| claim.name()));
    if !claims.is_empty() && distinct.len() != running.len() {
        return Err(unsupported(
            "the members do not each have a claim of their own",
        ));
    }
    Ok(())
}

/// The Pods must be etcd's voters, one to one, each caught up. Returns whether peers use TLS.
async fn check_membership(running: &[Running], service: &str, namespace: &str) -> Result<bool> {
    let mut schemes = Vec::new();
    for it in running {
        let (name, link, status) = (it.member.name(), &it.link, &it.status);
        let list = link.etcd.members(Consistency::Linearizable).await;
        let list = list.map_err(|error| unhealthy(format!("{:#}", link.explain(error))))?;
        if let Some(error) = status.errors.first() {
            return Err(unhealthy(format!("{name} reports {error}")));
        }
        let has_pod = |id| running.iter().any(|other| other.status.member_id == id);
        if let Some(unmanaged) = list.members.iter().find(|entry| !has_pod(entry.id)) {
            return Err(unhealthy(format!(
                "etcd's member {} is none of the Pods",
                unmanaged.id
            )));
        }
        let entry = list.get(status.member_id).filter(|entry| !entry.is_learner);
        let Some(entry) = entry.filter(|_| list.members.len() == running.len()) else {
            return Err(unhealthy(format!(
                "{name} is no voter among the other Pods"
            )));
        };
        let full = names::member_host(name, service, namespace);
        let is_its_name = |host: &str| {
            let shorter = host.contains('.') && format!("{full}.").starts_with(&format!("{host}."));
            shorter || host.starts_with(&format!("{full}."))
        };
        let url = match &entry.peer_urls[..] {
            [url] => url.parse::<url::Url>().ok(),
            _ => None,
        };
        let url = url.filter(|url| {
            url.port() == Some(names::PEER_PORT) && url.host_str().is_some_and(is_its_name)
        });
        let Some(url) = url else {
            let urls = entry.peer_urls.join(",");
            return Err(unsupported(format!(
                "peers know {name} as {urls} and not as {full}:2380"
            )));
        };
        schemes.push(Ok(url.scheme() == "https"));
    }
    common("schemes in their peer URLs", schemes.into_iter())
}

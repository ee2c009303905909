//! The cluster that a command is about, and connections to its members.

use std::{cell::RefCell, cmp::Reverse, collections::HashMap, rc::Rc};

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures::future::join_all;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{ApiResource, DynamicObject};
use tokio::sync::OnceCell;

use super::{Destination, Kube, Tunnel, bare_name, credentials};
use crate::{
    api::{EtcdCluster, EtcdClusterStatus, names},
    ctl::{
        objects::{Meta, PodExt, cluster_of, kind, parse},
        options::Options,
    },
    etcd::{self, Connection, Endpoint, Pool, Security, Status},
};

pub struct Cluster {
    /// In the cluster's namespace.
    pub kube: Kube,
    pub options: Options,
    pub name: String,
    /// The EtcdCluster. With `-p` it may be missing: an etcd Pod is enough for a call to etcd.
    pub raw: Option<DynamicObject>,
    /// Or why it is missing or cannot be parsed.
    object: Result<EtcdCluster, String>,
    pub pods: Vec<Pod>,
    /// The Pod that `-p` names.
    pub chosen: Option<String>,
    /// By the Pod's UID.
    links: RefCell<HashMap<String, Link>>,
    secrets: OnceCell<credentials::Secrets>,
}

/// A connection to one member, through a port-forward.
#[derive(Clone)]
pub struct Link {
    pub pod: String,
    pub etcd: Connection,
    tunnel: Rc<Tunnel>,
}

impl Link {
    pub async fn open(
        kube: &Kube,
        pod: &str,
        host: &str,
        security: &Security,
        options: &Options,
    ) -> Result<Self> {
        let tunnel =
            Tunnel::open(kube, Destination::Pod(pod.into()), names::CLIENT_PORT, 0).await?;
        let etcd = Pool::default().connection(&Endpoint::at(tunnel.address, host), security)?;
        Ok(Self {
            pod: pod.into(),
            etcd: etcd.with_timeout(options.timeout()),
            tunnel: Rc::new(tunnel),
        })
    }

    pub async fn call<T>(&self, request: impl Future<Output = etcd::Result<T>>) -> Result<T> {
        request.await.map_err(|error| self.explain(error))
    }

    /// Prefers the port-forward's own failure, and leaves out the loopback address.
    pub fn explain(&self, error: etcd::Error) -> anyhow::Error {
        let endpoint = self.etcd.endpoint().to_string();
        let message = error.to_string().replace(&endpoint, &self.pod);
        self.tunnel.explain(match error {
            etcd::Error::Auth(_) => anyhow!("{message}; -s names a Secret with another login"),
            _ => anyhow!(message),
        })
    }
}

impl Cluster {
    pub async fn open(options: &Options, name: Option<&str>) -> Result<Self> {
        let kube = Kube::connect(options).await?;
        let Some(pod) = &options.pod else {
            let object = Self::only(&kube, Self::candidates(&kube, name).await?)?;
            return Self::of(&kube, options, object).await;
        };
        ensure!(!options.all_namespaces, "-p needs one namespace; use -n");
        let pod = kube.get::<Pod>(pod).await?.typed;
        ensure!(
            pod.etcd().is_some(),
            "Pod {} has no etcd container; `kubectl etcd members` lists the members",
            pod.name()
        );
        let owner = pod.label(names::CLUSTER_LABEL).unwrap_or(pod.name());
        if let Some(name) = name.map(bare_name).transpose()? {
            ensure!(
                name == owner,
                "Pod {} is no member of {name}; give the cluster or the Pod, not both",
                pod.name()
            );
        }
        // Rights to the Pod alone are enough.
        let object = kube.get_raw(&kind::<EtcdCluster>(), owner).await;
        let mut cluster = Self::new(kube, options, owner, object);
        cluster.chosen = Some(pod.name().into());
        cluster.pods = member_pods(&cluster.kube, owner).await.unwrap_or_default();
        if cluster.pod(pod.name()).is_none() {
            cluster.pods.push(pod);
        }
        Ok(cluster)
    }

    /// The EtcdClusters that a name, or the lack of one, may mean; never none.
    pub async fn candidates(kube: &Kube, name: Option<&str>) -> Result<Vec<DynamicObject>> {
        let name = name.map(bare_name).transpose()?;
        if let Some(name) = name.filter(|_| !kube.namespace.is_empty())
            && let Some(object) = kube.find_raw(&kind::<EtcdCluster>(), name).await?
        {
            return Ok(vec![object]);
        }
        let all = kube.list_raw(&kind::<EtcdCluster>(), "").await?;
        let (found, others): (Vec<_>, Vec<_>) =
            (all.into_iter()).partition(|object| name.is_none_or(|name| name == object.name()));
        let hint = match others.is_empty() {
            true => "`kubectl etcd status -A` lists those of all namespaces".into(),
            false => format!("there are: {}", listing(kube, &others)),
        };
        let name = name.map(|name| format!(" {name}")).unwrap_or_default();
        ensure!(
            !found.is_empty(),
            "there is no EtcdCluster{name} {}; {hint}",
            kube.scope()
        );
        Ok(found)
    }

    pub fn only(kube: &Kube, mut clusters: Vec<DynamicObject>) -> Result<DynamicObject> {
        ensure!(
            clusters.len() == 1,
            "there are {} EtcdClusters {}; name one: {}",
            clusters.len(),
            kube.scope(),
            listing(kube, &clusters)
        );
        Ok(clusters.swap_remove(0))
    }

    pub async fn of(kube: &Kube, options: &Options, object: DynamicObject) -> Result<Self> {
        let (kube, name) = (kube.within(object.namespace()), object.name().to_owned());
        let mut cluster = Self::new(kube, options, &name, Ok(object));
        cluster.pods = member_pods(&cluster.kube, &name).await?;
        Ok(cluster)
    }

    fn new(kube: Kube, options: &Options, name: &str, raw: Result<DynamicObject>) -> Self {
        Self {
            kube,
            options: options.clone(),
            name: name.into(),
            object: raw
                .as_ref()
                .map_err(|error| format!("{error:#}"))
                .and_then(typed),
            raw: raw.ok(),
            pods: Vec::new(),
            chosen: None,
            links: RefCell::default(),
            secrets: OnceCell::new(),
        }
    }

    /// Reads the objects again, and keeps the connections to the Pods that remain.
    pub async fn refresh(&mut self) -> Result<()> {
        if self.raw.is_some() {
            self.update(
                self.kube
                    .get_raw(&kind::<EtcdCluster>(), &self.name)
                    .await?,
            );
            self.pods = member_pods(&self.kube, &self.name).await?;
        }
        let remains = |uid: &str| self.pods.iter().any(|pod| pod.uid() == uid);
        self.links.borrow_mut().retain(|uid, _| remains(uid));
        self.secrets.take();
        Ok(())
    }

    /// Such as `c -n prod`, for the commands that a message suggests.
    pub fn as_arguments(&self) -> String {
        format!("{} -n {}", self.name, self.kube.namespace)
    }

    pub fn update(&mut self, raw: DynamicObject) {
        (self.object, self.raw) = (typed(&raw), Some(raw));
    }

    pub fn pod(&self, name: &str) -> Option<&Pod> {
        self.pods.iter().find(|pod| pod.name() == name)
    }

    pub fn object(&self) -> Result<&EtcdCluster> {
        self.object.as_ref().map_err(|cause| anyhow!("{cause}"))
    }

    pub fn status(&self) -> Option<&EtcdClusterStatus> {
        self.object.as_ref().ok()?.status.as_ref()
    }

    pub fn replicas(&self) -> Result<u64> {
        Ok(self.object()?.spec.replicas.unsigned_abs().into())
    }

    /// The EtcdMembers, or the tasks of one kind, that belong to this cluster.
    pub async fn owned(&self, kind: &ApiResource) -> Result<Vec<DynamicObject>> {
        let mut objects = self.kube.list_raw(kind, "").await?;
        objects.retain(|object| cluster_of(object).as_ref() == Some(&self.name));
        Ok(objects)
    }

    pub async fn secrets(&self) -> &credentials::Secrets {
        let read = || credentials::Secrets::read(self);
        self.secrets.get_or_init(read).await
    }

    pub async fn security(&self, pod: &Pod) -> Result<Security> {
        self.secrets().await.security(pod)
    }

    pub async fn link(&self, pod: &Pod) -> Result<Link> {
        if let Some(link) = self.links.borrow().get(pod.uid()) {
            return Ok(link.clone());
        }
        let security = self.security(pod).await?;
        require_running(pod)?;
        let host = match pod.spec.as_ref().and_then(|spec| spec.subdomain.as_ref()) {
            Some(service) => names::member_host(pod.name(), service, &self.kube.namespace),
            None => "localhost".into(),
        };
        let link = Link::open(&self.kube, pod.name(), &host, &security, &self.options).await?;
        let mut links = self.links.borrow_mut();
        Ok(links.entry(pod.uid().into()).or_insert(link).clone())
    }

    pub async fn tunnel(&self, pod: &Pod, port: u16) -> Result<Tunnel> {
        require_running(pod)?;
        Tunnel::open(&self.kube, Destination::Pod(pod.name().into()), port, 0).await
    }

    pub async fn ask(&self, pod: &Pod) -> Result<(Link, Status)> {
        let link = self.link(pod).await?;
        let quick = link.etcd.with_timeout(self.options.short_timeout());
        match quick.status().await {
            Ok(status) => Ok((link, status)),
            Err(error) => {
                // The next try reads the certificates again, which may have been renewed.
                self.links.borrow_mut().remove(pod.uid());
                Err(link.explain(error))
            }
        }
    }

    /// Those that answer among the members, or the one that `-p` names; never none. Voters with a
    /// leader come first, the leader before them, and then those that have applied the most.
    pub async fn answering(&self) -> Result<Vec<(Link, Status)>> {
        self.answering_among(self.chosen.as_deref()).await
    }

    /// The same, with `only` in the place of `-p`.
    pub async fn answering_among(&self, only: Option<&str>) -> Result<Vec<(Link, Status)>> {
        let asked = (self.pods.iter()).filter(|pod| only.is_none_or(|name| name == pod.name()));
        let (mut answers, mut first_error) = (Vec::new(), None);
        for answer in join_all(asked.map(|pod| self.ask(pod))).await {
            match answer {
                Ok(answer) => answers.push(answer),
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        if answers.is_empty() {
            let cause = first_error.map_or("it has no Pods".into(), |error| format!("{error:#}"));
            bail!(
                "no member of {} answers: {cause}; see `kubectl etcd status {}`",
                self.name,
                self.as_arguments()
            );
        }
        answers.sort_by_key(|(_, status)| {
            let led = status.leader.is_some();
            Reverse((
                !status.is_learner,
                led,
                status.is_leader(),
                status.applied_index,
            ))
        });
        Ok(answers)
    }

    pub async fn best(&self) -> Result<(Link, Status)> {
        Ok(self.answering().await?.swap_remove(0))
    }

    /// A member that can take a change.
    pub async fn with_quorum(&self) -> Result<(Link, Status)> {
        let (link, status) = self.best().await?;
        status.leader.with_context(|| self.no_quorum())?;
        Ok((link, status))
    }

    pub fn no_quorum(&self) -> String {
        let (name, arguments) = (&self.name, self.as_arguments());
        format!(
            "{name} has no leader, and this needs a quorum; see `kubectl etcd status {arguments}`"
        )
    }
}

fn typed(raw: &DynamicObject) -> Result<EtcdCluster, String> {
    parse(raw).map_err(|error| error.to_string())
}

fn require_running(pod: &Pod) -> Result<()> {
    let (name, phase) = (pod.name(), pod.phase());
    ensure!(phase == "Running", "{name} is {phase}, not running");
    Ok(())
}

pub(super) async fn member_pods(kube: &Kube, cluster: &str) -> Result<Vec<Pod>> {
    let labels = format!(
        "{}={cluster},{}=etcd",
        names::CLUSTER_LABEL,
        names::APP_LABEL
    );
    let pods = kube.list::<Pod>(&labels).await?.into_iter();
    Ok(Vec::from_iter(
        pods.map(|pod| pod.typed).filter(|pod| pod.etcd().is_some()),
    ))
}

fn listing(kube: &Kube, clusters: &[DynamicObject]) -> String {
    const SHOWN: usize = 8;
    let spell = |cluster: &DynamicObject| match kube.namespace.is_empty() {
        true => format!("{} -n {}", cluster.name(), cluster.namespace()),
        false => cluster.name().to_owned(),
    };
    let more = (clusters.len() > SHOWN).then(|| "...".into());
    Vec::from_iter(clusters.iter().take(SHOWN).map(spell).chain(more)).join(", ")
}

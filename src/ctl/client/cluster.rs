//! The cluster that a command is about, and connections to its members.

use std::{cell::RefCell, cmp::Reverse, collections::HashMap, rc::Rc};

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures::future::join_all;
use serde_json::Value;
use tokio::sync::OnceCell;

use super::{Destination, Kind, Kube, Tunnel, bare_name, credentials};
use crate::{
    api::names,
    ctl::{json::Object, options::Options},
    etcd::{self, Connection, Endpoint, Pool, Security, Status},
};

pub struct Cluster {
    /// In the cluster's namespace.
    pub kube: Kube,
    pub options: Options,
    pub name: String,
    /// The EtcdCluster. With `-p` it may be null: an etcd Pod is enough for a call to etcd.
    pub object: Value,
    pub pods: Vec<Value>,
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

    /// Prefers the port-forward's own failure, and leaves out the loopback address.
    pub fn explain(&self, error: etcd::Error) -> anyhow::Error {
        let trouble = self.tunnel.trouble.borrow().clone();
        if let (etcd::Error::Unreachable(_), Some(trouble)) = (&error, trouble) {
            return anyhow!(trouble);
        }
        let endpoint = self.etcd.endpoint().to_string();
        let message = error.to_string().replace(&endpoint, &self.pod);
        match error {
            etcd::Error::Auth(_) => anyhow!("{message}; -s names a Secret with another login"),
            _ => anyhow!(message),
        }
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
        let pod = kube.get(Kind::POD, pod).await?;
        ensure!(
            !pod.etcd_container("/spec/containers").is_null(),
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
        let object = kube.find(Kind::CLUSTER, owner).await.ok().flatten();
        let mut cluster = Self::new(kube, options, owner, object.unwrap_or_default());
        cluster.chosen = Some(pod.name().into());
        cluster.pods = member_pods(&cluster.kube, owner).await.unwrap_or_default();
        if cluster.pod(pod.name()).is_none() {
            cluster.pods.push(pod);
        }
        Ok(cluster)
    }

    /// The EtcdClusters that a name, or the lack of one, may mean; never none.
    pub async fn candidates(kube: &Kube, name: Option<&str>) -> Result<Vec<Value>> {
        let name = name.map(bare_name).transpose()?;
        if let Some(name) = name.filter(|_| !kube.namespace.is_empty())
            && let Some(object) = kube.find(Kind::CLUSTER, name).await?
        {
            return Ok(vec![object]);
        }
        let all = kube.list(Kind::CLUSTER, "").await?;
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

    pub fn only(kube: &Kube, mut clusters: Vec<Value>) -> Result<Value> {
        ensure!(
            clusters.len() == 1,
            "there are {} EtcdClusters {}; name one: {}",
            clusters.len(),
            kube.scope(),
            listing(kube, &clusters)
        );
        Ok(clusters.swap_remove(0))
    }

    pub async fn of(kube: &Kube, options: &Options, object: Value) -> Result<Self> {
        let (kube, name) = (kube.within(object.namespace()), object.name().to_owned());
        let mut cluster = Self::new(kube, options, &name, object);
        cluster.pods = member_pods(&cluster.kube, &name).await?;
        Ok(cluster)
    }

    fn new(kube: Kube, options: &Options, name: &str, object: Value) -> Self {
        Self {
            kube,
            options: options.clone(),
            name: name.into(),
            object,
            pods: Vec::new(),
            chosen: None,
            links: RefCell::default(),
            secrets: OnceCell::new(),
        }
    }

    /// Reads the objects again, and keeps the connections to the Pods that remain.
    pub async fn refresh(&mut self) -> Result<()> {
        if !self.object.is_null() {
            self.object = self.kube.get(Kind::CLUSTER, &self.name).await?;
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

    pub fn replicas(&self) -> u64 {
        self.object.count("/spec/replicas")
    }

    pub fn pod(&self, name: &str) -> Option<&Value> {
        self.pods.iter().find(|pod| pod.name() == name)
    }

    /// Fails with the reason why `-p` found no EtcdCluster.
    pub async fn require_object(&self) -> Result<()> {
        if self.object.is_null() {
            self.kube.get(Kind::CLUSTER, &self.name).await?;
            bail!("EtcdCluster {} has just appeared; try again", self.name);
        }
        Ok(())
    }

    /// The EtcdMembers, or the one-shot objects of a kind, that belong to this cluster.
    pub async fn owned(&self, kind: Kind) -> Result<Vec<Value>> {
        let owner = match kind {
            Kind::MEMBER => "/spec/clusterName",
            _ => "/spec/clusterRef/name",
        };
        let mut objects = self.kube.list(kind, "").await?;
        objects.retain(|object| object.text(owner) == self.name);
        Ok(objects)
    }

    pub async fn secrets(&self) -> &credentials::Secrets {
        let read = || credentials::Secrets::read(self);
        self.secrets.get_or_init(read).await
    }

    pub async fn security(&self, pod: &Value) -> Result<Security> {
        self.secrets().await.security(pod)
    }

    pub async fn link(&self, pod: &Value) -> Result<Link> {
        if let Some(link) = self.links.borrow().get(pod.uid()) {
            return Ok(link.clone());
        }
        let security = self.security(pod).await?;
        require_running(pod)?;
        let host = match pod.filled("/spec/subdomain") {
            Some(service) => names::member_host(pod.name(), service, &self.kube.namespace),
            None => "localhost".into(),
        };
        let link = Link::open(&self.kube, pod.name(), &host, &security, &self.options).await?;
        let mut links = self.links.borrow_mut();
        Ok(links.entry(pod.uid().into()).or_insert(link).clone())
    }

    pub async fn tunnel(&self, pod: &Value, port: u16) -> Result<Tunnel> {
        require_running(pod)?;
        Tunnel::open(&self.kube, Destination::Pod(pod.name().into()), port, 0).await
    }

    pub async fn ask(&self, pod: &Value) -> Result<(Link, Status)> {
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

fn require_running(pod: &Value) -> Result<()> {
    let (name, phase) = (pod.name(), pod.text("/status/phase"));
    ensure!(phase == "Running", "{name} is {phase}, not running");
    Ok(())
}

pub(super) async fn member_pods(kube: &Kube, cluster: &str) -> Result<Vec<Value>> {
    let labels = format!(
        "{}={cluster},{}=etcd",
        names::CLUSTER_LABEL,
        names::APP_LABEL
    );
    let mut pods = kube.list(Kind::POD, &labels).await?;
    pods.retain(|pod| !pod.etcd_container("/spec/containers").is_null());
    Ok(pods)
}

fn listing(kube: &Kube, clusters: &[Value]) -> String {
    const SHOWN: usize = 8;
    let spell = |cluster: &Value| match kube.namespace.is_empty() {
        true => format!("{} -n {}", cluster.name(), cluster.namespace()),
        false => cluster.name().to_owned(),
    };
    let more = (clusters.len() > SHOWN).then(|| "...".into());
    Vec::from_iter(clusters.iter().take(SHOWN).map(spell).chain(more)).join(", ")
}

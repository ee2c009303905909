//! The Kubernetes API, with one code path for every kind.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use http::{Method, Request, header::CONTENT_TYPE};
use k8s_openapi::{ByteString, api::core::v1::Pod};
use kube::{
    Api, Client, Config,
    api::Portforwarder,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::ctl::{json::Object, options::Options};

const OURS: &str = "etcd-operator.cozystack.io/v1alpha2";
const BUSY_RETRIES: usize = 5;
const BUSY_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
pub struct Kind {
    pub api_version: &'static str,
    pub name: &'static str,
}

impl Kind {
    pub const CLUSTER: Self = Self::ours("EtcdCluster");
    pub const MEMBER: Self = Self::ours("EtcdMember");
    pub const SNAPSHOT: Self = Self::ours("EtcdSnapshot");
    pub const RESTORE: Self = Self::ours("EtcdRestore");
    pub const DEFRAG: Self = Self::ours("EtcdDefrag");
    pub const POD: Self = Self::new("v1", "Pod");
    pub const SECRET: Self = Self::new("v1", "Secret");
    pub const CONFIG_MAP: Self = Self::new("v1", "ConfigMap");
    pub const EVENT: Self = Self::new("v1", "Event");
    pub const DEPLOYMENT: Self = Self::new("apps/v1", "Deployment");

    pub const fn new(api_version: &'static str, name: &'static str) -> Self {
        Self { api_version, name }
    }

    pub const fn ours(name: &'static str) -> Self {
        Self::new(OURS, name)
    }

    pub fn plural(self) -> String {
        let name = self.name.to_lowercase();
        match name.strip_suffix('y') {
            Some(stem) => format!("{stem}ies"),
            None => format!("{name}s"),
        }
    }
}

/// A client, and the namespace that it works in.
#[derive(Clone)]
pub struct Kube {
    client: Client,
    server: String,
    timeout: Duration,
    /// Empty for all namespaces, and for kinds that have none.
    pub namespace: String,
}

impl Kube {
    pub async fn connect(options: &Options) -> Result<Self> {
        let mut config = load_config(options).await?;
        // It would repeat a refused request for minutes.
        config.default_retry = false;
        if let Some(user) = &options.as_user {
            config.auth_info.impersonate = Some(user.clone());
            config.auth_info.impersonate_groups = Some(options.as_group.clone());
        }
        let chosen = options.namespace.as_ref().filter(|name| !name.is_empty());
        let namespace = match options.all_namespaces {
            true => String::new(),
            false => bare_name(chosen.unwrap_or(&config.default_namespace))?.to_owned(),
        };
        let server = config.cluster_url.to_string();
        // A credential plugin runs here, and may wait for a person.
        let client = tokio::task::spawn_blocking(|| Client::try_from(config)).await?;
        Ok(Self {
            client: client.map_err(|error| {
                anyhow!("cannot use the kubeconfig's credentials: {error}; log in again")
            })?,
            server,
            timeout: options.timeout(),
            namespace,
        })
    }

    pub fn kubeconfig(options: &Options) -> Result<Kubeconfig, KubeconfigError> {
        let Some(paths) = &options.kubeconfig else {
            return Kubeconfig::read();
        };
        std::env::split_paths(paths).try_fold(Kubeconfig::default(), |merged, path| {
            merged.merge(Kubeconfig::read_from(path)?)
        })
    }

    pub fn within(&self, namespace: &str) -> Self {
        Self {
            namespace: namespace.into(),
            ..self.clone()
        }
    }

    /// Such as `in namespace a`.
    pub fn scope(&self) -> String {
        match self.namespace.as_str() {
            "" => "in any namespace".into(),
            name => format!("in namespace {name}"),
        }
    }

    pub async fn find(&self, kind: Kind, name: &str) -> Result<Option<Value>> {
        let path = self.path(kind, Some(name))?;
        self.call(Method::GET, &path, None).await
    }

    pub async fn get(&self, kind: Kind, name: &str) -> Result<Value> {
        let missing = || format!("there is no {} {name} {}", kind.name, self.scope());
        self.find(kind, name).await?.with_context(missing)
    }

    /// In order of namespace and name.
    pub async fn list(&self, kind: Kind, labels: &str) -> Result<Vec<Value>> {
        let labels = String::from_iter(url::form_urlencoded::byte_serialize(labels.as_bytes()));
        let path = format!("{}?labelSelector={labels}", self.path(kind, None)?);
        let list = self.call(Method::GET, &path, None).await?;
        let Value::Array(mut items) = list.ok_or_else(|| self.unknown(kind))?["items"].take()
        else {
            return Ok(Vec::new());
        };
        items.sort_by(|a, b| (a.namespace(), a.name()).cmp(&(b.namespace(), b.name())));
        Ok(items)
    }

    /// Creates an object whose name starts with `prefix`, unless `name` gives all of it.
    pub async fn create(
        &self,
        kind: Kind,
        name: Option<&str>,
        prefix: &str,
        spec: Value,
    ) -> Result<Value> {
        let object = json!({
            "apiVersion": kind.api_version,
            "kind": kind.name,
            "metadata": {"name": name, "generateName": name.is_none().then_some(prefix)},
            "spec": spec,
        });
        // An operator that would drop a field, such as a restore's target, must refuse instead.
        let path = format!("{}?fieldValidation=Strict", self.path(kind, None)?);
        let created = self.call(Method::POST, &path, Some(object)).await?;
        created.ok_or_else(|| self.unknown(kind))
    }

    /// A JSON merge patch.
    pub async fn patch(&self, kind: Kind, name: &str, patch: Value) -> Result<Value> {
        let path = self.path(kind, Some(name))?;
        let patched = self.call(Method::PATCH, &path, Some(patch)).await?;
        patched.with_context(|| format!("{} {name} is gone", kind.name))
    }

    pub async fn delete(&self, kind: Kind, object: &Value) -> Result<()> {
        let path = self.path(kind, Some(object.name()))?;
        let options = json!({"preconditions": {"uid": object.uid()}});
        self.call(Method::DELETE, &path, Some(options)).await?;
        Ok(())
    }

    pub async fn secret(&self, name: &str) -> Result<Option<BTreeMap<String, Vec<u8>>>> {
        let Some(secret) = self.find(Kind::SECRET, name).await? else {
            return Ok(None);
        };
        let entries = secret["data"].as_object().into_iter().flatten();
        let decoded = entries
            .filter_map(|(key, value)| Some((key.clone(), ByteString::deserialize(value).ok()?.0)));
        Ok(Some(decoded.collect()))
    }

    pub async fn log(&self, pod: &str, query: &str) -> Result<String> {
        let path = format!("{}/log?{query}", self.path(Kind::POD, Some(pod))?);
        let log = self.text(Method::GET, &path, None).await?;
        log.with_context(|| format!("Pod {pod} is gone"))
    }

    pub async fn forward(&self, pod: &str, port: u16) -> Result<Portforwarder> {
        let pods = Api::<Pod>::namespaced(self.client.clone(), &self.namespace);
        let opened = timeout(self.timeout, pods.portforward(pod, &[port])).await;
        let cause = match opened {
            Ok(Ok(forwarder)) => return Ok(forwarder),
            Ok(Err(error)) => error.to_string(),
            Err(_) => format!("no answer in {:?}", self.timeout),
        };
        if cause.contains("403") {
            bail!("you may not port-forward to {pod}; ask for get and create on pods/portforward");
        }
        bail!("cannot port-forward to {pod} ({cause}); check that it and its node are running")
    }

    /// `None` for 404.
    pub async fn call(
        &self,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> Result<Option<Value>> {
        let Some(text) = self.text(method, path, body).await? else {
            return Ok(None);
        };
        let server = &self.server;
        serde_json::from_str(&text)
            .map_err(|_| anyhow!("{server} does not answer like Kubernetes; check --context"))
    }

    async fn text(
        &self,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> Result<Option<String>> {
        let content_type = match method {
            Method::PATCH => "application/merge-patch+json",
            _ => "application/json",
        };
        let request = Request::builder().method(method).uri(path);
        let body = body.map(|body| body.to_string()).unwrap_or_default();
        let request = request.header(CONTENT_TYPE, content_type);
        let answer = self.send(request.body(body.into_bytes())?);
        let cause = match timeout(self.timeout, answer).await {
            Ok(Ok(text)) => return Ok(Some(text)),
            Ok(Err(kube::Error::Api(status))) => match status.code {
                404 => return Ok(None),
                401 => bail!("Kubernetes does not accept your credentials; log in again"),
                403 => bail!("{}; ask for that right", status.message),
                409 if status.reason == "Conflict" => {
                    bail!("the object changed meanwhile; run the command again")
                }
                _ => bail!("Kubernetes refused: {}", status.message),
            },
            Ok(Err(error)) => anyhow::Error::from(error).root_cause().to_string(),
            Err(_) => format!("no answer in {:?}", self.timeout),
        };
        bail!(
            "cannot reach Kubernetes at {} ({cause}); check --context and your network",
            self.server
        )
    }

    /// An API server that is starting or busy answers 429, and has then done nothing.
    async fn send(&self, request: Request<Vec<u8>>) -> kube::Result<String> {
        for _ in 0..BUSY_RETRIES {
            match self.client.request_text(request.clone()).await {
                Err(kube::Error::Api(status)) if status.code == 429 => {
                    tokio::time::sleep(BUSY_PAUSE).await;
                }
                answer => return answer,
            }
        }
        self.client.request_text(request).await
    }

    pub fn path(&self, kind: Kind, name: Option<&str>) -> Result<String> {
        let mut path = match kind.api_version {
            "v1" => "/api/v1".to_owned(),
            group => format!("/apis/{group}"),
        };
        if !self.namespace.is_empty() {
            path += &format!("/namespaces/{}", bare_name(&self.namespace)?);
        }
        path += &format!("/{}", kind.plural());
        if let Some(name) = name {
            path += &format!("/{}", bare_name(name)?);
        }
        Ok(path)
    }

    fn unknown(&self, kind: Kind) -> anyhow::Error {
        anyhow!(
            "{} knows no {}; install or upgrade etcd-operator there, or check --context",
            self.server,
            kind.name
        )
    }
}

/// A name as typed, or as `kubectl get -o name` prints it.
pub fn bare_name(text: &str) -> Result<&str> {
    let text = text.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}' || c == '/');
    let is_kind = |kind: &str| {
        let kind = kind.split('.').next().unwrap_or_default().to_lowercase();
        let kinds = [
            "pod",
            "etcdcluster",
            "etcdmember",
            "etcdsnapshot",
            "statefulset",
        ];
        kinds.contains(&kind.trim_end_matches('s'))
    };
    let name = match text.split_once('/') {
        Some((kind, name)) if is_kind(kind) => name,
        _ => text,
    };
    let allowed = |c: char| matches!(c, 'a'..='z' | '0'..='9' | '-' | '.');
    ensure!(
        name.starts_with(|c: char| c.is_ascii_alphanumeric()) && name.chars().all(allowed),
        "{text:?} is not a Kubernetes name; use lower-case letters, digits, dashes and dots, and -n for the namespace"
    );
    Ok(name)
}

async fn load_config(options: &Options) -> Result<Config> {
    let unreadable = |error| anyhow!("{error}; point --kubeconfig or KUBECONFIG at a usable one");
    let asked = options.kubeconfig.is_some()
        || options.context.is_some()
        || std::env::var_os("KUBECONFIG").is_some();
    let kubeconfig = match Kube::kubeconfig(options) {
        Ok(kubeconfig) => kubeconfig,
        Err(error) if asked => return Err(unreadable(error)),
        // Inside a Pod, as kubectl does.
        Err(error) => return Config::incluster().map_err(|_| unreadable(error)),
    };
    let chosen = KubeConfigOptions {
        context: options.context.clone(),
        ..KubeConfigOptions::default()
    };
    let config = Config::from_custom_kubeconfig(kubeconfig, &chosen).await;
    config.map_err(|error| anyhow!("{error}; see `kubectl config get-contexts`"))
}

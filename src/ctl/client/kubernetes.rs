//! The Kubernetes API. Requests are untyped, so that kube's client is compiled once and one
//! object that cannot be parsed fails no list.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use http::{Request, header::CONTENT_TYPE};
use k8s_openapi::{
    api::core::v1::{Pod, Secret},
    apimachinery::pkg::version::Info,
};
use kube::{
    Api, Client, Config,
    api::{
        ApiResource, DeleteParams, DynamicObject, ListParams, LogParams, ObjectList, Patch,
        PatchParams, Portforwarder,
    },
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::{
    ctl::{
        objects::{Meta, Object, kind},
        options::Options,
    },
    runtime::cache::Kind,
};

const BUSY_RETRIES: usize = 5;
const BUSY_PAUSE: Duration = Duration::from_secs(1);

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

    pub async fn find<K: Kind>(&self, name: &str) -> Result<Option<Object<K>>> {
        let found = self.find_raw(&kind::<K>(), name).await?;
        found.map(Object::parse).transpose()
    }

    pub async fn get<K: Kind>(&self, name: &str) -> Result<Object<K>> {
        Object::parse(self.get_raw(&kind::<K>(), name).await?)
    }

    /// Fails on an object that cannot be parsed, so that none counts as absent.
    pub async fn list<K: Kind>(&self, labels: &str) -> Result<Vec<Object<K>>> {
        let all = self.list_raw(&kind::<K>(), labels).await?;
        all.into_iter().map(Object::parse).collect()
    }

    pub async fn find_raw(&self, kind: &ApiResource, name: &str) -> Result<Option<DynamicObject>> {
        let (api, name) = (self.api(kind)?, bare_name(name)?);
        self.call(|| api.get(name)).await
    }

    pub async fn get_raw(&self, kind: &ApiResource, name: &str) -> Result<DynamicObject> {
        let missing = || format!("there is no {} {name} {}", kind.kind, self.scope());
        self.find_raw(kind, name).await?.with_context(missing)
    }

    pub async fn list_raw(&self, kind: &ApiResource, labels: &str) -> Result<Vec<DynamicObject>> {
        let found = self
            .search(kind, &ListParams::default().labels(labels))
            .await?;
        found.ok_or_else(|| self.unknown(kind))
    }

    /// In order of namespace and name. `None` if the kind is not installed.
    pub async fn search(
        &self,
        kind: &ApiResource,
        params: &ListParams,
    ) -> Result<Option<Vec<DynamicObject>>> {
        let api = self.api(kind)?;
        let list = self.call(|| api.list(params)).await?;
        Ok(list.map(|ObjectList { mut items, .. }| {
            // The items of built-in kinds come without their type.
            let types = DynamicObject::new("", kind).types;
            items.iter_mut().for_each(|it| it.types = types.clone());
            items.sort_by(|a, b| (a.namespace(), a.name()).cmp(&(b.namespace(), b.name())));
            items
        }))
    }

    pub async fn create(
        &self,
        kind: &ApiResource,
        object: Value,
        dry_run: bool,
    ) -> Result<DynamicObject> {
        // An operator that would drop a field, such as a restore's target, must refuse instead.
        // `Api::create` cannot ask for that.
        let (api, dry_run) = (self.api(kind)?, if dry_run { "&dryRun=All" } else { "" });
        let url = format!("{}?fieldValidation=Strict{dry_run}", api.resource_url());
        let request = Request::post(url).header(CONTENT_TYPE, "application/json");
        let request = request.body(object.to_string().into_bytes())?;
        let created = self.call(|| self.client.request(request.clone())).await?;
        created.ok_or_else(|| self.unknown(kind))
    }

    /// Creates a task. Without a name, it gets `prefix` and a random suffix.
    pub async fn submit<K: Kind + Serialize>(
        &self,
        mut task: K,
        prefix: &str,
    ) -> Result<DynamicObject> {
        if task
            .meta_mut()
            .name
            .take_if(|name| name.is_empty())
            .is_some()
        {
            task.meta_mut().generate_name = Some(format!("{prefix}-"));
        }
        self.create(&kind::<K>(), json!(task), false).await
    }

    /// A JSON merge patch.
    pub async fn patch(
        &self,
        kind: &ApiResource,
        name: &str,
        patch: Value,
    ) -> Result<DynamicObject> {
        let (api, params, patch) = (self.api(kind)?, PatchParams::default(), Patch::Merge(patch));
        let patched = self.call(|| api.patch(name, &params, &patch)).await?;
        patched.with_context(|| format!("{} {name} is gone", kind.kind))
    }

    /// Deletes this very object, and no later one of its name.
    pub async fn delete(
        &self,
        kind: &ApiResource,
        object: &DynamicObject,
        mut params: DeleteParams,
    ) -> Result<()> {
        params.preconditions.get_or_insert_default().uid = object.metadata.uid.clone();
        let api = self.api(kind)?;
        self.call(|| api.delete(object.name(), &params))
            .await
            .map(drop)
    }

    pub async fn secret(&self, name: &str) -> Result<Option<BTreeMap<String, Vec<u8>>>> {
        Ok(self.find::<Secret>(name).await?.map(|secret| {
            let entries = secret.typed.data.into_iter().flatten();
            entries.map(|(key, value)| (key, value.0)).collect()
        }))
    }

    pub async fn version(&self) -> Result<Option<Info>> {
        self.call(|| self.client.apiserver_version()).await
    }

    pub async fn log(&self, pod: &str, params: &LogParams) -> Result<String> {
        let pods = Api::<Pod>::namespaced(self.client.clone(), &self.namespace);
        let log = self.call(|| pods.logs(pod, params)).await?;
        log.with_context(|| format!("Pod {pod} is gone"))
    }

    pub async fn forward(&self, pod: &str, port: u16) -> Result<Portforwarder> {
        let pods = Api::<Pod>::namespaced(self.client.clone(), &self.namespace);
        let opened = timeout(self.timeout, pods.portforward(pod, &[port])).await;
        let cause = match opened {
            Ok(Ok(forwarder)) => return Ok(forwarder),
            Ok(Err(kube::Error::Api(status))) => format!("{}: {}", status.code, status.message),
            Ok(Err(error)) => anyhow::Error::from(error).root_cause().to_string(),
            Err(_) => format!("no answer in {:?}", self.timeout),
        };
        if cause.starts_with("403") || cause.contains("403 Forbidden") {
            bail!("you may not port-forward to {pod}; ask for get and create on pods/portforward");
        }
        bail!("cannot port-forward to {pod} ({cause}); check that it and its node are running")
    }

    /// `None` for 404.
    async fn call<T, F>(&self, request: impl Fn() -> F) -> Result<Option<T>>
    where
        F: Future<Output = kube::Result<T>>,
    {
        let retrying = async {
            let mut retries = 0..BUSY_RETRIES;
            loop {
                match request().await {
                    // An API server that is starting or busy answers 429, and has then done nothing.
                    Err(kube::Error::Api(status))
                        if status.code == 429 && retries.next().is_some() => {}
                    answer => return answer,
                }
                tokio::time::sleep(BUSY_PAUSE).await;
            }
        };
        match timeout(self.timeout, retrying).await {
            Ok(Ok(answer)) => Ok(Some(answer)),
            Ok(Err(kube::Error::Api(status))) if status.code == 404 => Ok(None),
            Ok(Err(error)) => Err(self.explain(error)),
            Err(_) => Err(self.unreachable(&format!("no answer in {:?}", self.timeout))),
        }
    }

    fn explain(&self, error: kube::Error) -> anyhow::Error {
        match error {
            kube::Error::Api(status) => match status.code {
                401 => anyhow!("Kubernetes does not accept your credentials; log in again"),
                403 => anyhow!("{}; ask for that right", status.message),
                409 if status.is_conflict() => {
                    anyhow!("the object changed meanwhile; run the command again")
                }
                _ => anyhow!("Kubernetes refused: {}", status.message),
            },
            kube::Error::SerdeError(_) => anyhow!(
                "{} does not answer like Kubernetes; check --context",
                self.server
            ),
            error => self.unreachable(&anyhow::Error::from(error).root_cause().to_string()),
        }
    }

    fn unreachable(&self, cause: &str) -> anyhow::Error {
        let server = &self.server;
        anyhow!("cannot reach Kubernetes at {server} ({cause}); check --context and your network")
    }

    fn api(&self, kind: &ApiResource) -> Result<Api<DynamicObject>> {
        Ok(match self.namespace.as_str() {
            "" => Api::all_with(self.client.clone(), kind),
            name => Api::namespaced_with(self.client.clone(), bare_name(name)?, kind),
        })
    }

    fn unknown(&self, kind: &ApiResource) -> anyhow::Error {
        anyhow!(
            "{} knows no {}; install or upgrade etcd-operator there, or check --context",
            self.server,
            kind.kind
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
            "etcdkeyrestore",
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

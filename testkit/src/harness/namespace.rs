//! Objects as JSON, by kind and name, in one namespace of any Kubernetes.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use kube::api::{
    ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams, PostParams,
};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config};
use serde_json::{Value, json};

use crate::process::{output, output_async};
use crate::{TIMEOUT, deploy, tools, wait_for, wait_until};

pub const API_VERSION: &str = "etcd-operator.cozystack.io/v1alpha2";
const CLUSTER_SCOPED: [&str; 11] = [
    "MutatingWebhookConfiguration",
    "ValidatingAdmissionPolicy",
    "ValidatingAdmissionPolicyBinding",
    "ClusterRole",
    "ClusterRoleBinding",
    "CustomResourceDefinition",
    "EtcdSite",
    "Namespace",
    "Node",
    "PersistentVolume",
    "StorageClass",
];

/// A client for the current context of `kubeconfig`, and never for an ambient one.
///
/// It repeats a request that the server is not ready for, as the first list of a new kind may be.
pub async fn connect(kubeconfig: &Path) -> Result<Client> {
    Ok(configure(kubeconfig).await?.try_into()?)
}

async fn configure(kubeconfig: &Path) -> Result<Config> {
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let file = Kubeconfig::read_from(kubeconfig);
    let file = file.with_context(|| format!("cannot read {}", kubeconfig.display()))?;
    let mut config = Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?;
    config.default_retry = true;
    config.read_timeout = Some(Duration::from_secs(300));
    Ok(config)
}

fn api_version(kind: &str) -> &'static str {
    match kind {
        _ if kind.starts_with("Etcd") => API_VERSION,
        "Deployment" | "StatefulSet" | "ReplicaSet" => "apps/v1",
        "Job" | "CronJob" => "batch/v1",
        "Certificate" => "cert-manager.io/v1",
        "PodDisruptionBudget" => "policy/v1",
        "EndpointSlice" => "discovery.k8s.io/v1",
        "NetworkPolicy" => "networking.k8s.io/v1",
        "Lease" => "coordination.k8s.io/v1",
        "StorageClass" => "storage.k8s.io/v1",
        "CustomResourceDefinition" => "apiextensions.k8s.io/v1",
        _ if kind.contains("Admission") || kind.contains("Webhook") => {
            "admissionregistration.k8s.io/v1"
        }
        _ if kind.contains("Role") => "rbac.authorization.k8s.io/v1",
        _ => "v1",
    }
}

/// The namespaced kinds in `deploy/crds`.
pub fn our_kinds() -> Result<Vec<String>> {
    static KINDS: OnceLock<Vec<String>> = OnceLock::new();
    if let Some(kinds) = KINDS.get() {
        return Ok(kinds.clone());
    }
    let crds = deploy::parse(&deploy::crds()?)?;
    let namespaced = crds
        .iter()
        .filter(|crd| crd["spec"]["scope"] == "Namespaced");
    let kinds = namespaced.filter_map(|crd| crd["spec"]["names"]["kind"].as_str());
    Ok(KINDS
        .get_or_init(|| kinds.map(String::from).collect())
        .clone())
}

/// Merges as a JSON merge patch does.
pub fn merge(target: &mut Value, patch: Value) {
    match (target, patch) {
        (Value::Object(target), Value::Object(patch)) => {
            for (key, value) in patch {
                if value.is_null() {
                    target.remove(&key);
                } else {
                    merge(target.entry(key).or_insert(Value::Null), value);
                }
            }
        }
        (target, patch) => *target = patch,
    }
}

pub fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

/// An object's condition of one type, or null.
pub fn condition<'a>(object: &'a Value, type_: &str) -> &'a Value {
    let mut conditions = object["status"]["conditions"]
        .as_array()
        .into_iter()
        .flatten();
    let found = conditions.find(|condition| condition["type"] == type_);
    found.unwrap_or(&Value::Null)
}

/// A kind is spelled as in a manifest: `Pod`, `EtcdCluster`. Cluster-scoped kinds work too.
#[derive(Clone)]
pub struct Namespace {
    pub name: String,
    pub client: Client,
    pub kubeconfig: PathBuf,
}

impl Namespace {
    pub async fn open(kubeconfig: &Path, name: &str) -> Result<Self> {
        Ok(Self {
            name: name.into(),
            client: connect(kubeconfig).await?,
            kubeconfig: kubeconfig.into(),
        })
    }

    /// Another namespace of the same Kubernetes.
    pub fn sibling(&self, name: &str) -> Self {
        Self {
            name: name.into(),
            ..self.clone()
        }
    }

    /// Creates the namespace, which admits only `restricted` Pods. It must not exist.
    pub async fn create(&self, mut labels: Value) -> Result<()> {
        labels["pod-security.kubernetes.io/enforce"] = "restricted".into();
        let metadata = json!({"name": self.name, "labels": labels});
        let object = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata});
        let (api, object) = (self.api("Namespace")?, serde_json::from_value(object)?);
        api.create(&Default::default(), &object).await?;
        let account = || self.get("ServiceAccount", "default");
        wait_for("the default service account", TIMEOUT, account).await?;
        Ok(())
    }

    pub fn api(&self, kind: &str) -> Result<Api<DynamicObject>> {
        self.versioned_api(api_version(kind), kind)
    }

    fn versioned_api(&self, api_version: &str, kind: &str) -> Result<Api<DynamicObject>> {
        ensure!(
            kind.starts_with(char::is_uppercase),
            "{kind:?} is no kind, as `Pod` is"
        );
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
        Ok(if CLUSTER_SCOPED.contains(&kind) {
            Api::all_with(self.client.clone(), &resource)
        } else {
            Api::namespaced_with(self.client.clone(), &self.name, &resource)
        })
    }

    /// Applies a YAML stream on the server. An unknown field is an error.
    pub async fn apply(&self, yaml: &str) -> Result<()> {
        for object in deploy::parse(yaml)? {
            self.apply_json(object).await?;
        }
        Ok(())
    }

    pub async fn apply_json(&self, object: Value) -> Result<()> {
        let kind = object["kind"].as_str().context("an object has no kind")?;
        let version = object["apiVersion"].as_str().unwrap_or_default();
        let place = self.sibling(
            object["metadata"]["namespace"]
                .as_str()
                .unwrap_or(&self.name),
        );
        let params = PatchParams::apply("test").force().validation_strict();
        let (api, name) = (place.versioned_api(version, kind)?, name_of(&object));
        let applied = api.patch(name, &params, &Patch::Apply(&object)).await;
        applied
            .map(drop)
            .with_context(|| format!("applying {kind} {name}"))
    }

    /// Applies an object that has nothing but a name and a spec.
    pub async fn apply_spec(&self, kind: &str, name: &str, spec: Value) -> Result<()> {
        let (version, metadata) = (api_version(kind), json!({"name": name}));
        let object =
            json!({"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec});
        self.apply_json(object).await
    }

    /// Creates a Secret, or replaces its values.
    pub async fn create_secret(&self, name: &str, values: &[(&str, &str)]) -> Result<()> {
        let values = Value::from_iter(values.iter().copied());
        let metadata = json!({"name": name});
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": values});
        self.apply_json(secret).await
    }

    /// Sends a JSON merge patch.
    pub async fn patch(&self, kind: &str, name: &str, patch: Value) -> Result<()> {
        let (api, params) = (self.api(kind)?, PatchParams::default().validation_strict());
        let patched = api.patch(name, &params, &Patch::Merge(patch)).await;
        patched
            .map(drop)
            .with_context(|| format!("patching {kind} {name}"))
    }

    /// Sends a JSON merge patch to the status.
    pub async fn patch_status(&self, kind: &str, name: &str, status: Value) -> Result<()> {
        let (api, params) = (self.api(kind)?, PatchParams::default().validation_strict());
        let patch = Patch::Merge(json!({"status": status}));
        let patched = api.patch_status(name, &params, &patch).await;
        patched
            .map(drop)
            .with_context(|| format!("patching the status of {kind} {name}"))
    }

    pub async fn get(&self, kind: &str, name: &str) -> Result<Value> {
        let object = self.find(kind, name).await?;
        object.with_context(|| format!("there is no {kind} {name}"))
    }

    pub async fn find(&self, kind: &str, name: &str) -> Result<Option<Value>> {
        let object = self.api(kind)?.get_opt(name).await?;
        Ok(object.map(serde_json::to_value).transpose()?)
    }

    /// The objects that match a label selector, which may be empty, in order of name.
    pub async fn list(&self, kind: &str, selector: &str) -> Result<Vec<Value>> {
        let params = ListParams::default().labels(selector);
        let objects = self.api(kind)?.list(&params).await?.into_iter();
        Ok(objects
            .map(serde_json::to_value)
            .collect::<Result<_, _>>()?)
    }

    /// Asks for deletion and does not wait. A missing object is no error.
    pub async fn delete(&self, kind: &str, name: &str) -> Result<()> {
        let params = kube::api::DeleteParams::background();
        match self.api(kind)?.delete(name, &params).await {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
            result => Ok(result.map(drop)?),
        }
    }

    /// Whether the disruption budget would let this Pod go; unless `dry_run`, it then does.
    pub async fn evict(&self, pod: &str, dry_run: bool) -> Result<bool> {
        let mut config = configure(&self.kubeconfig).await?;
        // A refusal is an answer here, and would be repeated for minutes.
        config.default_retry = false;
        let once = Self {
            client: config.try_into()?,
            ..self.clone()
        };
        let eviction =
            json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}});
        let params = PostParams {
            dry_run,
            field_manager: None,
        };
        let pods = once.api("Pod")?;
        let evicted = pods.create_subresource::<_, Value>("eviction", pod, &params, &eviction);
        match evicted.await {
            Ok(_) => Ok(true),
            Err(kube::Error::Api(status)) if status.code == 429 => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    pub(super) async fn remove_finalizers(&self, kind: &str) -> Result<()> {
        for object in self.list(kind, "").await? {
            let finalizers = object["metadata"]["finalizers"].as_array();
            let is_kubernetes = |name: &&Value| name.to_string().contains("kubernetes.io/");
            let remaining: Vec<_> = finalizers
                .into_iter()
                .flatten()
                .filter(is_kubernetes)
                .collect();
            if finalizers.is_some_and(|all| all.len() > remaining.len()) {
                let patch = json!({"metadata": {"finalizers": remaining}});
                let patched = self.patch(kind, name_of(&object), patch).await;
                if self.find(kind, name_of(&object)).await?.is_some() {
                    patched?;
                }
            }
        }
        Ok(())
    }

    /// Runs kubectl in this namespace and returns what it printed.
    pub async fn kubectl(&self, args: &[&str]) -> Result<String> {
        let mut kubectl = Command::new(tools::kubectl()?);
        kubectl.arg("--kubeconfig").arg(&self.kubeconfig);
        kubectl.args(["--namespace", &self.name]).args(args);
        output_async(kubectl).await
    }

    /// Writes a kubeconfig in which this is the default namespace.
    pub fn write_kubeconfig(&self, file: &Path) -> Result<()> {
        let mut view = Command::new(tools::kubectl()?);
        view.arg("--kubeconfig").arg(&self.kubeconfig);
        let text = output(view.args(["config", "view", "--minify", "--flatten", "--output=json"]))?;
        let mut config: Value = serde_json::from_str(&text)?;
        config["contexts"][0]["context"]["namespace"] = self.name.as_str().into();
        Ok(std::fs::write(file, config.to_string())?)
    }

    /// Waits until an object satisfies `holds`, and returns it.
    pub async fn wait(
        &self,
        kind: &str,
        name: &str,
        holds: impl Fn(&Value) -> bool,
    ) -> Result<Value> {
        wait_for(&format!("{kind} {name}"), TIMEOUT, || async {
            let object = self.get(kind, name).await?;
            if holds(&object) {
                return Ok(Ok(object));
            }
            let complaint = format!("its status is {}", object["status"]);
            // Waiting cannot fix a permission that the chart lacks.
            ensure!(complaint.contains("is forbidden: User"), complaint);
            Ok(Err(anyhow::anyhow!("{kind} {name}: {complaint}")))
        })
        .await?
    }

    /// Waits until a condition, judged on the current spec, has this status or reason:
    /// `("Available", "False")`, `("Available", "QuorumLost")`.
    pub async fn wait_condition(
        &self,
        kind: &str,
        name: &str,
        (type_, status_or_reason): (&str, &str),
    ) -> Result<Value> {
        let holds = |object: &Value| has_condition(object, type_, status_or_reason);
        let waited = self.wait(kind, name, holds).await;
        waited.with_context(|| format!("wanted {type_} to be {status_or_reason}"))
    }

    /// Waits for `Ready` on the current spec. Fails at once if the object's phase is `Failed`.
    pub async fn wait_ready(&self, kind: &str, name: &str) -> Result<Value> {
        let failed = |object: &Value| object["status"]["phase"] == "Failed";
        let settled = |object: &Value| failed(object) || has_condition(object, "Ready", "True");
        let object = self
            .wait(kind, name, settled)
            .await
            .context("wanted Ready")?;
        if failed(&object) {
            bail!("{kind} {name} failed: {}", object["status"]);
        }
        Ok(object)
    }

    pub async fn wait_gone(&self, kind: &str, name: &str) -> Result<()> {
        let gone = || async { Ok(self.find(kind, name).await?.is_none()) };
        wait_until(&format!("{kind} {name} to go"), TIMEOUT, gone).await
    }

    pub async fn wait_rolled_out(&self, deployment: &str) -> Result<()> {
        let rolled_out = |object: &Value| {
            let (status, counts) = (
                &object["status"],
                ["replicas", "updatedReplicas", "readyReplicas"],
            );
            status["observedGeneration"] == object["metadata"]["generation"]
                && counts
                    .iter()
                    .all(|count| status[count] == object["spec"]["replicas"])
        };
        self.wait("Deployment", deployment, rolled_out)
            .await
            .map(drop)
    }

    /// The Pods of a cluster's members, in order of name, without those being deleted.
    pub async fn member_pods(&self, cluster: &str) -> Result<Vec<Value>> {
        let selector = format!("etcd-operator.cozystack.io/cluster={cluster}");
        let mut pods = self.list("Pod", &selector).await?;
        pods.retain(|pod| {
            pod["spec"]["containers"][0]["name"] == "etcd"
                && pod["metadata"]["deletionTimestamp"].is_null()
        });
        Ok(pods)
    }

    /// The names of [`Namespace::member_pods`].
    pub async fn members(&self, cluster: &str) -> Result<Vec<String>> {
        let pods = self.member_pods(cluster).await?;
        Ok(pods.iter().map(|pod| name_of(pod).into()).collect())
    }
}

fn has_condition(object: &Value, type_: &str, status_or_reason: &str) -> bool {
    let found = condition(object, type_);
    // Some of Kubernetes' own kinds do not say which spec they judged.
    let ours = object["apiVersion"] == API_VERSION;
    (found["status"] == status_or_reason || found["reason"] == status_or_reason)
        && (!ours || found["observedGeneration"] == object["metadata"]["generation"])
}

//! A throwaway namespace on the testbed, with a manager of its own.
//!
//! ```ignore
//! #[test]
//! #[ignore = "needs the testbed: cargo xtask e2e"]
//! fn a_cluster_takes_writes() {
//!     harness::test(async |t| {
//!         t.create_cluster("c", json!({"replicas": 3})).await?;
//!         t.wait_ready("EtcdCluster", "c").await?;
//!         t.etcd("c").client().await?.put("key", "value", None).await?;
//!         Ok(())
//!     });
//! }
//! ```

mod admission;
mod apiserver;
mod control_plane;
mod dump;
mod etcd;
mod limits;
mod namespace;
mod partition;
mod volume;
mod writer;

use std::fs::File;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use futures::FutureExt;
use kube::ResourceExt;
use kube::api::{DeleteParams, ListParams};
use serde_json::{Value, json};

pub use admission::{DENIED, Webhook};
pub use apiserver::ApiServer;
pub use control_plane::ControlPlane;
pub use etcd::{EtcdAccess, client_tls};
pub use namespace::{API_VERSION, Namespace, condition, connect, merge, name_of, our_kinds};
pub use partition::Partition;
pub use volume::Damage;
pub use writer::{Writer, Writes};

use crate::testbed::{self, Access, Lease, Node};
use crate::tools::{self, Release};
use crate::{TIMEOUT, deploy, wait_until};

/// Names the operator's image to a test process.
pub const IMAGE_VARIABLE: &str = "ETCD_TESTBED_IMAGE";
/// The name of the manager's Deployment, Service and ServiceAccount.
pub const MANAGER: &str = "etcd-operator";
pub const MANAGER_PODS: &str = "app.kubernetes.io/name=etcd-operator";
/// The Secret in each namespace that holds MinIO's keys.
pub const S3_SECRET: &str = "s3";
/// The Secret with the root password of default clusters.
pub const ROOT_SECRET: &str = "root";
pub const ROOT_PASSWORD: &str = "first root password";
/// Marks a namespace whose test may still be running.
const THROWAWAY: &str = "testbed.invalid/throwaway";
const TEST_LIMIT: Duration = Duration::from_secs(15 * 60);

/// Runs a test beside others, with a manager that watches its namespace alone.
pub fn test(body: impl AsyncFnOnce(&Harness) -> Result<()>) {
    test_without_manager(Access::Shared, async |t| {
        t.install_manager(json!({})).await?;
        body(t).await
    });
}

/// Like [`test`], but alone on the testbed, so that it may fault, drain or taint nodes.
pub fn exclusive_test(body: impl AsyncFnOnce(&Harness) -> Result<()>) {
    test_without_manager(Access::Exclusive, async |t| {
        t.install_manager(json!({})).await?;
        body(t).await
    });
}

/// Runs a test that needs no manager, or installs its own.
///
/// On failure it prints the state of the namespace, and with `E2E_KEEP=1` leaves it in place.
pub fn test_without_manager(access: Access, body: impl AsyncFnOnce(&Harness) -> Result<()>) {
    let thread = std::thread::current();
    let name = thread.name().and_then(|name| name.rsplit("::").next());
    let run = async {
        let image = std::env::var(IMAGE_VARIABLE).context("run this with `cargo xtask e2e`")?;
        let harness = Harness::start(name.unwrap_or("test"), &image, access).await?;
        let watched = async {
            tokio::select! {
                outcome = body(&harness) => outcome,
                error = harness.claim_on_two_nodes() => Err(error),
            }
        };
        let body = AssertUnwindSafe(watched).catch_unwind();
        let outcome = match tokio::time::timeout(TEST_LIMIT, body).await {
            Ok(Ok(outcome)) => outcome,
            Ok(Err(_)) => Err(anyhow!("the test panicked; its message is above")),
            Err(_) => Err(anyhow!("the test ran for over {TEST_LIMIT:?}")),
        };
        if outcome.is_err() {
            eprintln!("{}", harness.dump().await);
            if std::env::var_os("E2E_KEEP").is_some() {
                eprintln!("Keeping the namespace {}", harness.name);
                return outcome.and(harness.keep().await);
            }
        }
        outcome.and(harness.finish().await)
    };
    let runtime = tokio::runtime::Runtime::new().map_err(anyhow::Error::from);
    if let Err(error) = runtime.and_then(|runtime| runtime.block_on(run)) {
        panic!("{error:#}");
    }
}

/// A [`Namespace`] with what only the testbed can give: Pod addresses, volumes, MinIO and nodes.
pub struct Harness {
    namespace: Namespace,
    /// The operator's image.
    pub image: String,
    lease: Arc<Lease>,
    _owner: File,
}

impl std::ops::Deref for Harness {
    type Target = Namespace;

    fn deref(&self) -> &Namespace {
        &self.namespace
    }
}

impl Harness {
    /// Makes a namespace, with no manager yet. The process must run inside the testbed.
    pub async fn start(purpose: &str, image: &str, access: Access) -> Result<Self> {
        ensure!(
            testbed::is_inside(),
            "run this with `cargo xtask testbed exec`"
        );
        let lease = tokio::task::spawn_blocking(move || Lease::acquire(access)).await??;
        Self::under(lease.into(), purpose, image).await
    }

    /// A second namespace. It shares the lease, since waiting for another could deadlock.
    pub async fn beside(&self, purpose: &str) -> Result<Self> {
        Self::under(self.lease.clone(), purpose, &self.image).await
    }

    async fn under(lease: Arc<Lease>, purpose: &str, image: &str) -> Result<Self> {
        let stem = purpose.chars().take(24).map(|c| match c {
            'a'..='z' | '0'..='9' => c,
            _ => '-',
        });
        let stem = String::from_iter(stem);
        let name = format!(
            "{}-{:05x}",
            stem.trim_matches('-'),
            fastrand::u32(..1 << 20)
        );
        let harness = Self {
            _owner: tools::lock(&format!("namespace-{name}"))?,
            namespace: Namespace::open(&testbed::kubeconfig(), &name).await?,
            image: image.into(),
            lease,
        };
        harness.remove_abandoned().await?;
        harness.create(json!({THROWAWAY: "true"})).await?;
        let s3 = testbed::s3();
        let keys = [
            ("AWS_ACCESS_KEY_ID", s3.access_key),
            ("AWS_SECRET_ACCESS_KEY", s3.secret_key),
        ];
        harness.create_secret(S3_SECRET, &keys).await?;
        Ok(harness)
    }

    /// Installs or upgrades the manager from the chart, with `values` merged over the test's
    /// defaults, and waits until it is rolled out.
    pub async fn install_manager(&self, values: Value) -> Result<()> {
        let mut all = json!({
            "image": deploy::image_values(&self.image)?,
            "crds": {"enabled": false},
            // So that tests can read the metrics through the API server's proxy, which drops tokens.
            "kubeRbacProxy": {"enabled": false},
            "manager": {"watchNamespaces": [self.name]},
        });
        namespace::merge(&mut all, values);
        ensure!(
            all["manager"]["watchNamespaces"] != json!([]) || self.is_alone(),
            "a cluster-wide manager needs exclusive access"
        );
        self.apply(&deploy::render_chart(&self.name, &all)?).await?;
        self.wait_rolled_out(MANAGER).await
    }

    /// Scales the manager to nothing and waits until it is gone.
    pub async fn stop_manager(&self) -> Result<()> {
        let none = json!({"spec": {"replicas": 0}});
        self.patch("Deployment", MANAGER, none).await?;
        let gone = || async { Ok(self.list("Pod", MANAGER_PODS).await?.is_empty()) };
        wait_until("the manager to stop", TIMEOUT, gone).await
    }

    pub async fn start_manager(&self) -> Result<()> {
        let one = json!({"spec": {"replicas": 1}});
        self.patch("Deployment", MANAGER, one).await?;
        self.wait_rolled_out(MANAGER).await
    }

    /// Sends SIGKILL to a running container, which its kubelet then treats as a crash.
    pub async fn kill_container(&self, pod: &str, container: &str) -> Result<()> {
        self.signal_container(pod, container, "KILL").await
    }

    /// `STOP` freezes a container, and `CONT` resumes it.
    pub async fn signal_container(&self, pod: &str, container: &str, signal: &str) -> Result<()> {
        let pod = self.get("Pod", pod).await?;
        let statuses = ["containerStatuses", "initContainerStatuses"].into_iter();
        let id = statuses
            .flat_map(|list| pod["status"][list].as_array().into_iter().flatten())
            .find(|status| status["name"] == container)
            .and_then(|status| status["containerID"].as_str()?.rsplit('/').next())
            .with_context(|| format!("the container {container} has not started"))?;
        node_of(&pod)?.signal_container(id, signal)
    }

    /// Applies an EtcdCluster of three members and the newest etcd, with `spec` merged over that.
    ///
    /// It has the operator's own TLS, client certificates and authentication, unless `spec` has the
    /// key `tls`: with `"tls": null` it is plain.
    pub async fn create_cluster(&self, name: &str, spec: Value) -> Result<()> {
        let mut all = json!({"replicas": 3, "version": tools::etcd(Release::Newest)?.version});
        if spec.get("tls").is_none() {
            namespace::merge(&mut all, self.secure_spec().await?);
        }
        namespace::merge(&mut all, spec);
        self.apply_spec("EtcdCluster", name, all).await
    }

    /// A location in MinIO, for `destination` or `source`. Its key is `NAMESPACE/key`.
    pub fn s3_location(&self, key: &str) -> Value {
        let s3 = testbed::s3();
        json!({"s3": {
            "endpoint": s3.endpoint,
            "bucket": s3.bucket,
            "key": format!("{}/{key}", self.name),
            "region": s3.region,
            "forcePathStyle": true,
            "credentialsSecretRef": {"name": S3_SECRET},
        }})
    }

    /// The node of a Pod, to fault it.
    pub async fn node_of(&self, pod: &str) -> Result<Node> {
        ensure!(
            self.is_alone(),
            "node faults need `harness::exclusive_test`"
        );
        node_of(&self.get("Pod", pod).await?)
    }

    fn is_alone(&self) -> bool {
        self.lease.access() == Access::Exclusive
    }

    /// Leaves the namespace for inspection.
    pub async fn keep(self) -> Result<()> {
        let unmark = json!({"metadata": {"labels": {THROWAWAY: null}}});
        self.patch("Namespace", &self.name, unmark).await
    }

    /// Removes all that the test made. Without this call, the next harness does it.
    pub async fn finish(self) -> Result<()> {
        remove(&self.namespace).await
    }

    /// Removes the namespaces of tests that were killed, and hurries those that are slow to go.
    async fn remove_abandoned(&self) -> Result<()> {
        for namespace in self.list("Namespace", THROWAWAY).await? {
            let name = name_of(&namespace);
            let owner = tools::lock_file(&format!("namespace-{name}"))?;
            if owner.try_lock().is_ok() {
                // Not this test's concern if it fails: the namespace may have just gone.
                let _ = remove(&self.sibling(name)).await;
            }
        }
        Ok(())
    }
}

fn node_of(pod: &Value) -> Result<Node> {
    let node = pod["spec"]["nodeName"].as_str();
    node.context("the Pod is on no node")?.parse()
}

/// Starts the deletion of a namespace, with its cluster-wide RBAC and its objects in MinIO.
async fn remove(namespace: &Namespace) -> Result<()> {
    namespace.delete("Namespace", &namespace.name).await?;
    let (now, all) = (
        DeleteParams::default().grace_period(1),
        ListParams::default(),
    );
    namespace.api("Pod")?.delete_collection(&now, &all).await?;

    // The manager is going too, so nobody else would remove the finalizers.
    for kind in namespace::our_kinds()? {
        let api = namespace.api(&kind)?;
        api.delete_collection(&Default::default(), &all).await?;
        namespace.remove_finalizers(&kind).await?;
    }
    namespace.remove_finalizers("Pod").await?;
    namespace.remove_finalizers("PersistentVolumeClaim").await?;

    let bindings = namespace.api("ClusterRoleBinding")?;
    for binding in bindings.list(&all.labels(MANAGER_PODS)).await? {
        if binding.data["subjects"][0]["namespace"] == namespace.name {
            let name = binding.name_any();
            namespace.delete("ClusterRole", &name).await?;
            namespace.delete("ClusterRoleBinding", &name).await?;
        }
    }

    let (store, prefix) = (testbed::s3().client()?, namespace.name.as_str().into());
    let keys = store.list(Some(&prefix));
    let keys = futures::TryStreamExt::map_ok(keys, |object| object.location);
    futures::StreamExt::count(store.delete_stream(Box::pin(keys))).await;
    Ok(())
}

//! A real API server with the chart's roles, whose clusters have stand-ins for members.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Secret;
use kube::api::ListParams;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::copies::{self, Original};
use super::manager::Manager;
use super::node;
use testkit::deploy::{self, INSTALL_NAMESPACE};
use testkit::harness::{ControlPlane, MANAGER, Namespace};
use testkit::process::Server;
use testkit::{TIMEOUT, wait_for, wait_until};

pub const CLUSTER: &str = "etcd";
const VERSION: &str = "3.5.30";

/// A namespace with one cluster of three members.
#[derive(Clone, Copy)]
pub struct Tenant(pub usize);

impl Tenant {
    pub fn namespace(self) -> String {
        format!("tenant-{:04}", self.0)
    }

    /// The first three parts of its members' addresses.
    pub fn network(self) -> String {
        format!("127.{}.{}", 1 + self.0 / 256, self.0 % 256)
    }

    pub fn address(self, ordinal: usize) -> String {
        format!("{}.{}", self.network(), ordinal + 1)
    }

    /// As the stand-in derives it from the network.
    pub fn cluster_id(self) -> usize {
        0x7f_01_00 + self.0
    }

    /// The value of its cluster's label `half`.
    pub fn half(self) -> &'static str {
        ["even-half", "odd-half"][self.0 % 2]
    }

    pub async fn freeze(self, ordinal: usize, frozen: bool) -> Result<()> {
        let path = if frozen { "/freeze" } else { "/thaw" };
        let address = format!("{}:2381", self.address(ordinal));
        testkit::http::get(&address, path).await.map(drop)
    }
}

pub fn member(ordinal: usize) -> String {
    format!("{CLUSTER}-{ordinal}")
}

pub fn account() -> String {
    format!("system:serviceaccount:{INSTALL_NAMESPACE}:{MANAGER}")
}

/// A Secret's values.
pub type Texts = BTreeMap<String, String>;

pub struct World {
    pub plane: ControlPlane,
    executable: PathBuf,
    tenants: usize,
    /// The first tenant's certificates.
    active_tls: Texts,
    _members: Server,
    folder: TempDir,
}

impl World {
    pub async fn start(executable: &Path, stand_in: &Path) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let path = |name| folder.path().join(name);
        let writes = ["create", "update", "patch", "delete", "deletecollection"];
        let policy = json!({
            "apiVersion": "audit.k8s.io/v1",
            "kind": "Policy",
            "omitStages": ["RequestReceived"],
            "rules": [
                {"level": "None", "resources": [{"group": "coordination.k8s.io"}]},
                {"level": "Metadata", "users": [account()], "verbs": writes},
            ],
        });
        fs::write(path("audit.json"), policy.to_string())?;
        let flags = format!(
            "--enable-priority-and-fairness=true --storage-media-type=application/json
             --service-cluster-ip-range=10.80.0.0/16 --audit-policy-file={} --audit-log-path={}",
            path("audit.json").display(),
            path("audit.log").display(),
        );
        let mut members = Command::new(stand_in);
        members.current_dir(&folder);
        let mut world = Self {
            plane: ControlPlane::on_loopback(&flags).await?,
            executable: executable.into(),
            tenants: 1,
            active_tls: Texts::new(),
            _members: Server::spawn(members, &path("members.log"))?,
            folder,
        };
        world.install().await?;
        let manager = world.manager(&[])?;
        let formed = world.form_first().await;
        formed.with_context(|| manager.termination_message())?;
        manager.stop().await?;
        ensure!(world.writes()? > 0, "the audit log misses the manager");
        Ok(world)
    }

    pub fn manager(&self, flags: &[&str]) -> Result<Manager> {
        Manager::start(&self.executable, self.folder.path(), flags)
    }

    pub fn place(&self, tenant: Tenant) -> Namespace {
        self.plane.admin.sibling(&tenant.namespace())
    }

    /// How often the managers have tried to write anything but a Lease, by the audit log.
    pub fn writes(&self) -> Result<usize> {
        let log = fs::read_to_string(self.folder.path().join("audit.log"))?;
        Ok(log.lines().count())
    }

    /// Adds copies of the first tenant, until there are so many.
    pub async fn grow(&mut self, tenants: usize) -> Result<()> {
        let authorities = self.secret(&format!("{CLUSTER}-ca")).await?;
        let mut store = self.plane.store().await?;
        let original = Original::read(&mut store, &self.active_tls, &authorities).await?;
        for tenant in (self.tenants..tenants).map(Tenant) {
            let certificate = original.copy_to(&mut store, tenant).await?;
            self.describe(tenant, &certificate)?;
        }
        self.tenants = tenants;
        let last = self.place(Tenant(tenants - 1));
        for kind in [
            "Pod",
            "PersistentVolumeClaim",
            "Secret",
            "EtcdMember",
            "EtcdCluster",
        ] {
            wait_cached(&last, kind, "").await?;
        }
        Ok(())
    }

    /// Adds so many Pods and as many Secrets, in a namespace with no cluster.
    pub async fn add_unrelated(&self, count: usize) -> Result<()> {
        let place = self.plane.admin.sibling("unrelated");
        create_namespace(&place).await?;
        let name = copies::numbered(0);
        let spec = json!({"containers": [{"name": "app", "image": "example.com/app"}]});
        place.apply_spec("Pod", &name, spec).await?;
        (place.create_secret(&name, &[("value", &"x".repeat(2048))])).await?;
        let mut store = self.plane.store().await?;
        for (kind, plural) in [("Pod", "pods"), ("Secret", "secrets")] {
            let key = format!("/registry/{plural}/{}/{name}", place.name);
            copies::multiply(&mut store, &key, count).await?;
            let last = format!("metadata.name={}", copies::numbered(count - 1));
            wait_cached(&place, kind, &last).await?;
        }
        Ok(())
    }

    async fn install(&self) -> Result<()> {
        let home = self.plane.admin.sibling(INSTALL_NAMESPACE);
        create_namespace(&home).await?;
        home.apply(&deploy::crds()?).await?;
        let values = json!({"crds": {"enabled": false}});
        home.apply(&deploy::render_chart(&home.name, &values)?)
            .await?;
        node::register(&home).await?;
        let token = home.kubectl(&["create", "token", MANAGER]).await?;
        let kubeconfig = self.plane.kubeconfig(&token).to_string();
        Ok(fs::write(
            self.folder.path().join("kubeconfig"),
            kubeconfig,
        )?)
    }

    /// The manager itself makes every object of the first cluster but its volumes.
    async fn form_first(&mut self) -> Result<()> {
        let (first, place) = (Tenant(0), self.place(Tenant(0)));
        create_namespace(&place).await?;
        for ordinal in 0..3 {
            node::provide_volume(&place, ordinal).await?;
        }
        let mut spec = place.secure_spec().await?;
        (spec["version"], spec["replicas"]) = (VERSION.into(), 3.into());
        let cluster = json!({
            "apiVersion": testkit::harness::API_VERSION,
            "kind": "EtcdCluster",
            "metadata": {"name": CLUSTER, "labels": {"half": first.half()}},
            "spec": spec,
        });
        wait_for("the CRDs", TIMEOUT, || place.apply_json(cluster.clone())).await?;
        place.wait("Pod", &member(0), |_| true).await?;
        self.active_tls = self.secret(&format!("{CLUSTER}-active-tls")).await?;
        self.describe(first, &self.active_tls["client.crt"])?;
        for ordinal in 0..3 {
            node::run(&place, first, ordinal).await?;
        }
        place.wait_ready("EtcdCluster", CLUSTER).await.map(drop)
    }

    /// Tells the stand-in of a cluster.
    fn describe(&self, tenant: Tenant, certificate: &str) -> Result<()> {
        let host = |ordinal| format!("{}.{CLUSTER}.{}.svc", member(ordinal), tenant.namespace());
        let description = json!({
            "ca": self.active_tls["client-ca.crt"],
            "cert": certificate,
            "key": self.active_tls["client.key"],
            "hosts": Value::from_iter((0..3).map(host)),
            "version": VERSION,
        });
        let file = self
            .folder
            .path()
            .join(format!("{}.json", tenant.network()));
        Ok(fs::write(file, description.to_string())?)
    }

    async fn secret(&self, name: &str) -> Result<Texts> {
        let secret: Secret =
            serde_json::from_value(self.place(Tenant(0)).get("Secret", name).await?)?;
        let values = secret.data.into_iter().flatten();
        (values.map(|(key, value)| Ok((key, String::from_utf8(value.0)?)))).collect()
    }
}

/// No controller runs that would add the default service account.
async fn create_namespace(place: &Namespace) -> Result<()> {
    for (kind, name) in [("Namespace", &*place.name), ("ServiceAccount", "default")] {
        let object = json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}});
        place.apply_json(object).await?;
    }
    Ok(())
}

/// Waits until the API server has read an object that was put into its etcd.
async fn wait_cached(place: &Namespace, kind: &str, fields: &str) -> Result<()> {
    let (api, cached) = (
        place.api(kind)?,
        ListParams::default().fields(fields).match_any(),
    );
    let listed = || async { Ok(!api.list_metadata(&cached).await?.items.is_empty()) };
    wait_until(&format!("the last {kind}"), TIMEOUT, listed).await
}

//! A hub on a Kubernetes of its own, and sites on the testbed's. All run under the chart's rules.

use std::{fs, path::PathBuf, process::Command};

use anyhow::{Context, Result, ensure};
use k8s_openapi::{ByteString, api::certificates::v1::CertificateSigningRequest as Request};
use kube::{Api, api::ListParams};
use serde_json::{Value, json};
use tempfile::TempDir;
use testkit::{
    TIMEOUT, deploy,
    harness::{ControlPlane, Harness, MANAGER, Namespace},
    process::output_async,
    testbed, wait_for, wait_until,
};

use crate::manager::Manager;

pub const SITE: &str = "EtcdSite";
pub const LABEL: &str = "etcd-operator.cozystack.io/site";

pub struct Fleet<'a> {
    pub t: &'a Harness,
    pub plane: ControlPlane,
    /// The hub's namespace `etcd-fleet`, as an administrator.
    pub hub: Namespace,
    pub manager: Option<Manager>,
    folder: TempDir,
}

impl<'a> Fleet<'a> {
    /// The hub has both drivers, but signs no certificate until it is given controllers.
    pub async fn start(t: &'a Harness) -> Result<Self> {
        let plane = ControlPlane::start().await?;
        let mut fleet = Self {
            t,
            hub: plane.admin.sibling("etcd-fleet"),
            plane,
            manager: None,
            folder: tempfile::tempdir()?,
        };
        fleet.install_hub(&["certificate", "token"]).await?;
        Ok(fleet)
    }

    pub async fn install_hub(&mut self, drivers: &[&str]) -> Result<()> {
        self.manager = None;
        let guest =
            json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "User", "name": "guest"});
        let hub = json!({"enabled": true, "drivers": drivers, "leaseDuration": "10s", "bootstrapSubjects": [guest]});
        let values = json!({"namespace": {"create": true}, "fleet": {"hub": hub}});
        let home = self.hub.sibling(&self.t.name);
        let config = self.plane.kubeconfig("");
        self.manager = Some(self.run(&home, MANAGER, config, values, &[]).await?);
        Ok(())
    }

    /// Installs the chart, and runs the manager here with its Deployment's flags and account.
    async fn run(
        &self,
        home: &Namespace,
        name: &str,
        mut config: Value,
        mut values: Value,
        flags: &[&str],
    ) -> Result<Manager> {
        values["fullnameOverride"] = name.into();
        values["replicaCount"] = 0.into();
        values["kubeRbacProxy"] = json!({"enabled": false});
        values["manager"] = json!({"watchNamespaces": [home.name]});
        values["rbac"] = json!({"readClusterResources": false});
        home.apply(&deploy::render_chart(&home.name, &values)?)
            .await?;
        let token = home.kubectl(&["create", "token", name]).await?;
        config["users"][0]["user"] = json!({"token": token.trim()});
        let deployment = home.get("Deployment", name).await?;
        let args = deployment["spec"]["template"]["spec"]["containers"][0]["args"].as_array();
        let mut args = Vec::from_iter(args.into_iter().flatten().filter_map(Value::as_str));
        args.push("--leader-elect=false");
        args.extend(flags);
        Manager::start(self.t, &self.write(name, &config)?, &args)
    }

    /// Its bootstrap kubeconfig is the file `NAME.bootstrap`.
    pub async fn site(&self, name: &str, driver: &str, flags: &[&str]) -> Result<Manager> {
        let bootstrap = self.write(&format!("{name}.bootstrap"), &self.bootstrap())?;
        let flag = format!("--hub-bootstrap-kubeconfig={}", bootstrap.display());
        let values = json!({"crds": {"enabled": false}, "fleet": {"site": {"name": name, "driver": driver}}});
        let config = serde_yaml::from_slice(&fs::read(testbed::kubeconfig())?)?;
        self.run(self.t, name, config, values, &[flags, &[&flag]].concat())
            .await
    }

    pub fn bootstrap(&self) -> Value {
        self.plane.kubeconfig(&self.plane.guest_token)
    }

    /// Replaces the file at once, as the kubelet does.
    pub fn write(&self, name: &str, config: &Value) -> Result<PathBuf> {
        let (draft, path) = (
            self.folder.path().join("draft"),
            self.folder.path().join(name),
        );
        fs::write(&draft, config.to_string())?;
        fs::rename(draft, &path)?;
        Ok(path)
    }

    /// The hub's namespace `etcd-fleet`, as the user of a kubeconfig.
    pub async fn login(&self, config: &Value) -> Result<Namespace> {
        let path = self.write(&format!("{:x}", fastrand::u64(..)), config)?;
        Namespace::open(&path, &self.hub.name).await
    }

    pub async fn accept(&self, site: &str, accepted: bool) -> Result<()> {
        self.hub.wait(SITE, site, |_| true).await?;
        let spec = json!({"spec": {"accepted": accepted}});
        self.hub.patch(SITE, site, spec).await
    }

    pub async fn shows(&self, site: &str, state: &str) -> Result<Value> {
        let shown = self.hub.wait(SITE, site, |s| s["status"]["state"] == state);
        shown.await.with_context(|| format!("wanted {state}"))
    }

    /// Waits until the site next renews its Lease, and is Connected.
    pub async fn reports(&self, site: &str) -> Result<()> {
        let before = self.hub.wait("Lease", site, |_| true).await?["spec"]["renewTime"].take();
        let renewed = |lease: &Value| lease["spec"]["renewTime"] != before;
        self.hub.wait("Lease", site, renewed).await?;
        self.shows(site, "Connected").await.map(drop)
    }

    /// Waits until the kubeconfig in a site's Secret satisfies `holds`.
    pub async fn stored(&self, site: &str, holds: impl Fn(&Value) -> bool) -> Result<Value> {
        wait_for(&format!("{site}'s kubeconfig"), TIMEOUT, || async {
            let mut secret = self.t.get("Secret", &format!("etcd-site-{site}")).await?;
            let yaml: ByteString = serde_json::from_value(secret["data"]["kubeconfig"].take())?;
            let config: Value = serde_yaml::from_slice(&yaml.0)?;
            ensure!(holds(&config), "it has {}", config["clusters"]);
            Ok(config)
        })
        .await
    }

    /// Waits for a credential other than that of `old`.
    pub async fn replaced(&self, site: &str, old: &Value) -> Result<Value> {
        self.stored(site, |new| new["users"] != old["users"]).await
    }

    /// How many of a site's requests `user` made.
    pub async fn requests_by(&self, site: &str, user: &Value) -> Result<usize> {
        let made_by = |request: &&Request| json!(request.spec.username) == *user;
        Ok(self.requests(site).await?.iter().filter(made_by).count())
    }

    pub async fn requests(&self, site: &str) -> Result<Vec<Request>> {
        let labelled = ListParams::default().labels(&format!("{LABEL}={site}"));
        Ok(Api::all(self.hub.client.clone())
            .list(&labelled)
            .await?
            .items)
    }

    /// Waits until the hub has no object of these kinds for the site.
    pub async fn lacks(&self, site: &str, kinds: &[&str]) -> Result<()> {
        for kind in kinds {
            let none = || async {
                Ok(self
                    .hub
                    .list(kind, &format!("{LABEL}={site}"))
                    .await?
                    .is_empty())
            };
            wait_until(&format!("{site}'s {kind} to go"), TIMEOUT, none).await?;
        }
        Ok(())
    }

    /// `kubectl etcd fleet`, with single spaces.
    pub async fn plugin(&self, args: &[&str]) -> Result<Vec<String>> {
        let mut command = Command::new(env!("CARGO_BIN_EXE_etcd-operator"));
        command.env_clear().env("KUBECONFIG", &self.hub.kubeconfig);
        command.args(["ctl", "fleet"]).args(args);
        let text = output_async(command).await?;
        let squeeze = |line: &str| Vec::from_iter(line.split_whitespace()).join(" ");
        Ok(text.lines().map(squeeze).collect())
    }

    pub async fn exports(&self, series: &str) -> Result<()> {
        let manager = self.manager.as_ref().context("the hub is stopped")?;
        let found = || async { Ok(manager.get("metrics", "/metrics").await?.contains(series)) };
        wait_until(series, TIMEOUT, found).await
    }
}

/// 200, or the status with which a write to a site's status is refused. It changes nothing.
pub async fn status_write(login: &Namespace, site: &str) -> Result<u16> {
    let (api, nothing) = (login.api(SITE)?, kube::api::Patch::Merge(json!({})));
    code(
        api.patch_status(site, &Default::default(), &nothing)
            .await
            .map_err(Into::into),
    )
}

pub fn code<T>(outcome: Result<T>) -> Result<u16> {
    match outcome {
        Ok(_) => Ok(200),
        Err(error) => match error.downcast_ref() {
            Some(kube::Error::Api(status)) => Ok(status.code),
            _ => Err(error),
        },
    }
}

pub async fn wait_for_code(login: &Namespace, site: &str, wanted: u16) -> Result<()> {
    let answered = || async { Ok(status_write(login, site).await? == wanted) };
    wait_until(&format!("{wanted} for {site}'s status"), TIMEOUT, answered).await
}

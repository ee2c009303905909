//! Restores each backup into a local etcd, which must hold every write up to its revision.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use age::secrecy::ExposeSecret;
use anyhow::{Context, Result, ensure};
use etcd_client::ConnectOptions;
use object_store::{ObjectStoreExt, path::Path};
use serde_json::Value;

use super::Campaign;
use super::cluster::{TestCluster, missing};
use super::history::Reply;
use super::owner::CLUSTER;
use testkit::harness::{ROOT_PASSWORD, name_of};
use testkit::local::Etcd;
use testkit::process::output_async;
use testkit::tools::{self, Release};
use testkit::{TIMEOUT, testbed, wait_for};

pub const MIRROR: &str = "offsite";

pub fn mirror_folder(cluster: &str) -> String {
    format!("{cluster}-{MIRROR}")
}

pub struct Key {
    pub identity: String,
    pub recipient: String,
}

impl Key {
    pub fn generate() -> Self {
        let identity = age::pq::Identity::generate();
        Self {
            recipient: identity.to_public().to_string(),
            identity: identity.to_string().expose_secret().into(),
        }
    }
}

impl Campaign<'_> {
    /// Restores the snapshots that are new since the last call, and each folder's newest state.
    pub(super) async fn check_backups(&self, subject: &TestCluster) -> Result<()> {
        // Listed first: whatever is complete now has its manifest by the next listing.
        let mut complete = self.t.list("EtcdSnapshot", "").await?;
        complete.retain(|snapshot| {
            (subject.sites.iter()).any(|site| snapshot["spec"]["clusterRef"]["name"] == **site)
                && snapshot["status"]["phase"] == "Complete"
        });
        for site in &subject.sites {
            for folder in [site.clone(), mirror_folder(site)] {
                self.check_folder(subject, &folder).await?;
            }
        }
        for snapshot in &complete {
            let uri = snapshot["status"]["artifact"]["uri"].as_str();
            ensure!(
                (self.totals.borrow().restored).contains(uri.unwrap_or_default()),
                "the EtcdSnapshot {} is complete, and {uri:?} is no backup",
                name_of(snapshot)
            );
        }
        Ok(())
    }

    async fn check_folder(&self, subject: &TestCluster, folder: &str) -> Result<()> {
        let (store, key) = (testbed::s3().client()?, format!("{}/{folder}", self.t.name));
        let listing = store.list_with_delimiter(Some(&(&*key).into())).await?;
        let manifests = listing.objects.into_iter().map(|object| object.location);
        let manifests = manifests.filter(|path| path.as_ref().ends_with(".manifest.json"));
        let manifests = BTreeSet::from_iter(manifests);
        for path in &manifests {
            let outcome = self.audit_snapshot(subject, &key, path).await;
            // Retention may have taken it meanwhile.
            if !matches!(
                store.head(path).await,
                Err(object_store::Error::NotFound { .. })
            ) {
                outcome.with_context(|| format!("the backup {path}"))?;
            }
        }
        if !manifests.is_empty() {
            self.audit_folder(subject, folder).await?;
        }
        Ok(())
    }

    async fn audit_snapshot(
        &self,
        subject: &TestCluster,
        folder: &str,
        manifest: &Path,
    ) -> Result<()> {
        let manifest = testbed::s3().client()?.get(manifest).await?.bytes().await?;
        let manifest: Value = serde_json::from_slice(&manifest)?;
        let object = manifest["object"].as_str().context("it names no object")?;
        let key = format!("{folder}/{object}");
        let uri = format!("s3://{}/{key}", testbed::s3().bucket);
        if !self.totals.borrow().restored.contains(&uri) {
            let revision = self.restore_and_compare(subject, &key).await?;
            let promised = manifest["revision"]["atLeast"].as_i64();
            ensure!(Some(revision) >= promised, "it ends at {revision}");
            self.totals.borrow_mut().restored.insert(uri);
        }
        Ok(())
    }

    async fn audit_folder(&self, subject: &TestCluster, folder: &str) -> Result<i64> {
        self.totals.borrow_mut().mirror_replays += usize::from(folder.ends_with(MIRROR));
        let folder = format!("{}/{folder}/", self.t.name);
        let revision = self.restore_and_compare(subject, &folder).await;
        self.totals.borrow_mut().replays += 1;
        revision.with_context(|| format!("the newest state of {folder}"))
    }

    /// The backups recover by themselves, and come to hold every write.
    pub(super) async fn check_last_backup(&self, subject: &TestCluster) -> Result<()> {
        let last = subject.record().must_hold().pop().context("no write")?;
        let primary = subject.primary();
        let mirrors = self.t.get(CLUSTER, primary).await?["spec"]["backup"]["mirrors"].take();
        let mirror = (format!("MirrorHealthy.{MIRROR}"), mirror_folder(primary));
        let folders = [("BackupHealthy".into(), primary.into())].into_iter();
        for (healthy, folder) in folders.chain(mirrors.is_array().then_some(mirror)) {
            wait_for("healthy backups", 2 * TIMEOUT, || {
                self.t.wait_condition(CLUSTER, primary, (&healthy, "True"))
            })
            .await?;
            wait_for("the log to hold every write", 2 * TIMEOUT, || async {
                let revision = self.audit_folder(subject, &folder).await?;
                ensure!(revision >= last.revision, "{folder} ends at {revision}");
                Ok(())
            })
            .await?;
        }
        Ok(())
    }

    /// Gives the revision that the backup restores to.
    async fn restore_and_compare(&self, subject: &TestCluster, key: &str) -> Result<i64> {
        let (etcd, scratch) = (
            Etcd::new(&tools::etcd(Release::Newest)?)?,
            tempfile::tempdir()?,
        );
        let (identity, report) = (scratch.path().join("key"), scratch.path().join("report"));
        fs::write(&identity, &self.key.identity)?;
        let mut agent = Command::new(&self.executable);
        agent.arg("restore-agent").env_clear();
        agent.envs(testbed::s3().agent_env()).env("S3_KEY", key);
        agent.arg("--age-identity").arg(identity);
        agent.arg("--report").arg(&report);
        agent.arg("--data-dir").arg(&etcd.data_dir).args([
            format!("--name={}", etcd.name),
            format!("--initial-cluster={}", etcd.initial_cluster()),
            format!("--initial-advertise-peer-urls={}", etcd.peer_url()),
        ]);
        output_async(agent).await?;
        let report: Value = serde_json::from_slice(&fs::read(report)?)?;
        let revision = report["restore"]["restoredRevision"].as_i64();
        let revision = revision.with_context(|| format!("no revision in {report}"))?;

        let quick = etcd.with_arg("--heartbeat-interval=20");
        let etcd = quick.with_arg("--election-timeout=200").started().await?;
        let root = ConnectOptions::new().with_user("root", ROOT_PASSWORD);
        let mut must_hold = subject.record().must_hold();
        must_hold.retain(|write: &Reply| write.revision <= revision);
        let lacks = missing(&etcd.client_with(root).await?, &must_hold).await?;
        ensure!(
            lacks.is_empty(),
            "it is at {revision}, and lacks {} acknowledged writes, such as {:?}",
            lacks.len(),
            lacks.first()
        );
        Ok(revision)
    }
}

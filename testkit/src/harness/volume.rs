//! The volumes behind claims: where they fit, who holds them, and their files.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, ResourceExt};
use serde_json::json;

use super::Harness;
use crate::testbed::{Node, volumes};

impl Harness {
    /// Reserves a ReadWriteOnce volume for a claim of the default class that is yet to be made.
    /// With several nodes it is like a cloud disk.
    pub async fn provide_volume(&self, claim: &str, nodes: &[Node]) -> Result<()> {
        let name = format!("{}-{claim}", self.name);
        let spec = json!({
            "claimRef": {"namespace": self.name, "name": claim},
            "storageClassName": "local",
            "accessModes": ["ReadWriteOnce"],
            "capacity": {"storage": "100Gi"},
        });
        fs::create_dir_all(volumes::folder(&name))?;
        self.apply_json(volumes::volume(&name, spec, nodes)).await
    }

    /// Ends when Pods on two nodes have one ReadWriteOnce claim. A folder allows that; a disk does not.
    pub(super) async fn claim_on_two_nodes(&self) -> anyhow::Error {
        let pods = Api::<Pod>::namespaced(self.client.clone(), &self.name);
        let mut changes = std::pin::pin!(watcher(pods, Default::default()).default_backoff());
        let mut holders = BTreeMap::<String, (String, Vec<String>)>::new();
        while let Some(change) = changes.next().await {
            let pod = match change {
                Ok(watcher::Event::Apply(pod) | watcher::Event::InitApply(pod)) => pod,
                Ok(watcher::Event::Delete(pod)) => {
                    holders.remove(&pod.name_any());
                    continue;
                }
                Ok(watcher::Event::Init) => {
                    holders.clear();
                    continue;
                }
                _ => continue,
            };
            let name = pod.name_any();
            holders.remove(&name);
            let Some((node, claims)) = held_by(pod) else {
                continue;
            };
            for (other, (there, held)) in holders.iter().filter(|(_, held)| held.0 != node) {
                for claim in claims.iter().filter(|claim| held.contains(claim)) {
                    let object = self.get("PersistentVolumeClaim", claim).await;
                    if object.is_ok_and(|it| it["spec"]["accessModes"] == json!(["ReadWriteOnce"]))
                    {
                        return anyhow!(
                            "{name} on {node} and {other} on {there} both hold {claim}"
                        );
                    }
                }
            }
            holders.insert(name, (node, claims));
        }
        anyhow!("the watch of Pods has ended")
    }

    /// The folder that holds a bound claim's files.
    pub async fn claim_folder(&self, claim: &str) -> Result<PathBuf> {
        let object = self.get("PersistentVolumeClaim", claim).await?;
        let volume = object["spec"]["volumeName"].as_str();
        Ok(volumes::folder(
            volume.with_context(|| format!("{claim} is not bound"))?,
        ))
    }

    /// Empties a member's volume and crashes its etcd, which comes back to a blank disk.
    pub async fn wipe_member(&self, member: &str) -> Result<()> {
        self.damage_member(member, Damage::Wipe).await
    }

    /// Crashes a member's etcd, which comes back to a database whose meta pages are garbage.
    pub async fn corrupt_member(&self, member: &str) -> Result<()> {
        self.damage_member(member, Damage::Database).await
    }

    async fn damage_member(&self, member: &str, damage: Damage) -> Result<()> {
        damage.inflict(&self.claim_folder(&format!("data-{member}")).await?)?;
        self.kill_container(member, "etcd").await
    }
}

/// The node and the claims of a Pod that is placed and is not on its way out.
fn held_by(pod: Pod) -> Option<(String, Vec<String>)> {
    let ended = matches!(pod.status?.phase.as_deref(), Some("Succeeded" | "Failed"));
    let stays = !ended && pod.metadata.deletion_timestamp.is_none();
    let spec = pod.spec.filter(|_| stays)?;
    let volumes = spec.volumes?.into_iter();
    let claims = volumes.filter_map(|volume| Some(volume.persistent_volume_claim?.claim_name));
    Some((spec.node_name?, claims.collect()))
}

/// What a member finds on its volume at its next start.
#[derive(Clone, Copy)]
pub enum Damage {
    Wipe,
    /// Garbage in the database's meta pages.
    Database,
    /// Garbage among the first records of the newest write-ahead log.
    Log,
}

impl Damage {
    pub fn inflict(self, folder: &Path) -> Result<()> {
        let database = || find_database(folder).context("the volume holds no database");
        match self {
            Self::Wipe => {
                // Moved first, since a running etcd may add files.
                let bin = tempfile::tempdir_in(folder.parent().context("no parent")?)?;
                for entry in fs::read_dir(folder)? {
                    let entry = entry?;
                    fs::rename(entry.path(), bin.path().join(entry.file_name()))?;
                }
            }
            Self::Database => {
                // A copy takes its place, since a running etcd would write valid meta pages again.
                let database = database()?;
                let damaged = database.with_file_name("damaged");
                fs::copy(&database, &damaged)?;
                let file = fs::File::options().write(true).open(&damaged)?;
                file.write_all_at(&[0xa5; 2 * 4096], 0)?;
                std::os::unix::fs::chown(&damaged, Some(65532), Some(65532))?;
                fs::rename(damaged, database)?;
            }
            Self::Log => {
                let logs = fs::read_dir(database()?.with_file_name("../wal"))?.flatten();
                let logs = logs.map(|entry| entry.path());
                let newest = logs
                    .filter(|log| log.extension() == Some("wal".as_ref()))
                    .max();
                let file = fs::File::options()
                    .write(true)
                    .open(newest.context("no log")?)?;
                file.write_all_at(&[0xa5; 64], fastrand::u64(100..400))?;
            }
        }
        Ok(())
    }
}

fn find_database(folder: &Path) -> Option<PathBuf> {
    let database = folder.join("member/snap/db");
    if database.exists() {
        return Some(database);
    }
    (fs::read_dir(folder).ok()?.flatten()).find_map(|entry| find_database(&entry.path()))
}

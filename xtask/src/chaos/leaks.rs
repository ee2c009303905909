//! Deleting the clusters leaves the namespace, the disks and the manager's metrics as they were.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use kube::api::ListParams;

use super::Campaign;
use super::cache::Placed;
use super::owner::{BY_HAND, CLUSTER};
use testkit::harness::{MANAGER, name_of, our_kinds};
use testkit::testbed::NODES;
use testkit::{TIMEOUT, wait_for};

/// Over its executable, whose pages come in as rarer code runs. The faults leave no process old
/// enough to be compared with itself.
const MOST_MEBIBYTES: f64 = 8.0;
const MEBIBYTE: f64 = (1 << 20) as f64;
const KINDS: [&str; 11] = [
    "ConfigMap",
    "Deployment",
    "EndpointSlice",
    "Job",
    "NetworkPolicy",
    "PersistentVolumeClaim",
    "Pod",
    "PodDisruptionBudget",
    "ReplicaSet",
    "Secret",
    "Service",
];

impl Campaign<'_> {
    /// Every object in the namespace but the manager's, and every folder on the nodes' disks.
    pub(super) async fn inventory(&self) -> Result<BTreeSet<String>> {
        let mut all = BTreeSet::new();
        for kind in our_kinds()?.iter().map(String::as_str).chain(KINDS) {
            for object in self.t.list(kind, "").await? {
                if !name_of(&object).starts_with(MANAGER) {
                    all.insert(format!("{kind} {}", name_of(&object)));
                }
            }
        }
        for node in NODES {
            for volume in std::fs::read_dir(node.disk())? {
                all.insert(volume?.path().display().to_string());
            }
        }
        Ok(all)
    }

    pub(super) async fn check_deletion(&self, before: &BTreeSet<String>) -> Result<()> {
        for site in self.subjects.iter().flat_map(|subject| &subject.sites) {
            self.t.delete(CLUSTER, site).await?;
        }
        for kind in our_kinds()? {
            let (api, by_hand) = (self.t.api(&kind)?, ListParams::default().labels(BY_HAND));
            api.delete_collection(&Default::default(), &by_hand).await?;
        }
        wait_for("all that the clusters had to go", TIMEOUT, || async {
            let left = &self.inventory().await? - before;
            ensure!(left.is_empty(), "left behind: {left:?}");
            for manager in self.shared.cache.managers() {
                let page = metrics(&manager).await?;
                let series = page.lines().find(|line| line.contains("cluster=\""));
                ensure!(series.is_none(), "left behind: {series:?}");
            }
            Ok(())
        })
        .await
    }

    /// Each manager's resident memory, for people. Fails if one holds too much.
    pub(super) async fn measure_managers(&self) -> Result<String> {
        let most = self.executable.metadata()?.len() as f64 / MEBIBYTE + MOST_MEBIBYTES;
        let mut memory = Vec::new();
        for manager in self.shared.cache.managers() {
            // It may be starting.
            let Ok(page) = metrics(&manager).await else {
                continue;
            };
            let value = |name: &str| -> Result<f64> {
                let line = page.lines().find(|line| line.starts_with(name));
                let value = line.and_then(|line| line.rsplit(' ').next()?.parse().ok());
                value.with_context(|| format!("{} has no {name}", manager.name))
            };
            let mebibytes = value("process_resident_memory_bytes")? / MEBIBYTE;
            let start = value("process_start_time_seconds")?;
            let leads = value("leader_election_master_status")? == 1.0;
            let role = if leads { "leader" } else { "standby" };
            ensure!(mebibytes <= most, "the {role} holds {mebibytes:.1} MiB");
            let age = jiff::Timestamp::now().as_second() as f64 - start;
            memory.push(format!("{role} {mebibytes:.1} MiB after {age:.0} s"));
        }
        Ok(memory.join(", "))
    }
}

async fn metrics(manager: &Placed) -> Result<String> {
    testkit::http::get(&format!("{}:8080", manager.address), "/metrics").await
}

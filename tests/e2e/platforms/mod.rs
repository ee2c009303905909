//! The operator among a platform's tools: GitOps, autoscalers, quotas and namespace backups.

mod autoscalers;
mod gitops;
mod oldest;
mod quotas;
mod velero;

use crate::support::*;
use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use testkit::harness::{self, API_VERSION, Harness, condition, name_of};
use testkit::{TIMEOUT, deploy, tools, wait_for};

const SNAPSHOT: &str = "EtcdSnapshot";
const RESTORE: &str = "EtcdRestore";

fn of_c() -> Value {
    json!({"clusterRef": {"name": "c"}})
}

async fn snapshot(t: &Harness, name: &str) -> Result<()> {
    let spec = json!({"clusterRef": {"name": "c"}, "destination": t.s3_location("manual")});
    t.apply_spec(SNAPSHOT, name, spec).await
}

async fn roll_back(t: &Harness, name: &str) -> Result<()> {
    snapshot(t, name).await?;
    t.wait_ready(SNAPSHOT, name).await?;
    let spec = json!({"clusterRef": {"name": "c"}, "snapshotRef": {"name": name}});
    t.apply_spec(RESTORE, name, spec).await?;
    t.wait_ready(RESTORE, name).await.map(drop)
}

//! How the work on a folder grows with the number of its backups.

use std::process::Command;

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use object_store::ObjectStoreExt;
use serde_json::Value;
use tempfile::TempDir;

use super::measure::{cost, median};
use super::{Bench, Target};
use testkit::local::{Etcd, Minio};
use testkit::process::output;

const FEW: usize = 200;
const WORK: [&str; 4] = ["listing", "a first copy", "a repeated copy", "pruning half"];

pub async fn growth(bench: &Bench) -> Result<()> {
    let etcd = Etcd::start().await?;
    let (mut few, mut many) = (Vec::new(), Vec::new());
    for _ in 0..bench.options.runs {
        few.push(seconds(bench, &etcd, FEW).await?);
        many.push(seconds(bench, &etcd, 10 * FEW).await?);
    }
    for (index, what) in WORK.iter().enumerate() {
        let [few, many] = [&few, &many].map(|runs| median(runs.iter().map(|run| run[index])));
        let detail = format!("{many:.2} s for {} backups, {few:.2} s for {FEW}", 10 * FEW);
        bench.figure(what, many / few, "x", Target::AtMost(12.0), detail);
    }
    Ok(())
}

/// The time of each of [`WORK`] in MinIO, on hourly copies of one real backup.
async fn seconds(bench: &Bench, etcd: &Etcd, count: usize) -> Result<Vec<f64>> {
    let (minio, unwatched) = (Minio::start().await?, TempDir::new()?);
    let run = |words: &str| {
        let mut command = Command::new(&bench.executable);
        command.env_clear().env("ETCD_ENDPOINTS", etcd.client_url());
        for (name, value) in minio.s3.agent_env() {
            command.envs(["", "SOURCE_", "TARGET_"].map(|side| (format!("{side}{name}"), &value)));
        }
        command.args(words.split(' '));
        command
    };
    output(&mut run(
        "snapshot-agent s3://backups/seed --name=s --compression=zstd",
    ))?;
    let store = minio.s3.client()?;
    let get = async |key: &str| store.get(&key.into()).await?.bytes().await;
    let (object, manifest) = (
        get("seed/s.db.zst").await?,
        get("seed/s.manifest.json").await?,
    );
    let manifest: Value = serde_json::from_slice(&manifest)?;
    let add = async |age: usize| {
        let mut manifest = manifest.clone();
        manifest["object"] = format!("{age}.db.zst").into();
        manifest["time"] = (Timestamp::now() - SignedDuration::from_hours(age as i64))
            .to_string()
            .into();
        store
            .put(&format!("f/{age}.db.zst").into(), object.clone().into())
            .await?;
        store
            .put(
                &format!("f/{age}.manifest.json").into(),
                manifest.to_string().into(),
            )
            .await
    };
    stream::iter(1..=count)
        .map(add)
        .buffer_unordered(8)
        .try_collect::<Vec<_>>()
        .await?;

    let _quiet = bench.quiet()?;
    let copy = "copy-agent s3://backups/f s3://backups/g";
    let prune = format!("snapshot-agent s3://backups/f --max-count={}", count / 2);
    let commands = ["ctl backups s3://backups/f/", copy, copy, &prune];
    let times = commands.map(|words| Ok(cost(&mut run(words), unwatched.path())?.seconds));
    for (folder, backups) in [("f", count / 2), ("g", count)] {
        let objects = store.list(Some(&folder.into())).count().await;
        ensure!(objects == 2 * backups, "{folder} has {objects} objects");
    }
    times.into_iter().collect()
}

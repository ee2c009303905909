//! `standby-agent` behind a real etcd, its log agent and a store.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use etcd_client::{Client, ConnectOptions, PutOptions};
use etcd_operator::agent_api::{
    AuthRevision, ClusterId, DemotionToken, LogState, Promotion, Report, RestoreReport,
    StandbyData, StandbyReport,
};
use jiff::Timestamp;
use serde_json::Value;
use testkit::local::{Etcd, Minio, Port};
use testkit::process::Server;
use testkit::tools;
use testkit::{TIMEOUT, wait_for};

use crate::archive::Archive;
use crate::support::*;

/// An agent that keeps the data directory of `member`, which has not started.
struct Standby {
    member: Etcd,
    process: Option<Server>,
    variables: Vec<(&'static str, String)>,
    port: Port,
    scratch: tempfile::TempDir,
}

impl Standby {
    fn start(archive: &Archive, like: &Etcd) -> Result<Self> {
        let mut standby = Self {
            member: Etcd::new(&like.build)?,
            process: None,
            variables: archive.variables.clone(),
            port: Port::reserve()?,
            scratch: tempfile::tempdir()?,
        };
        standby.restart().map(|()| standby)
    }

    fn file(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    /// Kills it first.
    fn restart(&mut self) -> Result<()> {
        self.process = None;
        let mut command = agent("standby-agent");
        command.envs(self.variables.clone());
        command.args(["--poll-interval=100ms", "--status-bind-address"]);
        command.arg(self.port.address());
        command.arg("--data-dir").arg(&self.member.data_dir);
        command.arg("--promotion-file").arg(self.file("order"));
        self.process = Some(Server::spawn(command, &self.file("log"))?);
        Ok(())
    }

    async fn until<T>(&self, what: &str, find: impl Fn(&StandbyReport) -> Option<T>) -> Result<T> {
        let found = wait_for(what, TIMEOUT, || async {
            let page = testkit::http::get(&self.port.address(), StandbyReport::PATH).await?;
            match Report::from_message(&page) {
                Ok(Report::Standby(report)) => find(&report).context(page),
                _ => bail!("{page}"),
            }
        });
        let log = || std::fs::read_to_string(self.file("log")).unwrap_or_default();
        found.await.with_context(log)
    }

    async fn has(&self, what: &str, holds: impl Fn(&StandbyData) -> bool) -> Result<StandbyData> {
        self.until(what, |report| report.data.clone().filter(&holds))
            .await
    }

    async fn reaches(&self, revision: i64) -> Result<StandbyData> {
        let what = format!("revision {revision}");
        self.has(&what, |data| data.revision == revision).await
    }

    /// Gives what it has meanwhile.
    async fn complains(&self, words: &str) -> Result<StandbyData> {
        let report = self.until(words, |report| {
            let failure = report.failure.as_ref()?;
            failure.message.contains(words).then(|| report.clone())
        });
        let report = report.await?;
        ensure!(report.promoted.is_none() && !self.member.data_dir.join("member").exists());
        report.data.context("it has no data")
    }

    fn order(&self, token: Option<DemotionToken>) -> Result<()> {
        let promotion = Promotion {
            token,
            name: self.member.name.clone(),
            peer_url: self.member.peer_url(),
            cluster_token: "promoted".into(),
        };
        std::fs::write(self.file("next"), serde_json::to_vec(&promotion)?)?;
        Ok(std::fs::rename(self.file("next"), self.file("order"))?)
    }

    async fn promoted(&self) -> Result<RestoreReport> {
        let report = |it: &StandbyReport| Some(it.promoted.clone()?.report);
        self.until("the promotion", report).await
    }

    async fn promote(mut self, token: Option<DemotionToken>) -> Result<(RestoreReport, Etcd)> {
        self.order(token)?;
        let report = self.promoted().await?;
        self.restart()?;
        ensure!(self.promoted().await? == report);
        Ok((report, self.member.started().await?))
    }
}

/// What the operator would publish of a primary that takes no more writes.
async fn token_of(etcd: &Etcd, client: &Client, login: &[&str]) -> Result<DemotionToken> {
    let auth = etcd.etcdctl([login, &["auth", "status", "--write-out=json"]].concat())?;
    let auth: Value = serde_json::from_str(&auth)?;
    let hash = client.clone().hash_kv(0).await?;
    Ok(DemotionToken {
        timeline: ClusterId(hash.header().context("no header")?.cluster_id()),
        revision: revision(client).await?,
        compacted: hash.compact_version().max(0),
        hash: hash.hash(),
        auth: AuthRevision {
            enabled: auth["enabled"] == true,
            revision: auth["authRevision"].as_u64().context("no auth revision")?,
        },
    })
}

/// Each file under a folder, with its size and the time of its last change.
fn files(path: &Path) -> Vec<(PathBuf, u64, Option<std::time::SystemTime>)> {
    let mut all = match (std::fs::read_dir(path), path.metadata()) {
        (Ok(entries), _) => Vec::from_iter(entries.flatten().flat_map(|it| files(&it.path()))),
        (_, Ok(file)) => vec![(path.into(), file.len(), file.modified().ok())],
        _ => Vec::new(),
    };
    all.sort();
    all
}

#[tokio::test]
async fn a_token_promotes_the_very_data_with_its_users_on_every_release() -> Result<()> {
    for build in tools::etcds()?.iter().filter(|it| it.series() != "3.4") {
        let etcd = Etcd::new(build)?.with_arg("--bcrypt-cost=4");
        let (etcd, mut archive) = (etcd.started().await?, Archive::on_disk()?);
        etcd.etcdctl(["user", "add", "root:secret"])?;
        etcd.etcdctl(["auth", "enable"])?;
        let login = [("ETCD_USERNAME", "root"), ("ETCD_PASSWORD", "secret")];
        (archive.variables).extend(login.map(|(name, value)| (name, value.into())));
        let root = || ConnectOptions::new().with_user("root", "secret");
        let mut client = etcd.client_with(root()).await?;
        archive.snapshot(&etcd, "first", &[])?;
        let (log, standby) = (
            archive.log_agent([&etcd])?,
            Standby::start(&archive, &etcd)?,
        );
        log.archived(1).await?;

        let lease = client.lease_grant(3600, None).await?.id();
        let leased = PutOptions::new().with_lease(lease);
        client.put("leased", "value", Some(leased)).await?;
        for value in 0..20 {
            put(&client, &format!("key{}", value % 5), &value.to_string()).await?;
        }
        let deleted = client.delete("key0", None).await?;
        let deleted = deleted.header().context("no header")?.revision();
        standby.reaches(deleted).await?;
        let physical = etcd_client::CompactionOptions::new().with_physical();
        client.compact(deleted, Some(physical)).await?;
        client.user_add("late", "password", None).await?;
        let mut client = etcd.client_with(root()).await?;
        client.delete("key1", None).await?;
        let last = put(&client, "key2", "last").await?;

        let token = token_of(&etcd, &client, &["--user=root:secret"]).await?;
        standby.order(Some(token))?;
        standby.complains("users and roles").await?;
        archive.snapshot(&etcd, "second", &[])?;
        log.archived(last).await?;
        log.stop().await?;
        let before = files(&archive.folder());
        let (report, member) = standby.promote(Some(token)).await?;
        assert_eq!((report.restored_revision, report.revision), (last, last));
        assert_eq!(files(&archive.folder()), before);

        let mut promoted = member.client_with(root()).await?;
        assert_eq!(contents(&promoted, 0).await?, contents(&client, 0).await?);
        assert_eq!(promoted.user_list().await?.users(), ["late", "root"]);
        assert!(promoted.lease_time_to_live(lease, None).await?.ttl() > 0);
        assert_eq!(put(&promoted, "key", "next").await?, last + 1);
        assert!(
            put(&member.client().await?, "key", "stranger")
                .await
                .is_err()
        );
    }
    Ok(())
}

#[tokio::test]
async fn the_log_alone_proves_a_primary_that_has_compacted_since_its_snapshot() -> Result<()> {
    for build in tools::etcds()?.iter().filter(|it| it.series() != "3.4") {
        let (etcd, archive) = (Etcd::new(build)?.started().await?, Archive::on_disk()?);
        let mut client = etcd.client().await?;
        archive.snapshot(&etcd, "first", &[])?;
        let (_log, standby) = (
            archive.log_agent([&etcd])?,
            Standby::start(&archive, &etcd)?,
        );
        for value in 0..20 {
            put(&client, &format!("key{}", value % 5), &value.to_string()).await?;
        }
        client.delete("key0", None).await?;
        let deleted = revision(&client).await?;
        let last = put(&client, "key1", "last").await?;
        standby.reaches(last).await?;
        // A compaction at a deletion is where releases differ.
        let physical = etcd_client::CompactionOptions::new().with_physical();
        client.compact(deleted, Some(physical)).await?;
        let token = token_of(&etcd, &client, &[]).await?;
        let (report, member) = standby.promote(Some(token)).await?;
        assert_eq!((report.revision, report.replayed), (last, last - 1));
        let promoted = contents(&member.client().await?, 0).await?;
        assert_eq!(promoted, contents(&client, 0).await?);
    }
    Ok(())
}

#[tokio::test]
async fn a_token_that_does_not_fit_promotes_nothing() -> Result<()> {
    let (etcd, archive) = (Etcd::start().await?, Archive::on_disk()?);
    let client = etcd.client().await?;
    archive.snapshot(&etcd, "first", &[])?;
    let (_log, standby) = (
        archive.log_agent([&etcd])?,
        Standby::start(&archive, &etcd)?,
    );
    standby.reaches(put(&client, "key", "1").await?).await?;
    let token = token_of(&etcd, &client, &[]).await?;
    let (timeline, hash, revision) = (ClusterId(7), token.hash ^ 1, token.revision + 1);
    for (wrong, cause) in [
        (DemotionToken { timeline, ..token }, "of cluster ID 7"),
        (DemotionToken { hash, ..token }, "has the hash"),
        (DemotionToken { revision, ..token }, "to reach revision 3"),
    ] {
        standby.order(Some(wrong))?;
        standby.complains(cause).await?;
    }
    std::fs::write(standby.file("order"), "yes")?;
    standby.complains("holds no order").await?;
    standby.reaches(put(&client, "key", "2").await?).await?;
    standby.order(Some(token))?;
    standby.complains("the token is void").await.map(drop)
}

#[tokio::test]
async fn it_follows_through_restarts_outages_gaps_and_pruning() -> Result<()> {
    let (etcd, mut minio) = tokio::try_join!(Etcd::start(), Minio::start())?;
    let (archive, mut client) = (Archive::sealed_in(&minio)?, etcd.client().await?);
    let mut standby = Standby::start(&archive, &etcd)?;
    let is_waiting = |it: &StandbyReport| (it.data.is_none() && it.failure.is_some()).then_some(());
    standby.until("the lack of a backup", is_waiting).await?;
    archive.snapshot(&etcd, "first", &[])?;
    let log = archive.log_agent([&etcd])?;
    let (mut rng, value) = (fastrand::Rng::with_seed(1), "v".repeat(20_000));
    for _ in 0..8 {
        for _ in 0..rng.usize(1..30) {
            put(&client, &format!("key{}", rng.u8(..40)), &value).await?;
        }
        log.archived(revision(&client).await?).await?;
        standby.restart()?;
    }
    let reached = standby.reaches(revision(&client).await?).await?;

    minio.kill();
    let in_outage = put(&client, "key", "outage").await?;
    standby.restart()?;
    assert_eq!(standby.complains("s3://").await?.revision, reached.revision);
    minio.restart().await?;
    standby.reaches(in_outage).await?;

    log.stop().await?;
    put(&client, "gap", "1").await?;
    put(&client, "gap", "2").await?;
    client
        .compact(put(&client, "gap", "3").await?, None)
        .await?;
    let log = archive.log_agent([&etcd])?;
    log.until("the gap", |it| it.state == LogState::NeedsSnapshot)
        .await?;
    archive.snapshot(&etcd, "second", &[])?;
    standby.reaches(put(&client, "key", "after").await?).await?;

    standby.process = None;
    for name in ["third", "fourth"] {
        log.archived(put(&client, name, "value").await?).await?;
        archive.snapshot(&etcd, name, &["--max-count=1"])?;
    }
    standby.restart()?;
    let last = put(&client, "key", "last").await?;
    standby.reaches(last).await?;

    // A failover needs no store.
    minio.kill();
    let (report, member) = standby.promote(None).await?;
    assert!(report.restored_revision == last && report.revision > last + 1_000_000_000);
    let promoted = member.client().await?;
    assert_eq!(contents(&promoted, 0).await?, contents(&client, 0).await?);
    assert!(contents(&promoted, last).await.is_err());
    Ok(())
}

#[tokio::test]
async fn it_follows_a_rollback_and_keeps_its_data_from_a_cluster_that_began_empty() -> Result<()> {
    let (mut etcd, archive) = (Etcd::start().await?, Archive::on_disk()?);
    archive.snapshot(&etcd, "old", &[])?;
    let (_log, standby) = (
        archive.log_agent([&etcd])?,
        Standby::start(&archive, &etcd)?,
    );
    put(&etcd.client().await?, "kept", "value").await?;
    let undone = put(&etcd.client().await?, "undone", "value").await?;
    let old = standby.reaches(undone).await?.timeline;

    etcd.kill();
    std::fs::remove_dir_all(&etcd.data_dir)?;
    restored(
        archive
            .restore(&etcd)
            .args(["--revision=2", "--bump-revision=1000"]),
    )?;
    etcd.restart().await?;
    archive.snapshot(&etcd, "new", &["--predecessors", &old.to_string()])?;
    let client = etcd.client().await?;
    let new = standby
        .reaches(put(&client, "after", "value").await?)
        .await?;
    assert_ne!(new.timeline, old);

    std::fs::rename(archive.folder(), archive.scratch.path().join("moved"))?;
    archive.snapshot(&Etcd::start().await?, "empty", &[])?;
    assert_eq!(
        standby.complains("does not descend").await?.revision,
        new.revision
    );
    let (_, member) = standby.promote(None).await?;
    let promoted = contents(&member.client().await?, 0).await?;
    assert_eq!(promoted, contents(&client, 0).await?);
    Ok(())
}

#[tokio::test]
async fn its_time_goes_on_with_an_idle_primary_and_stands_with_a_dead_log_agent() -> Result<()> {
    let (etcd, archive) = (Etcd::start().await?, Archive::on_disk()?);
    archive.snapshot(&etcd, "first", &[])?;
    let (log, mut standby) = (
        archive.log_agent([&etcd])?,
        Standby::start(&archive, &etcd)?,
    );
    let archived = put(&etcd.client().await?, "key", "1").await?;
    standby.reaches(archived).await?;
    let idle = Timestamp::now();
    standby.has("a later time", |data| data.time > idle).await?;

    log.stop().await?;
    let dead = Timestamp::now();
    put(&etcd.client().await?, "key", "2").await?;
    standby.restart()?;
    let settled = |it: &StandbyReport| it.data.clone().filter(|_| it.is_settled);
    let data = standby.until("a look at the folder", settled).await?;
    assert!(data.revision == archived && data.time < dead, "{data:?}");
    Ok(())
}

#[tokio::test]
async fn its_volume_holds_no_more_than_the_quota_and_one_snapshot() -> Result<()> {
    const QUOTA: u64 = 4 << 20;
    let (etcd, mut archive) = (Etcd::start().await?, Archive::on_disk()?);
    (archive.variables).push(("RESTORE_QUOTA_BYTES", QUOTA.to_string()));
    archive.snapshot(&etcd, "first", &[])?;
    let (_log, standby) = (
        archive.log_agent([&etcd])?,
        Standby::start(&archive, &etcd)?,
    );
    let (client, value) = (etcd.client().await?, "v".repeat(100_000));
    for round in 0..10 {
        for key in 0..40 {
            put(&client, &(key % 5).to_string(), &value).await?;
        }
        let last = revision(&client).await?;
        standby.reaches(last).await?;
        if round >= 5 {
            let physical = etcd_client::CompactionOptions::new().with_physical();
            client.clone().compact(last, Some(physical)).await?;
            client.clone().defragment().await?;
            archive.snapshot(&etcd, &round.to_string(), &[])?;
            standby
                .has("the snapshot", |it| it.snapshot_revision == last)
                .await?;
            assert_eq!(
                std::fs::read_dir(standby.member.data_dir.join("standby"))?.count(),
                1
            );
        }
        let used: u64 = files(&standby.member.data_dir).iter().map(|it| it.1).sum();
        assert!(used < 2 * QUOTA, "{used}");
    }
    let (_, member) = standby.promote(None).await?;
    let promoted = contents(&member.client().await?, 0).await?;
    assert_eq!(promoted, contents(&client, 0).await?);
    Ok(())
}

#[tokio::test]
async fn a_named_timeline_is_promoted_only_with_all_its_log() -> Result<()> {
    let (etcd, mut archive) = (Etcd::start().await?, Archive::on_disk()?);
    let timeline = archive.snapshot(&etcd, "first", &[])?.timeline;
    let log = archive.log_agent([&etcd])?;
    let last = put(&etcd.client().await?, "key", "value").await?;
    log.archived(last).await?;
    log.stop().await?;
    let segment = archive.segments()?.remove(0).2;
    let whole = std::fs::read(&segment)?;
    std::fs::write(&segment, &whole[1..])?;
    archive.variables.push(("RESTORE_TIMELINE", timeline));
    let mut standby = Standby::start(&archive, &etcd)?;
    standby.order(None)?;
    standby.restart()?;
    assert_eq!(standby.complains(".seg").await?.revision, last - 1);
    std::fs::write(&segment, whole)?;
    assert_eq!(standby.promoted().await?.restored_revision, last);
    Ok(())
}

//! `key-restore-agent` on plain keys: modes, conflicts, kills, leases and the quota.

use etcd_client::{GetOptions, PutOptions};
use rustix::process::Signal;
use testkit::process::Server;
use testkit::tools::{self, Release};
use testkit::{TIMEOUT, wait_until};

use super::*;

fn tenant() -> Value {
    json!({"prefix": "/a/"})
}

fn counts(report: &KeyRestoreReport) -> [u64; 4] {
    let counts = report.counts;
    [
        counts.created,
        counts.changed,
        counts.deleted,
        report.skipped,
    ]
}

fn pairs(text: &str) -> impl Iterator<Item = (String, String)> {
    let pairs = text.split(' ').filter_map(|pair| pair.split_once('='));
    pairs.map(|(key, value)| (key.into(), value.into()))
}

#[tokio::test]
async fn it_keeps_to_its_range_and_to_what_the_person_saw_on_every_release() -> Result<()> {
    for build in tools::etcds()? {
        let (etcd, archive) = (Etcd::new(&build)?.started().await?, Archive::on_disk()?);
        let client = etcd.client().await?;
        put_all(
            &client,
            pairs("/a/gone=1 /a/changed=1 /a/same=1 /a/late=1 /a=1 /a0=1 /ab/x=1"),
        )
        .await?;
        let good = archive.snapshot(&etcd, "good", &[])?.revision;
        put_all(&client, pairs("/a/changed=2 /a/new=2 /a=2 /ab/y=2")).await?;
        delete_prefix(&client, "/a0").await?;
        let seen = delete_prefix(&client, "/a/gone").await?;
        let before = delete_prefix(&client, "/a/late").await?;
        let outside = async || {
            let mut all = contents(&client, 0).await?;
            all.retain(|it| !it.0.starts_with(b"/a/"));
            anyhow::Ok(all)
        };
        let others = outside().await?;
        let run = |flags: &str| keys_restored(&mut key_restore(&archive, &etcd, tenant(), flags));

        let dry = run("--dry-run --mode=replace")?;
        assert_eq!((counts(&dry), dry.as_of_revision), ([2, 1, 1, 0], before));
        assert_eq!(
            dry.keys,
            ["- /a/new", "~ /a/changed", "+ /a/gone", "+ /a/late"]
        );
        let stale = run(&format!("--mode=replace --as-of-revision={seen}"));
        assert_says(
            stale,
            &["nothing was written", "1 of the keys", ": /a/late"],
        );
        assert_says(run("--as-of-revision=999"), &["only at revision"]);
        let typo = key_restore(&archive, &etcd, json!({"keys": ["/a/"]}), "--dry-run");
        assert_says(keys_restored(&mut { typo }), &["none of these keys"]);
        assert_eq!(revision(&client).await?, before);

        assert_eq!(
            counts(&run(&format!("--as-of-revision={seen}"))?),
            [1, 0, 0, 2]
        );
        let expected = pairs("/a/changed=2 /a/gone=1 /a/new=2 /a/same=1").collect();
        assert_eq!(values(&client, "/a/", 0).await?, expected);

        // What the run before wrote is as this one would write it, so it is no conflict.
        let replace = format!("--mode=replace --as-of-revision={before}");
        assert_eq!(counts(&run(&replace)?), [2, 1, 1, 0]);
        assert_eq!(
            values(&client, "/a/", 0).await?,
            values(&client, "/a/", good).await?
        );
        let done = revision(&client).await?;
        assert_eq!(counts(&run(&replace)?), [2, 1, 1, 0]);
        assert_eq!(revision(&client).await?, done);

        archive.snapshot(&etcd, "later", &[])?;
        let mut undo = key_restore(
            &archive,
            &etcd,
            tenant(),
            &format!("--mode=replace --as-of-revision={done} --revision={before}"),
        );
        keys_restored(undo.arg(archive.folder().join("later.db")))?;
        assert_eq!(
            values(&client, "/a/", 0).await?,
            values(&client, "/a/", before).await?
        );
        assert_eq!(outside().await?, others);

        etcd.etcdctl(["compact", &done.to_string()])?;
        assert_says(run(&replace), &["has been compacted"]);
    }
    Ok(())
}

#[tokio::test]
async fn no_write_of_another_passes_for_a_lease_or_for_its_own() -> Result<()> {
    let (etcd, archive) = (Etcd::start().await?, Archive::on_disk()?);
    let client = etcd.client().await?;
    put(&client, "/a/leases/10.0.0.5", "1").await?;
    archive.snapshot(&etcd, "good", &[])?;
    let seen = put(&client, "/a/job", "1").await?;
    put(&client, "/a/leases/10.0.0.5", "2").await?;
    delete_prefix(&client, "/a/job").await?;
    let now = put(&client, "/a/job", "2").await?;
    let flags = format!("--mode=replace --as-of-revision={seen}");
    let outcome = keys_restored(&mut key_restore(&archive, &etcd, tenant(), &flags));
    assert_says(
        outcome,
        &["nothing was written", "/a/leases/10.0.0.5", "/a/job"],
    );
    assert_eq!(revision(&client).await?, now);

    let named = json!({"keys": ["/a/leases/10.0.0.5", "/a/typo"]});
    let report = keys_restored(&mut key_restore(&archive, &etcd, named, "--dry-run"))?;
    assert!(report.warnings[0].contains("lacks /a/typo;"), "{report:?}");
    Ok(())
}

/// A deleted tenant that takes hundreds of transactions, and the flags that bring it back.
async fn many_keys() -> Result<(Etcd, Archive, String)> {
    let etcd = Etcd::new(&tools::etcd(Release::Newest)?)?.with_arg("--max-txn-ops=8");
    let etcd = etcd.with_arg("--unsafe-no-fsync").started().await?;
    let (archive, client) = (Archive::on_disk()?, etcd.client().await?);
    put_all(
        &client,
        (0..4000).map(|i| (format!("/a/{i:04}"), i.to_string())),
    )
    .await?;
    archive.snapshot(&etcd, "good", &[])?;
    let seen = delete_prefix(&client, "/a/").await?;
    Ok((
        etcd,
        archive,
        format!("--mode=replace --as-of-revision={seen}"),
    ))
}

/// Starts the agent, and stops it after its first write.
async fn interrupted(etcd: &Etcd, archive: &Archive, flags: &str) -> Result<Server> {
    let mut client = etcd.client().await?;
    let mut writes = client.watch("/a/0000", None).await?;
    let log = archive.scratch.path().join("agent");
    let agent = Server::spawn(key_restore(archive, etcd, tenant(), flags), &log)?;
    let first_write = async {
        while writes
            .message()
            .await?
            .is_some_and(|it| it.events().is_empty())
        {}
        anyhow::Ok(())
    };
    tokio::time::timeout(TIMEOUT, first_write).await??;
    agent.signal(Signal::STOP)?;
    ensure!(
        client.get("/a/3999", None).await?.count() == 0,
        "it was too fast"
    );
    Ok(agent)
}

#[tokio::test]
async fn a_killed_run_is_resumed_and_leaves_later_writes_to_its_keys_alone() -> Result<()> {
    let (etcd, archive, flags) = many_keys().await?;
    drop(interrupted(&etcd, &archive, &flags).await?);
    let client = etcd.client().await?;
    put(&client, "/a/0000", "by a controller").await?;
    let report = keys_restored(&mut key_restore(&archive, &etcd, tenant(), &flags))?;
    assert_eq!(counts(&report), [4000, 0, 0, 0]);
    assert!(report.warnings[0].ends_with("again: /a/0000"), "{report:?}");
    let all = contents(&client, 0).await?;
    assert_eq!((all.len(), &all[0].1[..]), (4000, &b"by a controller"[..]));
    // Each was written once.
    let is_restored = |(i, it): (usize, &(_, Vec<u8>, [i64; 4]))| {
        it.1 == i.to_string().as_bytes() && it.2[2] == 1
    };
    assert!(all.iter().enumerate().skip(1).all(is_restored));
    Ok(())
}

#[tokio::test]
async fn a_conflict_on_the_way_stops_replace_and_is_skipped_by_missing() -> Result<()> {
    let (etcd, archive, _) = many_keys().await?;
    let (mut client, log) = (etcd.client().await?, archive.scratch.path().join("agent"));
    for mode in ["replace", "missing"] {
        let seen = delete_prefix(&client, "/a/").await?;
        let mut agent = interrupted(
            &etcd,
            &archive,
            &format!("--mode={mode} --as-of-revision={seen}"),
        )
        .await?;
        put(&client, "/a/3990", "theirs").await?;
        agent.signal(Signal::CONT)?;
        wait_until("the agent's end", TIMEOUT, || {
            std::future::ready(Ok(agent.has_ended()))
        })
        .await?;
        let count = Some(GetOptions::new().with_prefix().with_count_only());
        let written = client.get("/a/", count).await?.count() - 1;
        let expected = match mode {
            "replace" if written < 3999 => {
                format!("with keys written: {written} created, 0 changed, 0 deleted: others")
            }
            _ => "keys restored: 3999 created, 0 changed, 0 deleted, 1 skipped".into(),
        };
        let said = std::fs::read_to_string(&log)?;
        assert!(
            said.contains(&expected) && said.contains("/a/3990"),
            "{said}"
        );
        assert_eq!(said.contains("keys restored"), mode == "missing");
        assert_eq!(values(&client, "/a/3990", 0).await?["/a/3990"], "theirs");
    }
    Ok(())
}

#[tokio::test]
async fn leased_keys_get_a_lease_again_and_are_no_conflict() -> Result<()> {
    let (etcd, archive) = (Etcd::start().await?, Archive::on_disk()?);
    let mut client = etcd.client().await?;
    let leased = async |key: &str, value: &str, ttl| {
        let id = client.clone().lease_grant(ttl, None).await?.id();
        let with_lease = Some(PutOptions::new().with_lease(id));
        client.clone().put(key, value, with_lease).await?;
        anyhow::Ok(id)
    };
    let in_snapshot = leased("/a/early", "1", 700).await?;
    leased("/a/busy", "1", 900).await?;
    let lease = |holder| {
        json!({"kind": "Lease", "metadata": {}, "spec": {"holderIdentity": holder}}).to_string()
    };
    put(&client, "/a/leases/ops/leader", &lease("1")).await?;
    archive.snapshot(&etcd, "first", &[])?;
    let log = archive.log_agent([&etcd])?;
    let in_log = leased("/a/late", "1", 800).await?;
    let good = revision(&client).await?;
    log.archived(good).await?;
    leased("/a/busy", "2", 900).await?;
    put(&client, "/a/leases/ops/leader", &lease("2")).await?;
    for id in [in_snapshot, in_log] {
        client.lease_revoke(id).await?;
    }
    let flags = format!("--mode=replace --revision={good} --as-of-revision={good}");
    let report = keys_restored(&mut key_restore(&archive, &etcd, tenant(), &flags))?;
    assert_eq!(counts(&report), [2, 2, 0, 0]);
    assert_eq!(
        values(&client, "/a/", 0).await?,
        values(&client, "/a/", good).await?
    );
    for (key, ttl) in [("/a/early", 700), ("/a/late", 800), ("/a/busy", 900)] {
        let lease = client.get(key, None).await?.kvs()[0].lease();
        assert_eq!(
            client.lease_time_to_live(lease, None).await?.granted_ttl(),
            ttl
        );
    }
    Ok(())
}

#[tokio::test]
async fn large_values_come_back_only_where_the_quota_has_room() -> Result<()> {
    let (source, archive) = (Etcd::start().await?, Archive::on_disk()?);
    let client = source.client().await?;
    for i in 0..20 {
        put(&client, &format!("/a/{i}"), &"x".repeat(1_400_000)).await?;
    }
    archive.snapshot(&source, "good", &[])?;
    for (quota, fits) in [(16 << 20, false), (64 << 20, true)] {
        let etcd = Etcd::new(&source.build)?.with_arg(format!("--quota-backend-bytes={quota}"));
        let etcd = etcd.started().await?;
        let outcome = keys_restored(&mut key_restore(
            &archive,
            &etcd,
            tenant(),
            "--as-of-revision=1",
        ));
        if fits {
            assert_eq!(counts(&outcome?), [20, 0, 0, 0]);
            // These are more than one page of a read may hold.
            let mut again = key_restore(&archive, &etcd, tenant(), "--dry-run --mode=replace");
            assert_eq!(counts(&keys_restored(&mut again)?), [0; 4]);
        } else {
            assert_says(outcome, &["quota of 16777216", "raise the quota"]);
            assert_eq!(revision(&etcd.client().await?).await?, 1);
        }
    }
    Ok(())
}

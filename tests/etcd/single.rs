use std::time::Duration;

use anyhow::Result;
use etcd_operator::etcd::{AlarmKind, CallMetrics, Endpoint, Error, Pool, Security};
use futures::TryStreamExt;
use prometheus_client::{encoding::text::encode, registry::Registry};
use testkit::{TIMEOUT, local::Etcd, wait_for, wait_until};

use crate::{checked_snapshot, connect, endpoint, on_every_release, put};

const MIB: usize = 1 << 20;

#[tokio::test]
async fn recovers_a_member_from_its_quota() -> Result<()> {
    on_every_release(async |build| {
        let etcd = Etcd::new(build)?.with_arg("--quota-backend-bytes=4194304");
        let etcd = etcd.started().await?;
        let member = connect(&etcd, &Security::default());
        while put(&member, "key", vec![7; MIB]).await.is_ok() {}
        let alarm = wait_for("the alarm", TIMEOUT, || async {
            member.alarms().await?.pop().ok_or(anyhow::anyhow!("none"))
        })
        .await?;
        let full = member.status().await?;
        assert_eq!(
            (alarm.member, alarm.kind),
            (full.member_id, AlarmKind::NoSpace)
        );
        assert!(full.is_leader() && full.errors[0].contains("NOSPACE"));
        assert_eq!(full.version, build.version);
        assert!(checked_snapshot(&member.for_streaming()).await? > 2 * MIB as u64);

        member.client().await?.delete("key", None).await?;
        let revision = member.linearizable_revision().await?;
        assert_eq!(revision, full.revision + 1);
        let before = member.hash_kv(0).await?;
        member.compact(revision).await?;
        member.compact(revision).await?;
        assert_matches!(member.hash_kv(2).await, Err(Error::Compacted(_)));
        member.defragment(full.db_size).await?;
        member.disarm(alarm).await?;
        assert_eq!(member.alarms().await?, []);
        assert!(member.status().await?.db_size < full.db_size / 2);
        put(&member, "key", vec![1]).await?;
        let after = member.hash_kv(0).await?;
        assert_eq!(after.compact_revision, revision);
        assert_ne!(after.hash, before.hash);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn outlives_a_frozen_and_a_killed_member() -> Result<()> {
    let mut etcd = Etcd::start().await?;
    let mut registry = Registry::default();
    let pool = Pool::new(CallMetrics::register(&mut registry));
    let member = pool.connection(&endpoint(&etcd), &Security::default())?;
    // More than the flow-control window, so that the stream below cannot have ended.
    for key in 0..12 {
        put(&member, &key.to_string(), vec![7; MIB]).await?;
    }

    etcd.freeze(true)?;
    let hasty = member.with_timeout(Duration::from_millis(200));
    // The signal takes a moment to stop every thread.
    let timed_out = || async { Ok(matches!(hasty.status().await, Err(Error::Timeout(_)))) };
    wait_until("a timeout", TIMEOUT, timed_out).await?;
    etcd.freeze(false)?;
    let stream = member.snapshot().await?;
    etcd.kill();
    assert_matches!(
        stream.try_collect::<Vec<_>>().await.err(),
        Some(Error::Unreachable(_))
    );
    let refused = member.status().await.unwrap_err();
    assert!(
        refused.is_transient() && refused.to_string().contains(&etcd.client_url()),
        "{refused}"
    );
    etcd.restart().await?;
    assert_eq!(member.linearizable_revision().await?, 13);

    let mut page = String::new();
    encode(&mut page, &registry)?;
    for labels in [
        r#"{call="Status",result="timeout"} 1"#,
        r#"{call="Put",result="ok"} 12"#,
    ] {
        assert!(
            page.contains(&format!("etcd_operator_etcd_calls_total{labels}")),
            "{page}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn dials_ipv6() -> Result<()> {
    let Ok(address) = std::net::TcpListener::bind("[::1]:0").and_then(|free| free.local_addr())
    else {
        eprintln!("skipped: this machine has no IPv6 loopback");
        return Ok(());
    };
    let etcd = Etcd::new(&testkit::tools::etcd(testkit::tools::Release::Newest)?)?;
    let both = format!(
        "--listen-client-urls={},http://{address}",
        etcd.client_url()
    );
    let _etcd = etcd.with_arg(both).started().await?;
    for endpoint in [
        Endpoint::parse(&format!("http://{address}"))?,
        Endpoint::at(address, "m"),
    ] {
        let member = Pool::default().connection(&endpoint, &Security::default())?;
        assert!(member.status().await?.is_leader());
        checked_snapshot(&member.for_streaming()).await?;
    }
    Ok(())
}

//! Alarms and the freeze, which etcd before 3.6 does not keep apart.

use anyhow::Result;
use etcd_client::{AlarmAction, AlarmOptions, AlarmType};
use etcd_operator::etcd::{Alarm, AlarmKind, Connection, Error, Freeze, MemberId, Security};
use testkit::{TIMEOUT, local::Etcd, wait_until};

use crate::{connect, on_every_release, put};

/// The member that a freeze of the first release names, with a CORRUPT alarm alone.
const FROZEN: u64 = 0x66_72_6f_7a_65_6e;
const FULL: Alarm = Alarm {
    member: MemberId(1),
    kind: AlarmKind::NoSpace,
};

async fn raise(member: &Connection, id: u64, kind: AlarmType) -> Result<()> {
    let mut options = AlarmOptions::new();
    options.with_member(id);
    let mut client = member.client().await?;
    client
        .alarm(AlarmAction::Activate, kind, Some(options))
        .await?;
    Ok(())
}

/// Whether a put and a delete each went through.
async fn writes(member: &Connection) -> Result<[bool; 2]> {
    let deleted = member.client().await?.delete("absent", None).await;
    Ok([put(member, "key", vec![1]).await.is_ok(), deleted.is_ok()])
}

#[tokio::test]
async fn nospace_neither_weakens_a_freeze_nor_ends_with_it() -> Result<()> {
    on_every_release(async |build| {
        let mut members = Etcd::cluster(build, 3).await?;
        let [running, restarted] = [0, 2].map(|n| connect(&members[n], &Security::default()));
        running.set_frozen(true).await?;
        raise(&running, FULL.member.0, AlarmType::Nospace).await?;
        assert_eq!(writes(&running).await?, [false, false]);
        running.disarm(FULL).await?;
        assert_eq!(writes(&running).await?, [false, false]);
        assert_eq!(running.freeze().await?, Freeze::Enforced);
        assert_eq!(running.status().await?.errors, [""; 0]);

        raise(&running, FULL.member.0, AlarmType::Nospace).await?;
        running.set_frozen(false).await?;
        assert_eq!(running.freeze().await?, Freeze::Off);
        assert_eq!(running.alarms().await?, [FULL]);
        assert_eq!(writes(&running).await?, [false, true]);

        running.disarm(FULL).await?;
        members[2].restart().await?;
        wait_until("a write", TIMEOUT, || async {
            Ok(writes(&running).await? == [true, true])
        })
        .await?;
        let same = || async {
            let revision = running.linearizable_revision().await?;
            Ok(restarted.linearizable_revision().await? == revision)
        };
        wait_until("both members to hold every write", TIMEOUT, same).await
    })
    .await
}

#[tokio::test]
async fn pages_that_are_freed_under_nospace_come_to_count_as_free() -> Result<()> {
    on_every_release(async |build| {
        const MIB: u64 = 1 << 20;
        // It commits nothing without a write.
        if build.series() == "3.4" {
            return Ok(());
        }
        let members = Etcd::cluster(build, 3).await?;
        let members = [0, 1, 2].map(|n| connect(&members[n], &Security::default()));
        for _ in 0..8 {
            put(&members[0], "key", vec![0; MIB as usize]).await?;
        }
        put(&members[0], "key", vec![0]).await?;
        raise(&members[0], FULL.member.0, AlarmType::Nospace).await?;
        let revision = members[0].linearizable_revision().await?;
        members[0].client().await?.compact(revision, None).await?;
        for member in &members {
            wait_until("the size in use to fall", TIMEOUT, || async {
                member.refresh_size_in_use().await?;
                Ok(member.status().await?.db_size_in_use < MIB)
            })
            .await?;
            assert_eq!(member.linearizable_revision().await?, revision);
        }
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_freeze_that_nospace_has_ended_is_seen_and_renewed() -> Result<()> {
    on_every_release(async |build| {
        let etcd = Etcd::new(build)?.started().await?;
        let member = connect(&etcd, &Security::default());
        raise(&member, FROZEN, AlarmType::Corrupt).await?;
        raise(&member, FULL.member.0, AlarmType::Nospace).await?;
        if build.number() < [3, 6, 0] {
            assert_matches!(member.disarm(FULL).await, Err(Error::Refused(_)));
            assert_eq!(writes(&member).await?, [false, true]);
            assert_eq!(member.freeze().await?, Freeze::Lapsed);
            member.renew_freeze().await?;
        }
        assert_eq!(member.freeze().await?, Freeze::Enforced);
        assert_eq!(writes(&member).await?, [false, false]);
        assert_eq!(member.linearizable_revision().await?, 1);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_corrupt_alarm_outlasts_nospace_and_a_freeze() -> Result<()> {
    on_every_release(async |build| {
        let etcd = Etcd::new(build)?.started().await?;
        let member = connect(&etcd, &Security::default());
        let corrupt = Alarm {
            member: MemberId(2),
            kind: AlarmKind::Corrupt,
        };
        raise(&member, FULL.member.0, AlarmType::Nospace).await?;
        member.set_frozen(true).await?;
        raise(&member, corrupt.member.0, AlarmType::Corrupt).await?;
        for attempt in [member.set_frozen(false).await, member.disarm(FULL).await] {
            assert_matches!(attempt, Ok(()) | Err(Error::Refused(_)));
        }
        assert_eq!(writes(&member).await?, [false, false]);
        member.disarm(corrupt).await?;
        member.set_frozen(false).await?;
        member.disarm(FULL).await?;
        assert_eq!(writes(&member).await?, [true, true]);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_member_that_may_be_behind_is_defragmented_only_where_that_is_safe() -> Result<()> {
    on_every_release(async |build| {
        let mut members = Etcd::cluster(build, 2).await?;
        let member = connect(&members[0], &Security::default());
        member.defragment(0).await?;
        members[1].kill();
        let safe = matches!(
            build.number(),
            [3, 4, (38..)] | [3, 5, (23..)] | [3, 6, (5..)] | [3, (7..), _]
        );
        let outcome = member.defragment(0).await;
        assert_eq!(outcome.is_ok(), safe, "{outcome:?}");
        Ok(())
    })
    .await
}

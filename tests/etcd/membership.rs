use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use etcd_operator::etcd::{
    Cluster, Consistency, Error, MemberId, Pool, Promotion, Security,
    member_metrics::{self, MemberMetrics},
};
use testkit::{TIMEOUT, local::Etcd, wait_for, wait_until};

use crate::{checked_snapshot, connect, endpoint, on_every_release, put};

async fn scrape(etcd: &Etcd) -> Result<MemberMetrics> {
    let address = etcd.metrics_url().trim_start_matches("http://").parse()?;
    Ok(member_metrics::scrape(address, TIMEOUT).await?)
}

fn cluster(members: &[&Etcd]) -> Result<Cluster> {
    let endpoints: Vec<_> = members.iter().map(|etcd| endpoint(etcd)).collect();
    Ok(Cluster::new(
        &Pool::default(),
        &endpoints,
        &Security::default(),
    )?)
}

#[tokio::test]
async fn every_change_can_be_repeated() -> Result<()> {
    on_every_release(async |build| {
        let first = Etcd::new(build)?.started().await?;
        let second = Etcd::new(build)?;
        let [one, two] = [&first, &second].map(|etcd| connect(etcd, &Security::default()));
        let first_id = one.status().await?.member_id;
        put(&one, "key", vec![1]).await?;

        let id = one.add_learner(&second.peer_url()).await?;
        assert_eq!(one.add_learner(&second.peer_url()).await?, id);
        assert_matches!(
            one.add_learner("http://127.0.0.1:1").await,
            Err(Error::Refused(_))
        );
        assert_eq!(one.promote(id).await?, Promotion::NotCaughtUp);
        assert_matches!(
            one.update_peer_url(id, "http://127.0.0.1:1").await,
            Err(Error::Invalid(_))
        );
        let survey = cluster(&[&second, &first])?.survey().await?;
        assert_eq!(
            (survey.healthy[0].0.id, survey.unstarted[0].id),
            (first_id, id)
        );
        assert_eq!(
            (survey.membership.voters().count(), survey.errors.len()),
            (1, 1)
        );

        let peers = format!("{},{}", first.initial_cluster(), second.initial_cluster());
        let second = second.joining(&peers).started().await?;
        assert!(two.status().await?.is_learner);
        assert_matches!(
            two.members(Consistency::Local).await,
            Err(Error::Learner(_))
        );
        let both = cluster(&[&second, &first])?;
        assert_eq!(both.snapshot_source().await?.status.member_id, first_id);
        let revision = both.any(async |member| member.linearizable_revision().await);
        assert_eq!(revision.await?, 2);
        let member_metrics = wait_for("the learner's metrics", TIMEOUT, || async {
            let member_metrics = scrape(&second).await?;
            ensure!(
                member_metrics.is_learner && member_metrics.cluster_version.is_some(),
                "{member_metrics:?}"
            );
            Ok(member_metrics)
        })
        .await?;
        assert_eq!(
            (member_metrics.id, &member_metrics.active_peers),
            (Some(id), &BTreeSet::from([first_id]))
        );
        assert_eq!(member_metrics.version.as_ref(), Some(&build.version));
        assert!(
            member_metrics
                .cluster_version
                .as_ref()
                .unwrap()
                .starts_with("3.")
        );
        assert!(
            member_metrics.has_leader
                && !member_metrics.is_leader
                && member_metrics.leader_changes > 0,
            "{member_metrics:?}"
        );
        assert!(
            member_metrics.applied_index > 0 && member_metrics.db_size_in_use > 0,
            "{member_metrics:?}"
        );
        assert!(member_metrics.db_size >= member_metrics.db_size_in_use);

        wait_until("the promotion", TIMEOUT, || async {
            Ok(one.promote(id).await? == Promotion::Done)
        })
        .await?;
        assert_eq!(one.promote(id).await?, Promotion::Done);
        one.move_leader(id).await?;
        one.move_leader(id).await?;
        wait_until("the new leader's metrics", TIMEOUT, || async {
            let member_metrics = scrape(&second).await?;
            Ok(member_metrics.is_leader && !member_metrics.is_learner)
        })
        .await?;

        let renamed = first.peer_url().replace("127.0.0.1", "localhost");
        two.update_peer_url(first_id, &renamed).await?;
        let membership = two.members(Consistency::Linearizable).await?;
        assert_eq!(membership.with_peer_url(&renamed).unwrap().name, first.name);
        wait_for("the removal", TIMEOUT, || async {
            Ok(two.remove(first_id).await?)
        })
        .await?;
        two.remove(first_id).await?;
        assert_matches!(two.promote(MemberId(1)).await, Err(Error::Other(_)));
        assert_eq!(
            two.members(Consistency::Linearizable).await?.members.len(),
            1
        );
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_snapshot_comes_from_a_follower_and_never_without_quorum() -> Result<()> {
    on_every_release(async |build| {
        let mut members = Etcd::cluster(build, 3).await?;
        let all = cluster(&[&members[0], &members[1], &members[2]])?;
        // A loaded machine may take longer than the leader waits for a follower.
        let source = wait_for("a follower to be chosen", TIMEOUT, || async {
            let source = all.snapshot_source().await?;
            ensure!(!source.status.is_leader());
            Ok(source)
        })
        .await?;
        checked_snapshot(&source.connection).await?;

        let stranger = Etcd::new(build)?.started().await?;
        assert_matches!(
            cluster(&[&members[0], &stranger])?.survey().await,
            Err(Error::Invalid(_))
        );

        members[0].kill();
        wait_until("two healthy members", TIMEOUT, || async {
            let survey = all.survey().await?;
            all.snapshot_source().await?;
            Ok(survey.healthy.len() == 2 && survey.unhealthy[0].name == members[0].name)
        })
        .await?;

        members[1].kill();
        wait_until("the loss of quorum", TIMEOUT, || async {
            Ok(all.survey().await?.unhealthy.len() == 3)
        })
        .await?;
        assert_matches!(all.snapshot_source().await, Err(Error::NoLeader(_)));
        let survivor = connect(&members[2], &Security::default());
        assert_matches!(
            survivor.members(Consistency::Linearizable).await,
            Err(Error::NoLeader(_))
        );
        // An absent member is not reported as removed because one member says so.
        assert_matches!(survivor.remove(MemberId(1)).await, Err(Error::NoLeader(_)));
        assert!(!scrape(&members[2]).await?.has_leader);
        Ok(())
    })
    .await
}

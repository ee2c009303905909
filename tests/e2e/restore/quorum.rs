use super::*;
use testkit::harness::{self, MANAGER_PODS};

fn eager() -> Result<Value> {
    let mut healing = documented("example")?["healing"].take();
    healing["quorumLossAfter"] = "1s".into();
    Ok(healing)
}

/// Wipes two members at once: frozen, neither can help replace the other.
async fn lose_two(t: &Harness) -> Result<()> {
    for member in ["c-1", "c-2"] {
        t.signal_container(member, "etcd", "STOP").await?;
    }
    t.wipe_member("c-1").await?;
    t.wipe_member("c-2").await
}

/// The restore that the operator makes for the cluster as it is now.
async fn automatic(t: &Harness) -> Result<String> {
    Ok(format!("c-recover-{}", cluster_id(t).await?))
}

/// Puts the manager on the node of `c-0`, and gives its Pod's name.
async fn manager_beside_first(t: &Harness) -> Result<String> {
    let node = &of_pods(t, "/spec/nodeName").await?["c-0"];
    t.install_manager(json!({"nodeSelector": {"kubernetes.io/hostname": node}}))
        .await?;
    wait_for("one manager", TIMEOUT, || async {
        let pods = t.list("Pod", MANAGER_PODS).await?;
        ensure!(pods.len() == 1);
        Ok(name_of(&pods[0]).to_owned())
    })
    .await
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn lost_quorum_is_recovered_from_a_running_survivor() {
    harness::test(async |t| {
        let writes = running(t, json!({})).await?.finish().await?;
        lose_two(t).await?;
        let cluster = t
            .wait_condition(CLUSTER, "c", ("Available", "QuorumLost"))
            .await?;
        let advice = condition(&cluster, "Available")["message"].to_string();
        ensure!(
            advice.contains(&format!("`kubectl etcd recover c -n {}`", t.name)),
            "{advice}"
        );

        request(t, "recover", json!({})).await?;
        restored(t, "recover").await?;
        let result = run(t, "get etcdrestore recover").await?;
        let (revision, source) = result.split_once(',').context("no source")?;
        ensure!(source == "the running member c-0", "{source}");
        ensure!(Some(revision.parse()?) >= writes.acknowledged.last().map(|write| write.1));
        t.etcd("c").verify(&writes).await
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_the_operator_recovers_from_an_unresponsive_survivor_that_is_newer_than_the_backup() {
    harness::test(async |t| {
        let backup = json!({"destination": t.s3_location("own"), "schedule": "0 0 1 1 *"});
        t.create_cluster("c", json!({"backup": backup})).await?;
        t.wait_ready(CLUSTER, "c").await?;
        t.wait(CLUSTER, "c", |c| {
            c["status"]["backup"]["lastSnapshotTime"].is_string()
        })
        .await?;
        let writes = t.etcd("c").writer().await?.finish().await?;
        let name = automatic(t).await?;
        lose_two(t).await?;
        // Started again without a quorum, it answers nothing.
        let uid = pod_uids(t).await?.remove("c-0");
        t.delete("Pod", "c-0").await?;
        t.wait("Pod", "c-0", |pod| {
            pod["metadata"]["uid"].as_str() != uid.as_deref()
        })
        .await?;

        edit(t, json!({"healing": eager()?})).await?;
        let status = restored(t, &name).await?;
        ensure!(status["source"] == "the volume of c-0", "{status}");
        t.etcd("c").verify(&writes).await
    });
}

/// A login takes a quorum, so the survivor cannot be streamed from.
#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_without_a_root_certificate_a_running_survivor_is_stopped_and_read() {
    harness::test(async |t| {
        let mut spec = t.secure_spec().await?;
        spec["tls"]["client"]["managed"]["requireClientCert"] = false.into();
        t.create_cluster("c", spec).await?;
        t.wait_ready(CLUSTER, "c").await?;
        let root = (t.etcd("c").with_tls_secret("c-server-tls"))
            .with_login("root", harness::ROOT_PASSWORD);
        let writes = root.writer().await?.finish().await?;
        lose_two(t).await?;
        t.wait_condition(CLUSTER, "c", ("Available", "QuorumLost"))
            .await?;

        request(t, "recover", json!({})).await?;
        let status = t.wait_ready(RESTORE, "recover").await?["status"].take();
        ensure!(status["source"] == "the volume of c-0", "{status}");
        t.wait_ready(CLUSTER, "c").await?;
        ensure!(t.members("c").await?.len() == 3);
        root.verify(&writes).await
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_a_cluster_in_memory_survives_the_loss_of_all_its_pods() {
    harness::test(async |t| {
        let storage = json!({"medium": "Memory", "size": "512Mi"});
        t.create_cluster("c", json!({"storage": storage, "backup": continuous(t)}))
            .await?;
        t.wait_ready(CLUSTER, "c").await?;
        archived(t, put(t, "first").await?).await?;
        archived(t, put(t, "only in the log").await?).await?;
        let name = automatic(t).await?;
        t.kubectl(&["delete", "pod", "c-0", "c-1", "c-2"]).await?;
        restored(t, &name).await?;
        all_hold(t, "only in the log").await
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_a_manager_on_the_minority_side_leaves_the_majority_alone() {
    harness::test(async |t| {
        let apart = json!([{"maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "DoNotSchedule", "labelSelector": {"matchLabels": {"app.kubernetes.io/name": "etcd"}}}]);
        t.create_cluster(
            "c",
            json!({"healing": eager()?, "topologySpreadConstraints": apart}),
        )
        .await?;
        t.wait_ready(CLUSTER, "c").await?;
        let (manager, pods) = (manager_beside_first(t).await?, pod_uids(t).await?);
        let partition = t.partition(&[&manager, "c-0"], &["c-1", "c-2"]).await?;
        t.wait_condition(CLUSTER, "c", ("Available", "QuorumLost"))
            .await?;
        // Two rounds of waiting for the unresponsive members are longer than quorumLossAfter.
        for _ in 0..2 {
            request(t, "recover", json!({})).await?;
            t.wait_condition(RESTORE, "recover", ("Ready", "MayHaveQuorum"))
                .await?;
            t.delete(RESTORE, "recover").await?;
            says(t, "kubectl etcd recover").await?;
        }
        request(t, "recover", json!({})).await?;
        t.wait_condition(RESTORE, "recover", ("Ready", "MayHaveQuorum"))
            .await?;
        t.etcd("c")
            .member("c-1")
            .await?
            .put("state", "majority", None)
            .await?;
        ensure!(t.list(RESTORE, "").await?.len() == 1);

        drop(partition);
        refused(t, "recover", "HasQuorum").await?;
        t.wait_ready(CLUSTER, "c").await?;
        ensure!(pod_uids(t).await? == pods);
        all_hold(t, "majority").await
    });
}

/// Takes the nodes of `c-1` and `c-2` away, recovers, and brings them back.
async fn lose_two_nodes(t: &Harness, forced: bool) -> Result<()> {
    let writes = running(t, json!({"healing": eager()?}))
        .await?
        .finish()
        .await?;
    manager_beside_first(t).await?;
    let (old, nodes) = (
        pod_uids(t).await?,
        [t.node_of("c-1").await?, t.node_of("c-2").await?],
    );
    let (automatic, addresses) = (automatic(t).await?, of_pods(t, "/status/podIP").await?);
    let mut stale = t.etcd("c").member("c-1").await?;
    for node in nodes {
        if forced {
            node.cut()?
        } else {
            node.power_off()?
        }
    }
    t.wait_condition(CLUSTER, "c", ("Available", "QuorumLost"))
        .await?;
    request(t, "recover", json!({})).await?;
    t.wait_condition(RESTORE, "recover", ("Ready", "WaitingForProof"))
        .await?;
    ensure!(pod_uids(t).await? == old && t.find(RESTORE, &automatic).await?.is_none());

    if forced {
        run(t, "patch etcdrestore").await?;
    } else {
        for node in nodes {
            run_on_node(t, "taint node", &node.to_string()).await?;
        }
    }
    restored(t, "recover").await?;
    let (new, writer) = (ids(t).await?, t.etcd("c").writer().await?);
    for node in nodes {
        if forced {
            node.reconnect()?
        } else {
            node.power_on()?
        }
    }
    for slice in t
        .list("EndpointSlice", "app.kubernetes.io/instance=c")
        .await?
    {
        let listed = |member: &str| {
            slice["endpoints"]
                .to_string()
                .contains(&format!("\"{}\"", addresses[member]))
        };
        ensure!(!listed("c-1") && !listed("c-2"), "{slice}");
    }
    for node in nodes {
        t.wait_condition("Node", &node.to_string(), ("Ready", "True"))
            .await?;
    }
    let stopped = async { while stale.status().await.is_ok() {} };
    tokio::time::timeout(TIMEOUT, stopped)
        .await
        .context("c-1 still runs")?;
    writer.finish().await?;
    // Voters may since have moved to the nodes that returned.
    let now = ids(t).await?;
    ensure!(
        old.keys()
            .all(|member| !new.contains_key(member) && !now.contains_key(member))
    );
    t.etcd("c").verify(&writes).await
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_members_that_return_after_a_forced_recovery_never_rejoin() {
    harness::exclusive_test(async |t| lose_two_nodes(t, true).await);
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_dead_nodes_that_are_tainted_let_a_recovery_go_on() {
    harness::exclusive_test(async |t| lose_two_nodes(t, false).await);
}

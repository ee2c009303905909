use super::*;
use etcd_client::WatchOptions;
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::Secret;
use kube::runtime::{WatchStreamExt, reflector, watcher};
use testkit::{harness, wait_until};

fn from_snapshot(name: &str, id: &str) -> Value {
    json!({"snapshotRef": {"name": name}, "target": null, "clusterID": id})
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn a_rollback_happens_once_and_a_bad_one_costs_nothing() {
    harness::test(async |t| {
        // No node is spare, so an old member must make room.
        let apart = json!([{"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app.kubernetes.io/name": "etcd"}}}]);
        let affinity =
            json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": apart}});
        let writer = running(t, json!({"affinity": affinity})).await?;
        let (old_id, old_members, old_volumes) =
            (cluster_id(t).await?, ids(t).await?, claims(t).await?);
        put(t, "good").await?;
        snapshot(t, "good").await?;
        put(t, "bad").await?;

        request(t, "recover", json!({})).await?;
        refused(t, "recover", "HasQuorum").await?;
        t.apply_spec(RESTORE, "stray", json!({"clusterRef": {"name": "nobody"}}))
            .await?;
        refused(t, "stray", "ClusterNotFound").await?;
        let missing =
            json!({"clusterRef": {"name": "c"}, "source": t.s3_location("manual/none.db")});
        t.apply_spec(RESTORE, "missing", missing).await?;
        let cause = refused(t, "missing", "RestoreFailed").await?;
        ensure!(cause.contains("none.db"), "{cause}");
        t.wait_gone("PersistentVolumeClaim", "data-c-3").await?;
        t.wait_ready(CLUSTER, "c").await?;
        ensure!(ids(t).await? == old_members && claims(t).await? == old_volumes);
        let seen = writer
            .finish()
            .await?
            .acknowledged
            .last()
            .context("no write")?
            .1;

        let address = t.get("Service", "c-client").await?["spec"]["clusterIP"].take();
        request(t, "rollback", from_snapshot("good", &old_id)).await?;
        t.wait_condition(RESTORE, "rollback", ("Ready", "Building"))
            .await?;
        let manager = t.list("Pod", harness::MANAGER_PODS).await?.remove(0);
        t.delete("Pod", name_of(&manager)).await?;
        run(t, "wait etcdrestore").await?;
        run(t, "wait etcdcluster").await?;
        let status = restored(t, "rollback").await?;
        all_hold(t, "good").await?;
        ensure!(status["replacedClusterID"] == old_id && status["revision"].as_i64() > Some(seen));
        ensure!(t.get("Service", "c-client").await?["spec"]["clusterIP"] == address);
        let resumed = Some(WatchOptions::new().with_start_revision(seen));
        let mut watch = t.etcd("c").client().await?.watch("state", resumed).await?;
        while watch
            .message()
            .await?
            .context("the watch ended")?
            .compact_revision()
            <= seen
        {}

        let retained = t.list("PersistentVolumeClaim", RETAINED).await?;
        ensure!(retained.iter().map(name_of).eq(&old_volumes));
        put(t, "later").await?;
        request(t, "rollback", from_snapshot("good", &old_id)).await?;
        let changed = request(t, "rollback", from_snapshot("other", &old_id)).await;
        ensure!(
            format!("{changed:?}").contains("only force can change"),
            "{changed:?}"
        );
        for (id, reason) in [
            (json!(old_id), "ClusterIDChanged"),
            (Value::Null, "AlreadyRestored"),
        ] {
            run(t, "delete etcdrestore").await?;
            let mut again = from_snapshot("good", "");
            again["clusterID"] = id;
            request(t, "rollback", again).await?;
            refused(t, "rollback", reason).await?;
        }
        for volume in &old_volumes {
            t.wait_gone("PersistentVolumeClaim", volume).await?;
        }
        ensure!(status["clusterID"] == cluster_id(t).await?);
        all_hold(t, "later").await
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_a_rollback_to_a_moment_is_undone_from_the_old_timeline() {
    harness::test(async |t| {
        t.create_cluster("c", json!({"replicas": 1, "backup": continuous(t)}))
            .await?;
        t.wait_ready(CLUSTER, "c").await?;
        archived(t, put(t, "first").await?).await?;
        let good = put(t, "good").await?;
        archived(t, good).await?;
        let moment = jiff::Timestamp::now();
        // Apart from that moment by a flush, whatever the log's precision.
        archived(
            t,
            t.etcd("c")
                .client()
                .await?
                .put("other", "", None)
                .await?
                .header()
                .context("no header")?
                .revision(),
        )
        .await?;
        archived(t, put(t, "bad").await?).await?;

        let target = json!({"clusterID": cluster_id(t).await?, "target": {"time": moment}});
        request(t, "rollback", target).await?;
        restored(t, "rollback").await?;
        all_hold(t, "good").await?;
        let detour = put(t, "detour").await?;
        archived(t, detour).await?;

        let old = run(t, "get etcdrestore rollback").await?;
        request(t, "undo", json!({"timeline": old})).await?;
        let status = restored(t, "undo").await?;
        ensure!(status["revision"].as_i64() > Some(detour), "{status}");
        all_hold(t, "bad").await
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_the_clients_of_a_kube_apiserver_see_a_rollback_and_its_undoing() {
    harness::test(async |t| {
        let backup = json!({"destination": t.s3_location("own"), "schedule": "0 0 1 1 *"});
        t.create_cluster("c", json!({"replicas": 1, "backup": backup}))
            .await?;
        t.wait_ready(CLUSTER, "c").await?;
        let server = t.etcd("c").apiserver().await?;
        let top = &server.default;
        let maps = kube::Api::<Secret>::namespaced(top.client.clone(), "default");
        let (cache, writer) = reflector::store();
        let informer = watcher(maps, Default::default())
            .default_backoff()
            .reflect(writer);
        let mut tasks = tokio::task::JoinSet::new();
        tasks.spawn(informer.map_ok(drop).for_each(async |_| {}));
        let shows = async |name: &str| {
            let names =
                || Vec::from_iter(cache.state().iter().filter_map(|s| s.metadata.name.clone()));
            let shown = wait_until("the informer", TIMEOUT, || async { Ok(names() == [name]) });
            shown
                .await
                .with_context(|| format!("it has {:?}, not {name}", names()))
        };

        top.create_secret("precious", &[]).await?;
        snapshot(t, "good").await?;
        top.delete("Secret", "precious").await?;
        top.create_secret("mistake", &[]).await?;
        shows("mistake").await?;

        request(t, "rollback", from_snapshot("good", &cluster_id(t).await?)).await?;
        restored(t, "rollback").await?;
        shows("precious").await?;

        // Only the snapshot that the rollback took has the last state.
        let old = run(t, "get etcdrestore rollback").await?;
        request(t, "undo", json!({"timeline": old})).await?;
        restored(t, "undo").await?;
        shows("mistake").await?;
        wait_for("a write", TIMEOUT, || top.create_secret("new", &[])).await
    });
}

async fn add_user(t: &Harness, name: &str) -> Result<()> {
    let everything = json!([{"prefix": "", "access": "ReadWrite"}]);
    let spec = json!({"clusterRef": {"name": "c"}, "permissions": everything});
    t.apply_spec("EtcdUser", name, spec).await?;
    t.wait_ready("EtcdUser", name).await.map(drop)
}

async fn logs_in(t: &Harness, user: &str, password: &str) -> Result<()> {
    let access = t.etcd("c").with_login(user, password);
    let read = || async { Ok(access.dial_service().await?.get("state", None).await?) };
    testkit::wait_for("a login", testkit::TIMEOUT, read)
        .await
        .map(drop)
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_a_rollback_keeps_the_certificates_the_users_and_the_password_of_root() {
    harness::test(async |t| {
        t.create_cluster("c", json!({"replicas": 1, "auth": null}))
            .await?;
        t.wait_ready(CLUSTER, "c").await?;
        put(t, "open").await?;
        snapshot(t, "open").await?;
        change(t, t.secure_spec().await?).await?;
        add_user(t, "revoked").await?;
        put(t, "locked").await?;
        snapshot(t, "locked").await?;

        t.delete("EtcdUser", "revoked").await?;
        t.wait_gone("EtcdUser", "revoked").await?;
        add_user(t, "newcomer").await?;
        let secret = serde_json::from_value::<Secret>(t.get("Secret", "newcomer").await?)?;
        let password = secret.data.unwrap_or_default().remove("password");
        let password = String::from_utf8(password.context("no password")?.0)?;
        t.create_secret(
            harness::ROOT_SECRET,
            &[("username", "root"), ("password", "second")],
        )
        .await?;
        logs_in(t, "root", "second").await?;
        let certificates = async || t.get("Secret", "c-operator-client-tls").await;
        let before = certificates().await?;

        for state in ["locked", "open"] {
            let id = cluster_id(t).await?;
            request(t, "rollback", from_snapshot(state, &id)).await?;
            // The first answer of the new cluster already asks for today's password.
            wait_for("the new cluster", TIMEOUT, || async {
                let status = t.etcd("c").dial_service().await?.status().await?;
                let header = status.header().context("no header")?;
                ensure!(format!("{:016x}", header.cluster_id()) != id);
                Ok(())
            })
            .await?;
            let root = t.etcd("c").with_login("root", "second");
            wait_for("an answer to the login", TIMEOUT, || async {
                match root.dial_service().await {
                    Err(error) if !format!("{error:#}").contains("authentication") => Err(error),
                    answer => Ok(answer),
                }
            })
            .await??;
            restored(t, "rollback").await?;
            all_hold(t, state).await?;
            logs_in(t, "newcomer", &password).await?;
            let users = t.etcd("c").client().await?.user_list().await?;
            // The second is the user that its certificate names.
            let stems = users.users().iter().flat_map(|user| user.split(':').next());
            ensure!(stems.eq(["newcomer", "newcomer", "root"]), "{users:?}");
            run(t, "delete etcdrestore").await?;
        }
        ensure!(certificates().await? == before);
        Ok(())
    });
}

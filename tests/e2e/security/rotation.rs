//! Certificates and CAs that are replaced, in time or too late.

use super::*;
use jiff::{SignedDuration, Timestamp};
use std::{cell::Cell, fs, path::Path};
use testkit::harness::ApiServer;
use testkit::tools;

async fn kill_manager(t: &Harness) -> Result<()> {
    t.kill_container(name_of(&manager(t).await?), "manager")
        .await
}

/// Keeps a user's Secret in files, as a kubelet would.
async fn mount(t: &Harness, secret: &str, folder: &Path) -> Result<()> {
    let issued = issued(t, secret).await?;
    for (file, text) in [
        ("ca.crt", issued.ca),
        ("tls.pem", issued.cert + &issued.key),
    ] {
        fs::write(folder.join("next"), text)?;
        fs::rename(folder.join("next"), folder.join(file))?;
    }
    Ok(())
}

/// Stores one more ConfigMap. A write that is under way when its member stops may fail, once.
async fn store(api: &ApiServer, count: &Cell<usize>, retried: &Cell<usize>) -> Result<()> {
    let metadata = json!({"name": format!("n{}", count.get()), "labels": {"test": "true"}});
    let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata});
    if api.default.apply_json(object.clone()).await.is_err() {
        retried.update(|n| n + 1);
        let again = api.default.apply_json(object).await;
        again.context("kube-apiserver has stopped serving")?;
    }
    count.update(|n| n + 1);
    Ok(())
}

/// Rotates our CAs while the last member is slow to restart, and kills the manager in two phases.
async fn rotate_ours(t: &Harness) -> Result<()> {
    let (server, peer) = (
        issued(t, "c-server-tls").await?,
        issued(t, "c-peer-tls").await?,
    );
    let slow = t.etcd("c").leader().await?;
    let finalizers = |all: Value| json!({"metadata": {"finalizers": all}});
    t.patch("Pod", &slow, finalizers(json!(["test.invalid/slow"])))
        .await?;
    let request = json!({"etcd-operator.cozystack.io/rotate-ca": "1"});
    t.patch(CLUSTER, "c", json!({"metadata": {"annotations": request}}))
        .await?;
    let stopping = || async { Ok(!t.members("c").await?.contains(&slow)) };
    wait_until("the slow member's turn", LONG, stopping).await?;

    kill_manager(t).await?;
    edit(t, json!({"progressDeadlineSeconds": 900})).await?;
    t.wait_condition(CLUSTER, "c", (CERTIFICATES, "TrustingNewCA"))
        .await?;
    let waiting = issued(t, "c-peer-tls").await?;
    ensure!(waiting.cert == peer.cert && certificates(&waiting.ca)?.len() == 2);
    all_present(t, "c", PEER_PORT, &peer).await?;
    all_present(t, "c", CLIENT_PORT, &server).await?;
    t.patch("Pod", &slow, finalizers(Value::Null)).await?;

    arrives(t, (CERTIFICATES, "RetiringOldCA")).await?;
    let next = (
        issued(t, "c-server-tls").await?,
        issued(t, "c-peer-tls").await?,
    );
    kill_manager(t).await?;
    let ports = [(CLIENT_PORT, &server, &next.0), (PEER_PORT, &peer, &next.1)];
    retire(t, &ports).await
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn the_operators_cas_rotate_on_request() {
    harness::test(async |t| {
        let writer = running(t, json!({"replicas": 1})).await?;
        let both = async || tokio::try_join!(issued(t, "c-server-tls"), issued(t, "c-peer-tls"));
        let (server, peer) = both().await?;
        let request = json!({"etcd-operator.cozystack.io/rotate-ca": "1"});
        t.patch(CLUSTER, "c", json!({"metadata": {"annotations": request}}))
            .await?;
        arrives(t, (CERTIFICATES, "RetiringOldCA")).await?;
        let next = both().await?;
        retire(
            t,
            &[(CLIENT_PORT, &server, &next.0), (PEER_PORT, &peer, &next.1)],
        )
        .await?;
        writer.finish().await.map(drop)
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_kube_apiserver_serves_through_a_ca_rotation_and_an_upgrade() {
    harness::test(async |t| {
        let Some([from, to]) = tools::upgrade()? else {
            eprintln!("skipped: an upgrade needs two etcd versions");
            return Ok(());
        };
        let writer = running(t, json!({"version": from.version})).await?;
        let example = fs::read_to_string(testkit::deploy::path("examples/user-apiserver.yaml"))?;
        let permissions = testkit::deploy::parse(&example)?[0]["spec"]["permissions"].take();
        add_user(t, "apiserver", permissions).await?;
        let folder = tempfile::tempdir()?;
        mount(t, "apiserver", folder.path()).await?;
        let flag = |name, file| format!("--etcd-{name}={}", folder.path().join(file).display());
        let flags = [
            flag("cafile", "ca.crt"),
            flag("certfile", "tls.pem"),
            flag("keyfile", "tls.pem"),
            "--etcd-compaction-interval=0".into(),
        ];
        let api = t.etcd("c").apiserver_with("https", &flags).await?;

        let (count, retried, done) = (Cell::new(0), Cell::new(0), Cell::new(false));
        let load = async {
            let mut pace = tokio::time::interval(Duration::from_millis(500));
            while !done.get() {
                pace.tick().await;
                mount(t, "apiserver", folder.path()).await?;
                store(&api, &count, &retried).await?;
            }
            store(&api, &count, &retried).await
        };
        let changes = async {
            rotate_ours(t).await?;
            edit(t, json!({"version": to.version})).await?;
            arrives(t, ("Available", "QuorumHealthy")).await?;
            done.set(true);
            Ok(())
        };
        tokio::try_join!(load, changes)?;
        eprintln!(
            "kube-apiserver: {} writes, {} retried",
            count.get(),
            retried.get()
        );
        ensure!(api.default.list("ConfigMap", "test").await?.len() == count.get());
        for member in t.members("c").await? {
            let status = t.etcd("c").member(&member).await?.status().await?;
            ensure!(status.version() == to.version);
        }
        finish_with_quorum_throughout(t, writer).await
    });
}

/// Fills the Secrets from new CAs, and returns the members' certificates and the operator's.
async fn supply(t: &Harness) -> Result<[Issued; 3]> {
    let (clients, peers) = (Signer::new()?, Signer::new()?);
    let all = [
        clients.issue(&member_order(t, "c"))?,
        peers.issue(&member_order(t, "c"))?,
        clients.issue(&Order::client("operator"))?,
    ];
    for (name, issued) in ["server", "peer", "operator"].into_iter().zip(&all) {
        t.create_secret(name, &issued.values()).await?;
    }
    Ok(all)
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_a_users_ca_changes_under_load_and_a_new_member_knows_the_password() {
    harness::test(async |t| {
        let [server, peer, mut app] = supply(t).await?;
        t.create_secret("app", &app.values()).await?;
        let auth = t.secure_spec().await?["auth"].take();
        t.create_cluster("c", json!({"tls": users_secrets(), "auth": auth}))
            .await?;
        t.wait_ready(CLUSTER, "c").await?;
        let anonymous = t.etcd("c").with_tls_secret("app");
        let root = anonymous.clone().with_login("root", harness::ROOT_PASSWORD);
        let writer = root.writer().await?;

        let [next_server, next_peer, next_app] = supply(t).await?;
        app.ca += &next_app.ca;
        t.create_secret("app", &app.values()).await?;
        t.wait_condition(CLUSTER, "c", (CERTIFICATES, "TrustingNewCA"))
            .await?;
        t.delete("EtcdMember", "c-1").await?;
        kill_manager(t).await?;
        arrives(t, (CERTIFICATES, "RetiringOldCA")).await?;
        t.create_secret("app", &next_app.values()).await?;
        let ports = [
            (CLIENT_PORT, &server, &next_server),
            (PEER_PORT, &peer, &next_peer),
        ];
        retire(t, &ports).await?;

        let members = t.members("c").await?;
        ensure!(
            members.len() == 3 && members[..2] == ["c-0", "c-2"],
            "{members:?}"
        );
        ensure!(!may_write(&mut anonymous.member(&members[2]).await?, "key").await?);
        finish_with_quorum_throughout(t, writer).await
    });
}

/// Waits until a cluster's members present another certificate, and returns it.
async fn renewed(t: &Harness, cluster: &str, old: &Issued) -> Result<Issued> {
    wait_for(&format!("a renewal in {cluster}"), TIMEOUT, || async {
        let new = issued(t, &format!("{cluster}-server-tls")).await?;
        let shown = greet(t, &format!("{cluster}-0"), CLIENT_PORT, &new).await?;
        ensure!(new.cert != old.cert && shown == certificates(&new.cert)?[0]);
        Ok(new)
    })
    .await
}

/// `c` has short-lived leaves, `aging` a short-lived CA, and `peers` a user's CA that runs out.
#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_certificates_renew_by_age_and_heal_after_expiring() {
    harness::test(async |t| {
        let lasting = |lifetimes: Value| json!({"tls": {"client": {"managed": lifetimes}}});
        for (name, lifetimes) in [
            ("c", json!({"validity": "45s"})),
            ("aging", json!({"caValidity": "90s"})),
        ] {
            let mut spec = lasting(lifetimes);
            spec["replicas"] = 1.into();
            spec["auth"] = t.secure_spec().await?["auth"].take();
            t.create_cluster(name, spec).await?;
        }
        let brief = Signer::until(Timestamp::now() + SignedDuration::from_secs(150))?;
        let peer = brief.issue(&member_order(t, "peers"))?;
        t.create_secret("peer", &peer.values()).await?;
        let tls = json!({"peer": {"secretRef": {"name": "peer"}}});
        t.create_cluster("peers", json!({"replicas": 2, "tls": tls}))
            .await?;
        let mut writes = Vec::new();
        let aging = wait_for("a certificate", TIMEOUT, || issued(t, "aging-server-tls")).await?;
        for name in ["peers", "c", "aging"] {
            t.wait_ready(CLUSTER, name).await?;
            writes.push((name, t.etcd(name).writer().await?.stop().await?));
        }
        add_user(t, "app", json!([{"key": "key", "access": "Write"}])).await?;
        let (pods, app) = (pod_uids(t).await?, issued(t, "app").await?);
        renewed(t, "c", &issued(t, "c-server-tls").await?).await?;
        let changed = || async { Ok(issued(t, "app").await?.cert != app.cert) };
        wait_until("the user's renewal", TIMEOUT, changed).await?;
        renewed(t, "aging", &aging).await?;

        t.stop_manager().await?;
        let stale = issued(t, "c-server-tls").await?;
        all_fail(t, "c", CLIENT_PORT, &stale, "expired").await?;
        let authority = values(t, "aging-ca").await?.remove("client.crt");
        let key = values(t, "aging-ca").await?.remove("client.key");
        let (authority, key) = authority.zip(key).context("no CA")?;
        let end = Leaf::parse(authority.as_bytes(), key.as_bytes())?.not_after();
        let over = || async { Ok(Timestamp::now() > end) };
        wait_until("our CA to expire", TIMEOUT, over).await?;
        all_fail(t, "peers", PEER_PORT, &peer, "fatal alert").await?;
        let default_lifetimes = lasting(json!({"validity": null, "caValidity": null}));
        for name in ["c", "aging"] {
            t.patch(CLUSTER, name, json!({"spec": default_lifetimes}))
                .await?;
        }
        t.start_manager().await?;

        t.wait_condition(CLUSTER, "peers", (CERTIFICATES, "CertificateExpired"))
            .await?;
        let peer = Signer::new()?.issue(&member_order(t, "peers"))?;
        t.create_secret("peer", &peer.values()).await?;
        all_present(t, "peers", PEER_PORT, &peer).await?;
        for (name, writes) in &writes {
            t.wait_ready(CLUSTER, name).await?;
            t.etcd(name).verify(writes).await?;
            t.etcd(name).writer().await?.finish().await?;
        }
        reports_expiry(t, "server", &renewed(t, "c", &stale).await?).await?;
        let mut app = t.etcd("c").with_tls_secret("app").client().await?;
        ensure!(may_write(&mut app, "key").await? && pod_uids(t).await? == pods);
        Ok(())
    });
}

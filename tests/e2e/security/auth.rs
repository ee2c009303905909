//! Root's password: when it changes, and when restored data has another.

use super::*;
use etcd_operator::agent_api::{LogJob, LogStatus};
use harness::{ROOT_PASSWORD, ROOT_SECRET};

const REJECTED: &str = "AuthCredentialsRejected";

pub async fn snapshot(t: &Harness, name: &str) -> Result<()> {
    let spec = json!({"clusterRef": {"name": "c"}, "destination": t.s3_location("manual")});
    t.apply_spec("EtcdSnapshot", name, spec).await?;
    t.wait_ready("EtcdSnapshot", name).await.map(drop)
}

/// Writes it as `echo` would, and returns a client that has logged in with it.
async fn set_password(t: &Harness, password: &str) -> Result<Client> {
    let line = format!("{password}\r\n");
    t.create_secret(ROOT_SECRET, &[("password", &line)]).await?;
    t.etcd("c").with_login("root", password).client().await
}

async fn is_archived(t: &Harness, client: &mut Client) -> Result<()> {
    let written = client.put("archived", "value", None).await?;
    let revision = written.header().context("no header")?.revision();
    wait_for("the log agent to store a write", TIMEOUT, || async {
        let agents = t
            .list("Pod", "app.kubernetes.io/component=log-agent")
            .await?;
        let agent = name_of(agents.first().context("no log agent")?);
        let (namespace, port, path) = (&t.name, LogJob::PORT, LogStatus::PATH);
        let url = format!("--raw=/api/v1/namespaces/{namespace}/pods/{agent}:{port}/proxy{path}");
        let status: Value = serde_json::from_str(&t.kubectl(&["get", &url]).await?)?;
        let stored = status["window"]["to"]["revision"].as_i64();
        ensure!(stored >= Some(revision), "{status}");
        Ok(())
    })
    .await
}

/// With no client certificates, the password is the operator's only way in.
#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_a_password_comes_later_changes_and_differs_in_a_snapshot() {
    harness::test(async |t| {
        let mut secure = t.secure_spec().await?;
        secure["replicas"] = 1.into();
        secure["tls"] = json!({"client": {"managed": {"requireClientCert": false}}});
        t.create_cluster("c", json!({"replicas": 1, "tls": secure["tls"]}))
            .await?;
        t.wait_ready(CLUSTER, "c").await?;
        let (mut anybody, pods) = (t.etcd("c").client().await?, pod_uids(t).await?);
        ensure!(may_write(&mut anybody, "key").await?);

        let continuous = json!({"flushInterval": "200ms"});
        let backup = json!({"destination": t.s3_location("own"), "schedule": "0 0 1 1 *", "continuous": continuous});
        let cluster = change(t, json!({"auth": secure["auth"], "backup": backup})).await?;
        ensure!(cluster["status"]["authEnabled"] == true && pod_uids(t).await? == pods);
        ensure!(!may_write(&mut anybody, "key").await?);
        change(t, json!({"replicas": 2})).await?;
        snapshot(t, "first").await?;
        let first = t.etcd("c").with_login("root", ROOT_PASSWORD);
        is_archived(t, &mut first.client().await?).await?;

        let available = async || {
            let cluster = t.get(CLUSTER, "c").await?;
            anyhow::Ok(condition(&cluster, "Available")["lastTransitionTime"].clone())
        };
        let since = available().await?;
        let mut root = set_password(t, "second").await?;
        let refusal = format!("{:?}", first.dial_service().await.err());
        ensure!(refusal.contains("authentication failed"), "{refusal}");
        is_archived(t, &mut root).await?;
        ensure!(available().await? == since, "the operator was locked out");

        secure["bootstrap"] = json!({"restore": {"source": t.s3_location("manual/first.db")}});
        t.create_cluster("new", secure).await?;
        t.wait_condition(CLUSTER, "new", ("Available", REJECTED))
            .await?;
        set_password(t, ROOT_PASSWORD).await?;
        t.wait_ready(CLUSTER, "new").await?;
        let restored = t.etcd("new").with_login("root", ROOT_PASSWORD);
        ensure!(restored.client().await?.get("key", None).await?.count() == 1);

        let logs = t.kubectl(&["logs", name_of(&manager(t).await?)]).await?;
        let told = t.kubectl(&["get", "etcd,pods,events", "-o=json"]).await?;
        ensure!(!logs.contains(ROOT_PASSWORD) && !told.contains(ROOT_PASSWORD));
        Ok(())
    });
}

async fn roll_back(t: &Harness, snapshot: &str) -> Result<()> {
    let id = t.get(CLUSTER, "c").await?["status"]["clusterID"].take();
    let spec =
        json!({"clusterRef": {"name": "c"}, "snapshotRef": {"name": snapshot}, "clusterID": id});
    t.apply_spec("EtcdRestore", snapshot, spec).await
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_authentication_outlasts_a_rollback_to_another_password_or_to_none() {
    harness::test(async |t| {
        let secure = t.secure_spec().await?;
        t.create_cluster("c", json!({"replicas": 1, "tls": secure["tls"]}))
            .await?;
        t.wait_ready(CLUSTER, "c").await?;
        snapshot(t, "open").await?;
        change(t, secure).await?;
        snapshot(t, "first").await?;
        set_password(t, "second").await?;

        roll_back(t, "first").await?;
        t.wait_ready("EtcdRestore", "first").await?;
        t.etcd("c").with_login("root", "second").client().await?;
        add_user(t, "app", json!([{"prefix": "", "access": "Write"}])).await?;

        let nobody = t.etcd("c").with_tls_secret("c-server-tls");
        let let_in = wait_until("a stranger to get in", LONG, || async {
            may_write(&mut nobody.dial_service().await?, "key").await
        });
        roll_back(t, "open").await?;
        tokio::select! {
            outcome = let_in => bail!("a client came in before authentication: {outcome:?}"),
            restore = t.wait_ready("EtcdRestore", "open") => restore?,
        };
        ensure!(t.wait_ready(CLUSTER, "c").await?["status"]["authEnabled"] == true);
        let app = t.etcd("c").with_tls_secret("app");
        let is_back = || async { may_write(&mut app.dial_service().await?, "key").await };
        wait_until("the user to return", TIMEOUT, is_back).await?;
        ensure!(!may_write(&mut nobody.client().await?, "key").await?);
        Ok(())
    });
}

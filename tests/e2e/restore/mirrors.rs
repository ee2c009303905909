//! The loss of a store.

use super::*;
use age::secrecy::ExposeSecret;
use etcd_operator::agent_api::LogStatus;
use jiff::Timestamp;
use testkit::harness::{self, MANAGER, Writer};
use testkit::testbed;

const MIRROR: &str = "MirrorHealthy.offsite";

/// The first folder and the mirror each have a bucket, and the mirror alone is encrypted.
async fn mirrored(t: &Harness, replicas: u32) -> Result<Writer> {
    let identity = age::pq::Identity::generate();
    t.create_secret("age", &[("identity", identity.to_string().expose_secret())])
        .await?;
    let keys = json!({"recipients": [identity.to_public().to_string()], "identitySecretRef": {"name": "age"}});
    let location = async |name| {
        let mut location = t.s3_location("c");
        location["s3"]["bucket"] = bucket(t, "PUT", name).await?.into();
        anyhow::Ok(location)
    };
    let mut backup = continuous(t);
    backup["destination"] = location("first").await?;
    backup["mirrors"] =
        json!([{"name": "offsite", "destination": location("mirror").await?, "encryption": keys}]);
    let writer = running(t, json!({"replicas": replicas, "backup": backup})).await?;
    both_are_healthy(t).await?;
    Ok(writer)
}

async fn both_are_healthy(t: &Harness) -> Result<()> {
    let has_windows = |c: &Value| {
        let folders = [
            (&c["status"]["backup"], "BackupHealthy"),
            (&c["status"]["mirrors"][0], MIRROR),
        ];
        (folders.iter()).all(|(it, kind)| {
            it["restorableTo"].is_string() && condition(c, kind)["status"] == "True"
        })
    };
    t.wait(CLUSTER, "c", has_windows).await.map(drop)
}

async fn bucket(t: &Harness, method: &str, name: &str) -> Result<String> {
    let name = format!("t{:08x}-{name}", crc32c::crc32c(t.name.as_bytes()));
    let even_if_full = [("x-minio-force-delete", "true")];
    testbed::s3()
        .request(method, &name, &even_if_full, "")
        .await?;
    Ok(name)
}

/// Waits until an agent's log is past the next whole second, and gives that.
async fn next_archived_second(t: &Harness, component: &str) -> Result<Timestamp> {
    let second = Timestamp::from_second(Timestamp::now().as_second() + 2)?;
    wait_for("the log to catch up", TIMEOUT, || async {
        let agents = t
            .list("Pod", &format!("app.kubernetes.io/component={component}"))
            .await?;
        let agent = name_of(agents.first().context("no agent")?);
        let raw = format!(
            "--raw=/api/v1/namespaces/{}/pods/{agent}:8080/proxy/status",
            t.name
        );
        let said: LogStatus = serde_json::from_str(&t.kubectl(&["get", &raw]).await?)?;
        ensure!(
            said.window.is_some_and(|it| it.to.time > second),
            "{said:?}"
        );
        Ok(second)
    })
    .await
}

async fn roll_back(t: &Harness, name: &str, time: Timestamp, force: bool) -> Result<()> {
    let spec = json!({"clusterRef": {"name": "c"}, "target": {"time": time}, "force": force});
    t.apply_spec(RESTORE, name, spec).await
}

async fn restored_from_the_mirror(t: &Harness, name: &str) -> Result<()> {
    let status = restored(t, name).await?;
    ensure!(
        status["source"].to_string().contains("-mirror/"),
        "{status}"
    );
    ensure!(
        status["warnings"]
            .to_string()
            .contains("restored from the mirror offsite"),
        "{status}"
    );
    Ok(())
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn the_first_bucket_is_deleted_and_the_mirror_restores_a_chosen_second() {
    harness::test(async |t| {
        let mut writer = mirrored(t, 1).await?;
        bucket(t, "DELETE", "first").await?;
        writer.wait_for_writes(20).await?;
        put(t, "good").await?;
        let writes = writer.finish().await?;
        let second = next_archived_second(t, "mirror-log-agent").await?;
        put(t, "bad").await?;
        let service = format!(
            "--raw=/api/v1/namespaces/{}/services/{MANAGER}:metrics/proxy/metrics",
            t.name
        );
        let series = format!(
            r#"etcd_operator_mirror_log_lag_seconds{{namespace="{}",cluster="c",mirror="offsite"}}"#,
            t.name
        );
        ensure!(t.kubectl(&["get", &service]).await?.contains(&series));

        roll_back(t, "back", second, false).await?;
        restored_from_the_mirror(t, "back").await?;
        all_hold(t, "good").await?;
        t.etcd("c").verify(&writes).await?;

        edit(t, json!({"backup": {"mirrors": null}})).await?;
        t.wait_gone("Deployment", "c-mirror-offsite-log-agent")
            .await?;
        let is_forgotten =
            |c: &Value| c["status"]["mirrors"].is_null() && condition(c, MIRROR).is_null();
        t.wait(CLUSTER, "c", is_forgotten).await?;
        bucket(t, "DELETE", "mirror").await.map(drop)
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_a_mirror_resumes_by_itself_and_serves_a_recovery() {
    harness::test(async |t| {
        let writer = mirrored(t, 3).await?;
        bucket(t, "DELETE", "mirror").await?;
        let cluster = t
            .wait_condition(CLUSTER, "c", (MIRROR, "LogFailing"))
            .await?;
        ensure!(condition(&cluster, "BackupHealthy")["status"] == "True");
        next_archived_second(t, "log-agent").await?;
        bucket(t, "PUT", "mirror").await?;
        next_archived_second(t, "mirror-log-agent").await?;
        both_are_healthy(t).await?;

        bucket(t, "DELETE", "first").await?;
        let writes = writer.finish().await?;
        next_archived_second(t, "mirror-log-agent").await?;
        let members = t.members("c").await?;
        for member in &members {
            t.signal_container(member, "etcd", "STOP").await?;
        }
        for member in &members {
            t.wipe_member(member).await?;
        }
        t.wait_condition(CLUSTER, "c", ("Available", "QuorumLost"))
            .await?;
        request(t, "recover", json!({})).await?;
        restored_from_the_mirror(t, "recover").await?;
        t.etcd("c").verify(&writes).await?;
        bucket(t, "DELETE", "mirror").await.map(drop)
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_a_mirror_that_falls_short_needs_force() {
    harness::test(async |t| {
        drop(mirrored(t, 1).await?);
        put(t, "mirrored").await?;
        next_archived_second(t, "mirror-log-agent").await?;
        edit(t, json!({"backup": {"continuous": null}})).await?;
        for agent in ["log-agent", "mirror-log-agent"] {
            let selector = format!("app.kubernetes.io/component={agent}");
            let is_gone = || async { Ok(t.list("Pod", &selector).await?.is_empty()) };
            testkit::wait_until("the agent's end", TIMEOUT, is_gone).await?;
        }
        put(t, "later").await?;
        let time = Timestamp::from_second(Timestamp::now().as_second() + 1)?;
        bucket(t, "DELETE", "first").await?;
        roll_back(t, "short", time, false).await?;
        let cause = refused(t, "short", "RestoreFailed").await?;
        ensure!(
            cause.contains("no folder reaches the target") && cause.contains("spec.force"),
            "{cause}"
        );
        all_hold(t, "later").await?;
        roll_back(t, "forced", time, true).await?;
        restored_from_the_mirror(t, "forced").await?;
        all_hold(t, "mirrored").await?;
        // The state before it is in the mirror too.
        let undo = t.list("EtcdSnapshot", "").await?.into_iter();
        let undo = Vec::from_iter(
            undo.filter(|it| it["metadata"]["ownerReferences"][0]["name"] == "forced"),
        );
        ensure!(
            undo[0]["status"]["artifact"]["uri"]
                .to_string()
                .contains("-mirror/")
        );
        bucket(t, "DELETE", "mirror").await.map(drop)
    });
}

//! Switchovers and failovers, made with the manifest and commands of docs/standby.md.

mod sites;

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use etcd_client::{GetOptions, WatchOptions};
use jiff::Timestamp;
use serde_json::{Value, json};
use testkit::harness::{ApiServer, Harness, MANAGER_PODS, Writes, condition, name_of};
use testkit::local::Issued;
use testkit::{TIMEOUT, wait_for, wait_until};

use self::sites::{Sites, USER, add_user, follows, retained};
use crate::support::{CLUSTER, edit, last_revision, not_ready};

const SWITCHOVER: &str = "etcd switchover";
const PATIENTLY: &str = "--yes --request-timeout=30s";

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn a_switchover_carries_every_write_and_user() {
    sites::test(1, async |sites| {
        let (east, west) = (sites.east, sites.west);
        let writer = east.etcd("c").writer().await?;
        let status = sites.run("etcd status", "").await?;
        assert!(
            status.contains("Standby") && status.contains("revision"),
            "{status}"
        );
        (sites.refuses(SWITCHOVER, PATIENTLY, "no EtcdUser apiserver")).await?;
        assert!(east.get(CLUSTER, "c").await?["spec"]["standby"].is_null());
        add_user(west).await?;
        let mut old = east.etcd("c").client().await?;
        old.user_add("by-hand", "password", None).await?;

        sites.run(SWITCHOVER, PATIENTLY).await?;
        let writes = writer.writes();
        west.etcd("c").verify(&writes).await?;
        assert!(old.put("key", "late", None).await.is_err());
        let mut new = west.etcd("c").client().await?;
        assert!(new.user_list().await?.users().contains(&"by-hand".into()));

        // The user's Secret is still that of the first site, and its watch goes on where it was.
        let secret = serde_json::from_value(east.get("Secret", USER).await?)?;
        let user = west
            .etcd("c")
            .with_tls(testkit::harness::client_tls(&secret)?);
        let (mut user, last) = (user.client().await?, last_revision(&writes)?);
        let from = WatchOptions::new().with_prefix().with_start_revision(last);
        let mut watch = user.watch(writes.prefix, Some(from)).await?;
        let resumed = async {
            loop {
                let reply = watch.message().await?.context("the watch has ended")?;
                anyhow::ensure!(!reply.canceled(), "{reply:?}");
                if let Some(event) = reply.events().first() {
                    return Ok(event.kv().map(|pair| pair.mod_revision()));
                }
            }
        };
        assert_eq!(tokio::time::timeout(TIMEOUT, resumed).await??, Some(last));

        follows(east, west).await?;
        let gone = || async { Ok(retained(east, "demoted").await? == 0) };
        wait_until("the old volume to go", TIMEOUT, gone).await?;
        assert_eq!(retained(east, "diverged").await?, 0);
        Ok(())
    });
}

/// One kube-apiserver with both sites as its endpoints, and the first site's Secret.
async fn apiserver(sites: &Sites<'_>) -> Result<ApiServer> {
    let secret: k8s_openapi::api::core::v1::Secret =
        serde_json::from_value(sites.east.get("Secret", USER).await?)?;
    let data = secret.data.unwrap_or_default();
    let entry = |key: &str| String::from_utf8(data[key].0.clone());
    let holder = Issued {
        ca: entry("ca.crt")?,
        cert: entry("tls.crt")?,
        key: entry("tls.key")?,
    };
    let urls = [sites.east, sites.west].map(|it| format!("https://c-client.{}.svc:2379", it.name));
    ApiServer::with_certificate(&urls.join(","), &holder, &[]).await
}

/// Kills the one container of the Pod with these labels, once `Ready` has one of these reasons.
async fn kill_at(site: &Harness, reasons: &[&str], labels: &str) -> Result<()> {
    let pod = site.list("Pod", labels).await?.remove(0);
    let container = pod["spec"]["containers"][0]["name"].as_str();
    let is_due = |it: &Value| {
        reasons
            .iter()
            .any(|r| condition(it, "Ready")["reason"] == *r)
    };
    site.wait(CLUSTER, "c", is_due).await?;
    (site.kill_container(name_of(&pod), container.context("no container")?)).await
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_five_times_there_and_back_under_a_kube_apiserver_lose_nothing() {
    sites::test(3, async |sites| {
        add_user(sites.west).await?;
        let api = apiserver(sites).await?;
        let (mut from, mut to) = (sites.east, sites.west);
        let mut writers = vec![from.etcd("c").writer().await?];
        for turn in 0..10 {
            let stopping = ["Freezing", "Archiving", "Stopping"];
            let fault = async {
                let agent = |role| format!("app.kubernetes.io/component={role}-agent");
                match turn {
                    2 => kill_at(from, &stopping, MANAGER_PODS).await,
                    4 => kill_at(from, &["Saving"], &agent("log")).await,
                    5 => kill_at(to, &["PromotingStandby"], MANAGER_PODS).await,
                    7 => kill_at(to, &["PromotingStandby"], &agent("standby")).await,
                    _ => Ok(()),
                }
            };
            tokio::try_join!(sites.run_from(from, SWITCHOVER, PATIENTLY), fault)?;
            match writers.get_mut((turn + 1) % 2) {
                Some(writer) => writer.wait_for_writes(10).await?,
                None => writers.push(to.etcd("c").writer().await?),
            }
            let name = format!("turn-{turn}");
            let write = || api.default.create_secret(&name, &[("key", "value")]);
            let written = wait_for("kube-apiserver", TIMEOUT, write);
            tokio::try_join!(written, follows(from, to))?;
            (from, to) = (to, from);
        }

        let writes = Vec::from_iter(writers.iter().map(|writer| writer.writes()));
        for writes in &writes {
            from.etcd("c").verify(writes).await?;
        }
        let all = Vec::from_iter(writes.iter().flat_map(|it| &it.acknowledged));
        assert_eq!(
            BTreeSet::from_iter(all.iter().map(|it| it.1)).len(),
            all.len()
        );
        assert_eq!(api.default.list("Secret", "").await?.len(), 10);
        assert_eq!(from.members("c").await?.len(), 3);
        assert_eq!(
            retained(from, "diverged").await? + retained(to, "diverged").await?,
            0
        );
        println!("{} acknowledged writes", all.len());
        Ok(())
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_manifests_switch_over_and_no_revert_starts_a_second_primary() {
    sites::test(1, async |sites| {
        let (east, west) = (sites.east, sites.west);
        let follow = |other: &Harness| json!({"standby": {"source": other.s3_location("c"), "promotionToken": null}});
        let mut writer = east.etcd("c").writer().await?;

        // With its log agent stopped, the demotion stays frozen until it is called off.
        let log = east.list("Pod", "app.kubernetes.io/component=log-agent");
        let log = log.await?.remove(0);
        let container = log["spec"]["containers"][0]["name"]
            .as_str()
            .unwrap_or_default();
        east.signal_container(name_of(&log), container, "STOP")
            .await?;
        edit(east, follow(west)).await?;
        not_ready(east, "Archiving", &["Writes are refused"]).await?;
        assert!(
            east.etcd("c")
                .client()
                .await?
                .put("key", "frozen", None)
                .await
                .is_err()
        );
        let keys = json!({"clusterRef": {"name": "c"}, "select": {"prefix": "/"}, "target": {"revision": 1}, "asOfRevision": 1});
        east.apply_spec("EtcdKeyRestore", "k", keys.clone()).await?;
        east.wait_condition("EtcdKeyRestore", "k", ("Ready", "ClusterNotAvailable"))
            .await?;
        east.delete("EtcdKeyRestore", "k").await?;
        west.apply_spec("EtcdKeyRestore", "k", keys).await?;
        west.wait_condition("EtcdKeyRestore", "k", ("Ready", "ClusterIsStandby"))
            .await?;
        edit(east, json!({"standby": null})).await?;
        east.signal_container(name_of(&log), container, "CONT")
            .await?;
        writer.wait_for_writes(10).await?;

        edit(east, follow(west)).await?;
        not_ready(east, "Demoted", &["status.demotionToken"]).await?;
        let token = east.get(CLUSTER, "c").await?["status"]["demotionToken"].take();
        edit(east, json!({"standby": null})).await?;
        not_ready(east, "StandbyRemoved", &[]).await?;
        assert!(east.members("c").await?.is_empty());
        assert_eq!(retained(east, "demoted").await?, 1);
        edit(east, follow(west)).await?;
        sites.run("token=", "").await?;
        follows(east, west).await?;
        west.etcd("c").verify(&writer.writes()).await?;

        let there = west.etcd("c").writer().await?;
        edit(west, follow(east)).await?;
        sites.run_from(west, "token=", "").await?;
        follows(west, east).await?;
        edit(west, json!({"standby": {"promotionToken": token}})).await?;
        not_ready(west, "PromotionRefused", &["works once"]).await?;
        assert!(west.members("c").await?.is_empty());
        east.etcd("c").verify(&there.writes()).await?;
        writer.finish().await.map(drop)
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_a_failover_loses_no_more_than_it_showed_and_the_old_volumes_stay() {
    sites::test(3, async |sites| {
        let (east, west) = (sites.east, sites.west);
        add_user(west).await?;
        let writer = east.etcd("c").writer().await?;
        let shown = async || {
            let status = sites.run("etcd status", "-o json").await?;
            let standby = serde_json::from_str::<Value>(&status)?["standby"].take();
            let time: Timestamp = standby["time"].as_str().context("no time")?.parse()?;
            anyhow::Ok((standby["revision"].as_i64().context("no revision")?, time))
        };
        let (early, then) = (writer.writes(), Timestamp::now());
        wait_until("the standby's time", TIMEOUT, || async {
            Ok(shown().await?.1 > then)
        })
        .await?;

        // The site is cut off from its store, and goes on taking writes.
        east.stop_manager().await?;
        let log = east
            .list("Deployment", "app.kubernetes.io/component=log-agent")
            .await?;
        east.delete("Deployment", name_of(&log[0])).await?;
        let stopped = || async {
            Ok(east
                .list("Pod", "app.kubernetes.io/component=log-agent")
                .await?
                .is_empty())
        };
        wait_until("the log agent to stop", TIMEOUT, stopped).await?;
        let writes = writer.stop().await?;
        let (revision, time) = shown().await?;
        let asked = sites.refuses("etcd promote", "", "--yes").await?;
        assert!(west.members("c").await?.is_empty(), "{asked}");
        let said = sites.run("etcd promote", PATIENTLY).await?;
        assert!(said.contains("does not stop the old primary"), "{said}");

        let mut kept = writes.clone();
        kept.acknowledged.retain(|(_, at)| *at <= revision);
        assert!(time > then && last_revision(&kept)? >= last_revision(&early)?);
        west.wait_ready(CLUSTER, "c").await?;
        west.etcd("c").verify(&kept).await?;
        let mut new = west.etcd("c").client().await?;
        let old = GetOptions::new().with_revision(revision);
        assert!(new.get("key", Some(old)).await.is_err());
        let Writes { acknowledged, .. } = &writes;
        let lost = &acknowledged.last().context("no write")?.0;
        assert_eq!(new.get(lost.as_str(), None).await?.count(), 0);

        edit(east, json!({"standby": {"source": west.s3_location("c")}})).await?;
        east.start_manager().await?;
        follows(east, west).await?;
        assert_eq!(retained(east, "diverged").await?, 3);
        let missing = acknowledged.len() - kept.acknowledged.len();
        println!(
            "{missing} of {} writes came after the revision shown",
            acknowledged.len()
        );
        Ok(())
    });
}

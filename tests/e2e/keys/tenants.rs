//! Two Kubernetes on one etcd, of which one loses a namespace, and then all that it has.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt};
use kube::api::{Api, DynamicObject, WatchEvent};
use testkit::harness::Namespace;
use testkit::{TIMEOUT, wait_for, wait_until};

use super::*;

const SHOP: &str = "
{apiVersion: v1, kind: Secret, metadata: {name: login}, stringData: {password: hunter2}}
---
{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {selector: {app: web}, ports: [{port: 80}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {replicas: 2, selector: {matchLabels: {app: web}},
 template: {metadata: {labels: {app: web}}, spec: {containers: [{name: c, image: web}]}}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: db}, spec: {selector: {matchLabels: {app: db}},
 template: {metadata: {labels: {app: db}}, spec: {containers: [{name: c, image: db}]}}}}
";
const WIDGETS: &str = "
{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: widgets.example.com},
 spec: {group: example.com, scope: Namespaced, names: {plural: widgets, kind: Widget},
        versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}
";
const KINDS: [&str; 5] = ["Deployment", "ReplicaSet", "Secret", "Service", "Widget"];
const STAYS_FOR: Duration = Duration::from_mins(1);

fn api(shop: &Namespace, kind: &str) -> Result<Api<DynamicObject>> {
    if kind != "Widget" {
        return shop.api(kind);
    }
    let kind = kube::api::GroupVersionKind::gvk("example.com", "v1", kind);
    let resource = kube::api::ApiResource::from_gvk(&kind);
    Ok(Api::namespaced_with(
        shop.client.clone(),
        &shop.name,
        &resource,
    ))
}

/// By kind and name, without what is being deleted.
async fn uids(shop: &Namespace, kinds: &[&str]) -> Result<BTreeMap<String, Value>> {
    let namespace = shop.get("Namespace", &shop.name).await?;
    ensure!(namespace["status"]["phase"] == "Active", "{namespace}");
    let mut uids = BTreeMap::from([("Namespace".into(), namespace["metadata"]["uid"].clone())]);
    for kind in kinds {
        for object in api(shop, kind)?.list(&Default::default()).await? {
            let name = format!("{kind}/{}", object.metadata.name.unwrap_or_default());
            ensure!(
                object.metadata.deletion_timestamp.is_none(),
                "{name} is going"
            );
            uids.insert(name, object.metadata.uid.into());
        }
    }
    Ok(uids)
}

/// One watch from now on, which ends once it has seen each object go and come back.
async fn watcher(shop: &Namespace, kind: &str) -> Result<tokio::task::JoinHandle<Result<()>>> {
    let api = api(shop, kind)?;
    let list = api.list(&Default::default()).await?;
    let version = list.metadata.resource_version.clone().unwrap_or_default();
    let mut events = api.watch(&Default::default(), &version).await?.boxed();
    let mut awaited = BTreeMap::from_iter(list.into_iter().map(|it| (it.metadata.uid, false)));
    ensure!(!awaited.is_empty());
    Ok(tokio::spawn(async move {
        while !awaited.is_empty() {
            match events.try_next().await?.context("the watch has ended")? {
                WatchEvent::Deleted(it) => drop(
                    awaited
                        .entry(it.metadata.uid)
                        .and_modify(|gone| *gone = true),
                ),
                WatchEvent::Added(it) if awaited.get(&it.metadata.uid) == Some(&true) => {
                    awaited.remove(&it.metadata.uid);
                }
                WatchEvent::Error(status) => anyhow::bail!("the watch failed: {status:?}"),
                _ => {}
            }
        }
        Ok(())
    }))
}

/// How a tenant's client fares.
#[derive(Debug, Default)]
struct Writer {
    written: Cell<u32>,
    failed: Cell<u32>,
    longest: Cell<Duration>,
}

impl Writer {
    async fn run(&self, default: &Namespace) -> Result<()> {
        let mut ticks = tokio::time::interval(Duration::from_millis(100));
        for turn in 0.. {
            ticks.tick().await;
            let (asked, data) = (Instant::now(), json!({"turn": turn.to_string()}));
            let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "writer"}, "data": data});
            match default.apply_json(map).await {
                Ok(()) => self.written.update(|count| count + 1),
                Err(_) => self.failed.update(|count| count + 1),
            }
            self.longest.update(|longest| longest.max(asked.elapsed()));
        }
        Ok(())
    }
}

/// The revision of each key that the second tenant does not write by itself.
async fn at_rest(client: &Client) -> Result<BTreeMap<String, i64>> {
    let all = Some(GetOptions::new().with_prefix().with_keys_only());
    let reply = client.clone().get("/tenant-b/", all).await?;
    let keys = (reply.kvs().iter()).map(|it| {
        (
            String::from_utf8_lossy(it.key()).into_owned(),
            it.mod_revision(),
        )
    });
    Ok(keys
        .filter(|(key, _)| !key.ends_with("/default/writer") && !key.contains("leases/"))
        .collect())
}

async fn fill(shop: &Namespace) -> Result<()> {
    shop.apply(WIDGETS).await?;
    shop.apply("{apiVersion: v1, kind: Namespace, metadata: {name: shop}}")
        .await?;
    shop.apply(SHOP).await?;
    let widget = "{apiVersion: example.com/v1, kind: Widget, metadata: {name: w}}";
    wait_for("the CRD", TIMEOUT, || shop.apply(widget)).await?;
    let uid = api(shop, "Widget")?.get("w").await?.metadata.uid;
    let owners =
        json!([{"apiVersion": "example.com/v1", "kind": "Widget", "name": "w", "uid": uid}]);
    let metadata = json!({"name": "of-widget", "ownerReferences": owners});
    shop.apply_json(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata}))
        .await
}

async fn has_its_pods(shop: &Namespace) -> Result<()> {
    wait_until("three Pods", TIMEOUT, || async {
        Ok(shop.list("Pod", "").await?.len() == 3)
    })
    .await
}

async fn stays(shop: &Namespace, kinds: &[&str], expected: &BTreeMap<String, Value>) -> Result<()> {
    let is_back = || async {
        let found = uids(shop, kinds).await?;
        ensure!(found == *expected, "{found:#?} is not {expected:#?}");
        Ok(())
    };
    wait_for("the objects", TIMEOUT, is_back).await?;
    let (since, mut ticks) = (
        Instant::now(),
        tokio::time::interval(Duration::from_secs(5)),
    );
    while since.elapsed() < STAYS_FOR {
        ticks.tick().await;
        is_back().await?;
    }
    has_its_pods(shop).await
}

async fn lose_and_restore(
    t: &Harness,
    plugin: &Plugin<'_>,
    shop: &Namespace,
    client: &Client,
) -> Result<()> {
    // The plugin's own -n comes first, and gives way to this one.
    let place = format!("-n shop --etcd-prefix /tenant-a --cluster {}/c", t.name);
    let keys = |line: &str| format!("keys {line} {place}");
    let kinds = [
        &KINDS[..],
        &["ServiceAccount", "ConfigMap", "EndpointSlice"],
    ]
    .concat();
    let expected = uids(shop, &kinds).await?;
    let mut watchers = Vec::new();
    for kind in KINDS {
        watchers.push(watcher(shop, kind).await?);
    }
    archived(t, put(client, "/marker", "").await?).await?;
    let asked = jiff::Timestamp::now();
    shop.delete("Namespace", "shop").await?;
    let answered = jiff::Timestamp::now();
    shop.wait_gone("Namespace", "shop").await?;
    archived(t, put(client, "/marker", "").await?).await?;

    plugin
        .says(
            &keys("log ns/shop --patch"),
            &["+ phase: Terminating", "delete"],
        )
        .await?;
    let log = plugin.json(&keys("log namespace/shop")).await?;
    let time = |name: &str| {
        anyhow::Ok(
            log[1][name]
                .as_str()
                .context("no time")?
                .parse::<jiff::Timestamp>()?,
        )
    };
    ensure!(
        time("notBefore")? <= answered && asked <= time("time")?,
        "{log}"
    );
    let before = time("time")? - jiff::SignedDuration::from_millis(1);
    plugin
        .says(
            &keys(&format!("get deployment/web --time {before}")),
            &["replicas: 2"],
        )
        .await?;
    plugin
        .says(
            &keys(&format!("diff --time {before}")),
            &["deployments shop 0 0 2"],
        )
        .await?;
    plugin
        .says(
            &keys(&format!("restore --time {before} --yes")),
            &["Restored"],
        )
        .await?;
    stays(shop, &kinds, &expected).await?;
    for watcher in watchers {
        tokio::time::timeout(TIMEOUT, watcher).await???;
    }

    // A watch of custom resources ends with their definition.
    let expected = uids(shop, &KINDS).await?;
    let watchers = [
        watcher(shop, "Deployment").await?,
        watcher(shop, "Secret").await?,
    ];
    let deleted = delete_prefix(client, "/tenant-a/").await?;
    shop.wait_gone("Deployment", "web").await?;
    let log = plugin.json("keys log /tenant-a/secrets/shop/login").await?;
    let last = log
        .as_array()
        .and_then(|all| all.last())
        .context("no change")?;
    ensure!(
        last["action"] == "delete" && last["revision"] == deleted,
        "{log}"
    );
    let line = format!("keys restore /tenant-a/ --revision {} --yes", deleted - 1);
    plugin.says(&line, &["Restored"]).await?;
    stays(shop, &KINDS, &expected).await?;
    for watcher in watchers {
        tokio::time::timeout(TIMEOUT, watcher).await???;
    }
    let login = shop.get("Secret", "login").await?;
    ensure!(login["data"]["password"] == "aHVudGVyMg==");
    Ok(())
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_a_namespace_and_a_tenant_come_back_while_another_tenant_goes_on() {
    harness::test(async |t| {
        let mut spec = with_log();
        spec["tls"] = Value::Null;
        let (plugin, etcd) = (cluster(t, spec).await?, t.etcd("c"));
        let flags = ["a", "b"].map(|name| [format!("--etcd-prefix=/tenant-{name}")]);
        let (a, b) = tokio::try_join!(
            etcd.apiserver_with("http", &flags[0]),
            etcd.apiserver_with("http", &flags[1])
        )?;
        let _controllers = a.run_controllers()?;
        let (shop, client) = (a.default.sibling("shop"), etcd.client().await?);
        fill(&b.default.sibling("shop")).await?;
        fill(&shop).await?;
        has_its_pods(&shop).await?;
        shop.wait("ConfigMap", "kube-root-ca.crt", |_| true).await?;
        let untouched = at_rest(&client).await?;
        ensure!(untouched.contains_key("/tenant-b/deployments/shop/web"));

        let (first, second) = (Writer::default(), Writer::default());
        tokio::select! {
            outcome = lose_and_restore(t, &plugin, &shop, &client) => outcome,
            outcome = first.run(&a.default) => outcome,
            outcome = second.run(&b.default) => outcome,
        }?;
        println!("the first tenant's writer: {first:?}\nthe second's: {second:?}");
        ensure!(
            first.written.get() > 100 && second.written.get() > 100 && second.failed.get() == 0
        );
        ensure!(
            at_rest(&client).await? == untouched,
            "the other tenant's keys have changed"
        );
        Ok(())
    });
}

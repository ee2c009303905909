//! The examples of `docs/consumers`, each under clients that act as that consumer does.

mod apiserver;
mod cozystack;
mod kamaji;
mod plaintext;
mod secret_keys;

use crate::support::CLUSTER;
use anyhow::{Context, Result, bail, ensure};
use futures::{Stream, TryStreamExt};
use k8s_openapi::api::core::v1::Secret;
use kube::api::{DynamicObject, WatchEvent, WatchParams};
use serde_json::{Value, json};
use std::pin::pin;
use testkit::harness::{self, ApiServer, Harness, ROOT_PASSWORD, condition, name_of};
use testkit::local::Issued;
use testkit::tools::{self, Release};
use testkit::{TIMEOUT, deploy, wait_for};

const USER: &str = "EtcdUser";
const SUFFICIENT: &str = "ReleaseSufficient";

/// Applies a file of `deploy/examples` with `spec` merged into its cluster's, and waits until the
/// operator's objects are ready. Kamaji's are only returned, with all the others.
async fn apply_example(t: &Harness, file: &str, spec: Value) -> Result<Vec<Value>> {
    let text = std::fs::read_to_string(deploy::path("examples").join(file))?;
    let mut objects = deploy::parse(&text.replace("kamaji-system", &t.name))?;
    for object in objects.iter_mut().filter(|it| it["kind"] != "DataStore") {
        if object["kind"] == CLUSTER {
            harness::merge(&mut object["spec"], spec.clone());
        }
        if let Some(root) = object["spec"]["auth"]["rootCredentialsSecretRef"]["name"].as_str() {
            t.create_secret(root, &[("password", ROOT_PASSWORD)])
                .await?;
        }
        t.apply_json(object.clone()).await?;
        if let Some(kind) = object["kind"].as_str().filter(|it| it.starts_with("Etcd")) {
            t.wait_ready(kind, name_of(object)).await?;
        }
    }
    Ok(objects)
}

fn one_member(release: Release) -> Result<Value> {
    Ok(json!({"replicas": 1, "version": tools::etcd(release)?.version}))
}

async fn entry(t: &Harness, secret: &str, key: &str) -> Result<String> {
    let found: Secret = serde_json::from_value(t.get("Secret", secret).await?)?;
    let value = found.data.unwrap_or_default().remove(key);
    Ok(String::from_utf8(
        value.with_context(|| format!("{secret} has no {key}"))?.0,
    )?)
}

async fn certificate(t: &Harness, secret: &str, [ca, cert, key]: [&str; 3]) -> Result<Issued> {
    Ok(Issued {
        ca: entry(t, secret, ca).await?,
        cert: entry(t, secret, cert).await?,
        key: entry(t, secret, key).await?,
    })
}

/// A kube-apiserver with the endpoints and the certificate of an EtcdUser's Secret.
async fn apiserver_of(
    t: &Harness,
    secret: &str,
    keys: [&str; 3],
    flags: &[&str],
) -> Result<ApiServer> {
    let (endpoints, files) = (
        entry(t, secret, "endpoints").await?,
        certificate(t, secret, keys).await?,
    );
    ApiServer::with_certificate(&endpoints, &files, flags).await
}

async fn store(api: &ApiServer, kind: &str, name: &str) -> Result<()> {
    let object = json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}});
    wait_for("a write", TIMEOUT, || {
        api.default.apply_json(object.clone())
    })
    .await
}

/// The name of the next object that is added, or `None` at the end of a watch list's initial events.
async fn next_added(
    events: &mut (impl Stream<Item = kube::Result<WatchEvent<DynamicObject>>> + Unpin),
) -> Result<Option<String>> {
    loop {
        match events.try_next().await?.context("the watch has ended")? {
            WatchEvent::Added(object) => return Ok(object.metadata.name),
            WatchEvent::Bookmark(mark) if !mark.metadata.annotations.is_empty() => return Ok(None),
            WatchEvent::Error(status) => bail!("the watch has failed: {status}"),
            _ => {}
        }
    }
}

/// A watch list, a watch, and a consistent read from the cache.
async fn serves_in_full(api: &ApiServer) -> Result<()> {
    let maps = api.default.api("ConfigMap")?;
    wait_for("a watch list and a watch", TIMEOUT, || async {
        let [old, new, other] = [(); 3].map(|()| format!("n{}", fastrand::u64(..)));
        store(api, "ConfigMap", &old).await?;
        // Only a progress notification tells the cache of ConfigMaps about this revision.
        store(api, "Secret", &other).await?;
        let mut listed = pin!(maps.watch(&WatchParams::streaming_lists(), "").await?);
        let mut initial = Vec::new();
        while let Some(name) = next_added(&mut listed).await? {
            initial.push(name);
        }
        ensure!(initial.contains(&old), "{old} is not in {initial:?}");

        let version = maps
            .list(&Default::default())
            .await?
            .metadata
            .resource_version;
        let version = version.context("no resourceVersion")?;
        let mut watched = pin!(maps.watch(&WatchParams::default(), &version).await?);
        store(api, "ConfigMap", &new).await?;
        ensure!(next_added(&mut listed).await?.as_ref() == Some(&new));
        ensure!(next_added(&mut watched).await?.as_ref() == Some(&new));
        Ok(())
    })
    .await?;

    let request = kube::core::Request::new("").get("metrics", &Default::default())?;
    let metrics = api.default.client.request_text(request).await?;
    let reads = metrics.lines().filter(|line| {
        line.starts_with("apiserver_watch_cache_consistent_read_total{")
            && line.contains("configmaps")
    });
    let reads = Vec::from_iter(reads);
    let from_cache =
        |line: &&str| line.contains(r#"fallback="false""#) && line.contains(r#"success="true""#);
    ensure!(
        reads.iter().any(from_cache),
        "no consistent read came from the cache: {reads:?}"
    );
    Ok(())
}

/// Whether root finds this key.
async fn holds(t: &Harness, cluster: &str, key: &str) -> Result<bool> {
    let mut root = t.etcd(cluster).client().await?;
    Ok(root.get(key, None).await?.count() == 1)
}

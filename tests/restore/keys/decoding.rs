//! What the plugin prints is what a real kube-apiserver serves.

use std::collections::BTreeSet;

use anyhow::Context;
use kube::api::{DynamicObject, GroupVersionKind, PostParams};
use kube::core::Request;
use kube::discovery::{Scope, pinned_kind};
use kube::{Api, Client};
use testkit::harness::ApiServer;
use testkit::{TIMEOUT, deploy, wait_for};

use super::*;

const ENCRYPTION: &str = "\u{feff}apiVersion: apiserver.config.k8s.io/v1\r
kind: EncryptionConfiguration\r
resources:\r
- {resources: [secrets], providers: [{aescbc: {keys: [{name: one, secret: MDEyMzQ1Njc4OWFiY2RlZg==}]}}]}\r
- {resources: [configmaps], providers: [{aesgcm: {keys: [{name: one, secret: MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3}]}}]}\r
- {resources: [podtemplates], providers: [{secretbox: {keys: [{name: two, secret: MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY=}]}}]}\r
";

async fn get(client: &Client, path: &str) -> Result<Value> {
    let request = Request::new(path).list(&Default::default())?;
    Ok(client.request(request).await?)
}

fn group_path(api_version: &str) -> String {
    let root = if api_version == "v1" { "api" } else { "apis" };
    format!("/{root}/{api_version}")
}

/// Each kind that can be watched is stored.
async fn stored_kinds(client: &Client) -> Result<BTreeSet<String>> {
    let groups = client.list_api_groups().await?.groups.into_iter();
    let versions = groups.flat_map(|it| it.versions).map(|it| it.group_version);
    let mut resources = BTreeSet::new();
    for version in versions.chain(["v1".into()]) {
        let list = get(client, &group_path(&version)).await?;
        let all = list["resources"].as_array().into_iter().flatten();
        let stored = all.filter(|it| it["verbs"].to_string().contains("watch"));
        resources.extend(stored.map(|it| it["kind"].as_str().unwrap().to_owned()));
    }
    Ok(resources)
}

async fn api_of(client: &Client, object: &Value) -> Result<Api<DynamicObject>> {
    let text = |value: &Value| value.as_str().unwrap_or("default").to_owned();
    let api_version = text(&object["apiVersion"]);
    let (group, version) = api_version.split_once('/').unwrap_or(("", &api_version));
    let kind = GroupVersionKind::gvk(group, version, &text(&object["kind"]));
    let (resource, capabilities) = pinned_kind(client, &kind).await?;
    let namespace = text(&object["metadata"]["namespace"]);
    Ok(match capabilities.scope {
        Scope::Cluster => Api::all_with(client.clone(), &resource),
        Scope::Namespaced => Api::namespaced_with(client.clone(), &namespace, &resource),
    })
}

/// Stores an object of every kind, and compares all that etcd then holds. Returns the snapshot,
/// and the kinds that could only be compared by their metadata.
async fn compare(
    scratch: &std::path::Path,
    flags: &str,
    own_flags: &str,
) -> Result<(String, Vec<String>)> {
    let etcd = Etcd::start().await?;
    let flags = format!("--etcd-prefix=/a/b {flags}");
    let flags = Vec::from_iter(flags.split_whitespace().map(String::from));
    let server = ApiServer::start(&etcd.client_url(), &flags).await?;
    let client = &server.default.client;
    wait_for("readiness", TIMEOUT, || {
        server.default.kubectl(&["get", "--raw=/readyz"])
    })
    .await?;
    for object in deploy::parse(include_str!("../../../testdata/every-kind.yaml"))? {
        let api = match api_of(client, &object).await {
            Err(_) if object["kind"] == "Widget" => {
                wait_for("the CRD", TIMEOUT, || api_of(client, &object)).await?
            }
            Err(_) => continue,
            Ok(api) => api,
        };
        let params = PostParams {
            field_manager: Some("test".into()),
            dry_run: false,
        };
        api.create(&params, &serde_json::from_value(object)?)
            .await?;
    }
    let file = save(&etcd, scratch)?.display().to_string();
    let line = format!("get /a/b/ --show-secrets --show-managed-fields {own_flags}");
    let (mut unseen, mut partial, mut differing) =
        (stored_kinds(client).await?, BTreeSet::new(), Vec::new());
    for item in items(&mut plugin(&line, &file))? {
        let ours = &item["object"];
        let kind = ours["kind"].as_str().unwrap_or_else(|| panic!("{item}"));
        // The server's own records, such as its allocations, have no name and are not served.
        if ours["metadata"]["name"].is_null() {
            continue;
        }
        let mut served_as = ours.clone();
        if kind == "CustomResourceDefinition" {
            served_as["apiVersion"] = "apiextensions.k8s.io/v1".into();
        }
        let api = api_of(client, &served_as).await;
        let url = api
            .with_context(|| format!("find {kind} in {}", ours["apiVersion"]))?
            .resource_url()
            .to_owned();
        let theirs = get(
            client,
            &format!("{url}/{}", ours["metadata"]["name"].as_str().unwrap()),
        )
        .await?;
        // Such as the server's own Lease.
        if theirs["metadata"]["resourceVersion"] != ours["metadata"]["resourceVersion"] {
            continue;
        }
        let is_partial = item["note"].is_string() || served_as != *ours;
        partial.extend(is_partial.then(|| kind.to_owned()));
        if theirs["metadata"] != ours["metadata"] || (!is_partial && theirs != *ours) {
            differing.push(format!("ours:   {ours}\ntheirs: {theirs}"));
        }
        unseen.remove(kind);
    }
    assert!(differing.is_empty(), "{}", differing.join("\n"));
    assert!(unseen.is_empty(), "no object of {unseen:?} was compared");
    Ok((file, partial.into_iter().collect()))
}

#[tokio::test]
async fn every_kind_prints_as_kube_apiserver_serves_it() -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let serves_stored_version =
        "--runtime-config=storage.k8s.io/v1beta1=true,resource.k8s.io/v1beta2=true";
    let (file, partial) = compare(scratch.path(), serves_stored_version, "").await?;
    // It is stored as JSON, in a version that is no longer served.
    assert_eq!(partial, ["CustomResourceDefinition"]);
    let get = |line: &str| printed(&mut plugin(&format!("{line} --etcd-prefix=/a/b"), &file));
    for (name, kind) in [
        ("deploy/web -n default", "Deployment"),
        ("svc/s -n default", "Service"),
        ("node/n -n default", "Node"),
        ("widget/w", "Widget"),
        ("crd/widgets.example.com", "CustomResourceDefinition"),
    ] {
        let object: Value = serde_yaml::from_str(&get(&format!("get {name}"))?)?;
        assert!(object["kind"] == kind && object["metadata"]["managedFields"].is_null());
    }
    for line in [
        "get secret/s",
        "get secrets -ojson",
        "log secrets --patch",
        "diff secrets --revision=1 --patch",
    ] {
        let (hidden, shown) = (get(line)?, get(&format!("{line} --show-secrets"))?);
        assert!(
            hidden.contains("(hidden)") && !hidden.contains("aHVudGVyMg"),
            "{hidden}"
        );
        assert!(shown.contains("aHVudGVyMg=="), "{shown}");
    }
    assert_says(get("get secret/s --raw"), &["--show-secrets"]);
    Ok(())
}

#[tokio::test]
async fn so_do_alpha_kinds_cbor_and_encrypted_values() -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let config = scratch.path().join("encryption.yaml");
    std::fs::write(&config, ENCRYPTION)?;
    let flags = format!(
        "--encryption-provider-config={} --runtime-config=api/all=true --feature-gates=AllAlpha=true,AllBeta=true",
        config.display()
    );
    let own_flags = format!("--encryption-config={}", config.display());
    let (file, partial) = compare(scratch.path(), &flags, &own_flags).await?;
    // Kubernetes 1.35 has dropped the alpha versions of the last two.
    let expected = "CustomResourceDefinition PodCertificateRequest StorageVersionMigration";
    assert_eq!(partial.join(" "), expected);
    let get = |line: &str| {
        printed(&mut plugin(
            &format!("get {line} --etcd-prefix=/a/b -n default"),
            &file,
        ))
    };
    for (name, provider) in [
        ("secret/s", "aescbc"),
        ("cm/c", "aesgcm"),
        ("podtemplate/t", "secretbox"),
    ] {
        assert!(get(name)?.contains(&format!("# encrypted by {provider} v1 with the key")));
    }
    assert!(get(&format!("secret/s {own_flags}"))?.contains("password: (hidden)"));
    let mut plain = plugin("get widget/w --raw --etcd-prefix=/a/b", &file);
    assert!(
        plain.output()?.stdout.starts_with(b"\xd9\xd9\xf7"),
        "it is not CBOR"
    );
    std::fs::write(&config, ENCRYPTION.replace("MDEy", "QUJD"))?;
    for name in ["secret/s", "cm/c", "podtemplate/t"] {
        assert!(get(&format!("{name} {own_flags}"))?.contains("does not open it"));
    }
    Ok(())
}

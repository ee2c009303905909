//! `key-restore-agent` on Kubernetes objects, as JSON. `tests/e2e/keys` has real controllers.

use super::*;

/// `path` is the key below the prefix, and its last part is the UID too.
async fn store(
    client: &Client,
    path: &str,
    owner: Option<(&str, &str, &str)>,
    terminating: bool,
) -> Result<i64> {
    let owners = owner.map(|(version, kind, name)| json!([{"apiVersion": version, "kind": kind, "name": name, "uid": name}]));
    let metadata = json!({"uid": path.rsplit('/').next(), "ownerReferences": owners,
                          "deletionTimestamp": terminating.then_some("2026-01-01T00:00:00Z")});
    let object = json!({"apiVersion": "v1", "kind": "Any", "metadata": metadata});
    put(client, &format!("/t/{path}"), &object.to_string()).await
}

#[tokio::test]
async fn a_namespace_comes_back_only_if_kubernetes_would_keep_it() -> Result<()> {
    let (etcd, archive) = (Etcd::start().await?, Archive::on_disk()?);
    let client = etcd.client().await?;
    let shop = [
        ("namespaces/shop", None),
        ("deployments/shop/web", None),
        (
            "replicasets/shop/web-1",
            Some(("apps/v1", "Deployment", "web")),
        ),
        (
            "a.io/widgets/shop/w",
            Some(("a.io/v1", "Cactus", "outside")),
        ),
        ("secrets/shop/of-w", Some(("a.io/v1", "Widget", "w"))),
        (
            "pods/shop/web-1-a",
            Some(("apps/v1", "ReplicaSet", "web-1")),
        ),
        (
            "persistentvolumeclaims/shop/scratch",
            Some(("v1", "Pod", "web-1-a")),
        ),
        ("events/shop/e", None),
        ("leases/shop/l", None),
    ];
    let near = [
        "namespaces/shop2",
        "secrets/shop2/s",
        "minions/shop",
        "secrets/other/shop",
    ];
    for (path, owner) in shop.into_iter().chain(near.map(|path| (path, None))) {
        store(&client, path, owner, false).await?;
    }
    archive.snapshot(&etcd, "first", &[])?;
    let log = archive.log_agent([&etcd])?;
    let good = store(&client, "a.io/cacti/outside", None, false).await?;
    store(&client, "persistentvolumes/pv", None, true).await?;
    let going = store(&client, "namespaces/shop", None, true).await?;
    log.archived(going).await?;
    let run = async |select: &Value, at: i64, flags: &str| {
        let now = revision(&client).await?;
        let flags = format!("--revision={at} --as-of-revision={now} {flags}");
        keys_restored(&mut key_restore(&archive, &etcd, select.clone(), &flags))
    };
    let mut select = json!({"namespace": "shop", "etcdPrefix": "t"});
    assert_says(run(&select, good, "").await, &["shop is still terminating"]);

    let empty = delete_prefix(&client, "/t/").await?;
    assert_says(run(&select, going, "").await, &["already terminating"]);
    let finalized = json!({"keys": ["/t/persistentvolumes/pv"]});
    assert_says(
        run(&finalized, going, "").await,
        &["pv was already terminating"],
    );
    let chosen = json!({"keys": ["/t/replicasets/shop/web-1"]});
    assert_says(
        run(&chosen, good, "").await,
        &["namespace shop does not exist"],
    );
    let orphans = [
        "2 objects",
        ": /t/a.io/widgets/shop/w, /t/secrets/shop/of-w",
    ];
    assert_says(run(&select, good, "").await, &orphans);
    let without = run(&select, good, "--skip-orphans --dry-run").await?;
    assert_eq!((without.counts.created, without.skipped), (3, 3));
    assert_eq!(revision(&client).await?, empty);

    store(&client, "a.io/cacti/outside", None, false).await?;
    let written = |report: KeyRestoreReport| report.keys.join(" ").replace("+ /t/", "");
    assert_eq!(
        written(run(&select, good, "").await?),
        "namespaces/shop a.io/widgets/shop/w secrets/shop/of-w deployments/shop/web replicasets/shop/web-1"
    );
    select["include"] = json!(["Pods", "Events", "Leases"]);
    assert_eq!(
        written(run(&select, good, "").await?),
        "events/shop/e leases/shop/l pods/shop/web-1-a persistentvolumeclaims/shop/scratch"
    );
    assert_eq!(values(&client, "/t/", 0).await?.len(), shop.len() + 1);

    // An owner of the same name is another object.
    delete_prefix(&client, "/t/replicasets/").await?;
    let remade = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"uid": "new"}});
    put(&client, "/t/deployments/shop/web", &remade.to_string()).await?;
    assert_says(run(&chosen, good, "").await, &["owners are gone"]);
    Ok(())
}

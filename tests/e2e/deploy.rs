//! The chart, its rendered files and the examples.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use testkit::harness::{self, MANAGER, MANAGER_PODS, name_of};
use testkit::testbed::Access;
use testkit::{TIMEOUT, deploy, reference, tools, wait_until};

use crate::support::{CLUSTER, ids, pod_uids, replaced, running};

#[test]
fn generated_files_are_current() -> Result<()> {
    let operator = std::env::var("CARGO_BIN_EXE_etcd-operator")?;
    let crds = deploy::expected_crds(operator.as_ref())?;
    assert!(
        crds == deploy::manifests("crds")?,
        "deploy/crds is stale: run `cargo xtask generate`"
    );
    for (file, text) in deploy::expected_rendered()? {
        assert!(
            std::fs::read_to_string(&file)? == text,
            "{} is stale: run `cargo xtask generate`",
            file.display()
        );
    }
    assert!(
        std::fs::read_to_string(reference::path())? == reference::expected()?,
        "docs/api.md is stale: run `cargo xtask generate`"
    );
    Ok(())
}

#[test]
fn no_file_that_holds_the_manager_holds_a_crd() -> Result<()> {
    let mut managers = 0;
    for (file, text) in deploy::manifests(".")? {
        let objects = deploy::parse(&text)?;
        let crds = of_kind(&objects, "CustomResourceDefinition").len();
        assert!(crds == 0 || crds == objects.len(), "{}", file.display());
        managers += of_kind(&objects, "Deployment").len();
    }
    assert_eq!(managers, 1);
    Ok(())
}

fn render(values: Value) -> Result<Vec<Value>> {
    deploy::parse(&deploy::render_chart("home", &values)?)
}

fn of_kind<'a>(objects: &'a [Value], kind: &str) -> Vec<&'a Value> {
    objects
        .iter()
        .filter(|object| object["kind"] == kind)
        .collect()
}

#[test]
fn watching_some_namespaces_needs_no_right_beyond_them() -> Result<()> {
    let mut values = json!({"manager": {"watchNamespaces": ["a", "123"]}});
    let objects = render(values.clone())?;
    let roles = of_kind(&objects, "Role").into_iter();
    let places: Vec<_> = roles.map(|role| &role["metadata"]["namespace"]).collect();
    assert_eq!(places, ["home", "a", "123"]);
    for rule in of_kind(&objects, "ClusterRole")[0]["rules"]
        .as_array()
        .unwrap()
    {
        let kinds = [json!(["nodes"]), json!(["persistentvolumes"])];
        assert!(kinds.contains(&rule["resources"]), "{rule}");
        let reads = |verb: &Value| ["get", "list", "watch"].iter().any(|read| verb == read);
        assert!(
            rule["verbs"].as_array().unwrap().iter().all(reads),
            "{rule}"
        );
    }

    values["rbac"] = json!({"readClusterResources": false});
    let objects = render(values)?;
    assert!(of_kind(&objects, "ClusterRole").is_empty());
    assert!(of_kind(&objects, "ClusterRoleBinding").is_empty());
    Ok(())
}

#[test]
fn cozystacks_spellings_of_the_values_work() -> Result<()> {
    let with = |namespaces: Value| {
        render(json!({
            "crds": {"enabled": false},
            "manager": {"watchNamespaces": namespaces},
            "metrics": {"podMonitor": {"enabled": true}},
            "metricsService": {"port": 8443},
            "kubeRbacProxy": {"enabled": true, "image": {"tag": "v0.22.0"}, "resources": {"limits": {"cpu": "500m"}}},
        }))
    };
    let objects = with(json!("a, b,"))?;
    assert_eq!(objects, with(json!(["a", "b"]))?);
    assert_eq!(of_kind(&objects, "Role").len(), 3);
    assert_eq!(
        of_kind(&objects, "Service")[0]["spec"]["ports"][0]["port"],
        8443
    );
    assert_eq!(with(json!(""))?, with(json!([]))?);
    Ok(())
}

#[test]
fn crds_are_kept_unless_the_values_say_otherwise() -> Result<()> {
    let policies = |values| -> Result<Vec<Value>> {
        let objects = render(values)?;
        let crds = of_kind(&objects, "CustomResourceDefinition").into_iter();
        Ok(crds
            .map(|crd| crd["metadata"]["annotations"]["helm.sh/resource-policy"].clone())
            .collect())
    };
    let count = deploy::manifests("crds")?.len();
    assert!(count > 0);
    assert_eq!(policies(json!({}))?, vec![json!("keep"); count]);
    assert_eq!(
        policies(json!({"crds": {"keep": false}}))?,
        vec![Value::Null; count]
    );
    assert!(policies(json!({"crds": {"enabled": false}}))?.is_empty());
    Ok(())
}

#[test]
fn values_reach_the_pod() -> Result<()> {
    let objects = render(json!({
        "fullnameOverride": "op",
        "image": {"repository": "example.com:5000/op", "tag": "2"},
        "etcdImage": {"repository": "example.com/etcd"},
        "imagePullSecrets": [{"name": "pull"}],
        "serviceAccount": {"create": false, "name": "mine"},
        "nodeSelector": {"pool": "system"},
        "tolerations": [{"operator": "Exists"}],
        "affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": []}},
        "podLabels": {"team": "a", "app.kubernetes.io/name": "would break the selector"},
        "podAnnotations": {"note": "a: b"},
        "metrics": {"serviceMonitor": {"enabled": true, "labels": {"release": "prometheus"}}},
    }))?;
    let deployment = of_kind(&objects, "Deployment")[0];
    let Value::Object(template) = &deployment["spec"]["template"] else {
        panic!("{deployment}")
    };
    let (metadata, pod) = (&template["metadata"], &template["spec"]);
    let manager = &pod["containers"][0];
    assert_eq!(name_of(deployment), "op");
    assert_eq!(manager["image"], "example.com:5000/op:2");
    assert_eq!(
        manager["env"][0],
        json!({"name": "OPERATOR_IMAGE", "value": manager["image"]})
    );
    assert_eq!(
        manager["args"][1],
        "--etcd-image-repository=example.com/etcd"
    );
    assert_eq!(pod["imagePullSecrets"][0]["name"], "pull");
    assert_eq!(pod["serviceAccountName"], "mine");
    assert_eq!(pod["nodeSelector"]["pool"], "system");
    let tolerations = pod["tolerations"].as_array().unwrap();
    assert!(tolerations.contains(&json!({"operator": "Exists"})));
    assert!(
        pod["affinity"]["nodeAffinity"].is_object() && pod["affinity"]["podAntiAffinity"].is_null()
    );
    assert_eq!(metadata["labels"]["team"], "a");
    assert_eq!(
        metadata["labels"]["app.kubernetes.io/name"],
        "etcd-operator"
    );
    assert_eq!(metadata["annotations"]["note"], "a: b");
    assert!(of_kind(&objects, "ServiceAccount").is_empty());
    assert_eq!(
        of_kind(&objects, "RoleBinding")[0]["subjects"][0]["name"],
        "mine"
    );
    assert_eq!(
        of_kind(&objects, "ServiceMonitor")[0]["metadata"]["labels"]["release"],
        "prometheus"
    );
    Ok(())
}

#[test]
fn the_manager_soon_leaves_a_lost_node_unless_the_values_name_that_taint() -> Result<()> {
    // Kubernetes goes by the first toleration that matches a taint.
    let seconds = |tolerations: Value, taint: &str| -> Result<Option<u64>> {
        let objects = render(json!({"crds": {"enabled": false}, "tolerations": tolerations}))?;
        let pod = &of_kind(&objects, "Deployment")[0]["spec"]["template"]["spec"];
        let mut all = pod["tolerations"].as_array().into_iter().flatten();
        let first = all.find(|it| it["key"] == taint || it["key"].is_null());
        Ok(first.and_then(|it| it["tolerationSeconds"].as_u64()))
    };
    let taints = ["unreachable", "not-ready"].map(|state| format!("node.kubernetes.io/{state}"));
    for taint in &taints {
        for tolerations in [json!([]), json!([{"operator": "Exists"}])] {
            assert!(seconds(tolerations, taint)?.is_some_and(|seconds| seconds < 30));
        }
    }
    let own = json!([{"key": taints[0], "operator": "Exists", "tolerationSeconds": 600}]);
    assert_eq!(seconds(own.clone(), &taints[0])?, Some(600));
    assert!(seconds(own, &taints[1])?.is_some_and(|seconds| seconds < 30));
    Ok(())
}

#[test]
fn the_examples_name_one_release_and_the_first_has_tls() -> Result<()> {
    let mut versions = std::collections::BTreeSet::new();
    let consumers = deploy::manifests("examples/consumers")?;
    for text in deploy::manifests("examples")?
        .values()
        .chain(consumers.values())
    {
        let objects = deploy::parse(text)?;
        let clusters = of_kind(&objects, CLUSTER).into_iter();
        versions.extend(clusters.map(|cluster| cluster["spec"]["version"].to_string()));
    }
    assert_eq!(versions.len(), 1, "{versions:?}");
    let first = std::fs::read_to_string(deploy::path("examples/cluster.yaml"))?;
    assert!(deploy::parse(&first)?[0]["spec"]["tls"]["client"].is_object());
    Ok(())
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn the_rendered_files_run_the_first_example() {
    harness::test_without_manager(Access::Exclusive, async |t| {
        let crds = deploy::path("crds.yaml");
        // Only tried, since the testbed's CRDs also hold the fields of other checkouts.
        t.kubectl(&["apply", "--dry-run=server", "-f", crds.to_str().unwrap()])
            .await?;
        let install = std::fs::read_to_string(deploy::path("operator.yaml"))?
            .replace(
                concat!("localhost/etcd-operator:", env!("CARGO_PKG_VERSION")),
                &t.image,
            )
            .replace(deploy::INSTALL_NAMESPACE, &t.name);
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(&file, &install)?;
        t.kubectl(&["apply", "--filename", file.path().to_str().unwrap()])
            .await?;
        t.wait_rolled_out(MANAGER).await?;

        let example = std::fs::read_to_string(deploy::path("examples/cluster.yaml"))?;
        let mut cluster = deploy::parse(&example)?.remove(0);
        cluster["spec"]["version"] = tools::etcd(tools::Release::Middle)?.version.into();
        t.apply_json(cluster).await?;
        t.wait_ready("EtcdCluster", "example").await?;
        let mut writer = t.etcd("example").writer().await?;

        let log = t
            .kubectl(&["logs", &format!("deployment/{MANAGER}")])
            .await?;
        assert!(
            !log.contains("is forbidden"),
            "the manager lacks a right:\n{log}"
        );

        // All but the Namespace, which here is also the cluster's.
        let mut objects = deploy::parse(&install)?;
        objects.retain(|object| object["kind"] != "Namespace");
        let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
        std::fs::write(&file, list.to_string())?;
        t.kubectl(&["delete", "--filename", file.path().to_str().unwrap()])
            .await?;
        let cluster = t.find(CLUSTER, "example").await?;
        let stays = cluster.is_some_and(|it| it["metadata"]["deletionTimestamp"].is_null());
        ensure!(stays, "the uninstall deleted the cluster");
        let gone = || async { Ok(t.list("Pod", MANAGER_PODS).await?.is_empty()) };
        wait_until("the manager to go", TIMEOUT, gone).await?;
        writer.wait_for_writes(20).await?;
        writer.finish().await.map(drop)
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_a_cluster_outlives_an_upgrade_and_an_uninstall_of_the_chart() {
    harness::test_without_manager(Access::Exclusive, async |t| {
        let install = async |replicas: usize| {
            let values = json!({
                "image": deploy::image_values(&t.image)?,
                "manager": {"watchNamespaces": [t.name]},
                "replicaCount": replicas,
                "podAnnotations": {"release": replicas.to_string()},
            });
            // The release takes the testbed's CRDs for its own, as it would on a fresh cluster.
            deploy::install(t, &values, &["--take-ownership", "--force-conflicts"]).await
        };
        install(1).await?;
        let mut writer = running(t, json!({})).await?;
        let (pods, members) = (pod_uids(t).await?, ids(t).await?);
        let first = t.list("Pod", MANAGER_PODS).await?.remove(0);

        install(2).await?;
        t.wait_gone("Pod", name_of(&first)).await?;
        // A complete snapshot shows that the new manager has been at work.
        let spec = json!({"clusterRef": {"name": "c"}, "destination": t.s3_location("c")});
        t.apply_spec("EtcdSnapshot", "s", spec).await?;
        t.wait_ready("EtcdSnapshot", "s").await?;

        deploy::uninstall(t).await?;
        let gone = || async { Ok(t.list("Pod", MANAGER_PODS).await?.is_empty()) };
        wait_until("the manager to go", TIMEOUT, gone).await?;
        writer.wait_for_writes(20).await?;
        ensure!(t.get(CLUSTER, "c").await?["metadata"]["deletionTimestamp"].is_null());

        install(1).await?;
        ensure!(pod_uids(t).await? == pods && ids(t).await? == members);
        t.delete("EtcdMember", "c-0").await?;
        replaced(t, &["c-0"]).await?;
        let after = pod_uids(t).await?;
        ensure!(["c-1", "c-2"].iter().all(|pod| after[*pod] == pods[*pod]));
        writer.finish().await.map(drop)
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_the_manager_and_the_log_agent_leave_a_dead_node() {
    harness::test_without_manager(Access::Exclusive, async |t| {
        t.kubectl(&["cordon", "node1", "node2"]).await?;
        t.install_manager(json!({})).await?;
        // Only the member may go to a cordoned node.
        let cordon = json!({"key": "node.kubernetes.io/unschedulable", "operator": "Exists"});
        let spec = json!({
            "replicas": 1,
            "nodeSelector": {"kubernetes.io/hostname": "node1"},
            "tolerations": [cordon],
            "backup": {"destination": t.s3_location("c"), "continuous": {}},
        });
        t.create_cluster("c", spec).await?;
        let has_window = |c: &Value| c["status"]["backup"]["restorableTo"].is_string();
        t.wait(CLUSTER, "c", has_window).await?;
        t.kubectl(&["uncordon", "node1", "node2"]).await?;
        let mut pods = t.list("Pod", MANAGER_PODS).await?;
        pods.extend(
            t.list("Pod", "app.kubernetes.io/component=log-agent")
                .await?,
        );
        ensure!(pods.len() == 2 && pods.iter().all(|pod| pod["spec"]["nodeName"] == "node3"));

        t.node_of(name_of(&pods[0])).await?.power_off()?;
        let died = jiff::Timestamp::now();
        for pod in &pods {
            // Kubernetes' own 300 s are longer than the test's timeout.
            let evicted = |pod: &Value| pod["metadata"]["deletionTimestamp"].is_string();
            t.wait("Pod", name_of(pod), evicted).await?;
            eprintln!(
                "{} evicted after {:#}",
                name_of(pod),
                died.duration_until(jiff::Timestamp::now())
            );
        }
        // Only a new manager can say that, and only a new agent can make it true.
        t.wait(CLUSTER, "c", |cluster| {
            let end = cluster["status"]["backup"]["restorableTo"].as_str();
            end.and_then(|time| time.parse().ok()) > Some(died)
        })
        .await
        .map(drop)
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn every_example_is_accepted() {
    harness::test_without_manager(Access::Shared, async |t| {
        let examples = deploy::manifests("examples")?;
        assert!(!examples.is_empty());
        for (file, example) in examples {
            (t.apply(&example).await).with_context(|| file.display().to_string())?;
        }
        Ok(())
    });
}

//! The alerts, the monitors and the dashboard, under a real Prometheus.

use crate::support::*;
use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use std::{fs, path::PathBuf, process::Command};
use testkit::harness::{self, Harness, MANAGER, MANAGER_PODS};
use testkit::local::Port;
use testkit::process::{Server, output, output_async};
use testkit::testbed::Access;
use testkit::{TIMEOUT, deploy, repository, tools, wait_for, wait_until};

fn program(name: &str) -> Result<PathBuf> {
    Ok(tools::debian("trixie", &["prometheus", "promtool"])?.join(name))
}

/// The chart's object of one kind, with all monitoring on.
fn rendered(namespace: &str, kind: &str) -> Result<Value> {
    let on = json!({"enabled": true});
    let rule = json!({"enabled": true, "runbookURL": "https://wiki.example/etcd", "disabled": ["EtcdClusterSlowDisk"]});
    let values = json!({
        "crds": {"enabled": false},
        "manager": {"watchNamespaces": [namespace]},
        "metrics": {"serviceMonitor": on, "podMonitor": on, "dashboard": on, "prometheusRule": rule},
    });
    let objects = deploy::parse(&deploy::render_chart(namespace, &values)?)?;
    let found = objects
        .into_iter()
        .find(|object| object["kind"] == kind && !harness::name_of(object).ends_with("-catalog"));
    found.with_context(|| format!("the chart has no {kind}"))
}

fn each(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

#[test]
fn every_alert_passes_its_test_and_has_a_runbook_entry() -> Result<()> {
    let cases = repository().join("testdata/alerts.test.yaml");
    output(
        Command::new(program("promtool")?)
            .args(["test", "rules"])
            .arg(&cases),
    )?;
    let cases = fs::read_to_string(cases)?;
    let runbook = fs::read_to_string(repository().join("docs/runbook.md"))?;
    let file = fs::read_to_string(deploy::path("chart/monitoring/alerts.yaml"))?;
    let all = &deploy::parse(&file)?[0]["groups"][0]["rules"];
    for name in each(all).filter_map(|rule| rule["alert"].as_str()) {
        ensure!(
            cases.contains(&format!("alertname=\"{name}\"")),
            "{name} has no test"
        );
        ensure!(
            runbook.contains(&format!("\n## {name}\n")),
            "{name} has no runbook entry"
        );
    }
    let shipped = &rendered("n", "PrometheusRule")?["spec"]["groups"][0]["rules"];
    assert_eq!(each(shipped).count(), each(all).count() - 1);
    assert_eq!(shipped[0]["expr"], all[0]["expr"]);
    let link = "https://wiki.example/etcd#etcdclusterunavailable";
    assert_eq!(shipped[0]["annotations"]["runbook_url"], link);
    Ok(())
}

/// Installs the manager with the chart's own default for its metrics, and gives the token of an
/// account that has the documented right to read them.
async fn install_with_reader(t: &Harness) -> Result<String> {
    t.install_manager(json!({"kubeRbacProxy": null})).await?;
    t.kubectl(&["create", "serviceaccount", "prometheus"])
        .await?;
    let (name, account) = (&t.name, format!("--serviceaccount={}:prometheus", t.name));
    let role = format!("--clusterrole={name}");
    let right = ["--verb=get", "--non-resource-url=/metrics"];
    t.kubectl(&["create", "clusterrole", name, right[0], right[1]])
        .await?;
    t.kubectl(&["create", "clusterrolebinding", name, &role, &account])
        .await?;
    // The harness removes both by this label.
    t.kubectl(&["label", "clusterrolebinding", name, MANAGER_PODS])
        .await?;
    let token = t.kubectl(&["create", "token", "prometheus"]).await?;
    Ok(token.trim().into())
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn the_managers_metrics_need_a_token_that_kubernetes_authorizes() {
    harness::test_without_manager(Access::Shared, async |t| {
        let reader = install_with_reader(t).await?;
        let service = &t.get("Service", MANAGER).await?["spec"];
        let host = service["clusterIP"].as_str().context("no address")?;
        let address = format!("{host}:{}", service["ports"][0]["port"]);
        let plain = wait_for("an answer", TIMEOUT, || {
            testkit::http::reply(&address, "/metrics")
        });
        let plain = plain.await?;
        ensure!(
            plain.contains("use HTTPS") && !plain.contains("# TYPE"),
            "{plain}"
        );

        let scrape = async |token: Option<&str>| -> Result<(u16, String)> {
            let mut config = kube::Config::new(format!("https://{address}").parse()?);
            (config.accept_invalid_certs, config.proxy_url) = (true, None);
            config.auth_info.token = token.map(|token| token.to_owned().into());
            let request = http::Request::get("/metrics").body(Vec::new().into())?;
            let reply = kube::Client::try_from(config)?.send(request).await?;
            let status = reply.status().as_u16();
            let page = reply.into_body().collect_bytes().await?;
            Ok((status, String::from_utf8(page.into())?))
        };
        wait_for("the metrics", TIMEOUT, || async {
            let (status, page) = scrape(Some(&reader)).await?;
            ensure!(page.contains("etcd_operator_build_info"), "{status} {page}");
            Ok(())
        })
        .await?;
        let tenant = t.kubectl(&["create", "token", "default"]).await?;
        for (token, refusal) in [(None, 401), (Some("typo"), 401), (Some(tenant.trim()), 403)] {
            let (status, page) = scrape(token).await?;
            ensure!(
                status == refusal && !page.contains("# TYPE"),
                "{status} {page}"
            );
        }
        Ok(())
    });
}

/// The scrape job that the Prometheus operator would make of a monitor.
fn job(t: &Harness, kind: &str, role: &str, endpoints: &str, port_label: &str) -> Result<Value> {
    let spec = &rendered(&t.name, kind)?["spec"];
    let endpoint = &spec[endpoints][0];
    let labels = spec["selector"]["matchLabels"]
        .as_object()
        .context("no selector")?;
    let selector = labels
        .iter()
        .map(|(key, value)| format!("{key}={}", value.as_str().unwrap_or("")));
    let mut steps = vec![
        json!({"source_labels": [port_label], "regex": endpoint["port"], "action": "keep"}),
        json!({"source_labels": ["__meta_kubernetes_namespace"], "target_label": "namespace"}),
    ];
    steps.extend(each(&endpoint["relabelings"]).map(
        |step| json!({"source_labels": step["sourceLabels"], "target_label": step["targetLabel"]}),
    ));
    Ok(json!({
        "job_name": kind,
        "honor_labels": endpoint["honorLabels"] == true,
        "scheme": endpoint["scheme"].as_str().unwrap_or("http"),
        "tls_config": {"insecure_skip_verify": endpoint["tlsConfig"]["insecureSkipVerify"] == true},
        // Stands for the file that Kubernetes mounts in Prometheus' Pod.
        "bearer_token_file": if endpoint["bearerTokenFile"].is_string() { "token" } else { "" },
        "relabel_configs": steps,
        "kubernetes_sd_configs": [{
            "role": role,
            "kubeconfig_file": t.kubeconfig,
            "namespaces": {"names": [t.name]},
            "selectors": [{"role": role, "label": Vec::from_iter(selector).join(",")}],
        }],
    }))
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_every_query_of_the_dashboard_finds_data_and_series_end_with_their_cluster() {
    harness::test_without_manager(Access::Shared, async |t| {
        let token = install_with_reader(t).await?;
        let backup = json!({
            "destination": t.s3_location("backups"),
            "schedule": "@every 30s",
            "verifySchedule": "@every 30s",
            "continuous": {},
            "mirrors": [{"name": "m", "destination": t.s3_location("mirror")}],
        });
        let maintenance = json!({"consistencyCheckInterval": "5s"});
        let writer = running(t, json!({"backup": backup, "maintenance": maintenance})).await?;
        ensure!(t.list("Pod", MANAGER_PODS).await?.len() == 1);

        let (folder, port) = (tempfile::tempdir()?, Port::reserve()?);
        let config = json!({
            "global": {"scrape_interval": "3s"},
            "scrape_configs": [
                job(t, "ServiceMonitor", "endpoints", "endpoints", "__meta_kubernetes_endpoint_port_name")?,
                job(t, "PodMonitor", "pod", "podMetricsEndpoints", "__meta_kubernetes_pod_container_port_name")?,
            ],
        });
        fs::write(folder.path().join("config"), config.to_string())?;
        fs::write(folder.path().join("token"), token)?;
        let mut prometheus = Command::new(program("prometheus")?);
        prometheus.current_dir(&folder).env_clear();
        prometheus.args([
            "--config.file=config",
            "--storage.tsdb.path=data",
            "--web.listen-address",
            &port.address(),
        ]);
        let _prometheus = Server::spawn(prometheus, &folder.path().join("log"))?;
        let finds = async |query: &str| -> Result<bool> {
            let mut promtool = Command::new(program("promtool")?);
            promtool
                .env_clear()
                .args(["query", "instant", "--format=json"]);
            promtool.args([&format!("http://{}", port.address()), query]);
            let series: Value = serde_json::from_str(&output_async(promtool).await?)?;
            Ok(each(&series).any(|one| one["value"][1] != "NaN"))
        };

        let dashboard = rendered(&t.name, "ConfigMap")?;
        let dashboard = dashboard["data"]["etcd-operator.json"]
            .as_str()
            .context("no dashboard")?;
        let dashboard = dashboard
            .replace("$namespace", &t.name)
            .replace("$cluster", "c");
        let dashboard: Value = serde_json::from_str(&dashboard.replace("$__rate_interval", "5m"))?;
        let targets = each(&dashboard["panels"]).flat_map(|panel| each(&panel["targets"]));
        let variables = each(&dashboard["templating"]["list"]).filter_map(|variable| {
            let query = variable["query"].as_str()?.strip_prefix("label_values(")?;
            Some(query.rsplit_once(',')?.0)
        });
        let queries = Vec::from_iter(targets.filter_map(|t| t["expr"].as_str()).chain(variables));
        ensure!(queries.len() > 20, "{queries:?}");
        for query in queries {
            wait_until(query, TIMEOUT, || finds(query)).await?;
        }
        // An alert on a series that nobody exports would never fire.
        let alerts = fs::read_to_string(deploy::path("chart/monitoring/alerts.yaml"))?;
        let words = alerts.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let ours = |word: &&str| {
            ["etcd_", "controller_", "leader_"]
                .iter()
                .any(|p| word.starts_with(p))
                // Only a hub has these, and the fleet's test looks for them there.
                && !word.starts_with("etcd_operator_fleet_")
        };
        for name in std::collections::BTreeSet::from_iter(words.filter(ours)) {
            wait_until(name, TIMEOUT, || finds(name)).await?;
        }
        let lease = r#"leader_election_master_status{name=~".*etcd-operator.cozystack.io"} == 1"#;
        for query in [lease, "etcd_operator_cluster_voters == 3"] {
            wait_until(query, TIMEOUT, || finds(query)).await?;
        }

        drop(writer);
        t.delete(CLUSTER, "c").await?;
        // One query, since a scrape that fails ends every series too.
        let gone =
            r#"etcd_operator_build_info unless on () count({job="ServiceMonitor",cluster="c"})"#;
        wait_until("the cluster's series to end", TIMEOUT, || finds(gone)).await
    });
}

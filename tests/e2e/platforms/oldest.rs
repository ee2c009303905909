//! The oldest Kubernetes that the manual promises, as an API server of its own.

use super::*;
use std::process::Command;
use testkit::apiserver::{self, STANDALONE};
use testkit::harness::Namespace;
use testkit::local::{Etcd, Pki, Port};
use testkit::tools::Release;

#[tokio::test]
async fn kubernetes_1_30_accepts_the_crds_and_enforces_their_rules() -> Result<()> {
    let etcd = Etcd::new(&tools::etcd(Release::Newest)?)?.started().await?;
    let (port, folder) = (Port::reserve()?, tempfile::tempdir()?);
    apiserver::configure(folder.path(), &Pki::new()?, &port.address(), &["127.0.0.1"])?;
    let mut command = Command::new(tools::conda_program(
        "kubernetes-server=1.30",
        "kube-apiserver",
    )?);
    let own = format!(
        "{STANDALONE} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --secure-port={}",
        port.number()
    );
    command.args(apiserver::arguments(&etcd.client_url(), &own));
    let _server = apiserver::start(folder.path(), command, "api/v1/namespaces/default").await?;
    let t = Namespace::open(&folder.path().join("kubeconfig"), "default").await?;

    let crds = format!("--filename={}", deploy::path("crds.yaml").display());
    t.kubectl(&["apply", &crds]).await?;
    wait_for("the CRDs", TIMEOUT, || async {
        t.kubectl(&["wait", "--for=condition=Established", &crds])
            .await
    })
    .await?;
    let long = [
        "a".repeat(63),
        "a".repeat(64),
        format!("{}a/b", "a.".repeat(126)),
        format!("{}aa/b", "a.".repeat(126)),
    ];
    for (key, as_label, as_annotation) in [
        ("example.com/A_b-c.d", true, true),
        ("Example.com/a", false, true),
        ("a/b/c", false, false),
        ("/a", false, false),
        ("a b", false, false),
        ("a-", false, false),
        (&long[0], true, true),
        (&long[1], false, false),
        (&long[2], true, true),
        (&long[3], false, false),
    ] {
        for (field, valid) in [("labels", as_label), ("annotations", as_annotation)] {
            let spec = json!({"version": "3.6.6", "additionalMetadata": {field: {key: "x"}}});
            match t.apply_spec(CLUSTER, "c", spec).await {
                Ok(()) => ensure!(valid, "{key} is accepted in {field}"),
                Err(error) => ensure!(
                    !valid && format!("{error:#}").contains("a key is at most"),
                    "{key}: {error:#}"
                ),
            }
        }
    }
    Ok(())
}

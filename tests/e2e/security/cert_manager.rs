//! cert-manager's part is played here: its CRD, and an issuer that signs what is asked for.

use super::*;
use kube::api::{Patch, PatchParams};

const CRD: &str = "CustomResourceDefinition";
const CERTIFICATE_CRD: &str = "certificates.cert-manager.io";

async fn install(t: &Harness) -> Result<()> {
    let ours = || testkit::repository().join("testdata/certificate-crd.yaml");
    let path = std::env::var_os("CERT_MANAGER_CRD").map_or_else(ours, Into::into);
    t.apply(&std::fs::read_to_string(path)?).await
}

async fn uninstall(t: &Harness) -> Result<()> {
    t.delete(CRD, CERTIFICATE_CRD).await?;
    t.wait_gone(CRD, CERTIFICATE_CRD).await
}

async fn issue(t: &Harness, signer: &Signer, certificate: &str) -> Result<Issued> {
    let spec = t.wait("Certificate", certificate, |_| true).await?["spec"].take();
    let list = |field: &str| {
        let items = spec[field].as_array().into_iter().flatten();
        Vec::from_iter(items.filter_map(Value::as_str))
    };
    let common_name = spec["commonName"].as_str().context("no commonName")?;
    let issued = signer.issue(&Order {
        serves: list("usages").contains(&"server auth"),
        dials: list("usages").contains(&"client auth"),
        ..Order::new(
            common_name,
            &[list("dnsNames"), list("ipAddresses")].concat(),
        )
    })?;
    t.apply_json(json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "type": "kubernetes.io/tls",
        "metadata": {"name": spec["secretName"], "labels": spec["secretTemplate"]["labels"]},
        "stringData": Value::from_iter(issued.values()),
    }))
    .await?;
    Ok(issued)
}

/// The members' certificates for the client port and the peer port.
async fn issue_all(t: &Harness, signer: &Signer) -> Result<[Issued; 2]> {
    let server = issue(t, signer, "c-server").await?;
    issue(t, signer, "c-operator-client").await?;
    Ok([server, issue(t, signer, "c-peer").await?])
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn cert_manager_is_noticed_when_it_comes_and_its_ca_can_change() {
    harness::test(async |t| {
        uninstall(t).await?;
        let (issuer, mut spec) = (json!({"name": "ca"}), t.secure_spec().await?);
        spec["replicas"] = 1.into();
        spec["tls"] = json!({
            "client": {"certManager": {"serverIssuerRef": issuer, "operatorClientIssuerRef": issuer}},
            "peer": {"certManager": {"issuerRef": {"name": "peers", "kind": "ClusterIssuer"}}},
        });
        t.create_cluster("c", spec).await?;
        t.wait_condition(CLUSTER, "c", ("Available", "CertManagerNotInstalled"))
            .await?;

        install(t).await?;
        let peer = t.wait("Certificate", "c-peer", |_| true).await?;
        ensure!(peer["spec"]["issuerRef"]["kind"] == "ClusterIssuer");
        t.wait("Certificate", "c-server", |_| true).await?;
        let stuck = json!({"type": "Ready", "status": "False", "message": "no such Issuer"});
        let status = Patch::Merge(json!({"status": {"conditions": [stuck]}}));
        let (api, params) = (t.api("Certificate")?, PatchParams::default());
        api.patch_status("c-server", &params, &status).await?;
        says(t, "Certificate c-server: no such Issuer").await?;
        ensure!(t.members("c").await?.is_empty());

        let [server, peer] = issue_all(t, &Signer::new()?).await?;
        arrives(t, (CERTIFICATES, "Valid")).await?;
        ensure!(manager(t).await?["status"]["containerStatuses"][0]["restartCount"] == 0);
        let access = t.etcd("c").with_tls_secret("c-operator-client-tls");
        let access = access.with_login("root", harness::ROOT_PASSWORD);
        let writer = access.writer().await?;

        let [next_server, next_peer] = issue_all(t, &Signer::new()?).await?;
        all_present(t, "c", PEER_PORT, &next_peer).await?;
        arrives(t, (CERTIFICATES, "RetiringOldCA")).await?;
        let ports = [
            (CLIENT_PORT, &server, &next_server),
            (PEER_PORT, &peer, &next_peer),
        ];
        retire(t, &ports).await?;
        writer.finish().await?;

        let own = json!({"certManager": null, "secretRef": {"name": "c-peer-tls"}});
        change(t, json!({"tls": {"peer": own}})).await?;
        t.wait_gone("Certificate", "c-peer").await?;

        uninstall(t).await?;
        // Spares the test the wait for the next reconcile.
        edit(t, json!({"additionalMetadata": {"labels": {"a": "b"}}})).await?;
        let cluster = says(t, "install cert-manager").await?;
        ensure!(condition(&cluster, "Available")["status"] == "True");
        Ok(())
    });
}

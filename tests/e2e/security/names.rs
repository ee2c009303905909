//! The names in a server certificate.

use super::*;

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn no_certificate_names_a_service_of_another_namespace() {
    harness::test(async |t| {
        let (foreign, own) = ("*.c.other.svc", format!("alias.{}.svc", t.name));
        let client = json!({"managed": {}, "extraSANs": [foreign, own]});
        t.create_cluster("c", json!({"replicas": 0, "tls": {"client": client}}))
            .await?;
        let server = wait_for("a certificate", TIMEOUT, || issued(t, "c-server-tls")).await?;
        let names = leaf(&server)?.names();
        ensure!(
            names.contains(&own) && !names.contains(foreign),
            "{names:?}"
        );
        let refused = t.wait_condition(CLUSTER, "c", (CERTIFICATES, "NameRefused"));
        let said = condition(&refused.await?, CERTIFICATES).to_string();
        ensure!(said.contains(foreign) && said.contains("False"), "{said}");
        Ok(())
    });
}

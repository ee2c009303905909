//! Certificates that users bring.

use super::*;
use jiff::{SignedDuration, Timestamp};
use testkit::{local::KeyForm, testbed::Access};

async fn complains(t: &Harness, reason: &str, words: &str) -> Result<Value> {
    let cluster = says(t, words).await?;
    let found = condition(&cluster, CERTIFICATES);
    ensure!(
        found["status"] == "False" && found["reason"] == reason,
        "{found}"
    );
    Ok(cluster)
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn a_flaw_is_named_and_reaches_no_pod() {
    harness::test(async |t| {
        let (now, hour) = (Timestamp::now(), SignedDuration::from_hours(1));
        let signer = Signer::new()?.intermediate(now + 48 * hour)?;
        let with = |change: &dyn Fn(&mut Order)| {
            let mut order = member_order(t, "c");
            change(&mut order);
            signer.issue(&order)
        };
        let server = with(&|order| order.key = KeyForm::RsaPkcs1)?.with_crlf_and_bom();
        let peer = with(&|order| order.key = KeyForm::EcSec1)?.with_crlf_and_bom();
        let operator = signer.issue(&Order {
            key: KeyForm::RsaPkcs8,
            ..Order::client("operator")
        })?;
        t.create_secret("operator", &operator.values()).await?;
        t.create_secret("peer", &peer.values()).await?;
        let spec = json!({"replicas": 1, "tls": users_secrets()});
        t.create_cluster("c", spec).await?;
        complains(t, "SecretMissing", "no Secret \"server\"").await?;
        t.create_secret("server", &[("tls.crt", &server.cert)])
            .await?;
        complains(t, "SecretKeyMissing", "Secret server has no tls.key").await?;

        let mismatched = Issued {
            key: peer.key.clone(),
            ..server.clone()
        };
        let foreign = Issued {
            ca: Signer::new()?.root().into(),
            ..server.clone()
        };
        for (flawed, reason, words) in [
            (
                mismatched.clone(),
                "KeyMismatch",
                "tls.key in Secret server",
            ),
            (foreign, "CertificateUntrusted", "not signed by a valid CA"),
            (
                with(&|order| order.names.retain(|name| !name.starts_with('*')))?,
                "NameMissing",
                &format!("lacks the name *.c.{}.svc", t.name),
            ),
            (
                with(&|order| order.serves = false)?,
                "UsageMissing",
                "lacks the extended key usage serverAuth",
            ),
            (
                with(&|order| order.valid.end = now - hour)?,
                "CertificateExpired",
                "tls.crt in Secret server expired at",
            ),
        ] {
            t.create_secret("server", &flawed.values()).await?;
            let cluster = complains(t, reason, words).await?;
            ensure!(condition(&cluster, "Available")["reason"] == reason);
        }
        ensure!(t.members("c").await?.is_empty());

        t.create_secret("server", &server.values()).await?;
        arrives(t, (CERTIFICATES, "Valid")).await?;
        all_present(t, "c", PEER_PORT, &peer).await?;
        let access = t.etcd("c").with_tls_secret("operator");
        let (writer, pods) = (access.writer().await?, pod_uids(t).await?);

        let active = values(t, "c-active-tls").await?;
        t.create_secret("server", &mismatched.values()).await?;
        let cluster = complains(t, "KeyMismatch", "tls.key in Secret server").await?;
        ensure!(condition(&cluster, "Available")["status"] == "True");
        ensure!(values(t, "c-active-tls").await? == active);
        all_present(t, "c", CLIENT_PORT, &server).await?;

        let renewed = with(&|order| {
            order.names.pop();
            order.valid.end = now + 30 * hour;
        })?;
        t.create_secret("server", &renewed.values()).await?;
        let cluster = arrives(t, (CERTIFICATES, "NamesIncomplete")).await?;
        let advice = condition(&cluster, CERTIFICATES)["message"].to_string();
        ensure!(advice.contains("may dial: localhost"), "{advice}");
        all_present(t, "c", CLIENT_PORT, &renewed).await?;
        reports_expiry(t, "server", &renewed).await?;
        ensure!(pod_uids(t).await? == pods);
        writer.finish().await.map(drop)
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn the_api_takes_each_source_and_refuses_a_mix() {
    harness::test_without_manager(Access::Shared, async |t| {
        let (secret, issuer) = (
            json!({"name": "a"}),
            json!({"name": "a", "kind": "ClusterIssuer"}),
        );
        let issuers = json!({"serverIssuerRef": issuer, "operatorClientIssuerRef": {"name": "b"}});
        let client = |client: Value| json!({"tls": {"client": client}});
        let peer = |peer: Value| json!({"tls": {"peer": peer}});
        let auth = json!({"enabled": true, "rootCredentialsSecretRef": secret});
        for spec in [
            json!({"tls": {}, "auth": {}}),
            json!({"tls": null, "auth": {"enabled": false, "rootCredentialsSecretRef": {}}}),
            json!({"tls": users_secrets(), "auth": auth}),
            client(json!({"serverSecretRef": {}})),
            client(json!({"certManager": issuers})),
            peer(json!({"plaintext": true})),
            peer(json!({"certManager": {"issuerRef": issuer}})),
        ] {
            t.create_cluster("c", spec).await?;
        }
        for (spec, words) in [
            (client(json!({})), "exactly one"),
            (
                client(json!({"managed": {}, "serverSecretRef": secret})),
                "exactly one",
            ),
            (
                client(json!({"certManager": issuers, "operatorClientSecretRef": secret})),
                "goes with serverSecretRef",
            ),
            (
                peer(json!({"managed": {}, "secretRef": secret})),
                "exactly one",
            ),
            (
                peer(json!({"managed": {}, "plaintext": true})),
                "exactly one",
            ),
            (json!({"tls": null, "auth": auth}), "needs tls.client"),
            (
                json!({"tls": users_secrets(), "auth": {"enabled": true}}),
                "needs auth.rootCredentialsSecretRef",
            ),
        ] {
            let outcome = format!("{:?}", t.create_cluster("bad", spec).await);
            ensure!(outcome.contains(words), "{outcome}");
        }
        let root = json!({"clusterRef": {"name": "c"}});
        let outcome = format!("{:?}", t.apply_spec("EtcdUser", "root", root).await);
        ensure!(outcome.contains("choose another name"), "{outcome}");
        Ok(())
    });
}

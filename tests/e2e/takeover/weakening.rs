//! StatefulSets that an adoption could leave weaker than they were.

use super::{statefulset::stateful_set, *};
use crate::support::{change, claims};
use testkit::harness;
use testkit::local::{Issued, Order, Signer};

const ACCEPTED: &str = "--allow-dropping-crl --allow-merging-cas";

/// In base64 of DER, since etcd reads no PEM here from 3.6 on.
fn revocation_list(ca: &Issued) -> Result<String> {
    let key = rcgen::KeyPair::from_pem(&ca.key)?;
    let list = rcgen::CertificateRevocationListParams {
        this_update: rcgen::date_time_ymd(2020, 1, 1),
        next_update: rcgen::date_time_ymd(2120, 1, 1),
        crl_number: 1.into(),
        issuing_distribution_point: None,
        revoked_certs: Vec::new(),
        key_identifier_method: rcgen::KeyIdMethod::Sha256,
    };
    let signed = list.signed_by(&rcgen::Issuer::new(Default::default(), key))?;
    let pem = signed.pem()?;
    Ok(pem.lines().filter(|line| !line.starts_with("--")).collect())
}

/// Its clients need a certificate from a CA of their own, which has a revocation list, and its peers
/// talk in plain text. The Secret `app` is for the test.
async fn form(t: &Harness, on_claims: bool) -> Result<BTreeMap<String, String>> {
    let names = ["*.c", "c", "c-client"].map(|stem| format!("{stem}.{}.svc", t.name));
    let server = Signer::new()?.issue(&Order::new("server", &names))?;
    let callers = Signer::new()?;
    let client = callers.issue(&Order::client("app"))?;
    let list = revocation_list(&callers.itself())?;
    t.create_secret("server", &server.values()).await?;
    t.create_secret("callers", &[("ca.crt", &client.ca)])
        .await?;
    t.patch("Secret", "callers", json!({"data": {"crl.der": list}}))
        .await?;
    let app = Issued {
        ca: server.ca,
        ..client
    };
    t.create_secret("app", &app.values()).await?;

    let (labels, domain) = (json!({"app": "c"}), format!("c.{}.svc", t.name));
    let etcd = json!({
        "name": "etcd",
        "image": image(Release::Newest)?,
        "command": [
            "etcd",
            "--name=$(POD)",
            "--data-dir=/data/etcd",
            "--listen-client-urls=https://0.0.0.0:2379",
            "--listen-peer-urls=http://0.0.0.0:2380",
            "--listen-metrics-urls=http://0.0.0.0:2381",
            format!("--advertise-client-urls=https://$(POD).{domain}:2379"),
            format!("--initial-advertise-peer-urls=http://$(POD).{domain}:2380"),
            format!("--initial-cluster={}", peers("http", &PODS, &domain)),
            "--cert-file=/server/tls.crt",
            "--key-file=/server/tls.key",
            "--client-cert-auth",
            "--trusted-ca-file=/callers/ca.crt",
            "--client-crl-file=/callers/crl.der",
        ],
        "env": [from_field("POD", "metadata.name")],
        "envFrom": [{"configMapRef": {"name": "go"}}],
        "readinessProbe": {"httpGet": {"path": "/readyz", "port": 2381}, "periodSeconds": 1, "timeoutSeconds": 10},
        "securityContext": container_security(),
        "volumeMounts": [
            {"name": "data", "mountPath": "/data"},
            {"name": "server", "mountPath": "/server"},
            {"name": "callers", "mountPath": "/callers"},
        ],
    });
    let secret = |name| json!({"name": name, "secret": {"secretName": name}});
    let mut volumes = vec![secret("server"), secret("callers")];
    volumes.extend((!on_claims).then(|| json!({"name": "data", "emptyDir": {}})));
    let pod =
        json!({"securityContext": pod_security(65532), "containers": [etcd], "volumes": volumes});
    let mut set = stateful_set("c", &labels, pod, "data");
    if !on_claims {
        set["volumeClaimTemplates"] = json!([]);
    }
    t.apply_spec("Service", "c", headless_spec(&labels)).await?;
    t.apply_spec("Service", "c-client", client_spec(&labels))
        .await?;
    t.apply_spec(SET, "c", set).await?;
    listed(t, "c", &PODS).await?;
    start(t, json!({"name": "go"}), json!({}), &PODS).await?;
    ready(t, &PODS).await
}

/// The scheme of each member's peer URL, by ID.
async fn schemes(t: &Harness) -> Result<BTreeMap<u64, String>> {
    let mut client = t.etcd("c").with_tls_secret("app").client().await?;
    let list = client.member_list().await?;
    let scheme = |url: &str| url.split(':').next().unwrap_or_default().to_owned();
    let members = list.members().iter();
    Ok(members
        .map(|m| (m.id(), scheme(&m.peer_urls()[0])))
        .collect())
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_an_adoption_weakens_nothing_unasked_and_moves_an_empty_dir_to_claims() {
    harness::test(async |t| {
        form(t, false).await?;
        let (adopt, access) = (Adopt::new(t)?, t.etcd("c").with_tls_secret("app"));
        let writer = access.writer().await?;
        let apply = "c --apply --wait=false --client-secret=app";
        let flags = ["--allow-dropping-crl", "--allow-merging-cas", "--peer-tls"];
        adopt.refuses(apply, flags[0]).await?;
        let preview = adopt.succeeds("c --client-secret=app").await?;
        ensure!(flags.iter().all(|flag| preview.contains(flag)), "{preview}");
        let others = format!("{apply} {} --peer-tls=managed", flags[0]);
        adopt.refuses(&others, flags[1]).await?;
        adopt
            .refuses(&format!("{apply} {ACCEPTED}"), flags[2])
            .await?;

        adopt
            .succeeds(&format!("{apply} {ACCEPTED} --peer-tls=managed"))
            .await?;
        for pod in PODS {
            t.wait_gone("Pod", pod).await?;
        }
        wait_for("peer TLS on three claims", 3 * TIMEOUT, || async {
            let (schemes, claims) = (schemes(t).await?, claims(t).await?);
            let arrived = schemes.values().eq(["https"; 3]) && claims.len() == 3;
            ensure!(arrived, "{schemes:?} {claims:?}");
            Ok(())
        })
        .await?;
        let cluster = t.wait_ready(CLUSTER, "c").await?;
        ensure!(cluster["spec"]["storage"]["medium"] != "Memory");
        ensure!(events(t, "QuorumLost").await?.is_empty());
        access.verify(&never_stalled(writer).await?).await
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_adopted_peers_stay_in_plain_text_until_told_otherwise() {
    harness::test(async |t| {
        let pods = form(t, true).await?;
        let (adopt, access) = (Adopt::new(t)?, t.etcd("c").with_tls_secret("app"));
        let (writer, before) = (access.writer().await?, schemes(t).await?);
        let apply = "c --apply --wait=false --client-secret=app --peer-tls=plaintext";
        adopt.succeeds(&format!("{apply} {ACCEPTED}")).await?;
        rolled_once(t, &pods, "data").await?;
        let pods = ready(t, &PODS).await?;

        // As the first release's plugin left the spec.
        let cluster = change(t, json!({"tls": {"peer": null}})).await?;
        ensure!(condition(&cluster, "CertificatesReady")["reason"] == "PeersInPlaintext");
        ensure!(schemes(t).await? == before);
        undisturbed(t, &pods).await?;
        access.verify(&never_stalled(writer).await?).await
    });
}

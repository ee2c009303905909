//! TLS, authentication and EtcdUsers.

mod auth;
mod cert_manager;
mod names;
mod peers;
mod revocation;
mod rotation;
mod secrets;
mod turning_on;
mod users;

use crate::support::*;
use anyhow::{Context, Result, bail, ensure};
use etcd_client::Client;
use etcd_operator::pki::{Leaf, tidy};
use k8s_openapi::api::core::v1::Secret;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use serde_json::{Value, json};
use std::{collections::BTreeMap, sync::Arc, time::Duration};
use testkit::harness::{self, Harness, MANAGER_PODS, Writer, condition, name_of};
use testkit::local::{Issued, Order, Signer};
use testkit::{TIMEOUT, wait_for, wait_until};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

const CERTIFICATES: &str = "CertificatesReady";
const CLIENT_PORT: u16 = 2379;
const PEER_PORT: u16 = 2380;
/// For what takes more than one roll.
const LONG: Duration = Duration::from_secs(600);

async fn values(t: &Harness, name: &str) -> Result<BTreeMap<String, String>> {
    let secret: Secret = serde_json::from_value(t.get("Secret", name).await?)?;
    let data = secret.data.into_iter().flatten();
    data.map(|(key, value)| Ok((key, String::from_utf8(value.0)?)))
        .collect()
}

async fn issued(t: &Harness, secret: &str) -> Result<Issued> {
    let mut values = values(t, secret).await?;
    let mut take = |key| values.remove(key).context(key);
    Ok(Issued {
        cert: take("tls.crt")?,
        key: take("tls.key")?,
        ca: take("ca.crt")?,
    })
}

fn leaf(issued: &Issued) -> Result<Leaf> {
    Ok(Leaf::parse(issued.cert.as_bytes(), issued.key.as_bytes())?)
}

/// A certificate with the names that the manual asks for.
fn member_order(t: &Harness, cluster: &str) -> Order {
    let stems = [
        format!("*.{cluster}"),
        cluster.into(),
        format!("{cluster}-client"),
    ];
    let short = stems.map(|stem| format!("{stem}.{}.svc", t.name));
    let long = short.clone().map(|name| format!("{name}.cluster.local"));
    Order::new(
        "member",
        &[&short[..], &long, &["localhost".into()]].concat(),
    )
}

/// Waits until a condition of the current spec has this reason, and the cluster is ready.
async fn arrives(t: &Harness, (kind, reason): (&str, &str)) -> Result<Value> {
    wait_for(&format!("{kind} to be {reason}"), LONG, || async {
        let cluster = t.get(CLUSTER, "c").await?;
        let (found, ready) = (condition(&cluster, kind), condition(&cluster, "Ready"));
        ensure!(
            found["reason"] == reason
                && ready["status"] == "True"
                && ready["observedGeneration"] == cluster["metadata"]["generation"],
            "{found} {ready}"
        );
        Ok(cluster)
    })
    .await
}

fn certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>> {
    Ok(CertificateDer::pem_slice_iter(&tidy(pem.as_bytes())).collect::<Result<_, _>>()?)
}

/// Makes one request of a member as the holder of `caller`, and returns the member's certificate.
async fn greet(
    t: &Harness,
    member: &str,
    port: u16,
    caller: &Issued,
) -> Result<CertificateDer<'static>> {
    let pod = t.get("Pod", member).await?;
    let address = pod["status"]["podIP"].as_str().context("no address")?;
    let cluster = pod["spec"]["subdomain"].as_str().context("no subdomain")?;
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(certificates(&caller.ca)?);
    let key = PrivateKeyDer::from_pem_slice(&tidy(caller.key.as_bytes()))?;
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    let config = rustls::ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_client_auth_cert(certificates(&caller.cert)?, key)?;
    let name = format!("{member}.{cluster}.{}.svc", t.name).try_into()?;
    let talk = async {
        let socket = tokio::net::TcpStream::connect((address, port)).await?;
        let connector = tokio_rustls::TlsConnector::from(Arc::new(config));
        let mut stream = connector.connect(name, socket).await?;
        let request = b"GET /version HTTP/1.1\r\nHost: etcd\r\n\r\n";
        stream.write_all(request).await?;
        let mut status = [0; 12];
        stream.read_exact(&mut status).await?;
        ensure!(&status == b"HTTP/1.1 200", "{}", status.escape_ascii());
        let chain = stream.get_ref().1.peer_certificates();
        Ok(chain.context("no certificate")?[0].clone())
    };
    tokio::time::timeout(Duration::from_secs(10), talk).await?
}

/// Waits until every member presents this certificate on a port, and accepts it from a caller.
async fn all_present(t: &Harness, cluster: &str, port: u16, own: &Issued) -> Result<()> {
    let (wanted, members) = (certificates(&own.cert)?, t.members(cluster).await?);
    ensure!(!members.is_empty());
    for member in members {
        let presents = || async { Ok(greet(t, &member, port, own).await? == wanted[0]) };
        let what = format!("{member} to present the certificate on {port}");
        wait_until(&what, TIMEOUT, presents).await?;
    }
    Ok(())
}

/// Waits until a handshake with each member fails with these words.
async fn all_fail(t: &Harness, cluster: &str, port: u16, caller: &Issued, why: &str) -> Result<()> {
    let members = t.members(cluster).await?;
    ensure!(!members.is_empty());
    for member in members {
        wait_for(&format!("{why:?} from {member}"), TIMEOUT, || async {
            match greet(t, &member, port, caller).await {
                Ok(_) => bail!("the handshake succeeds"),
                Err(error) if error.to_string().contains(why) => Ok(()),
                Err(error) => Err(error),
            }
        })
        .await?;
    }
    Ok(())
}

/// The last two phases of a CA's rotation, for the old and the new certificate of each port.
async fn retire(t: &Harness, ports: &[(u16, &Issued, &Issued)]) -> Result<()> {
    let pods = pod_uids(t).await?;
    let stale_client = |old: &Issued, new: &Issued| Issued {
        ca: new.ca.clone(),
        ..old.clone()
    };
    for (port, old, new) in ports {
        all_present(t, "c", *port, new).await?;
        for member in pods.keys() {
            greet(t, member, *port, &stale_client(old, new)).await?;
        }
    }
    ensure!(pod_uids(t).await? == pods, "new leaves cost a restart");

    edit(t, json!({"tls": {"caOverlap": "10s"}})).await?;
    arrives(t, (CERTIFICATES, "Valid")).await?;
    for (port, old, new) in ports {
        all_present(t, "c", *port, new).await?;
        all_fail(t, "c", *port, &stale_client(old, new), "fatal alert").await?;
    }
    Ok(())
}

async fn finish_with_quorum_throughout(t: &Harness, writer: Writer) -> Result<()> {
    let writes = writer.finish().await?;
    let (done, failed, gap) = (writes.acknowledged.len(), writes.failed, writes.longest_gap);
    eprintln!("{done} writes, {failed} failed; the longest gap was {gap:?}");
    let losses = events(t, "QuorumLost").await?;
    ensure!(losses.is_empty(), "{losses:?}");
    Ok(())
}

/// Whether etcd takes a write. An error other than a lack of permission is passed on.
async fn may_write(client: &mut Client, key: &str) -> Result<bool> {
    let refusals = ["permission denied", "user name is empty", "not found"];
    match client.put(key, "value", None).await {
        Err(error) if refusals.iter().any(|r| error.to_string().contains(r)) => Ok(false),
        outcome => Ok(outcome.map(|_| true)?),
    }
}

async fn manager(t: &Harness) -> Result<Value> {
    let mut pods = t.list("Pod", MANAGER_PODS).await?;
    pods.retain(|pod| pod["metadata"]["deletionTimestamp"].is_null());
    pods.pop().context("no manager")
}

/// Waits until the manager reports the expiry of this certificate of `c`.
async fn reports_expiry(t: &Harness, which: &str, issued: &Issued) -> Result<()> {
    let seconds = leaf(issued)?.not_after().as_second() as f64;
    wait_until("the expiry's metric", TIMEOUT, || async {
        let pod = format!("{}/pods/{}", t.name, name_of(&manager(t).await?));
        let url = format!("--raw=/api/v1/namespaces/{pod}:8080/proxy/metrics");
        Ok(t.kubectl(&["get", &url]).await?.lines().any(|line| {
            line.starts_with("etcd_operator_certificate_expiry_timestamp_seconds{")
                && line.contains(&format!("certificate=\"{which}\""))
                && line.rsplit(' ').next().and_then(|n| n.parse().ok()) == Some(seconds)
        }))
    })
    .await
}

async fn add_user(t: &Harness, name: &str, permissions: Value) -> Result<()> {
    let spec = json!({"clusterRef": {"name": "c"}, "permissions": permissions});
    t.apply_spec("EtcdUser", name, spec).await?;
    t.wait_ready("EtcdUser", name).await.map(drop)
}

fn users_secrets() -> Value {
    json!({
        "client": {
            "serverSecretRef": {"name": "server"},
            "operatorClientSecretRef": {"name": "operator"},
        },
        "peer": {"secretRef": {"name": "peer"}},
    })
}

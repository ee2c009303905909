//! The peer port of a cluster whose clients need TLS.

use super::{turning_on::all_urls_start_with, *};

const CLAIM: &str = "PersistentVolumeClaim";

fn client_tls_only() -> Value {
    json!({"client": {"managed": {}}})
}

fn with_plaintext_peers() -> Value {
    json!({"client": {"managed": {}}, "peer": {"plaintext": true}})
}

/// Each peer port takes the members' certificate, and not a client's.
async fn peers_need_a_certificate(t: &Harness) -> Result<()> {
    all_urls_start_with(t, "https:", "https:").await?;
    let peer = issued(t, "c-peer-tls").await?;
    all_present(t, "c", PEER_PORT, &peer).await?;
    let client = Issued {
        ca: peer.ca,
        ..issued(t, "c-operator-client-tls").await?
    };
    all_fail(t, "c", PEER_PORT, &client, "fatal alert").await
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn client_tls_alone_closes_the_peer_port() {
    harness::test(async |t| {
        t.create_cluster("c", json!({"replicas": 1, "tls": client_tls_only()}))
            .await?;
        t.wait_ready(CLUSTER, "c").await?;
        peers_need_a_certificate(t).await?;
        ensure!(events(t, "Restarting").await?.is_empty());
        Ok(())
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_plaintext_peers_are_rolled_to_tls_and_lose_no_write() {
    harness::test(async |t| {
        let writer = running(t, json!({"tls": with_plaintext_peers()})).await?;
        all_urls_start_with(t, "http:", "https:").await?;
        let members = ids(t).await?;

        edit(t, json!({"tls": {"peer": null}})).await?;
        let two_down = wait_until("two members to be down", 2 * LONG, || async {
            let pods = t.member_pods("c").await?;
            let is_ready = |pod: &&Value| condition(pod, "Ready")["status"] == "True";
            Ok(pods.iter().filter(is_ready).count() < 2)
        });
        tokio::select! {
            outcome = two_down => bail!("two members were down at once: {outcome:?}"),
            cluster = arrives(t, (CERTIFICATES, "Valid")) => cluster?,
        };
        peers_need_a_certificate(t).await?;
        ensure!(ids(t).await? == members);
        finish_with_quorum_throughout(t, writer).await
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_members_in_memory_get_peer_tls_by_being_replaced() {
    harness::test(async |t| {
        let storage = json!({"medium": "Memory", "size": "256Mi"});
        let spec = json!({"replicas": 2, "storage": storage, "tls": with_plaintext_peers()});
        let writer = running(t, spec).await?;
        edit(t, json!({"tls": {"peer": null}})).await?;
        arrives(t, (CERTIFICATES, "Valid")).await?;
        peers_need_a_certificate(t).await?;
        finish_with_quorum_throughout(t, writer).await
    });
}

/// The peer URLs are part of the data, so members must first listen as they last did.
#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_retained_claims_resume_whatever_scheme_their_peers_had() {
    harness::test(async |t| {
        let spec = |tls| json!({"replicas": 2, "storage": {"whenDeleted": "Retain"}, "tls": tls});
        let delete = async || {
            t.delete(CLUSTER, "c").await?;
            t.wait_gone("Pod", "c-0").await?;
            t.wait_gone("Pod", "c-1").await
        };
        let writer = running(t, spec(with_plaintext_peers())).await?;
        let (writes, members) = (writer.stop().await?, ids(t).await?);
        delete().await?;
        // As the first release left them.
        let key = "etcd-operator.cozystack.io/peer-scheme";
        for claim in claims(t).await? {
            t.patch(
                CLAIM,
                &claim,
                json!({"metadata": {"annotations": {key: null}}}),
            )
            .await?;
        }
        t.create_cluster("c", spec(client_tls_only())).await?;
        arrives(t, (CERTIFICATES, "Valid")).await?;
        peers_need_a_certificate(t).await?;

        delete().await?;
        t.create_cluster("c", spec(with_plaintext_peers())).await?;
        t.wait_condition(CLUSTER, "c", ("Ready", "PeerTLSRequired"))
            .await?;
        ensure!(t.members("c").await?.is_empty());
        edit(t, json!({"tls": {"peer": null}})).await?;
        arrives(t, (CERTIFICATES, "Valid")).await?;
        ensure!(ids(t).await? == members);
        t.etcd("c").verify(&writes).await
    });
}

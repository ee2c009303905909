//! TLS for a cluster that runs without, and the other way round.

use super::*;

pub async fn all_urls_start_with(t: &Harness, peer: &str, client: &str) -> Result<()> {
    let list = t.etcd("c").client().await?.member_list().await?;
    for member in list.members() {
        let (peers, clients) = (member.peer_urls(), member.client_urls());
        let fit = peers[0].starts_with(peer) && clients[0].starts_with(client);
        ensure!(fit, "{peers:?} {clients:?}");
    }
    Ok(())
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_one_edit_grows_labels_and_secures_a_plain_cluster() {
    harness::test(async |t| {
        let writer = running(t, json!({"replicas": 1, "tls": null})).await?;
        let first = ids(t).await?["c-0"];
        // Reverse DNS now has one more name for each member, which is in no certificate.
        let (selector, ports) = (json!({"team": "a"}), json!([{"port": PEER_PORT}]));
        let other = json!({"clusterIP": "None", "selector": selector, "ports": ports});
        t.apply_spec("Service", "another", other).await?;

        let mut spec = t.secure_spec().await?;
        spec["replicas"] = 3.into();
        spec["additionalMetadata"] = json!({"labels": selector});
        edit(t, spec).await?;
        let cluster = arrives(t, (CERTIFICATES, "Valid")).await?;
        ensure!(cluster["status"]["authEnabled"] == true);
        let members = ids(t).await?;
        ensure!(members.len() == 3 && members["c-0"] == first, "{members:?}");
        ensure!(t.list("Pod", "team=a").await?.len() == 3);
        all_urls_start_with(t, "https:", "https:").await?;

        // This process is no Pod, so reverse DNS has no name for it at all.
        let peer = issued(t, "c-peer-tls").await?;
        all_present(t, "c", PEER_PORT, &peer).await?;
        let client = Issued {
            ca: peer.ca,
            ..issued(t, "c-server-tls").await?
        };
        all_fail(t, "c", PEER_PORT, &client, "fatal alert").await?;
        finish_with_quorum_throughout(t, writer).await
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_under_another_domain_a_reinstall_changes_nothing_and_tls_can_go() {
    harness::test_without_manager(testkit::testbed::Access::Shared, async |t| {
        let chart = json!({"manager": {"extraArgs": ["--cluster-domain=corp.example"]}});
        t.install_manager(chart.clone()).await?;
        let mut spec = t.secure_spec().await?;
        spec["replicas"] = 2.into();
        spec["tls"]["client"]["extraSANs"] = json!(["Etcd.Example.", "2001:DB8:0::1"]);
        spec["additionalMetadata"] = json!({"labels": {"old": "1"}});
        let writer = running(t, spec.clone()).await?;
        let names = leaf(&issued(t, "c-server-tls").await?)?.names();
        let service = format!("c-client.{}.svc.corp.example", t.name);
        for name in [&service, "etcd.example", "2001:db8::1"] {
            ensure!(names.contains(name), "{names:?}");
        }
        let made = format!("{names:?} {:?}", t.member_pods("c").await?);
        ensure!(!made.contains("cluster.local"), "{made}");

        let state = async || {
            let secrets = [values(t, "c-ca").await?, values(t, "c-active-tls").await?];
            anyhow::Ok((secrets, pod_uids(t).await?))
        };
        let before = state().await?;
        for _ in 0..2 {
            t.install_manager(chart.clone()).await?;
            t.create_cluster("c", spec.clone()).await?;
        }
        t.stop_manager().await?;
        t.start_manager().await?;
        let labels = json!({"old": null, "new": "2"});
        change(t, json!({"additionalMetadata": {"labels": labels}})).await?;
        ensure!(state().await? == before);
        ensure!(t.list("Secret", "new=2,!old").await?.len() == 5);

        edit(t, json!({"tls": null, "auth": null})).await?;
        let cluster = arrives(t, ("Available", "QuorumHealthy")).await?;
        ensure!(cluster["status"]["authEnabled"].is_null());
        ensure!(values(t, "c-active-tls").await?.keys().eq(["format"]));
        all_urls_start_with(t, "http:", "http:").await?;
        writer.finish().await.map(drop)
    });
}

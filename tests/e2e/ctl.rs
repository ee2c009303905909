//! `kubectl etcd`, run by the real kubectl.

use std::process::Stdio;

use anyhow::{Context, ensure};
use serde_json::{Value, json};
use testkit::{
    TIMEOUT,
    harness::{self, Harness, MANAGER, MANAGER_PODS, ROOT_PASSWORD},
    wait_for, wait_until,
};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::plugin::Plugin;
use crate::support::{CLUSTER, ids, pod_uids};

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn it_sees_a_cluster_with_the_manager_down_and_quorum_lost() {
    harness::test(async |t| {
        let agents = json!({"env": [{"name": "TOKEN", "value": "hunter2"}]});
        let k = Plugin::with_cluster(t, json!({"agents": agents})).await?;
        let revision = k.put("one").await?;
        let leader = t.etcd("c").leader().await?;
        let healthy = ["Healthy", "3 of 3 voters", "Alarms none", "idle"];
        k.says("status", &healthy).await?;
        let status = k.json("status c").await?;
        ensure!(
            status["leader"] == leader && status["revision"] == revision,
            "{status}"
        );
        k.says("status -A", &[&format!("{} c 3/3", t.name)]).await?;
        ensure!(
            k.on_a_terminal("status", "")
                .await?
                .contains("\x1b[32mHealthy")
        );
        k.refuses("status d", "there are: c").await?;
        k.refuses("status --as nobody", "ask for that right")
            .await?;
        k.refuses("recover --yes", "has a quorum").await?;
        let mut completion = k.program("kubectl");
        completion.args(["__complete", "etcd", "-n", &t.name, "replace", ""]);
        ensure!(
            completion
                .output()
                .await?
                .stdout
                .starts_with(b"c-0\nc-1\nc-2\n")
        );

        k.says("report -f report.tar.gz", &["Wrote"]).await?;
        let archive = k
            .program("tar")
            .args(["-xOzf", "report.tar.gz"])
            .output()
            .await?;
        let archive = String::from_utf8_lossy(&archive.stdout);
        for part in [
            "3 of 3 voters",
            "kubeletVersion",
            "elected leader",
            "using the API server",
        ] {
            ensure!(archive.contains(part), "the report lacks {part:?}");
        }
        for secret in ["hunter2", "PRIVATE KEY", "LS0tLS1CRUdJTi", ROOT_PASSWORD] {
            ensure!(!archive.contains(secret), "the report holds {secret:?}");
        }

        t.stop_manager().await?;
        k.comes_to_say("status", &["Healthy", "the manager is down"])
            .await?;
        k.refuses("restart", "the manager is down").await?;
        let own = format!("{} c 3/3 {leader}", t.name);
        let all = k.says("status -A", &[&own]).await?;
        let row = all.lines().find(|row| row.starts_with(&t.name));
        ensure!(row.is_some_and(|row| row.ends_with("ManagerDown")));
        k.says("compact --yes", &["Compacted"]).await?;
        let (_, error) = k.ends(1, "compact --yes --revision 1").await?;
        ensure!(error.contains("is already compacted"));
        let transferee = k.json(&format!("forfeit-leadership -p {leader}")).await?;
        ensure!(
            transferee["leader"] != leader && transferee["leader"] == t.etcd("c").leader().await?
        );
        k.says(
            &format!("forfeit-leadership -p {leader}"),
            &["nothing to hand over"],
        )
        .await?;

        let id = format!("{:x}", ids(t).await?["c-2"]);
        t.signal_container("c-0", "etcd", "STOP").await?;
        t.wipe_member("c-1").await?;
        let lost = [
            "Quorum lost",
            "c-0 down",
            "c-1 down",
            "c-2 leaderless",
            "2 are needed",
        ];
        k.comes_to_say("status --request-timeout 5s", &lost).await?;
        k.says("members -p c-2", &[&format!("{id} c-2"), "c-0", "c-1"])
            .await?;
        k.refuses("compact -p c-2", "needs a quorum").await?;
        let line = "connect --request-timeout 5s -- etcdctl endpoint status";
        k.says(line, &[&id, "no leader"]).await?;
        let (_, warning) = k.ends(0, "snapshot -p c-2 last.db").await?;
        ensure!(warning.contains("may lack the latest writes"));
        ensure!(k.json("inspect last.db").await?["revision"] == revision);
        t.signal_container("c-0", "etcd", "CONT").await
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_a_report_names_no_key_and_no_other_cluster() {
    harness::test(async |t| {
        // Every request is then slow, and etcd logs its key.
        let slow = json!({"extraArgs": {"experimental-warning-apply-duration": "1ns"}});
        let k = Plugin::with_cluster(t, json!({"replicas": 1, "options": slow})).await?;
        k.put("one").await?;
        t.create_cluster("neighbour", json!({"replicas": 1, "tls": null}))
            .await?;
        t.wait_ready(CLUSTER, "neighbour").await?;
        ensure!(t.kubectl(&["logs", "c-0"]).await?.contains("/app/key"));
        // Its last termination message then holds the end of its log.
        t.kill_container("c-0", "etcd").await?;
        t.wait("Pod", "c-0", |pod| {
            pod["status"]["containerStatuses"][0]["restartCount"] == 1
        })
        .await?;

        k.says("report c -f report.tar.gz", &["Wrote"]).await?;
        let mut tar = k.program("tar");
        let archive = tar.args(["-xOzf", "report.tar.gz"]).output().await?;
        let archive = String::from_utf8_lossy(&archive.stdout);
        for part in ["apply request took too long", "has formed"] {
            ensure!(archive.contains(part), "the report lacks {part:?}");
        }
        let watched = format!("--watch-namespace={}", t.name);
        let leaks = ["/app/key", "neighbour", &watched];
        let leaks = leaks.map(|name| archive.lines().find(|line| line.contains(name)));
        ensure!(leaks == [None; 3], "{leaks:#?}");
        Ok(())
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_it_leaves_no_request_for_an_operator_that_was_uninstalled() {
    harness::test(async |t| {
        let backup = json!({"destination": t.s3_location("c")});
        let spec = json!({"replicas": 1, "tls": null, "backup": backup});
        let k = Plugin::with_cluster(t, spec).await?;
        t.wait_condition(CLUSTER, "c", ("BackupHealthy", "True"))
            .await?;
        t.delete("Deployment", MANAGER).await?;
        let gone = || async { Ok(t.list("Pod", MANAGER_PODS).await?.is_empty()) };
        wait_until("the manager to go", TIMEOUT, gone).await?;
        let requests = async || {
            let restores = t.list("EtcdRestore", "").await?.len();
            anyhow::Ok(restores + t.list("EtcdSnapshot", "").await?.len())
        };
        let before = requests().await?;

        let status = k.says("status", &["Healthy"]).await?;
        ensure!(!status.contains("idle"), "{status}");
        k.comes_to_say("status", &["no manager is installed"])
            .await?;
        let restore = "restore --revision 1 --yes";
        for line in [restore, "snapshot", "defrag", "restart --yes"] {
            let line = format!("{line} --timeout 5s");
            k.refuses(&line, "no manager is installed").await?;
        }

        // A tenant may not look for the manager, and can only see that nobody answers.
        for line in [
            "create role tenant --verb=* --resource=pods,pods/portforward,etcdclusters,etcdmembers,etcdsnapshots,etcdrestores",
            "create rolebinding tenant --role=tenant --user=tenant",
        ] {
            t.kubectl(&Vec::from_iter(line.split(' '))).await?;
        }
        let status = k.comes_to_say("status --as tenant", &["last said"]).await?;
        ensure!(!status.contains("idle"), "{status}");
        for line in [restore, "snapshot"] {
            let (_, error) = k
                .ends(1, &format!("{line} --as tenant --timeout 5s"))
                .await?;
            ensure!(error.contains("was withdrawn"), "{error}");
        }
        ensure!(requests().await? == before);
        Ok(())
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn it_maintains_a_member_as_the_older_plugin_did() {
    harness::test(async |t| {
        let quota = json!({"quotaBackendBytes": 2 << 20});
        let k = Plugin::with_cluster(t, json!({"replicas": 1, "options": quota})).await?;
        // Or the operator would deal with the alarm itself.
        t.stop_manager().await?;
        let first = k.put("one").await?;
        let id = format!("{:x}", ids(t).await?["c-0"]);
        let config = t.kubeconfig.display();
        k.says(
            &format!("-k {config} -p c-0 status"),
            &["RAFT APPLIED INDEX", &id],
        )
        .await?;
        k.refuses(
            "add-member -p c-0 http://127.0.0.1:1",
            "as an unmanaged member",
        )
        .await?;
        k.refuses("snapshot", "no backup folder").await?;
        k.refuses("snapshot c nowhere/c.db", "does not exist")
            .await?;

        let mut client = t.etcd("c").client().await?;
        wait_for("the quota to fill", TIMEOUT, || {
            let mut client = client.clone();
            async move {
                let refusal = client.put("big", vec![0; 200_000], None).await.err();
                ensure!(refusal.is_some_and(|e| e.to_string().contains("space exceeded")));
                Ok(())
            }
        })
        .await?;
        k.says("status", &["Degraded", "NOSPACE on c-0", "of 2.0 MiB"])
            .await?;
        k.says(
            "alarm list -p c-0",
            &[&format!("Alarm: NOSPACE, MemberID: {id}")],
        )
        .await?;

        let old = || Some(etcd_client::GetOptions::new().with_revision(first));
        k.refuses("compact", "add --yes").await?;
        ensure!(
            k.on_a_terminal("compact", "n\n")
                .await?
                .contains("cancelled")
        );
        client.get("/app/key", old()).await?;
        ensure!(
            k.on_a_terminal("compact", "y\n")
                .await?
                .contains("Compacted")
        );
        ensure!(client.get("/app/key", old()).await.is_err());
        k.says("compact -p c-0", &["was already compacted"]).await?;
        wait_for("the space to come back", TIMEOUT, || async {
            ensure!(k.json("defrag -p c-0").await?["dbSizeAfter"].as_u64() < Some(1 << 20));
            Ok(())
        })
        .await?;
        k.says("alarm disarm -p c-0", &["Disarmed: NOSPACE"])
            .await?;
        ensure!(k.json("alarm list").await?["items"] == json!([]));
        let revision = k.put("two").await?;
        ensure!(k.json("snapshot ./c.db").await?["revision"] == revision);
        k.says("inspect c.db", &["matches the hash", "/app/"])
            .await?;

        let mut connect = k.command("connect");
        let connect = connect.stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut connect = connect.spawn()?;
        // Its note follows the exports.
        let mut notes = BufReader::new(connect.stderr.take().context("no stderr")?);
        notes.read_line(&mut String::new()).await?;
        let mut exports = BufReader::new(connect.stdout.take().context("no stdout")?);
        let script = String::from_utf8(exports.fill_buf().await?.to_vec())?;
        ensure!(!script.contains(ROOT_PASSWORD));
        let pasted = format!("{script}\netcdctl get /app/key");
        let answer = k.program("sh").args(["-c", &pasted]).output().await?;
        ensure!(answer.stdout.ends_with(b"two\n"), "{script}: {answer:?}");
        k.ends(1, "connect -- etcdctl user get nobody").await?;

        let mut watch = k
            .command("status --watch -o json")
            .stdout(Stdio::piped())
            .spawn()?;
        let mut lines = BufReader::new(watch.stdout.take().context("no stdout")?).lines();
        let mut shown = async |revision: i64| {
            let wanted = format!("\"revision\": {revision},");
            while lines.next_line().await?.context("the watch ended")?.trim() != wanted {}
            anyhow::Ok(())
        };
        shown(revision).await?;
        shown(k.put("three").await?).await
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_it_changes_members_through_the_operator() {
    harness::test(async |t| {
        let k = Plugin::with_cluster(t, json!({"replicas": 2, "tls": null})).await?;
        k.put("kept").await?;
        k.refuses("restart", "unavailable while").await?;
        k.says("add-member", &["c has 3 members"]).await?;
        let before = pod_uids(t).await?;
        k.says("restart", &["Restarted"]).await?;
        let after = pod_uids(t).await?;
        ensure!(after.keys().eq(before.keys()), "{after:?}");
        ensure!(after.iter().all(|(name, uid)| before[name] != *uid));

        k.refuses("replace c-9", "no member c-9").await?;
        k.refuses("replace c-1", "data-c-1 is deleted").await?;
        k.says("replace c-1 --yes", &["members are c-0, c-2, c-3"])
            .await?;
        let id = ids(t).await?["c-0"];
        k.says(
            &format!("remove-member {id:x} --shrink --yes"),
            &["members are c-2, c-3"],
        )
        .await?;
        k.says("leave -p c-2", &["c-2 has left"]).await?;
        let left = ids(t).await?;
        ensure!(left.len() == 2 && !left.contains_key("c-2"), "{left:?}");
        ensure!(pod_uids(t).await?.keys().eq(left.keys()));

        t.patch(CLUSTER, "c", json!({"spec": {"suspend": true}}))
            .await?;
        k.refuses("restart --yes", "spec.suspend").await?;
        let add = || k.json("add-member -p c-3 http://127.0.0.1:1");
        let added = wait_for("etcd to take a learner", TIMEOUT, add).await?;
        let id = added["id"].as_str().context("no ID")?;
        k.says("status", &[&format!("{id}: is in etcd's list")])
            .await?;
        k.says(&format!("remove-member -p c-3 {id}"), &["Removed"])
            .await?;
        ensure!(ids(t).await? == left);
        k.holds("kept").await
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_it_backs_up_and_shows_the_window() {
    harness::test(async |t| {
        let k = Plugin::with_cluster(t, json!({"backup": backup(t)})).await?;
        let revision = k.put("one").await?;
        k.says("snapshot --name first", &["Saved s3://", "first.db"])
            .await?;
        let newest = k.put("two").await?;
        k.comes_to_say("backups", &["first.db", &format!("to {newest})"), "] now"])
            .await?;
        let listing = k.json("backups c").await?;
        let backups = listing["backups"].as_array().context("no list")?;
        ensure!(
            backups.iter().any(|backup| backup["revision"] == revision),
            "{listing}"
        );
        k.comes_to_say("status", &["last snapshot", "restorable from", "] now"])
            .await?;
        k.says("backups -A", &[&t.name]).await?;

        t.delete("Secret", harness::S3_SECRET).await?;
        let (listing, warning) = k.ends(0, "backups").await?;
        ensure!(listing.contains("first ") && warning.contains("cannot be read from here"));
        Ok(())
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_it_logs_in_and_defragments_through_the_operator() {
    harness::test(async |t| {
        // With no client certificate, the plugin must find the password.
        let mut spec = t.secure_spec().await?;
        spec["tls"]["client"]["managed"]["requireClientCert"] = false.into();
        spec["replicas"] = 1.into();
        let k = Plugin::with_cluster(t, spec).await?;
        k.put("one").await?;
        k.says("compact -p c-0 -s root", &["Compacted"]).await?;
        t.create_secret("wrong", &[("password", "wrong")]).await?;
        k.refuses("snapshot -s wrong c.db", "authentication failed")
            .await?;
        k.says("status -o yaml", &["leader: c-0"]).await?;
        k.says("defrag --free-space-above 1Gi", &["c-0 Skipped"])
            .await?;
        k.says("defrag", &["c-0 Defragmented"]).await.map(drop)
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_it_rolls_back() {
    harness::test(async |t| {
        let k = Plugin::with_cluster(t, json!({"replicas": 1, "backup": backup(t)})).await?;
        k.put("one").await?;
        let object = k.json("snapshot --name first").await?["status"]["artifact"]["uri"].take();
        let object = object
            .as_str()
            .and_then(|uri| uri.rsplit('/').next())
            .context("no URI")?;
        k.put("two").await?;
        let time = jiff::Timestamp::now();
        let newest = k.put("three").await?;
        k.comes_to_say("backups", &[&format!("to {newest})")])
            .await?;

        k.refuses(
            &format!("restore --revision {newest}"),
            "every later write is lost",
        )
        .await?;
        for (line, words) in [
            ("restore --yes", "name an earlier one with --time"),
            ("restore --yes --revision 999", "only at revision"),
            ("restore --yes --time 2020-01-01T00:00:00Z", "is outside"),
            ("restore --yes --timeline abc", "abc"),
        ] {
            k.refuses(line, words).await?;
        }
        ensure!(t.list("EtcdRestore", "").await?.is_empty());
        k.says(&format!("restore --time {time} --yes"), &["Restored c"])
            .await?;
        k.holds("two").await?;
        k.says(
            &format!("restore --snapshot {object} --yes"),
            &["Restored c"],
        )
        .await?;
        k.holds("one").await
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_it_recovers_lost_quorum() {
    harness::test(async |t| {
        let k = Plugin::with_cluster(t, json!({"replicas": 2})).await?;
        k.put("kept").await?;
        t.wipe_member("c-0").await?;
        t.wait_condition(CLUSTER, "c", ("Available", "QuorumLost"))
            .await?;
        k.comes_to_say("status", &["Quorum lost", "kubectl etcd recover"])
            .await?;
        k.refuses("recover", "Answering: c-1").await?;
        k.says("recover --yes --wait=false", &["left to the operator"])
            .await?;
        k.says("recover", &["Restored c"]).await?;
        k.holds("kept").await
    });
}

fn backup(t: &Harness) -> Value {
    json!({"destination": t.s3_location("c"), "continuous": {"flushInterval": "1s"}})
}

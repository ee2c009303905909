//! Plain keys, through the plugin and through manifests.

use super::*;

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn a_deleted_prefix_is_found_and_restored_once() {
    harness::test(async |t| {
        let plugin = cluster(t, with_log()).await?;
        let client = t.etcd("c").client().await?;
        put(&client, "/b/x", "theirs").await?;
        let good = put(&client, "/a/x", "1").await?;
        archived(t, good).await?;
        let deleted = delete_prefix(&client, "/a/").await?;
        // etcd alone no longer has the key.
        client.clone().compact(deleted, None).await?;
        archived(t, deleted).await?;
        let log = plugin.json("keys log /a/").await?;
        ensure!(
            log[1]["action"] == "delete" && log[1]["revision"] == deleted,
            "{log}"
        );
        let time = log[0]["time"].as_str().context("no time")?;
        plugin
            .says(&format!("keys get /a/x --time {time}"), &["1"])
            .await?;

        let elsewhere = format!("keys restore /a/ --cluster other/c --time {time}");
        plugin.refuses(&elsewhere, "-n selects no objects").await?;
        let done = plugin
            .json(&format!("keys restore /a/ --time {time} --yes"))
            .await?;
        ensure!(
            done["status"]["created"] == 1 && done["status"]["startRevision"] == deleted,
            "{done}"
        );
        ensure!(pairs(&client, "/").await? == "/a/x=1 /b/x=theirs");

        let name = harness::name_of(&done);
        t.delete(KEY_RESTORE, name).await?;
        t.wait_gone(KEY_RESTORE, name).await?;
        t.apply_spec(KEY_RESTORE, name, done["spec"].clone())
            .await?;
        let again = t.wait_ready(KEY_RESTORE, name).await?;
        ensure!(
            condition(&again, "Ready")["reason"] == "AlreadyRestored",
            "{again}"
        );
        Ok(())
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_without_a_log_a_snapshot_is_taken_and_undoes_it() {
    harness::test(async |t| {
        let plugin = cluster(t, json!({"backup": {"retention": {"maxCount": 1}}})).await?;
        let client = t.etcd("c").client().await?;
        put(&client, "/a/x", "1").await?;
        let good = put(&client, "/a/y", "1").await?;
        plugin.says("snapshot --name good", &[]).await?;
        delete_prefix(&client, "/a/x").await?;
        put(&client, "/a/y", "2").await?;
        let before = put(&client, "/a/z", "2").await?;
        plugin
            .says("keys log /a/ --patch", &["delete /a/x", "-1 +2"])
            .await?;
        plugin
            .says(
                &format!("keys diff / --revision {good}"),
                &["/a/ - - 1 1 1"],
            )
            .await?;
        plugin.says("keys top /", &["/a/ 2"]).await?;
        plugin
            .refuses("keys get /a/x --time 2026-01-01T00:00:00Z", "needs the log")
            .await?;

        let line = "keys restore /a/ --snapshot good --mode Replace";
        let (_, asked) = plugin.ends(1, line).await?;
        let shown = [
            "- /a/z\n~ /a/y\n+ /a/x\n",
            "creates 1 keys, changes 1 and deletes 1",
            "--yes",
        ];
        ensure!(shown.iter().all(|it| asked.contains(it)), "{asked}");
        ensure!(t.list(KEY_RESTORE, "").await?.is_empty());
        let done = plugin.json(&format!("{line} --yes")).await?;
        ensure!(
            done["status"]["startRevision"] == before
                && done["status"]["startSnapshot"].is_string(),
            "{done}"
        );
        ensure!(pairs(&client, "/a/").await? == "/a/x=1 /a/y=1");
        let undo = format!("keys restore --undo {} --yes", harness::name_of(&done));
        plugin.says(&undo, &["Restored"]).await?;
        ensure!(pairs(&client, "/a/").await? == "/a/y=2 /a/z=2");

        let spec = json!({"clusterRef": {"name": "c"}, "snapshotRef": {"name": "good"}, "select": {"prefix": "/a/"},
                          "mode": "Replace", "asOfRevision": good, "skipBackup": true});
        put(&client, "/a/late", "3").await?;
        t.apply_spec(KEY_RESTORE, "stale", spec.clone()).await?;
        let failed = t
            .wait_condition(KEY_RESTORE, "stale", ("Stalled", "RestoreFailed"))
            .await?;
        let message = condition(&failed, "Ready")["message"].to_string();
        ensure!(
            message.contains("nothing was written") && message.contains("/a/late"),
            "{message}"
        );
        ensure!(
            t.list("Pod", "batch.kubernetes.io/job-name=stale-keys")
                .await?
                .len()
                == 1
        );

        let metadata = json!({"name": "velero", "labels": {"velero.io/restore-name": "r"}});
        let restored = json!({"apiVersion": harness::API_VERSION, "kind": KEY_RESTORE, "metadata": metadata, "spec": spec});
        t.apply_json(restored).await?;
        t.wait_condition(KEY_RESTORE, "velero", ("Stalled", "NotRunAgain"))
            .await?;

        for (change, cause) in [
            (json!({"asOfRevision": null}), "set asOfRevision"),
            (json!({"snapshotRef": null}), "which state"),
            (
                json!({"target": {"time": "2026-01-01T00:00:00Z"}}),
                "records no times",
            ),
            (json!({"source": t.s3_location("c/")}), "not both"),
            (json!({"select": {"namespace": "shop"}}), "exactly one"),
            (
                json!({"select": {"include": ["Pods"]}}),
                "go with namespace",
            ),
            (json!({"select": {"prefix": ""}}), "at least 1"),
        ] {
            let mut spec = spec.clone();
            harness::merge(&mut spec, change);
            let refusal = t
                .apply_spec(KEY_RESTORE, "bad", spec)
                .await
                .err()
                .context(cause)?;
            ensure!(format!("{refusal:#}").contains(cause), "{refusal:#}");
        }
        let edit = t
            .patch(KEY_RESTORE, "stale", json!({"spec": {"dryRun": true}}))
            .await;
        ensure!(format!("{edit:?}").contains("cannot change"));
        Ok(())
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_a_job_that_is_killed_and_then_deleted_goes_on() {
    harness::test(async |t| {
        let mut spec = with_log();
        spec["options"] = json!({"extraArgs": {"max-txn-ops": "1"}});
        cluster(t, spec).await?;
        let mut client = t.etcd("c").client().await?;
        let keys = Vec::from_iter((0..3000).map(|i| format!("/a/{i:04}")));
        for some in keys.chunks(200) {
            futures::future::try_join_all(some.iter().map(|key| put(&client, key, "1"))).await?;
        }
        let (expected, seen) = (
            pairs(&client, "/a/").await?,
            delete_prefix(&client, "/a/").await?,
        );
        let mut writes = client.watch("/a/0000", None).await?;
        let spec = json!({"clusterRef": {"name": "c"}, "target": {"revision": seen - 1}, "select": {"prefix": "/a/"},
                          "mode": "Replace", "asOfRevision": seen});
        t.apply_spec(KEY_RESTORE, "r", spec).await?;
        while writes
            .message()
            .await?
            .is_some_and(|it| it.events().is_empty())
        {}
        let running = || async {
            let pods = t.list("Pod", "batch.kubernetes.io/job-name=r-keys").await?;
            t.kill_container(harness::name_of(&pods[0]), "key-restore-agent")
                .await
        };
        testkit::wait_for("the kill", testkit::TIMEOUT, running).await?;
        t.wait_condition(KEY_RESTORE, "r", ("Ready", "Retrying"))
            .await?;
        ensure!(pairs(&client, "/a/").await? != expected, "it was too fast");
        t.delete("Job", "r-keys").await?;
        let done = t.wait_ready(KEY_RESTORE, "r").await?;
        ensure!(
            done["status"]["created"] == 3000 && done["status"]["startRevision"] == seen,
            "{done}"
        );
        ensure!(pairs(&client, "/a/").await? == expected);
        Ok(())
    });
}

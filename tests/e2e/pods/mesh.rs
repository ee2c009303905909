//! A webhook puts a proxy into every Pod. The Pod has no network until its proxy has started.

use super::*;
use testkit::harness::Webhook;

/// As a mesh's init container, which sends all traffic to a proxy that does not listen yet.
const BLOCK: &str =
    "busybox ip route add prohibit default table 9 && busybox ip rule add pref 9 table 9";
const START: &str = "busybox sleep 8; busybox ip rule del pref 9; busybox touch /dev/shm/ready";

#[derive(Clone, Copy, PartialEq)]
enum Sidecar {
    Classic,
    Native,
}

async fn mesh(t: &Harness, sidecar: Sidecar) -> Result<Webhook> {
    let level =
        json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "privileged"}}});
    t.patch("Namespace", &t.name, level).await?;
    let container = |name: &str, script: &str| {
        let security =
            json!({"runAsUser": 0, "runAsNonRoot": false, "capabilities": {"add": ["NET_ADMIN"]}});
        json!({"name": name, "image": BUSYBOX, "command": ["busybox", "sh", "-c", script], "securityContext": security})
    };
    t.mutate_pods(move |pod| {
        let list = |name| pod[name].as_array().cloned().unwrap_or_default();
        let (mut init, mut containers) = (list("initContainers"), list("containers"));
        let mut proxy = container("proxy", &format!("{START}; {IDLE}"));
        let probe = json!({"exec": {"command": ["busybox", "ls", "/dev/shm/ready"]}, "periodSeconds": 2, "timeoutSeconds": 10, "failureThreshold": 30});
        if sidecar == Sidecar::Native {
            (proxy["restartPolicy"], proxy["startupProbe"]) = ("Always".into(), probe);
            init.splice(..0, [container("block", BLOCK), proxy]);
        } else {
            proxy["readinessProbe"] = probe;
            init.push(container("block", BLOCK));
            containers.push(proxy);
        }
        (pod["initContainers"], pod["containers"]) = (init.into(), containers.into());
    })
    .await
}

fn forms_rolls_heals_and_restores(sidecar: Sidecar) {
    harness::test(async |t| {
        let _webhook = mesh(t, sidecar).await?;
        let spec = json!({"healing": {"replaceAfter": "1d"}, "backup": backup(t)});
        let writer = running(t, spec).await?;

        let members = ids(t).await?;
        t.kill_container("c-0", "proxy").await?;
        let has_restarted = |pod: &Value| pod["status"].to_string().contains(r#""restartCount":1"#);
        t.wait("Pod", "c-0", has_restarted).await?;
        change(t, json!({"options": {"snapshotCount": 777}})).await?;
        rolled(t, &["c-0", "c-1", "c-2"], "--snapshot-count=777").await?;
        ensure!(ids(t).await? == members);

        t.wipe_member("c-1").await?;
        replaced(t, &["c-1"]).await?;
        let writes = writer.finish().await?;
        restores(t, "copy", snapshot(t).await?, &writes).await?;

        // With no store to wait for, the agent dials etcd before its proxy has started.
        let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
        t.apply_spec("PersistentVolumeClaim", "backups", claim)
            .await?;
        let to_volume =
            json!({"clusterRef": {"name": "c"}, "destination": {"pvc": {"claimName": "backups"}}});
        t.apply_spec("EtcdSnapshot", "local", to_volume).await?;
        t.wait_ready("EtcdSnapshot", "local").await?;
        recover_from_a_volume(t, &writes).await
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_with_a_classic_sidecar() {
    forms_rolls_heals_and_restores(Sidecar::Classic);
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_with_a_native_sidecar() {
    forms_rolls_heals_and_restores(Sidecar::Native);
}

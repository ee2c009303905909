//! Stands in for the scheduler, the kubelets and the volume provisioner: it writes what they would.

use anyhow::Result;
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};

use super::world::{Tenant, member};
use testkit::harness::Namespace;

const HOST: &str = "127.0.0.1";

pub async fn register(admin: &Namespace) -> Result<()> {
    for ordinal in 0..3 {
        let labels = json!({"topology.kubernetes.io/zone": format!("zone{ordinal}")});
        let metadata = json!({"name": format!("node{ordinal}"), "labels": labels});
        (admin.apply_json(json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata})))
            .await?;
    }
    Ok(())
}

/// A bound volume. A cluster that finds some takes itself to have formed, and resumes from them.
pub async fn provide_volume(place: &Namespace, ordinal: usize) -> Result<()> {
    let (name, size) = (
        format!("data-{}", member(ordinal)),
        json!({"storage": "1Gi"}),
    );
    let claim = json!({
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": {
            "name": name,
            "labels": {
                "etcd-operator.cozystack.io/cluster": super::world::CLUSTER,
                "app.kubernetes.io/component": member(ordinal),
            },
            "annotations": {
                "pv.kubernetes.io/bind-completed": "yes",
                "pv.kubernetes.io/bound-by-controller": "yes",
                "volume.kubernetes.io/selected-node": format!("node{ordinal}"),
                "volume.kubernetes.io/storage-provisioner": "volumes.example.com",
            },
        },
        "spec": {
            "accessModes": ["ReadWriteOnce"],
            "resources": {"requests": size},
            "volumeName": format!("pvc-{:032x}", fastrand::u128(..)),
        },
    });
    place.apply_json(claim).await?;
    let bound = json!({"phase": "Bound", "accessModes": ["ReadWriteOnce"], "capacity": size});
    report(place, "PersistentVolumeClaim", &name, bound).await
}

/// Waits for a member's Pod, binds it, and reports it running and ready.
pub async fn run(place: &Namespace, tenant: Tenant, ordinal: usize) -> Result<()> {
    let name = member(ordinal);
    let pod = place.wait("Pod", &name, |_| true).await?;
    let target = json!({"kind": "Node", "name": format!("node{ordinal}")});
    let binding = json!({"apiVersion": "v1", "kind": "Binding", "metadata": {"name": name}, "target": target});
    let (pods, params) = (place.api("Pod")?, Default::default());
    (pods.create_subresource::<_, Value>("binding", &name, &params, &binding)).await?;

    let (container, address) = (&pod["spec"]["containers"][0], tenant.address(ordinal));
    let now = format!("{:.0}", jiff::Timestamp::now());
    let mounts = container["volumeMounts"].as_array().into_iter().flatten();
    let status = json!({
        "phase": "Running",
        "startTime": now,
        "conditions": conditions(true),
        "hostIP": HOST,
        "hostIPs": [{"ip": HOST}],
        "podIP": address,
        "podIPs": [{"ip": address}],
        "containerStatuses": [{
            "name": container["name"],
            "image": container["image"],
            "imageID": format!("quay.io/coreos/etcd@sha256:{:064x}", fastrand::u128(..)),
            "containerID": format!("containerd://{:064x}", fastrand::u128(..)),
            "ready": true,
            "started": true,
            "restartCount": 0,
            "state": {"running": {"startedAt": now}},
            "resources": container["resources"],
            "allocatedResources": container["resources"]["requests"],
            "user": {"linux": {"uid": 65532, "gid": 65532, "supplementalGroups": [65532]}},
            "volumeMounts": Value::from_iter(
                mounts.map(|mount| json!({"name": mount["name"], "mountPath": mount["mountPath"]}))
            ),
        }],
    });
    report(place, "Pod", &name, status).await
}

pub async fn set_ready(place: &Namespace, ordinal: usize, ready: bool) -> Result<()> {
    let status = json!({"conditions": conditions(ready)});
    report(place, "Pod", &member(ordinal), status).await
}

fn conditions(ready: bool) -> Value {
    let now = format!("{:.0}", jiff::Timestamp::now());
    let all = [
        ("PodReadyToStartContainers", true),
        ("Initialized", true),
        ("Ready", ready),
        ("ContainersReady", ready),
        ("PodScheduled", true),
    ];
    Value::from_iter(all.map(|(kind, holds)| {
        let status = if holds { "True" } else { "False" };
        json!({"type": kind, "status": status, "lastTransitionTime": now, "observedGeneration": 1})
    }))
}

async fn report(place: &Namespace, kind: &str, name: &str, status: Value) -> Result<()> {
    let (api, patch) = (place.api(kind)?, Patch::Merge(json!({"status": status})));
    (api.patch_status(name, &PatchParams::default(), &patch)).await?;
    Ok(())
}

//! The volume provisioner. A volume is a folder, tied to one node unless it is ReadWriteMany.
//!
//! The class `local` is the default, and `expandable` also lets claims grow. Sizes are only noted.
//! `never-grows` accepts a larger request and ignores it, as a driver that fails to resize does.
//! Those of `fillable` lie on their node's own disk, which a test can fill.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use futures::StreamExt;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::api::{Patch, PatchParams};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

use super::state_dir;
use crate::{TIMEOUT, wait_for};

const PROVISIONER: &str = "testbed.invalid/folder";
pub(super) const CLASSES: [&str; 4] = ["local", "expandable", "never-grows", "fillable"];

/// The files of a PersistentVolume.
pub fn folder(volume: &str) -> PathBuf {
    let mut on_disks = super::NODES.iter().map(|node| node.disk().join(volume));
    (on_disks.find(|folder| folder.exists())).unwrap_or(state_dir().join("volumes").join(volume))
}

/// Provisions and reclaims until killed.
pub async fn serve() -> Result<()> {
    let client = crate::harness::connect(&super::kubeconfig()).await?;
    for name in CLASSES {
        let default = (name == "local").to_string();
        let class = json!({
            "apiVersion": "storage.k8s.io/v1",
            "kind": "StorageClass",
            "metadata": {
                "name": name,
                "annotations": {"storageclass.kubernetes.io/is-default-class": default},
            },
            "provisioner": PROVISIONER,
            "volumeBindingMode": "WaitForFirstConsumer",
            "allowVolumeExpansion": matches!(name, "expandable" | "never-grows"),
        });
        let classes = Api::<StorageClass>::all(client.clone());
        (classes.patch(name, &PatchParams::apply("testbed"), &Patch::Apply(class))).await?;
    }
    tokio::join!(on_change(&client, provision), on_change(&client, reclaim));
    Ok(())
}

async fn on_change<K>(client: &Client, handle: impl AsyncFn(&Client, &K) -> Result<()>)
where
    K: kube::Resource<DynamicType = ()> + serde::de::DeserializeOwned,
    K: Clone + std::fmt::Debug + Send + 'static,
{
    let changes = watcher(Api::<K>::all(client.clone()), watcher::Config::default());
    let mut changes = std::pin::pin!(changes.default_backoff().applied_objects());
    while let Some(change) = changes.next().await {
        let Ok(object) = change else { continue };
        let handled = wait_for("a volume", TIMEOUT / 6, || handle(client, &object)).await;
        if let Err(error) = handled {
            eprintln!("{}: {error:#}", object.name_any());
        }
    }
}

async fn provision(client: &Client, claim: &PersistentVolumeClaim) -> Result<()> {
    let whole = serde_json::to_value(claim)?;
    let (spec, uid) = (&whole["spec"], claim.uid().context("no UID")?);
    let (name, size) = (format!("pvc-{uid}"), &spec["resources"]["requests"]);
    let ours = CLASSES
        .iter()
        .any(|class| spec["storageClassName"] == *class);
    let node = (claim.annotations()).get("volume.kubernetes.io/selected-node");
    let Some(node) = node.filter(|_| ours && claim.metadata.deletion_timestamp.is_none()) else {
        return Ok(());
    };
    let volumes = Api::<PersistentVolume>::all(client.clone());
    let namespace = claim.namespace().context("no namespace")?;

    let grows = spec["storageClassName"] != "never-grows";
    if grows && whole["status"]["phase"] == "Bound" && whole["status"]["capacity"] != *size {
        let params = PatchParams::default();
        let grown = Patch::Merge(json!({"spec": {"capacity": size}}));
        volumes.patch(&name, &params, &grown).await?;
        let claims = Api::<PersistentVolumeClaim>::namespaced(client.clone(), &namespace);
        let grown = Patch::Merge(json!({"status": {"capacity": size}}));
        (claims.patch_status(&claim.name_any(), &params, &grown)).await?;
    }
    if !spec["volumeName"].is_null() || volumes.get_opt(&name).await?.is_some() {
        return Ok(());
    }

    let mut modes = spec["accessModes"].as_array().into_iter().flatten();
    let nodes = match modes.any(|mode| mode == "ReadWriteMany") {
        true => super::NODES.to_vec(),
        false => vec![node.parse()?],
    };
    fs::create_dir_all(match spec["storageClassName"] == "fillable" {
        true => node.parse::<super::Node>()?.disk().join(&name),
        false => folder(&name),
    })?;
    let spec = json!({
        "claimRef": {"namespace": namespace, "name": claim.name_any(), "uid": uid},
        "storageClassName": spec["storageClassName"],
        "accessModes": spec["accessModes"],
        "capacity": size,
    });
    let volume = serde_json::from_value(volume(&name, spec, &nodes))?;
    volumes.create(&Default::default(), &volume).await?;
    Ok(())
}

/// The PersistentVolume of a folder, which fits these nodes and goes with its claim.
pub(crate) fn volume(name: &str, mut spec: Value, nodes: &[super::Node]) -> Value {
    let nodes = Vec::from_iter(nodes.iter().map(ToString::to_string));
    let among = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": nodes});
    spec["nodeAffinity"] =
        json!({"required": {"nodeSelectorTerms": [{"matchExpressions": [among]}]}});
    spec["local"] = json!({"path": folder(name)});
    spec["persistentVolumeReclaimPolicy"] = "Delete".into();
    let annotations = json!({"pv.kubernetes.io/provisioned-by": PROVISIONER});
    let metadata = json!({"name": name, "annotations": annotations});
    json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": metadata, "spec": spec})
}

async fn reclaim(client: &Client, volume: &PersistentVolume) -> Result<()> {
    let whole = serde_json::to_value(volume)?;
    let (name, volumes) = (
        volume.name_any(),
        Api::<PersistentVolume>::all(client.clone()),
    );
    if whole["status"]["phase"] == "Released"
        && whole["spec"]["persistentVolumeReclaimPolicy"] == "Delete"
        && volume.metadata.deletion_timestamp.is_none()
        && folder(&name).exists()
    {
        fs::remove_dir_all(folder(&name))?;
        volumes.delete(&name, &Default::default()).await?;
    }
    Ok(())
}

//! Typed Kubernetes objects, from an operator or an API server that may be newer than the plugin.

use std::{ops::Deref, path::Path};

use anyhow::{Result, anyhow};
use k8s_openapi::{
    api::core::v1::{Container, ContainerStatus, Pod, Volume, VolumeMount},
    apimachinery::pkg::apis::meta::v1::Condition,
};
use kube::{
    Resource,
    api::{ApiResource, DynamicObject},
};
use serde::{Deserialize, de::DeserializeOwned};

use super::term;
use crate::api::{Reference, names};

pub fn kind<K: Resource<DynamicType = ()>>() -> ApiResource {
    ApiResource::erase::<K>(&())
}

/// What is printed or saved comes from `raw`, which has the fields that `K` does not know.
#[derive(Clone)]
pub struct Object<K> {
    pub typed: K,
    pub raw: DynamicObject,
}

impl<K: DeserializeOwned> Object<K> {
    pub fn parse(raw: DynamicObject) -> Result<Self> {
        parse(&raw).map(|typed| Self { typed, raw })
    }
}

impl<K> Deref for Object<K> {
    type Target = K;

    fn deref(&self) -> &K {
        &self.typed
    }
}

pub fn parse<K: DeserializeOwned>(raw: &DynamicObject) -> Result<K> {
    serde_json::from_str(&serde_json::to_string(raw)?).map_err(|error| {
        let kind = raw.types.as_ref().map_or("object", |types| &types.kind);
        // The position is in JSON that the user has not seen.
        let cause = error.to_string();
        let cause = cause.split(" at line ").next().unwrap_or_default();
        anyhow!(
            "cannot read {kind} {} ({cause}); upgrade this plugin",
            raw.name()
        )
    })
}

/// For listings: warns of each object that cannot be parsed, and leaves it out.
pub fn readable<K: DeserializeOwned>(all: &[DynamicObject]) -> Vec<K> {
    let parsed = all.iter().map(parse);
    Vec::from_iter(parsed.filter_map(|it| it.inspect_err(|e| term::warn(&e.to_string())).ok()))
}

/// Borrowing accessors for metadata.
pub trait Meta: Resource {
    fn name(&self) -> &str {
        self.meta().name.as_deref().unwrap_or_default()
    }

    /// Empty for a kind that has none.
    fn namespace(&self) -> &str {
        self.meta().namespace.as_deref().unwrap_or_default()
    }

    fn uid(&self) -> &str {
        self.meta().uid.as_deref().unwrap_or_default()
    }

    fn label(&self, key: &str) -> Option<&str> {
        Some(self.meta().labels.as_ref()?.get(key)?)
    }

    fn is_terminating(&self) -> bool {
        self.meta().deletion_timestamp.is_some()
    }
}

impl<K: Resource> Meta for K {}

pub trait PodExt {
    fn containers(&self) -> &[Container];
    fn etcd_status(&self) -> Option<&ContainerStatus>;
    fn node(&self) -> Option<&str>;
    fn phase(&self) -> &str;
    fn is_ready(&self) -> bool;
    /// The mount and the volume that hold a container's file.
    fn volume_at<'a>(
        &'a self,
        container: &'a Container,
        path: &Path,
    ) -> Option<(&'a VolumeMount, &'a Volume)>;

    fn etcd(&self) -> Option<&Container> {
        self.containers()
            .iter()
            .find(|it| it.name == names::CONTAINER)
    }

    /// The value of a flag such as `--cert-file`.
    fn etcd_flag(&self, flag: &str) -> Option<&str> {
        let etcd = self.etcd()?;
        let mut words = etcd.command.iter().chain(&etcd.args).flatten();
        words.find_map(|word| word.strip_prefix(flag)?.strip_prefix('='))
    }
}

impl PodExt for Pod {
    fn containers(&self) -> &[Container] {
        self.spec.as_ref().map_or(&[], |spec| &spec.containers)
    }

    fn etcd_status(&self) -> Option<&ContainerStatus> {
        let all = self.status.as_ref()?.container_statuses.as_ref()?;
        all.iter().find(|it| it.name == names::CONTAINER)
    }

    fn node(&self) -> Option<&str> {
        self.spec.as_ref()?.node_name.as_deref()
    }

    fn phase(&self) -> &str {
        let phase = self.status.as_ref().and_then(|s| s.phase.as_deref());
        phase.unwrap_or("Pending")
    }

    fn is_ready(&self) -> bool {
        let mut all = self.status.iter().flat_map(|s| &s.conditions).flatten();
        all.any(|it| it.type_ == "Ready" && it.status == "True")
    }

    fn volume_at<'a>(
        &'a self,
        container: &'a Container,
        path: &Path,
    ) -> Option<(&'a VolumeMount, &'a Volume)> {
        let mounts = container.volume_mounts.iter().flatten();
        let holding = mounts.filter(|mount| path.starts_with(&mount.mount_path));
        let mount = holding.max_by_key(|mount| mount.mount_path.len())?;
        let mut volumes = self.spec.as_ref()?.volumes.iter().flatten();
        Some((mount, volumes.find(|volume| volume.name == mount.name)?))
    }
}

/// What an EtcdSnapshot, an EtcdRestore and an EtcdDefrag have in common, in any operator's version.
#[derive(Deserialize)]
pub struct Task {
    status: Option<TaskStatus>,
}

#[derive(Deserialize)]
struct TaskStatus {
    phase: Option<String>,
    #[serde(default)]
    conditions: Vec<Condition>,
}

impl Task {
    pub fn has_status(&self) -> bool {
        (self.status.as_ref()).is_some_and(|it| it.phase.is_some() || !it.conditions.is_empty())
    }

    pub fn phase(&self) -> Option<&str> {
        self.status.as_ref()?.phase.as_deref()
    }

    pub fn is_finished(&self) -> bool {
        matches!(self.phase(), Some("Complete" | "Failed"))
    }

    pub fn message(&self) -> &str {
        let mut all = self.status.iter().flat_map(|status| &status.conditions);
        let ready = all.find(|it| it.type_ == "Ready" && !it.message.is_empty());
        ready.map_or("the operator has not seen it yet", |it| &it.message)
    }
}

/// The cluster that a task or an EtcdMember belongs to, even if the rest of it cannot be parsed.
pub fn cluster_of(object: &DynamicObject) -> Option<String> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Spec {
        cluster_name: Option<String>,
        cluster_ref: Option<Reference>,
    }
    let spec = Spec::deserialize(object.data.get("spec")?).ok()?;
    spec.cluster_name.or(spec.cluster_ref.map(|it| it.name))
}

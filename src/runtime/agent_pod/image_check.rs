//! The init containers that keep a member from starting in an image with another etcd.

use super::{EXECUTABLE, TOOLS_MOUNT, confined, install_tools, mount};
use crate::api::{Version, names};
use k8s_openapi::api::core::v1::{Container, EmptyDirVolumeSource, PodSpec, Volume};

const VOLUME: &str = "image-check";

/// They run before every other container, without the data volume. They ask for what etcd's
/// container does, so the Pod's requests and its quality of service stay the same.
pub fn add(pod: &mut PodSpec, version: Version, operator_image: &str) {
    let Some(etcd) = pod.containers.first() else {
        return;
    };
    let check = Container {
        image_pull_policy: etcd.image_pull_policy.clone(),
        command: Some(vec![
            format!("{TOOLS_MOUNT}{EXECUTABLE}"),
            names::CHECK_IMAGE_CONTAINER.into(),
            version.to_string(),
        ]),
        volume_mounts: Some(vec![mount(VOLUME, TOOLS_MOUNT)]),
        ..confined(
            names::CHECK_IMAGE_CONTAINER,
            etcd.image.as_deref().unwrap_or_default(),
        )
    };
    let install = Container {
        name: names::INSTALL_CHECK_CONTAINER.into(),
        ..install_tools(VOLUME, operator_image)
    };
    let both = [install, check].map(|container| Container {
        resources: etcd.resources.clone(),
        security_context: etcd.security_context.clone(),
        ..container
    });
    (pod.init_containers.get_or_insert_default()).splice(..0, both);
    pod.volumes.get_or_insert_default().push(Volume {
        name: VOLUME.into(),
        empty_dir: Some(EmptyDirVolumeSource::default()),
        ..Volume::default()
    });
}

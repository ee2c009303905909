use crate::{
    api::{EtcdCluster, Metadata, ServiceType, names},
    runtime::metadata,
};
use k8s_openapi::{
    api::core::v1::{Service, ServicePort, ServiceSpec},
    apimachinery::pkg::util::intstr::IntOrString,
};
use kube::ResourceExt;

/// Gives each member its name. Members must resolve before they are ready.
pub fn headless(cluster: &EtcdCluster, service: &str) -> Service {
    let name = cluster.name_any();
    Service {
        metadata: metadata::for_object(cluster, service, None, &[]),
        spec: Some(ServiceSpec {
            type_: Some("ClusterIP".into()),
            cluster_ip: Some("None".into()),
            publish_not_ready_addresses: Some(true),
            selector: Some(super::selector(&name, [])),
            ports: Some(vec![
                port("client", names::CLIENT_PORT),
                port("peer", names::PEER_PORT),
            ]),
            ..Default::default()
        }),
        status: None,
    }
}

/// Whether a Service does what [`headless`] would.
pub fn names_members(service: &Service, cluster: &EtcdCluster) -> bool {
    let (spec, labels) = (
        service.spec.clone().unwrap_or_default(),
        metadata::cluster_labels(&cluster.name_any()),
    );
    let selector = spec.selector.unwrap_or_default();
    spec.cluster_ip.as_deref() == Some("None")
        && spec.publish_not_ready_addresses == Some(true)
        && !selector.is_empty()
        && selector
            .iter()
            .all(|(key, value)| labels.get(key) == Some(value))
}

/// Sends clients to the established voters of one timeline.
pub fn client(cluster: &EtcdCluster, timeline: u32) -> Service {
    let (name, asked) = (cluster.name_any(), &cluster.spec.client_service);
    let extra = Metadata {
        annotations: asked.annotations.clone(),
        ..Default::default()
    };
    let kind = match asked.kind {
        ServiceType::ClusterIP => "ClusterIP",
        ServiceType::NodePort => "NodePort",
        ServiceType::LoadBalancer => "LoadBalancer",
    };
    Service {
        metadata: metadata::for_object(cluster, &names::client_service(&name), None, &[&extra]),
        spec: Some(ServiceSpec {
            type_: Some(kind.into()),
            selector: Some(super::selector(
                &name,
                [(names::SERVING_LABEL, &*timeline.to_string())],
            )),
            ports: Some(vec![port("client", names::CLIENT_PORT)]),
            ..Default::default()
        }),
        status: None,
    }
}

/// A Service that clients used before an adoption leads where the client Service does.
pub fn adopted(cluster: &EtcdCluster, timeline: u32, actual: &Service) -> Service {
    Service {
        metadata: actual.metadata.clone(),
        spec: Some(ServiceSpec {
            selector: client(cluster, timeline)
                .spec
                .and_then(|spec| spec.selector),
            ..actual.spec.clone().unwrap_or_default()
        }),
        status: None,
    }
}

fn port(name: &str, number: u16) -> ServicePort {
    ServicePort {
        name: Some(name.into()),
        port: number.into(),
        target_port: Some(IntOrString::Int(number.into())),
        ..Default::default()
    }
}

//! The Secrets that the operator writes for a cluster.

use crate::{
    api::{EtcdCluster, MemberTls, names},
    controllers::cluster::model::{CertificateSource, SecurityInputs, managed_ports},
    pki::Leaf,
    runtime::{
        active_tls::{self, ActiveTls, Port},
        metadata,
        secrets::{self, SecretData, value},
    },
};
use k8s_openapi::{api::core::v1::Secret, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use kube::{
    ResourceExt,
    api::{ApiResource, GroupVersionKind},
};

use std::collections::BTreeMap;

/// The key that holds the last value of the rotation annotation that was acted on.
const ROTATION: &str = "rotation";
/// The client CA for those who issue certificates themselves, as Kamaji does. In a rotation it stays
/// the old one for as long as some member would refuse the new one's certificates.
const CLIENT_SIGNER: &str = "client-signer";

/// The CA stays with the data, so that clients still trust the cluster that resumes.
pub fn secret_metadata(cluster: &EtcdCluster, name: &str) -> ObjectMeta {
    let mut metadata = metadata::for_object(cluster, name, None, &[]);
    if cluster.spec.retains_data()
        && [names::ca, names::peer_ca]
            .iter()
            .any(|ca| name == ca(&cluster.name_any()))
    {
        metadata::retain(&mut metadata);
    }
    metadata
}

/// The issued Secrets, by name. They follow the active TLS Secret, so what they hold works now.
pub fn published_secrets(
    cluster: &EtcdCluster,
    active_tls: &ActiveTls,
) -> Vec<(String, SecretData)> {
    let name = cluster.name_any();
    let copy = |port: &Port, leaf: &Leaf| {
        let ca = ("ca.crt".to_owned(), port.trust.pem());
        secrets::data(active_tls::pair("tls", leaf).into_iter().chain([ca]))
    };
    let [(_, client), (_, peer)] = managed_ports(cluster);
    let mut all = Vec::new();
    if let Some(port) = client.and(active_tls.client.as_ref()) {
        all.push((names::server_tls(&name), copy(port, &port.leaf)));
        let operator = port.operator.iter();
        all.extend(operator.map(|leaf| (names::operator_tls(&name), copy(port, leaf))));
    }
    if let Some(port) = peer.and(active_tls.peer.as_ref()) {
        all.push((names::peer_tls(&name), copy(port, &port.leaf)));
    }
    all
}

/// Those, and the copy of the CAs' Secret.
pub fn secrets_to_publish(inputs: &SecurityInputs) -> BTreeMap<String, SecretData> {
    let authorities = (inputs.authorities.as_ref()).and_then(|(_, it)| it.as_ref()?.data.clone());
    let copy = authorities.map(|data| (names::ca_copy(&inputs.cluster.name_any()), data));
    published_secrets(&inputs.cluster, &inputs.stored)
        .into_iter()
        .chain(copy)
        .collect()
}

/// Whether a Secret of the operator's has this data, and the metadata that it should.
pub fn is_up_to_date(cluster: &EtcdCluster, secret: Option<&Secret>, data: &SecretData) -> bool {
    secret.is_some_and(|secret| {
        let wanted = secret_metadata(cluster, &secret.name_any());
        secret.data.as_ref() == Some(data)
            && metadata::difference(&secret.metadata, &wanted).is_none()
    })
}

/// The value of the annotation that asks for new CAs, until the CAs' Secret has it too.
pub fn requested_rotation<'a>(
    cluster: &'a EtcdCluster,
    secret: Option<&Secret>,
) -> Option<&'a String> {
    let done = secret.and_then(|secret| value(secret, ROTATION));
    let asked = cluster.annotations().get(names::ROTATE_CA_ANNOTATION);
    asked.filter(|asked| !asked.is_empty() && Some(asked.as_bytes()) != done)
}

/// The CAs' Secret, before any new CA is put into it.
pub fn authorities_data(
    inputs: &SecurityInputs,
    secret: Option<&Secret>,
    in_use: &[MemberTls],
) -> SecretData {
    let mut data = secret.and_then(|it| it.data.clone()).unwrap_or_default();
    if let CertificateSource::Managed { authority, .. } = &inputs.sources.client
        && inputs.stored.has_switched_to(authority, in_use)
    {
        data.extend(secrets::data([
            (
                active_tls::cert_key(CLIENT_SIGNER),
                authority.bundle().pem(),
            ),
            (
                active_tls::key_key(CLIENT_SIGNER),
                authority.stored().key_pem().into(),
            ),
        ]));
    }
    let asked = requested_rotation(&inputs.cluster, secret);
    data.extend(secrets::data(asked.map(|asked| (ROTATION, asked.clone()))));
    data.extend(secrets::data([("format", "1".into())]));
    data
}

pub fn certificate_resource() -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk(
        "cert-manager.io",
        "v1",
        "Certificate",
    ))
}

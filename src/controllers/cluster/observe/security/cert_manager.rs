//! The Certificates that ask cert-manager for a cluster's Secrets.
//!
//! They are listed, not watched, so the manager needs no restart when cert-manager comes or goes.

use super::{SecretReader, source};
use crate::{
    api::{IssuerReference, Reason, names},
    controllers::cluster::{
        model::{Certificates, Problem},
        render::secrets::certificate_resource,
    },
    runtime::{metadata, object::includes},
};
use kube::{
    Api, ResourceExt,
    api::{DynamicObject, ListParams},
};
use serde_json::{Value, json};
use std::{collections::BTreeSet, net::IpAddr};

const CHECK: &str = "certificates";

#[derive(Default)]
pub struct Listed {
    pub certificates: Certificates,
    wanted: Vec<Value>,
    existing: Vec<DynamicObject>,
}

pub(super) async fn observe(reader: &SecretReader<'_>, had_any: bool) -> kube::Result<Listed> {
    let (context, key, wanted) = (reader.context, &reader.key, wanted(reader));
    let mut listed = Listed::default();
    listed.certificates.any = !wanted.is_empty();
    let mut issued = true;
    for certificate in &wanted {
        let secret = certificate["spec"]["secretName"].as_str();
        issued &= reader.get(secret.unwrap_or_default()).await?.is_some();
    }
    let inputs = json!(wanted).to_string();
    let settled = match listed.certificates.any {
        true => issued && context.checked.lately(key, CHECK, &inputs),
        false => !had_any,
    };
    if settled {
        return Ok(listed);
    }

    let ours = ListParams::default().labels(&format!("{}={}", names::CLUSTER_LABEL, key.name));
    let api: Api<DynamicObject> = Api::namespaced_with(
        context.client.clone(),
        &key.namespace,
        &certificate_resource(),
    );
    let mut installed = true;
    match api.list(&ours).await {
        Ok(list) => listed.existing = list.items,
        Err(kube::Error::Api(status)) if status.code == 404 => installed = false,
        // A failure of cert-manager must not keep a cluster that has its certificates from healing.
        Err(error) if issued => {
            tracing::warn!("cannot list Certificates: {error}");
            listed.certificates.any = true;
            return Ok(listed);
        }
        Err(error) => return Err(error),
    }
    let named = |want: &Value, have: &DynamicObject| want["metadata"]["name"] == have.name_any();
    let existing = || listed.existing.iter();
    let labelled = |have: &DynamicObject| {
        let wanted = metadata::for_object(reader.cluster, &have.name_any(), None, &[]);
        metadata::difference(&have.metadata, &wanted).is_none()
    };
    let stands = |want: &&Value| {
        existing().any(|have| named(want, have) && fulfils(have, want) && labelled(have))
    };
    let uid = reader.cluster.metadata.uid.as_ref();
    let surplus = existing().filter(|have| {
        let owned = have.owner_references().iter().any(|o| Some(&o.uid) == uid);
        owned && !wanted.iter().any(|want| named(want, have))
    });
    let outdated = Vec::from_iter(wanted.iter().filter(|w| installed && !stands(w)).cloned());
    let surplus = Vec::from_iter(surplus.map(ResourceExt::name_any));
    if outdated.is_empty() && surplus.is_empty() && installed {
        context.checked.pass(key, CHECK, &inputs);
    }
    // Secrets that exist are used all the same, but nobody would renew them.
    let problem = (!installed && !wanted.is_empty()).then(|| Problem::new(
    Reason::CertManagerNotInstalled,
    "The API cert-manager.io/v1 is not served: install cert-manager, or use managed or a Secret under spec.tls",
));
    let any = !wanted.is_empty() || !surplus.is_empty();
    let certificates = Certificates {
        any,
        outdated,
        surplus,
        problem,
    };
    Ok(Listed {
        certificates,
        wanted,
        ..listed
    })
}

impl Listed {
    /// Why a Secret that should hold a certificate does not exist.
    pub fn explain_absence(&self, secret: &str) -> Problem {
        let mut wanted = self.wanted.iter();
        let Some(request) = wanted.find(|want| want["spec"]["secretName"] == secret) else {
            return source::missing(secret);
        };
        let name = request["metadata"]["name"].as_str().unwrap_or_default();
        let existing = self.existing.iter().find(|have| have.name_any() == name);
        let conditions = existing.and_then(|have| have.data["status"]["conditions"].as_array());
        let ready = conditions
            .into_iter()
            .flatten()
            .find(|c| c["type"] == "Ready");
        let said = ready.and_then(|ready| ready["message"].as_str());
        let said = said
            .map(|message| format!(": {message}"))
            .unwrap_or_default();
        let message = format!("Waiting for cert-manager to issue Certificate {name}{said}");
        Problem::new(Reason::WaitingForCertManager, message)
    }
}

/// Fields that cert-manager or a policy has added are left alone.
fn fulfils(have: &DynamicObject, want: &Value) -> bool {
    includes(&have.data["spec"], &want["spec"])
}

fn wanted(reader: &SecretReader<'_>) -> Vec<Value> {
    let (cluster, key) = (reader.cluster, &reader.key);

    let request = |role: &str, secret, issuer: &IssuerReference, names: BTreeSet<String>| {
        let name = format!("{}-{role}", key.name);
        let mut usages = vec!["client auth", "digital signature", "key encipherment"];
        if !names.is_empty() {
            usages.insert(0, "server auth");
        }
        let mut spec = json!({
            "secretName": secret,
            "commonName": name[..name.floor_char_boundary(64)],
            "usages": usages,
            "issuerRef": {"name": issuer.name, "kind": issuer.kind, "group": "cert-manager.io"},
            "secretTemplate": {"labels": {names::CLUSTER_LABEL: key.name}},
        });
        let (addresses, hosts): (Vec<_>, Vec<_>) = names
            .iter()
            .partition(|name| name.parse::<IpAddr>().is_ok());
        for (field, values) in [("dnsNames", hosts), ("ipAddresses", addresses)] {
            if !values.is_empty() {
                spec[field] = json!(values);
            }
        }
        json!({
            "apiVersion": "cert-manager.io/v1",
            "kind": "Certificate",
            "metadata": metadata::for_object(cluster, &name, None, &[]),
            "spec": spec,
        })
    };
    let mut all = Vec::new();
    if let Some(issuers) = cluster
        .spec
        .client_tls()
        .and_then(|t| t.cert_manager.as_ref())
    {
        let (secret, hosts) = (names::server_tls(&key.name), source::server_names(reader));
        all.push(request("server", secret, &issuers.server_issuer_ref, hosts));
        if let Some(issuer) = &issuers.operator_client_issuer_ref {
            let secret = names::operator_tls(&key.name);
            all.push(request("operator-client", secret, issuer, BTreeSet::new()));
        }
    }
    if let Some(peer) = cluster
        .spec
        .peer_tls()
        .and_then(|t| t.cert_manager.as_ref())
    {
        let (secret, hosts) = (names::peer_tls(&key.name), source::peer_names(reader));
        all.push(request("peer", secret, &peer.issuer_ref, hosts));
    }
    all
}

//! Certificates that have an EtcdUser's own name as their common name, as the first release issued.
//!
//! Once such a certificate is revoked, etcd may have no user of that name until it has expired. The
//! expiry is recorded with the CA, and so outlasts the Secret and the EtcdUser.

use super::credentials::{leaf, read};
use crate::{
    api::{EtcdCluster, EtcdUser, names},
    runtime::{
        Context,
        secrets::{self, value},
    },
};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;

/// Every EtcdUser of a cluster may be writing to the one Secret.
const ATTEMPTS: usize = 10;

fn key(user: &EtcdUser) -> String {
    format!("issued-until.{}", user.name_any())
}

/// Until when a certificate of this CA may bear the user's own name.
pub fn expiry(authority: &Secret, user: &EtcdUser) -> Option<Timestamp> {
    let text = str::from_utf8(value(authority, &key(user))?).ok()?;
    text.parse().ok()
}

pub async fn record(
    context: &Context,
    user: &EtcdUser,
    cluster: &EtcdCluster,
    secret: &Secret,
) -> kube::Result<()> {
    let named = leaf(user, secret).filter(|leaf| leaf.common_name() == user.metadata.name);
    let Some(until) = named.map(|leaf| leaf.not_after()) else {
        return Ok(());
    };
    let mut attempts = 1..ATTEMPTS;
    loop {
        let authority = read(context, user, &names::ca(&cluster.name_any())).await?;
        let Some(authority) = authority.filter(|ca| expiry(ca, user) < Some(until)) else {
            return Ok(());
        };
        let mut data = authority.data.clone().unwrap_or_default();
        data.extend(secrets::data([(key(user), until.to_string())]));
        let metadata = authority.metadata.clone();
        match context.secrets.put(Some(&authority), metadata, data).await {
            Err(kube::Error::Api(status)) if status.is_conflict() && attempts.next().is_some() => {}
            outcome => return outcome,
        }
    }
}

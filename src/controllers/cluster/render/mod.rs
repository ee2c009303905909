//! Pure builders of a cluster's Kubernetes objects.

pub mod budget;
pub mod change;
pub mod check;
pub mod config_map;
mod flags;
pub mod inspect;
pub mod member;
pub mod network_policy;
pub mod pod;
pub mod requests;
pub mod restore;
pub mod restore_source;
pub mod secrets;
pub mod service;
pub mod standby;
#[cfg(test)]
mod tests;
mod tls;
pub mod volume;

use crate::api::names;
use std::collections::BTreeMap;

/// Selects a cluster's members, and not its agents, with further labels.
fn selector<'a>(
    cluster: &'a str,
    more: impl IntoIterator<Item = (&'a str, &'a str)>,
) -> BTreeMap<String, String> {
    let labels = [(names::CLUSTER_LABEL, cluster), (names::APP_LABEL, "etcd")]
        .into_iter()
        .chain(more);
    labels
        .map(|(key, value)| (key.into(), value.into()))
        .collect()
}

/// The same, as `kubectl --selector` takes it.
pub fn selector_text<'a>(
    cluster: &'a str,
    more: impl IntoIterator<Item = (&'a str, &'a str)>,
) -> String {
    Vec::from_iter(
        selector(cluster, more)
            .iter()
            .map(|(key, value)| format!("{key}={value}")),
    )
    .join(",")
}

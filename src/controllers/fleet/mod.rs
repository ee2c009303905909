//! One view of many Kubernetes clusters: sites report their etcd clusters to a hub.
//!
//! A site is its key. The hub accepts a fingerprint, and gives credentials only in answer to
//! requests that this key has signed, so a bootstrap credential is only a way to ask.

pub mod hub;
mod request;
pub mod site;
pub mod view;

/// On the hub: holds the sites' Leases and service accounts.
pub const NAMESPACE: &str = "etcd-fleet";
/// On the hub's objects that belong to a site: its name.
pub const SITE_LABEL: &str = "etcd-operator.cozystack.io/site";

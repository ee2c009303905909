//! What TLS and authentication add to the status.

use crate::{
    api::EtcdClusterStatus, controllers::cluster::model::Observation, runtime::conditions,
};

const CONDITION: &str = "CertificatesReady";

/// Adds `authEnabled` and the condition of the certificates to a status.
pub fn report(status: &mut EtcdClusterStatus, observation: &Observation, generation: Option<i64>) {
    let facts = &observation.security;
    status.auth_enabled = facts.auth_enabled.unwrap_or(status.auth_enabled);
    let conditions = &mut status.conditions;
    match facts.certificates.clone() {
        Some(condition) => conditions::set(
            conditions,
            CONDITION,
            condition,
            generation,
            observation.now,
        ),
        None => conditions.retain(|condition| condition.type_ != CONDITION),
    }
}

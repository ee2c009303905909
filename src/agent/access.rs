//! From an agent's settings to a client for etcd.

use std::path::Path;

use anyhow::{Context, Result, bail};
use secrecy::ExposeSecret;

use crate::agent_api::EtcdAccess;
use crate::etcd::{Cluster, Endpoint, Identity, Login, Pool, Security, Tls};

/// Reads the certificates and the password as they are now. Nothing is dialled until the first call.
pub fn cluster(access: &EtcdAccess) -> Result<Cluster> {
    let endpoints = access
        .endpoints
        .iter()
        .map(|text| Endpoint::parse(text))
        .collect::<Result<Vec<_>, _>>()?;
    Ok(Cluster::new(
        &Pool::default(),
        &endpoints,
        &security(access)?,
    )?)
}

fn security(access: &EtcdAccess) -> Result<Security> {
    let read =
        |path: &Path| std::fs::read(path).with_context(|| format!("read {}", path.display()));
    let identity = match (&access.cert_path, &access.key_path) {
        (Some(cert), Some(key)) => Some(Identity {
            cert: read(cert)?,
            key: read(key)?,
        }),
        (None, None) => None,
        _ => bail!(
            "a client certificate needs both ETCD_TLS_CERT_PATH (--cert) and ETCD_TLS_KEY_PATH (--key)"
        ),
    };
    let ca = access.ca_path.as_deref().map(read).transpose()?;
    let password = match (&access.password, &access.password_path) {
        (Some(password), _) => Some(password.expose_secret().to_owned()),
        (None, Some(path)) => Some(String::from_utf8_lossy(&read(path)?).into_owned()),
        (None, None) => None,
    };
    let login = match (&access.username, password) {
        (Some(user), Some(password)) => Some(Login {
            user: user.clone(),
            password,
        }),
        (Some(user), None) if user.contains(':') => bail!(
            "give the password in ETCD_PASSWORD or --password-file, not after the user's name"
        ),
        // As with etcd's own client, half a login is none; a certificate may be the login.
        _ => None,
    };
    Ok(Security {
        tls: (ca.is_some() || identity.is_some()).then_some(Tls { ca, identity }),
        login,
    })
}

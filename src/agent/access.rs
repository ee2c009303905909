//! From an agent's settings to a client for etcd.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use backon::{ConstantBuilder, Retryable};
use secrecy::ExposeSecret;

use crate::agent_api::EtcdAccess;
use crate::etcd::{self, Cluster, Endpoint, Identity, Login, Pool, Security, Tls};

/// In a Pod, repeats a call while its error may pass. A mesh's sidecar may let nothing through at
/// first, and cluster DNS keeps a restarted member's old address for 30 s.
pub async fn first_call<T, F>(
    call: impl FnMut() -> F,
    may_pass: fn(&etcd::Error) -> bool,
) -> etcd::Result<T>
where
    F: Future<Output = etcd::Result<T>>,
{
    const PATIENCE: Duration = Duration::from_secs(35);
    let is_in_pod = std::env::var_os("KUBERNETES_SERVICE_HOST").is_some();
    let start = Instant::now();
    call.retry(ConstantBuilder::new().without_max_times())
        .when(|error| is_in_pod && may_pass(error) && start.elapsed() < PATIENCE)
        .await
}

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

//! How a client proves who it is, and whom it trusts.

use std::fmt;

use aws_lc_rs::digest;
use rustls::{
    RootCertStore,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tonic::transport::{self, ClientTlsConfig};

use super::{Error, Result};
use crate::pki::tidy;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Security {
    pub tls: Option<Tls>,
    pub login: Option<Login>,
}

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Tls {
    /// A PEM bundle. Without one, the system's roots are trusted.
    pub ca: Option<Vec<u8>>,
    pub identity: Option<Identity>,
}

/// A client certificate (or chain) and its PKCS#1, PKCS#8 or SEC1 key, in PEM.
#[derive(Clone, PartialEq, Eq)]
pub struct Identity {
    pub cert: Vec<u8>,
    pub key: Vec<u8>,
}

#[derive(Clone, PartialEq, Eq)]
pub struct Login {
    pub user: String,
    pub password: String,
}

impl Security {
    /// Tells configurations apart without keeping their secrets in a map key.
    pub(super) fn fingerprint(&self) -> Vec<u8> {
        let tls = self.tls.as_ref();
        let identity = tls.and_then(|tls| tls.identity.as_ref());
        let login = self.login.as_ref();
        let mut hash = digest::Context::new(&digest::SHA256);
        for part in [
            tls.map(|_| &[][..]),
            tls.and_then(|tls| tls.ca.as_deref()),
            identity.map(|identity| &identity.cert[..]),
            identity.map(|identity| &identity.key[..]),
            login.map(|login| login.user.as_bytes()),
            login.map(|login| login.password.as_bytes()),
        ] {
            hash.update(&part.map_or(usize::MAX, <[u8]>::len).to_le_bytes());
            hash.update(part.unwrap_or_default());
        }
        hash.finish().as_ref().to_vec()
    }
}

impl Tls {
    pub(super) fn config(&self, server_name: &str) -> Result<ClientTlsConfig> {
        let mut roots = RootCertStore::empty();
        match &self.ca {
            Some(pem) => {
                roots.add_parsable_certificates(certificates(&tidy(pem), "the CA bundle")?);
            }
            None => {
                roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            }
        }
        if roots.is_empty() {
            return Err(Error::Tls(
                "no usable CA certificate was found; give the CA that signed etcd's certificate"
                    .into(),
            ));
        }
        let config = ClientTlsConfig::new()
            .domain_name(server_name)
            // Some etcd releases do not announce HTTP/2 on a port shared with HTTP/1.
            .assume_http2(true)
            .trust_anchors(roots.roots);
        let Some(identity) = &self.identity else {
            return Ok(config);
        };
        let (cert, key) = (tidy(&identity.cert), tidy(&identity.key));
        certificates(&cert, "the client certificate")?;
        if PrivateKeyDer::from_pem_slice(&key).is_err() {
            return Err(Error::Tls(
                "the client key is not an unencrypted PEM private key (PKCS#1, PKCS#8 or EC)"
                    .into(),
            ));
        }
        Ok(config.identity(transport::Identity::from_pem(cert, key)))
    }
}

fn certificates(pem: &[u8], what: &str) -> Result<Vec<CertificateDer<'static>>> {
    match CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>() {
        Ok(found) if !found.is_empty() => Ok(found),
        Ok(_) => Err(Error::Tls(format!(
            "{what} holds no PEM certificate (no BEGIN CERTIFICATE line)"
        ))),
        Err(_) => Err(Error::Tls(format!("{what} is damaged or cut short"))),
    }
}

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tls")
            .field("ca_bytes", &self.ca.as_ref().map(Vec::len))
            .field("identity", &self.identity)
            .finish()
    }
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Identity").finish_non_exhaustive()
    }
}

impl fmt::Debug for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Login")
            .field("user", &self.user)
            .finish_non_exhaustive()
    }
}

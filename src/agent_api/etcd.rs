//! How an agent reaches etcd.

use std::path::PathBuf;

use clap::Args;
use secrecy::SecretString;

use super::{Env, secret};

#[derive(Args, Clone, Debug, Default)]
pub struct EtcdAccess {
    /// etcd's client URLs, comma-separated
    #[arg(long, env = "ETCD_ENDPOINTS", required = true)]
    pub endpoints: Vec<String>,
    /// CA bundle that etcd's certificate is checked against
    #[arg(long = "cacert", env = "ETCD_TLS_CA_PATH")]
    pub ca_path: Option<PathBuf>,
    /// Client certificate
    #[arg(long = "cert", env = "ETCD_TLS_CERT_PATH")]
    pub cert_path: Option<PathBuf>,
    /// Key of the client certificate
    #[arg(long = "key", env = "ETCD_TLS_KEY_PATH")]
    pub key_path: Option<PathBuf>,
    /// etcd user with the root role
    #[arg(long = "user", env = "ETCD_USERNAME")]
    pub username: Option<String>,
    /// File with that user's password
    #[arg(long = "password-file", env = secret::ETCD_PASSWORD)]
    pub password: Option<SecretString>,
    /// A mounted Secret's key with that password, read byte for byte at each reconnect
    #[arg(long, env = "ETCD_PASSWORD_PATH")]
    pub password_path: Option<PathBuf>,
}

impl EtcdAccess {
    pub(super) fn write(&self, env: &mut Env) {
        env.set("ETCD_ENDPOINTS", self.endpoints.join(","));
        env.path("ETCD_TLS_CA_PATH", &self.ca_path);
        env.path("ETCD_TLS_CERT_PATH", &self.cert_path);
        env.path("ETCD_TLS_KEY_PATH", &self.key_path);
        env.maybe("ETCD_USERNAME", self.username.as_ref());
        env.path("ETCD_PASSWORD_PATH", &self.password_path);
    }
}

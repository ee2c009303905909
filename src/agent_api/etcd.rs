//! How an agent reaches etcd.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::{Env, Secret, Values, Var, secret};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct EtcdAccess {
    pub endpoints: Vec<String>,
    pub ca_path: Option<PathBuf>,
    pub cert_path: Option<PathBuf>,
    pub key_path: Option<PathBuf>,
    pub username: Option<String>,
    /// Read by the agent, never rendered.
    pub password: Option<Secret>,
    /// In place of `password`, for one that may change while the agent runs.
    pub password_path: Option<PathBuf>,
}

impl EtcdAccess {
    pub fn variables() -> Vec<Var> {
        vec![
            Var::value(
                "ETCD_ENDPOINTS",
                "endpoints",
                "etcd's client URLs, comma-separated",
            ),
            Var::value(
                "ETCD_TLS_CA_PATH",
                "cacert",
                "CA bundle that etcd's certificate is checked against",
            ),
            Var::value("ETCD_TLS_CERT_PATH", "cert", "Client certificate"),
            Var::value("ETCD_TLS_KEY_PATH", "key", "Key of the client certificate"),
            Var::value("ETCD_USERNAME", "user", "etcd user with the root role"),
            Var::secret(
                secret::ETCD_PASSWORD,
                "password-file",
                "that user's password",
            ),
            Var::value(
                "ETCD_PASSWORD_PATH",
                "password-path",
                "A mounted Secret's key with that password, read byte for byte at each reconnect",
            ),
        ]
    }

    pub fn read(values: &Values) -> Result<Self> {
        let access = Self {
            endpoints: values.list("ETCD_ENDPOINTS"),
            ca_path: values.path("ETCD_TLS_CA_PATH"),
            cert_path: values.path("ETCD_TLS_CERT_PATH"),
            key_path: values.path("ETCD_TLS_KEY_PATH"),
            username: values.text("ETCD_USERNAME"),
            password: values.secret(secret::ETCD_PASSWORD),
            password_path: values.path("ETCD_PASSWORD_PATH"),
        };
        ensure!(
            !access.endpoints.is_empty(),
            "{} is empty",
            values.label("ETCD_ENDPOINTS")
        );
        Ok(access)
    }

    pub fn write(&self, env: &mut Env) {
        env.set("ETCD_ENDPOINTS", self.endpoints.join(","));
        env.path("ETCD_TLS_CA_PATH", &self.ca_path);
        env.path("ETCD_TLS_CERT_PATH", &self.cert_path);
        env.path("ETCD_TLS_KEY_PATH", &self.key_path);
        env.maybe("ETCD_USERNAME", self.username.as_ref());
        env.path("ETCD_PASSWORD_PATH", &self.password_path);
    }
}

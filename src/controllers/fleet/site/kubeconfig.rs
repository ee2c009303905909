//! The bootstrap kubeconfig, and the one that a site makes from it.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use jiff::Timestamp;
use k8s_openapi::ByteString;
use kube::{
    Client, Config,
    config::{Kubeconfig, KubeconfigError},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::pki::Bundle;

const EXTENSION: &str = "etcd-operator.cozystack.io/site-v1";

/// Where the hub is, and how to know it. No field turns verification off.
#[derive(Clone, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Endpoint {
    #[serde(skip)]
    name: String,
    server: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    certificate_authority_data: Option<ByteString>,
    #[serde(skip_serializing_if = "Option::is_none")]
    proxy_url: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tls_server_name: Option<String>,
}

/// A kubeconfig's current context, and nothing else of it.
#[derive(Clone)]
pub struct Access {
    pub endpoint: Endpoint,
    pub user: String,
    pub login: Value,
}

impl Access {
    pub fn read(path: &Path) -> Result<Self> {
        let file = Kubeconfig::read_from(path).map_err(|error| match error {
            // The parser quotes the text around the mistake, which may be a credential.
            KubeconfigError::Parse(_) => anyhow!("it is not a kubeconfig in YAML or JSON"),
            KubeconfigError::ReadConfig(cause, _) => cause.into(),
            other => other.into(),
        });
        let access = file.and_then(|file| Self::of(&file));
        access.with_context(|| format!("cannot use the bootstrap kubeconfig {}", path.display()))
    }

    fn of(file: &Kubeconfig) -> Result<Self> {
        let given = |text: &Option<String>| {
            let text = text.as_deref()?.trim().trim_end_matches('/');
            (!text.is_empty()).then(|| text.to_owned())
        };
        let current = file
            .current_context
            .as_ref()
            .filter(|name| !name.is_empty());
        let current =
            current.context("it has no current-context; run `kubectl config use-context` on it")?;
        let context = file.contexts.iter().find(|named| named.name == *current);
        let context = (context.and_then(|named| named.context.as_ref())).with_context(|| {
            format!("its current-context {current:?} is not among its contexts")
        })?;
        let name = &context.cluster;
        let cluster = file.clusters.iter().find(|named| named.name == *name);
        let cluster = (cluster.and_then(|named| named.cluster.as_ref())).with_context(|| {
            format!("the cluster {name:?} of its current context is not among its clusters")
        })?;
        let server = given(&cluster.server).unwrap_or_default();
        ensure!(
            server.starts_with("https://"),
            "the cluster {name:?} needs a server that starts with https://"
        );
        let inline = cluster.certificate_authority_data.as_deref();
        let inline = String::from_iter(inline.unwrap_or_default().split_whitespace());
        let ca = if !inline.is_empty() {
            let decoded = ByteString::deserialize(json!(inline)).ok();
            Some(
                decoded
                    .context("its certificate-authority-data is not base64")?
                    .0,
            )
        } else if let Some(path) = given(&cluster.certificate_authority) {
            Some(std::fs::read(&path).with_context(|| format!("cannot read its CA {path}"))?)
        } else {
            None
        };
        let ca = ca.map(|pem| Bundle::parse(&pem)).transpose();
        let ca = ca.map_err(|flaw| anyhow!("its certificate authority {flaw}"))?;
        let user = context.user.clone().unwrap_or_default();
        let login = file.auth_infos.iter().find(|named| named.name == user);
        let login = (login.and_then(|named| named.auth_info.as_ref())).with_context(|| {
            format!("the user {user:?} of its current context is not among its users")
        })?;
        Ok(Self {
            endpoint: Endpoint {
                name: name.clone(),
                server,
                certificate_authority_data: ca.map(|ca| ByteString(ca.pem().into_bytes())),
                proxy_url: given(&cluster.proxy_url),
                tls_server_name: given(&cluster.tls_server_name),
            },
            login: serde_json::to_value(login)?,
            user,
        })
    }

    fn kubeconfig(&self) -> Value {
        let (cluster, user) = (&self.endpoint.name, &self.user);
        json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "hub",
            "contexts": [{"name": "hub", "context": {"cluster": cluster, "user": user}}],
            "clusters": [{"name": cluster, "cluster": self.endpoint}],
            "users": [{"name": user, "user": self.login}],
        })
    }

    pub async fn connect(&self) -> Result<Client> {
        let file: Kubeconfig = serde_json::from_value(self.kubeconfig())?;
        let mut config = Config::try_from(file)?;
        config.default_retry = false;
        // A credential plugin runs here, and blocks.
        let client = tokio::task::spawn_blocking(|| Client::try_from(config)).await?;
        client.context("cannot use the credential for the hub")
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Term {
    pub renew_at: Timestamp,
    pub expires_at: Timestamp,
}

impl Term {
    /// The last third is left for a hub that is down when renewal falls due.
    pub fn new(now: Timestamp, expires_at: Timestamp) -> Self {
        let renew_at = now.checked_add(now.duration_until(expires_at) / 3 * 2);
        Self {
            renew_at: renew_at.unwrap_or(now),
            expires_at,
        }
    }
}

/// What the hub gave to the site.
pub struct Credential {
    pub access: Access,
    pub term: Term,
}

impl Credential {
    pub fn to_yaml(&self) -> Result<String> {
        let mut file = self.access.kubeconfig();
        file["extensions"] = json!([{"name": EXTENSION, "extension": self.term}]);
        Ok(crate::api::to_yaml(&file)?)
    }

    /// One that cannot be read is as good as none: the site registers again.
    pub fn parse(yaml: &[u8]) -> Option<Self> {
        let file = Kubeconfig::from_yaml(str::from_utf8(yaml).ok()?).ok()?;
        let ours = file
            .extensions
            .iter()
            .flatten()
            .find(|e| e.name == EXTENSION)?;
        Some(Self {
            term: Term::deserialize(&ours.extension).ok()?,
            access: Access::of(&file).ok()?,
        })
    }

    /// Why the site must register again, if it must.
    pub fn flaw(&self, user: &str, hub: Option<&Endpoint>, now: Timestamp) -> Option<&'static str> {
        if now >= self.term.expires_at {
            Some("its credential has expired")
        } else if self.access.user != user {
            Some("its key or driver has changed")
        } else if hub.is_some_and(|hub| *hub != self.access.endpoint) {
            Some("the bootstrap kubeconfig has another server, CA, proxy or cluster name")
        } else {
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Access> {
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(&file, text)?;
        Access::read(file.path())
    }

    const SAMPLE: &str = include_str!("../../../../testdata/site-kubeconfig-v1.yaml");

    #[test]
    fn reads_the_stored_sample_and_writes_it_back() -> Result<()> {
        let stored = Credential::parse(SAMPLE.as_bytes()).context("unreadable")?;
        let value = |yaml: &str| serde_yaml::from_str::<Value>(yaml);
        assert_eq!(value(&stored.to_yaml()?)?, value(SAMPLE)?);
        let Term {
            renew_at,
            expires_at,
        } = stored.term;
        let issued = "2026-01-01T00:00:00Z".parse()?;
        assert_eq!(Term::new(issued, expires_at).renew_at, renew_at);

        let user = &stored.access.user;
        let respelled = SAMPLE.replace(":6443", ":6443/").replace('\n', "\r\n");
        let hub = read(&format!("\u{feff}{respelled}"))?.endpoint;
        assert_eq!(stored.flaw(user, Some(&hub), renew_at), None);
        assert!(stored.flaw(user, Some(&hub), expires_at).is_some());
        assert!(stored.flaw("another", None, renew_at).is_some());
        Ok(())
    }

    #[test]
    fn the_sample_with_a_certificate_is_written_back_whole() -> Result<()> {
        let pki = testkit::local::Pki::new()?;
        let site = pki.loopback("site")?;
        let mut sample =
            include_str!("../../../../testdata/site-kubeconfig-v1-certificate.yaml").to_owned();
        for (mark, file) in [
            ("CA_PEM", site.ca),
            ("CERTIFICATE_PEM", site.cert),
            ("KEY_PEM", site.key),
        ] {
            sample = sample.replace(mark, &json!(ByteString(std::fs::read(file)?)).to_string());
        }
        let stored = Credential::parse(sample.as_bytes()).context("unreadable")?;
        let value = |yaml: &str| serde_yaml::from_str::<Value>(yaml);
        assert_eq!(value(&stored.to_yaml()?)?, value(&sample)?);
        Ok(())
    }

    #[test]
    fn a_broken_bootstrap_kubeconfig_is_explained_and_not_quoted() {
        for (from, to, words) in [
            ("current-context: hub", "", "no current-context"),
            (
                "current-context: hub",
                "current-context: x",
                "\"x\" is not among its contexts",
            ),
            (
                "cluster: central",
                "cluster: x",
                "\"x\" of its current context is not among its clusters",
            ),
            ("user: system", "user: x", "is not among its users"),
            ("https://", "http://", "starts with https://"),
            ("proxy-url", "certificate-authority-data", "not base64"),
            (
                "token: not-a-token",
                "token: [not-a-token",
                "not a kubeconfig",
            ),
        ] {
            let error = format!("{:#}", read(&SAMPLE.replace(from, to)).err().unwrap());
            assert!(
                error.contains(words) && !error.contains("not-a-token"),
                "{error}"
            );
        }
    }
}

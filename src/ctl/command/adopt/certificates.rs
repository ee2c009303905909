//! The members' certificates, checked as the operator will check them.

use anyhow::{Context, Result, anyhow, bail, ensure};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Losses, member::Member, unsupported};
use crate::{
    api::SecretFile,
    ctl::client::Kube,
    etcd::{Identity, Tls},
    pki::{Bundle, Leaf, Usage},
};

const REISSUE: &str = "issue it again, which etcd picks up with no restart";

/// The files that a member has for one port.
#[derive(PartialEq)]
pub struct Files {
    cert: SecretFile,
    key: SecretFile,
    /// What callers' certificates are checked against.
    ca: Option<SecretFile>,
}

impl Files {
    /// `prefix` is that of the flags: empty, or `peer-`.
    pub fn of(member: &Member, prefix: &str) -> Result<Self> {
        let file = |flag: &str| member.secret_file(&format!("{prefix}{flag}"));
        let (Some(cert), Some(key)) = (file("cert-file")?, file("key-file")?) else {
            return Err(unsupported(format!(
                "{} serves TLS with no --{prefix}cert-file",
                member.name()
            )));
        };
        Ok(Self {
            cert,
            key,
            ca: file("trusted-ca-file")?,
        })
    }
}

pub struct Port {
    pub secret: String,
    further_cas: Vec<SecretFile>,
    pub leaf: Leaf,
    /// What the operator will trust.
    trust: Bundle,
    /// What etcd trusts now.
    callers: Option<Bundle>,
}

impl Port {
    /// `issuer` is a further Secret with the CA of the members' own certificate.
    pub async fn read(kube: &Kube, files: &Files, issuer: Option<&str>) -> Result<Self> {
        let secret = files.cert.name.clone();
        let (cert, key) = (
            entry(kube, &files.cert).await?,
            entry(kube, &files.key).await?,
        );
        let own = kube.secret(&secret).await?.unwrap_or_default();
        ensure!(
            own.get("tls.crt") == Some(&cert) && own.get("tls.key") == Some(&key),
            "the operator reads the entries tls.crt and tls.key; add the members' certificate and key to Secret {secret} under those names"
        );
        let leaf = Leaf::parse(&cert, &key).map_err(|flaw| anyhow!("Secret {secret} {flaw}"))?;

        let usual = |name: &str| SecretFile {
            name: name.into(),
            key: Some("ca.crt".into()),
        };
        let mut further_cas = Vec::from_iter(files.ca.clone().into_iter().chain(issuer.map(usual)));
        further_cas.dedup();
        further_cas.retain(|file| *file != usual(&secret));
        let mut pem = own.get("ca.crt").cloned().unwrap_or_default();
        for file in &further_cas {
            pem.push(b'\n');
            pem.extend(entry(kube, file).await?);
        }
        let unknown = || format!("the CA of Secret {secret} is not known; add it there as ca.crt");
        let callers = match &files.ca {
            Some(file) => Bundle::parse(&entry(kube, file).await?).ok(),
            None => None,
        };
        let trust = Bundle::parse(&pem).ok().with_context(unknown)?;
        Ok(Self {
            secret,
            further_cas,
            leaf,
            trust,
            callers,
        })
    }

    /// `members` is the wildcard under which new members will be named.
    pub fn check(&self, members: &str, dials: bool, losses: &mut Losses) -> Result<()> {
        let secret = &self.secret;
        let usages = [Usage::Server]
            .into_iter()
            .chain(dials.then_some(Usage::Client));
        for usage in usages {
            if let Err(flaw) = self.leaf.check(usage, &self.trust, Timestamp::now()) {
                bail!("tls.crt in Secret {secret} {flaw}; {REISSUE}");
            }
        }
        ensure!(
            self.leaf.covers(members),
            "tls.crt in Secret {secret} lacks the name {members}, which new members need; {REISSUE}"
        );
        if self.trusts_more() {
            losses.push(format!(
                "the separate CAs of Secret {secret} and of its callers: certificates from either will be let in"
            ));
        }
        Ok(())
    }

    /// The operator has one bundle for each port, so a caller's certificate may be from any CA in it.
    pub fn trusts_more(&self) -> bool {
        (self.callers.as_ref()).is_some_and(|callers| !callers.includes(&self.trust))
    }

    pub fn checks_callers(&self) -> bool {
        self.callers.is_some()
    }

    pub fn spec(&self, reference: &str) -> Value {
        let mut spec = json!({reference: {"name": self.secret}});
        if !self.further_cas.is_empty() {
            spec["caSecretRefs"] = json!(self.further_cas);
        }
        spec
    }
}

/// The client port, and what the operator will present to it.
pub struct Client {
    pub port: Port,
    pub identity: Option<(String, Leaf)>,
}

impl Client {
    /// With no Secret `named`, the members' own certificate may do.
    pub async fn with(kube: &Kube, port: Port, named: Option<&str>) -> Result<Self> {
        let Some(callers) = &port.callers else {
            return Ok(Self {
                port,
                identity: None,
            });
        };
        let name = named.unwrap_or(&port.secret).to_owned();
        let file = |key: &str| SecretFile {
            name: name.clone(),
            key: Some(key.into()),
        };
        let (cert, key) = (
            entry(kube, &file("tls.crt")).await?,
            entry(kube, &file("tls.key")).await?,
        );
        let accepted = Leaf::parse(&cert, &key).and_then(|leaf| {
            leaf.check(Usage::Client, callers, Timestamp::now())
                .map(|()| leaf)
        });
        let leaf = accepted.map_err(|flaw| {
            anyhow!("etcd asks for a client certificate, and tls.crt in Secret {name} {flaw}; name another Secret with --client-secret")
        })?;
        Ok(Self {
            port,
            identity: Some((name, leaf)),
        })
    }

    pub fn tls(&self) -> Tls {
        Tls {
            ca: Some(self.port.trust.pem().into()),
            identity: self.identity.as_ref().map(|(_, leaf)| Identity {
                cert: leaf.cert_pem().into(),
                key: leaf.key_pem().into(),
            }),
        }
    }

    pub fn spec(&self) -> Value {
        let mut spec = self.port.spec("serverSecretRef");
        if let Some((name, _)) = &self.identity {
            spec["operatorClientSecretRef"] = json!({"name": name});
        }
        spec
    }
}

async fn entry(kube: &Kube, file: &SecretFile) -> Result<Vec<u8>> {
    let (name, key) = (&file.name, file.key.as_deref().unwrap_or_default());
    let entries = kube.secret(name).await?;
    let mut entries =
        entries.with_context(|| format!("there is no Secret {name} {}", kube.scope()))?;
    entries
        .remove(key)
        .with_context(|| format!("Secret {name} has no {key}"))
}

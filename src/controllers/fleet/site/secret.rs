//! The Secret in which a site keeps its key and its kubeconfig for the hub.

use anyhow::{Context, Result};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{Api, ResourceExt, api::PostParams};
use rcgen::KeyPair;

use super::kubeconfig::Credential;
use crate::pki;

const KEY: &str = "site.key";
const KUBECONFIG: &str = "kubeconfig";

pub struct SiteSecret {
    api: Api<Secret>,
    secret: Secret,
    pub key: KeyPair,
}

impl SiteSecret {
    /// The key is stored before the hub hears of it, so that no restart changes who the site is.
    pub async fn open(api: Api<Secret>, site: &str) -> Result<Self> {
        let name = format!("etcd-site-{site}");
        let found = api.get_opt(&name).await;
        let secret = match found.with_context(|| format!("read the Secret {name}"))? {
            Some(secret) => secret,
            None => {
                let key = ByteString(KeyPair::generate()?.serialize_pem().into_bytes());
                let mut secret = Secret::default();
                (secret.metadata.name, secret.data) =
                    (Some(name.clone()), Some([(KEY.into(), key)].into()));
                let created = match api.create(&PostParams::default(), &secret).await {
                    // An earlier attempt has stored its key after all.
                    Err(kube::Error::Api(status)) if status.is_already_exists() => {
                        api.get(&name).await
                    }
                    created => created,
                };
                created.with_context(|| format!("create the Secret {name}"))?
            }
        };
        let key = secret.data.as_ref().and_then(|data| data.get(KEY));
        let key =
            key.and_then(|pem| KeyPair::from_pem(str::from_utf8(&pki::tidy(&pem.0)).ok()?).ok());
        let key = key.with_context(|| {
            format!("the Secret {name} has no PKCS#8 key in {KEY}; restore it, or delete the Secret to start with a new key")
        })?;
        Ok(Self { api, secret, key })
    }

    pub fn credential(&self) -> Option<Credential> {
        Credential::parse(&self.secret.data.as_ref()?.get(KUBECONFIG)?.0)
    }

    pub async fn store(&self, credential: &Credential) -> Result<()> {
        let (mut secret, name) = (self.secret.clone(), self.secret.name_any());
        let yaml = ByteString(credential.to_yaml()?.into_bytes());
        (secret.data.get_or_insert_default()).insert(KUBECONFIG.into(), yaml);
        let stored = self
            .api
            .replace(&name, &PostParams::default(), &secret)
            .await;
        stored
            .map(drop)
            .with_context(|| format!("update the Secret {name}"))
    }
}

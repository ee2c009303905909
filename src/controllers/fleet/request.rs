//! How a site asks for a credential, and what the hub checks. Both drivers use a certificate
//! signing request, since it proves that the asker holds the site's key.

use age::pq;
use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use k8s_openapi::{
    ByteString,
    api::certificates::v1::{
        CertificateSigningRequest as Request, CertificateSigningRequestCondition,
        CertificateSigningRequestSpec,
    },
};
use kube::api::ObjectMeta;
use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair, PublicKeyData};
use serde::{Deserialize, Serialize};
use x509_parser::{
    oid_registry::{OID_X509_COMMON_NAME, OID_X509_ORGANIZATIONAL_UNIT},
    prelude::{FromDer, X509CertificationRequest},
};

use super::{NAMESPACE, SITE_LABEL};
use crate::{
    api::{Driver, EtcdSite},
    pki::armour,
};

/// The hub's signer or API server may grant less.
pub const LIFETIME_SECONDS: i32 = 30 * 86_400;
const USAGES: [&str; 2] = ["client auth", "digital signature"];
const PEM_LABEL: &str = "CERTIFICATE REQUEST";

pub fn signer(driver: Driver) -> &'static str {
    match driver {
        Driver::Certificate => "kubernetes.io/kube-apiserver-client",
        Driver::Token => "etcd-operator.cozystack.io/site-token-v1",
    }
}

pub fn fingerprint(public_key_der: &[u8]) -> String {
    crate::hash::short(public_key_der, 16)
}

/// Who a site is to the hub's API server. The key is part of it, because a certificate cannot be
/// withdrawn: it must gain nothing when another site takes the name.
pub fn user(site: &EtcdSite) -> String {
    let name = site.metadata.name.as_deref().unwrap_or_default();
    match site.spec.driver {
        Driver::Certificate => format!("etcd-site:{name}:{}", site.spec.key),
        Driver::Token => format!("system:serviceaccount:{NAMESPACE}:{}", account(site)),
    }
}

pub fn account(site: &EtcdSite) -> String {
    let name = site.metadata.name.as_deref().unwrap_or_default();
    format!("site-{name}-{}", site.spec.key)
}

/// A request for a token also names, under the signature, the age key to encrypt it to.
pub fn new(site: &EtcdSite, key: &KeyPair, reader: &pq::Recipient) -> Result<Request> {
    let name = site.metadata.name.clone().unwrap_or_default();
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    (params.distinguished_name).push(DnType::CommonName, user(site));
    if site.spec.driver == Driver::Token {
        (params.distinguished_name).push(DnType::OrganizationalUnitName, reader.to_string());
    }
    Ok(Request {
        metadata: ObjectMeta {
            // Whoever could foresee the name could take it first.
            generate_name: Some(format!("etcd-site-{name}-")),
            labels: Some([(SITE_LABEL.into(), name)].into()),
            ..Default::default()
        },
        spec: CertificateSigningRequestSpec {
            request: encode(&params, key)?,
            signer_name: signer(site.spec.driver).into(),
            usages: Some(USAGES.map(String::from).into()),
            expiration_seconds: Some(LIFETIME_SECONDS),
            ..Default::default()
        },
        status: None,
    })
}

fn encode(params: &CertificateParams, key: &KeyPair) -> Result<ByteString> {
    let signed = params.serialize_request(key)?;
    Ok(ByteString(armour(PEM_LABEL, signed.der()).into_bytes()))
}

pub fn key_fingerprint(key: &KeyPair) -> String {
    fingerprint(&key.subject_public_key_info())
}

pub enum Requested {
    Certificate,
    Token(pq::Recipient),
}

/// What a request asks for, if it is exactly one that this site would make.
pub fn check(request: &Request, site: &EtcdSite) -> Result<Requested> {
    let (spec, driver) = (&request.spec, site.spec.driver);
    ensure!(
        spec.signer_name == signer(driver),
        "the EtcdSite's spec.driver is {driver:?}"
    );
    let mut usages = spec.usages.clone().unwrap_or_default();
    usages.sort();
    ensure!(usages == USAGES, "the usages must be exactly {USAGES:?}");
    // With one spelling only, the signer cannot read another request out of the same text.
    let block = pem::parse(&spec.request.0).ok();
    let block = block.filter(|b| armour(PEM_LABEL, b.contents()).as_bytes() == spec.request.0);
    let block = block.context("it must be one PEM block and nothing else")?;
    let parsed = X509CertificationRequest::from_der(block.contents()).ok();
    let (_, parsed) = (parsed.filter(|(rest, _)| rest.is_empty())).context("it is damaged")?;
    let info = &parsed.certification_request_info;
    let key = fingerprint(info.subject_pki.raw);
    ensure!(
        key == site.spec.key,
        "its key {key} is not the EtcdSite's spec.key; choose another site name or, if this is \
         that site, have spec.key changed"
    );
    ensure!(parsed.verify_signature().is_ok(), "its signature is wrong");
    ensure!(info.attributes().is_empty(), "it must have no extensions");

    let parts = info.subject.iter_attributes();
    let parts = Vec::from_iter(parts.map(|part| (part.attr_type(), part.as_str().ok())));
    let user = user(site);
    let own = (&OID_X509_COMMON_NAME, Some(user.as_str()));
    let requested = match (driver, parts.as_slice()) {
        (Driver::Certificate, [name]) if *name == own => Some(Requested::Certificate),
        (Driver::Token, [name, (unit, Some(reader))])
            if *name == own && **unit == OID_X509_ORGANIZATIONAL_UNIT =>
        {
            reader.parse().ok().map(Requested::Token)
        }
        _ => None,
    };
    requested.with_context(|| format!("its subject must be exactly that of {user}"))
}

pub fn condition<'a>(
    request: &'a Request,
    kind: &str,
) -> Option<&'a CertificateSigningRequestCondition> {
    let conditions = request.status.as_ref()?.conditions.as_ref()?;
    conditions.iter().find(|condition| condition.type_ == kind)
}

/// It travels in the approval's message, which every holder of a bootstrap credential can read.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Token {
    pub token: String,
    pub expires_at: Timestamp,
}

impl Token {
    pub fn seal(&self, reader: &pq::Recipient) -> Result<String> {
        let plain = serde_json::to_vec(self)?;
        Ok(hex::encode(age::encrypt(reader, &plain)?))
    }

    pub fn open(sealed: &str, reader: &pq::Identity) -> Option<Self> {
        let plain = age::decrypt(reader, &hex::decode(sealed).ok()?).ok()?;
        serde_json::from_slice(&plain).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::EtcdSiteSpec;

    fn site(name: &str, key: &KeyPair, driver: Driver) -> EtcdSite {
        let spec = EtcdSiteSpec {
            accepted: true,
            key: key_fingerprint(key),
            driver,
        };
        EtcdSite::new(name, spec)
    }

    #[test]
    fn only_the_sites_own_request_passes() -> Result<()> {
        let (key, stranger) = (KeyPair::generate()?, KeyPair::generate()?);
        let reader = pq::Identity::generate().to_public();
        for driver in [Driver::Certificate, Driver::Token] {
            let east = site("east", &key, driver);
            let good = new(&east, &key, &reader)?;
            check(&good, &east)?;
            let refuses = |words: &str, change: &dyn Fn(&mut CertificateSigningRequestSpec)| {
                let mut request = good.clone();
                change(&mut request.spec);
                let error = check(&request, &east).err().map(|error| error.to_string());
                assert!(
                    error.as_ref().is_some_and(|e| e.contains(words)),
                    "{words}: {error:?}"
                );
            };
            let signed = |change: &dyn Fn(&mut CertificateParams)| {
                let mut params = CertificateParams::default();
                (params.distinguished_name).push(DnType::CommonName, user(&east));
                if driver == Driver::Token {
                    let unit = DnType::OrganizationalUnitName;
                    params.distinguished_name.push(unit, reader.to_string());
                }
                change(&mut params);
                encode(&params, &key).unwrap()
            };
            let mut unchanged = good.clone();
            unchanged.spec.request = signed(&|_| {});
            check(&unchanged, &east)?;

            refuses("spec.driver", &|s| s.signer_name = "example.com/any".into());
            refuses("usages", &|s| s.usages = None);
            refuses("usages", &|s| {
                s.usages.as_mut().unwrap().push("server auth".into())
            });
            let theirs = new(&east, &stranger, &reader)?.spec.request;
            refuses("spec.key", &|s| s.request = theirs.clone());
            refuses("one PEM block", &|s| s.request.0.extend(&theirs.0));
            refuses("one PEM block", &|s| s.request.0.clear());
            refuses("signature", &|s| {
                let mut der = pem::parse(&s.request.0).unwrap().into_contents();
                *der.last_mut().unwrap() ^= 1;
                s.request.0 = armour(PEM_LABEL, &der).into_bytes();
            });
            let west = new(&site("west", &key, driver), &key, &reader)?
                .spec
                .request;
            refuses("subject", &|s| s.request = west.clone());
            for part in [DnType::OrganizationName, DnType::OrganizationalUnitName] {
                let grouped = signed(&|p| p.distinguished_name.push(part.clone(), "admins"));
                refuses("subject", &|s| s.request = grouped.clone());
            }
            let ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
            refuses("extensions", &|s| s.request = signed(&|p| p.is_ca = ca));
        }
        Ok(())
    }

    #[test]
    fn only_the_asker_opens_a_token() -> Result<()> {
        let (asker, other) = (pq::Identity::generate(), pq::Identity::generate());
        let token = Token {
            token: "secret".into(),
            expires_at: Timestamp::UNIX_EPOCH,
        };
        let sealed = token.seal(&asker.to_public())?;
        assert_eq!(Token::open(&sealed, &asker).unwrap().token, "secret");
        assert!(Token::open(&sealed, &other).is_none());
        Ok(())
    }
}

use super::{
    Bundle, Flaw, armour,
    certificate::{Certificate, timestamp},
    check_cache, tidy,
};
use jiff::Timestamp;
use rustls::{
    CertificateError, Error,
    client::verify_server_cert_signed_by_trust_anchor,
    crypto::aws_lc_rs::default_provider,
    pki_types::{PrivateKeyDer, UnixTime, pem::PemObject},
    server::{ParsedCertificate, WebPkiClientVerifier},
};
use std::{collections::BTreeSet, fmt, time::Duration};
use x509_parser::x509::X509Version;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Usage {
    Server,
    Client,
}

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Server => "serverAuth",
            Self::Client => "clientAuth",
        })
    }
}

/// A certificate, its intermediates, and the key that belongs to it.
#[derive(Clone, PartialEq, Eq)]
pub struct Leaf {
    /// Never empty.
    pub(super) chain: Vec<Certificate>,
    pub(super) key: String,
}

impl Leaf {
    pub fn parse(cert: &[u8], key: &[u8]) -> Result<Self, Flaw> {
        let chain = Certificate::all_in(cert)?;
        let key = PrivateKeyDer::from_pem_slice(&tidy(key)).map_err(|_| Flaw::BadKey)?;
        let label = match key {
            PrivateKeyDer::Pkcs1(_) => "RSA PRIVATE KEY",
            PrivateKeyDer::Sec1(_) => "EC PRIVATE KEY",
            _ => "PRIVATE KEY",
        };
        let pem = armour(label, key.secret_der());
        check_cache::once("owns", [&*chain[0].der, pem.as_bytes()], || {
            let signer = default_provider().key_provider.load_private_key(key);
            let signer = signer.map_err(|_| Flaw::BadKey)?;
            let public = signer.public_key().ok_or(Flaw::BadKey)?;
            let matches = public.as_ref() == chain[0].fields().public_key().raw;
            matches.then_some(()).ok_or(Flaw::KeyMismatch)
        })?;
        Ok(Self { chain, key: pem })
    }

    pub fn cert_pem(&self) -> String {
        self.chain.iter().map(|link| &*link.pem).collect()
    }

    pub fn key_pem(&self) -> &str {
        &self.key
    }

    pub fn not_after(&self) -> Timestamp {
        self.chain[0].not_after
    }

    /// The user that etcd takes its holder for.
    pub fn common_name(&self) -> Option<String> {
        self.chain[0].common_name.clone()
    }

    /// Its DNS names, in lower case, and its IP addresses.
    pub fn names(&self) -> BTreeSet<String> {
        self.chain[0].names.clone()
    }

    /// Only a wildcard covers a wildcard.
    pub fn covers(&self, name: &str) -> bool {
        let names = &self.chain[0].names;
        let parent = name.split_once('.').map(|(_, parent)| parent);
        names.contains(name) || parent.is_some_and(|parent| names.contains(&format!("*.{parent}")))
    }

    /// Whether one who trusts `trust` would now accept it for `usage`.
    pub fn check(&self, usage: Usage, trust: &Bundle, now: Timestamp) -> Result<(), Flaw> {
        let own = &self.chain[0];
        if now > self.not_after() {
            return Err(Flaw::Expired(self.not_after()));
        }
        if now < own.not_before {
            return Err(Flaw::NotYetValid(own.not_before));
        }
        if !own.allows(usage)? {
            return Err(Flaw::UsageMissing(usage));
        }
        self.verify(usage, trust, now).map_err(|error| match error {
            Error::InvalidCertificate(CertificateError::ExpiredContext { not_after, .. }) => {
                Flaw::IntermediateExpired(timestamp(not_after.as_secs().cast_signed()))
            }
            Error::InvalidCertificate(
                CertificateError::UnknownIssuer | CertificateError::BadSignature,
            ) => Flaw::Untrusted,
            _ if own.fields().is_ca() => {
                Flaw::Refused("it is a CA; have it sign a certificate".into())
            }
            _ if own.fields().version() != X509Version::V3 => {
                Flaw::Refused("it is not X.509 version 3; issue it with extensions".into())
            }
            other => Flaw::Refused(other.to_string()),
        })
    }

    fn verify(&self, usage: Usage, trust: &Bundle, now: Timestamp) -> Result<(), Error> {
        // The time matters only by which certificates it makes valid.
        let current = self.chain.iter().map(|link| {
            let span = link.not_before.as_second()..=link.not_after.as_second();
            span.contains(&now.as_second())
        });
        let claim = format!("{usage} {:?}", Vec::from_iter(current));
        let certificates = self.chain.iter().chain(trust.valid(now));
        check_cache::once(
            &claim,
            certificates.map(|certificate| &*certificate.der),
            || self.find_path(usage, trust, now),
        )
    }

    fn find_path(&self, usage: Usage, trust: &Bundle, now: Timestamp) -> Result<(), Error> {
        let (provider, roots) = (default_provider(), trust.roots(now));
        let own = self.chain[0].as_der();
        let between = Vec::from_iter(self.chain[1..].iter().map(Certificate::as_der));
        let now = UnixTime::since_unix_epoch(Duration::from_secs(now.as_second().unsigned_abs()));
        match usage {
            Usage::Server => verify_server_cert_signed_by_trust_anchor(
                &ParsedCertificate::try_from(&own)?,
                &roots,
                &between,
                now,
                provider.signature_verification_algorithms.all,
            ),
            Usage::Client => {
                WebPkiClientVerifier::builder_with_provider(roots.into(), provider.into())
                    .build()
                    .map_err(|_| CertificateError::UnknownIssuer)?
                    .verify_client_cert(&own, &between, now)
                    .map(drop)
            }
        }
    }
}

impl fmt::Debug for Leaf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Leaf({:?} to {})", self.common_name(), self.not_after())
    }
}

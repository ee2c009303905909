use super::{Bundle, Flaw, Leaf, Usage, certificate::Certificate, check_cache};
use anyhow::Result;
use jiff::Timestamp;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose,
};
use std::{collections::BTreeSet, time::Duration};

/// Certificates start this long ago, for the sake of clocks that run behind.
const SKEW: Duration = Duration::from_secs(3600);
/// How many CAs back a client may be and still accept a new certificate.
const MAX_CROSS_SIGNED: usize = 3;

/// A CA with its key. Its chain is its own certificate and then cross-signed ones: itself as its
/// predecessor signed it, and so on back. With those, a client that loaded an earlier CA once and
/// for all still accepts what this one issues.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Authority(Leaf);

/// A certificate that is wanted.
#[derive(Clone, Debug)]
pub struct Request {
    pub common_name: String,
    /// As [`Leaf::names`] spells them.
    pub names: BTreeSet<String>,
    pub usages: &'static [Usage],
    pub validity: Duration,
}

impl Authority {
    pub fn parse(cert: &[u8], key: &[u8]) -> Result<Self, Flaw> {
        Leaf::parse(cert, key).map(Self)
    }

    pub fn generate(
        name: &str,
        validity: Duration,
        predecessor: Option<&Self>,
        now: Timestamp,
    ) -> Result<Self> {
        let key = new_key()?;
        // Two CAs that are trusted together must differ in name.
        let name = &name[..name.floor_char_boundary(55)];
        let name = format!("{name} {:08x}", fastrand::u32(..));
        let mut params = dated(CertificateParams::default(), &name, validity, now);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let mut chain = vec![Certificate::parse(params.self_signed(&key)?.der())?];
        if let Some(old) = predecessor.filter(|old| now < old.0.not_after()) {
            params.use_authority_key_identifier_extension = true;
            let cross_signed = params.signed_by(&key, &old.issuer()?)?;
            chain.push(Certificate::parse(cross_signed.der())?);
            chain.extend(old.cross_signed(now).take(MAX_CROSS_SIGNED - 1));
        }
        let key = key.serialize_pem();
        Ok(Self(Leaf { chain, key }))
    }

    /// What [`Authority::parse`] reads.
    pub fn stored(&self) -> &Leaf {
        &self.0
    }

    pub fn bundle(&self) -> Bundle {
        Bundle([self.0.chain[0].clone()].into())
    }

    pub fn is_due(&self, validity: Duration, now: Timestamp) -> bool {
        is_due(self.0.not_after(), validity, now)
    }

    pub fn signed(&self, leaf: &Leaf) -> bool {
        let (own, theirs) = (&self.0.chain[0], &leaf.chain[0]);
        let verify = || (theirs.fields()).verify_signature(Some(own.fields().public_key()));
        check_cache::once("signed", [&*own.der, &*theirs.der], verify).is_ok()
    }

    pub fn issue(&self, request: &Request, now: Timestamp) -> Result<Leaf> {
        let params = CertificateParams::new(Vec::from_iter(request.names.iter().cloned()))?;
        let mut params = dated(params, &request.common_name, request.validity, now);
        params.use_authority_key_identifier_extension = true;
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = Vec::from_iter(request.usages.iter().map(|u| match u {
            Usage::Server => ExtendedKeyUsagePurpose::ServerAuth,
            Usage::Client => ExtendedKeyUsagePurpose::ClientAuth,
        }));
        let key = new_key()?;
        let own = Certificate::parse(params.signed_by(&key, &self.issuer()?)?.der())?;
        Ok(Leaf {
            chain: [own].into_iter().chain(self.cross_signed(now)).collect(),
            key: key.serialize_pem(),
        })
    }

    fn cross_signed(&self, now: Timestamp) -> impl Iterator<Item = Certificate> {
        let cross_signed = self.0.chain[1..].iter();
        cross_signed.take_while(move |b| now < b.not_after).cloned()
    }

    fn issuer(&self) -> Result<Issuer<'static, KeyPair>> {
        let key = KeyPair::from_pem(&self.0.key)?;
        Ok(Issuer::from_ca_cert_der(&self.0.chain[0].as_der(), key)?)
    }
}

impl Request {
    /// Whether `leaf` is what is asked for, and not yet due for renewal.
    pub fn is_met_by(&self, leaf: &Leaf, now: Timestamp) -> bool {
        leaf.chain[0].names == self.names
            && leaf.chain[0].common_name.as_ref() == Some(&self.common_name)
            && !is_due(leaf.not_after(), self.validity, now)
    }
}

/// A third of its life is left, or more than a whole one because the setting was lowered.
fn is_due(not_after: Timestamp, validity: Duration, now: Timestamp) -> bool {
    let left = Duration::try_from(not_after.duration_since(now)).unwrap_or_default();
    left <= validity / 3 || left > validity + SKEW
}

fn dated(
    mut params: CertificateParams,
    common_name: &str,
    validity: Duration,
    now: Timestamp,
) -> CertificateParams {
    let since_epoch = Duration::from_secs(now.as_second().unsigned_abs());
    let now = rcgen::date_time_ymd(1970, 1, 1) + since_epoch;
    (params.not_before, params.not_after) = (now - SKEW, now + validity);
    params.distinguished_name = DistinguishedName::new();
    (params.distinguished_name).push(DnType::CommonName, common_name);
    params
}

/// rcgen's default is P-384, whose handshakes cost both ends several times as much.
fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

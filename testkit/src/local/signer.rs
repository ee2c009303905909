//! Certificates as users bring them: in every form, and with every flaw.

use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};

/// A CA in memory: a root, or an intermediate under one.
pub struct Signer {
    issuer: CertifiedIssuer<'static, KeyPair>,
    root: String,
    intermediates: String,
}

#[derive(Clone, Copy, Debug)]
pub enum KeyForm {
    EcPkcs8,
    /// With the block of parameters that `openssl ecparam -genkey` puts first.
    EcSec1,
    RsaPkcs1,
    RsaPkcs8,
}

#[derive(Clone, Debug)]
pub struct Order {
    pub common_name: String,
    pub names: Vec<String>,
    pub serves: bool,
    pub dials: bool,
    pub valid: Range<Timestamp>,
    pub key: KeyForm,
}

/// What a TLS Secret holds, in PEM.
#[derive(Clone, Debug)]
pub struct Issued {
    pub cert: String,
    pub key: String,
    pub ca: String,
}

impl Order {
    /// For servers and clients, from yesterday to tomorrow.
    pub fn new(common_name: &str, names: &[impl AsRef<str>]) -> Self {
        let (now, day) = (Timestamp::now(), SignedDuration::from_hours(24));
        Self {
            common_name: common_name.into(),
            names: names.iter().map(|name| name.as_ref().into()).collect(),
            serves: true,
            dials: true,
            valid: now - day..now + day,
            key: KeyForm::EcPkcs8,
        }
    }

    pub fn client(common_name: &str) -> Self {
        Self {
            serves: false,
            ..Self::new(common_name, &[] as &[&str])
        }
    }
}

impl Signer {
    pub fn new() -> Result<Self> {
        Self::until(Timestamp::now() + SignedDuration::from_hours(240))
    }

    pub fn until(end: Timestamp) -> Result<Self> {
        let issuer = CertifiedIssuer::self_signed(authority(end), KeyPair::generate()?)?;
        Ok(Self {
            root: issuer.pem(),
            intermediates: String::new(),
            issuer,
        })
    }

    pub fn intermediate(&self, end: Timestamp) -> Result<Self> {
        let key = KeyPair::generate()?;
        let issuer = CertifiedIssuer::signed_by(authority(end), key, &self.issuer)?;
        Ok(Self {
            root: self.root.clone(),
            intermediates: issuer.pem() + &self.intermediates,
            issuer,
        })
    }

    pub fn root(&self) -> &str {
        &self.root
    }

    /// The root as if it were a server's own certificate, as `openssl req -x509` makes one.
    pub fn itself(&self) -> Issued {
        Issued {
            cert: self.issuer.pem(),
            key: self.issuer.key().serialize_pem(),
            ca: self.root.clone(),
        }
    }

    pub fn issue(&self, order: &Order) -> Result<Issued> {
        let mut params = dated(CertificateParams::new(order.names.clone())?, &order.valid);
        (params.distinguished_name).push(DnType::CommonName, order.common_name.as_str());
        let server = order.serves.then_some(ExtendedKeyUsagePurpose::ServerAuth);
        let client = order.dials.then_some(ExtendedKeyUsagePurpose::ClientAuth);
        params.extended_key_usages = server.into_iter().chain(client).collect();
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate_for(match order.key {
            KeyForm::EcPkcs8 | KeyForm::EcSec1 => &rcgen::PKCS_ECDSA_P256_SHA256,
            KeyForm::RsaPkcs1 | KeyForm::RsaPkcs8 => &rcgen::PKCS_RSA_SHA256,
        })?;
        Ok(Issued {
            cert: params.signed_by(&key, &self.issuer)?.pem() + &self.intermediates,
            key: spelled(&key, order.key),
            ca: self.root.clone(),
        })
    }
}

impl Issued {
    pub fn values(&self) -> [(&'static str, &str); 3] {
        [
            ("tls.crt", &self.cert),
            ("tls.key", &self.key),
            ("ca.crt", &self.ca),
        ]
    }

    /// As Windows would have saved it.
    #[must_use]
    pub fn with_crlf_and_bom(&self) -> Self {
        let saved = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
        Self {
            cert: saved(&self.cert),
            key: saved(&self.key),
            ca: saved(&self.ca),
        }
    }

    pub fn client_tls(&self) -> etcd_client::TlsOptions {
        etcd_client::TlsOptions::new()
            .ca_certificate(etcd_client::Certificate::from_pem(&self.ca))
            .identity(etcd_client::Identity::from_pem(&self.cert, &self.key))
    }
}

fn authority(end: Timestamp) -> CertificateParams {
    let start = Timestamp::now().min(end) - SignedDuration::from_hours(240);
    let mut params = dated(CertificateParams::default(), &(start..end));
    let name = format!("test-ca-{:08x}", fastrand::u32(..));
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    params
}

fn dated(mut params: CertificateParams, valid: &Range<Timestamp>) -> CertificateParams {
    let time = |at: Timestamp| {
        rcgen::date_time_ymd(1970, 1, 1) + Duration::from_secs(at.as_second().unsigned_abs())
    };
    (params.not_before, params.not_after) = (time(valid.start), time(valid.end));
    params
}

/// rcgen writes only PKCS#8, which wraps the older forms at a fixed offset for each kind of key.
fn spelled(key: &KeyPair, form: KeyForm) -> String {
    const P256: &[u8] = b"\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07";
    let style = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    let block = |label: &str, der: &[u8]| pem::encode_config(&pem::Pem::new(label, der), style);
    let der = key.serialized_der();
    match form {
        KeyForm::EcPkcs8 | KeyForm::RsaPkcs8 => key.serialize_pem(),
        KeyForm::RsaPkcs1 => block("RSA PRIVATE KEY", &der[26..]),
        KeyForm::EcSec1 => {
            let parts: [&[u8]; 6] = [
                b"\x30\x77\x02\x01\x01\x04\x20",
                &der[36..68],
                b"\xa0\x0a",
                P256,
                b"\xa1\x44\x03\x42\x00",
                key.public_key_raw(),
            ];
            block("EC PARAMETERS", P256) + &block("EC PRIVATE KEY", &parts.concat())
        }
    }
}

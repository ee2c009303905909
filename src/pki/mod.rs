//! Certificates: reading, checking and issuing them. It knows nothing of Kubernetes.

mod authority;
mod bundle;
mod check_cache;
mod leaf;
#[cfg(test)]
mod tests;

pub use authority::{Authority, Request};
pub(crate) use bundle::Bundle;
pub use leaf::{Leaf, Usage};

use jiff::Timestamp;
use rustls::pki_types::{CertificateDer, pem::PemObject};
use x509_parser::prelude::{FromDer, X509Certificate};

/// Why a certificate cannot be used. The text follows the name of the file that holds it.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Flaw {
    #[error("holds no PEM certificate (no BEGIN CERTIFICATE line)")]
    NoCertificate,
    #[error("is damaged or cut short")]
    Damaged,
    #[error("is not an unencrypted PEM private key (PKCS#1, PKCS#8 or EC; RSA needs 2048 bits)")]
    BadKey,
    #[error("does not belong to the first certificate in tls.crt")]
    KeyMismatch,
    #[error("expired at {0}")]
    Expired(Timestamp),
    #[error("holds an intermediate that expired at {0}")]
    IntermediateExpired(Timestamp),
    #[error("is not valid before {0}")]
    NotYetValid(Timestamp),
    #[error("lacks the name {0}")]
    NameMissing(String),
    #[error("lacks the extended key usage {0}")]
    UsageMissing(Usage),
    #[error("is not signed by a valid CA in ca.crt; intermediates belong in tls.crt")]
    Untrusted,
    #[error("is refused by TLS: {0}")]
    Refused(String),
}

/// Undoes what editors and concatenation do to PEM: byte-order marks, indentation, CRLF, and
/// files joined without a final newline.
pub fn tidy(pem: &[u8]) -> Vec<u8> {
    let text = String::from_utf8_lossy(pem)
        .replace('\u{feff}', "")
        .replace("----------BEGIN", "-----\n-----BEGIN");
    let mut tidied = String::with_capacity(text.len() + 1);
    tidied.extend(text.lines().flat_map(|line| [line.trim(), "\n"]));
    tidied.into()
}

/// A certificate that is known to parse.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Certificate(Vec<u8>);

impl Certificate {
    fn all_in(pem: &[u8]) -> Result<Vec<Self>, Flaw> {
        let pem = tidy(pem);
        let parsed = CertificateDer::pem_slice_iter(&pem).map(|der| {
            let der = der.map_err(|_| Flaw::Damaged)?;
            X509Certificate::from_der(&der).map_err(|_| Flaw::Damaged)?;
            Ok(Self(der.to_vec()))
        });
        match parsed.collect::<Result<Vec<_>, _>>()? {
            none if none.is_empty() => Err(Flaw::NoCertificate),
            found => Ok(found),
        }
    }

    fn der(&self) -> CertificateDer<'_> {
        self.0.as_slice().into()
    }

    fn fields(&self) -> X509Certificate<'_> {
        let parsed = X509Certificate::from_der(&self.0);
        parsed.expect("it parsed when it was made").1
    }

    fn not_after(&self) -> Timestamp {
        timestamp(self.fields().validity().not_after.timestamp())
    }

    fn pem(&self) -> String {
        armour("CERTIFICATE", &self.0)
    }
}

/// X.509's "never" is a day past the last time that jiff can hold.
fn timestamp(seconds: i64) -> Timestamp {
    Timestamp::from_second(seconds).unwrap_or(match seconds {
        ..0 => Timestamp::MIN,
        _ => Timestamp::MAX,
    })
}

pub fn armour(label: &str, der: &[u8]) -> String {
    let style = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    pem::encode_config(&pem::Pem::new(label, der), style)
}

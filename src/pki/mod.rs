//! Certificates: reading, checking and issuing them. It knows nothing of Kubernetes.

mod authority;
mod bundle;
mod certificate;
mod check_cache;
mod leaf;
#[cfg(test)]
mod tests;

pub use authority::{Authority, Request};
pub(crate) use bundle::Bundle;
pub use leaf::{Leaf, Usage};

use jiff::Timestamp;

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

pub fn armour(label: &str, der: &[u8]) -> String {
    let style = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    pem::encode_config(&pem::Pem::new(label, der), style)
}

//! One certificate, parsed once: each reconcile asks about its dates and names many times.

use super::{Flaw, Usage, armour, tidy};
use jiff::Timestamp;
use rustls::pki_types::{CertificateDer, pem::PemObject};
use std::{collections::BTreeSet, net::IpAddr, ops::Deref, sync::Arc};
use x509_parser::{
    extensions::GeneralName,
    prelude::{FromDer, X509Certificate},
};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Certificate(Arc<Facts>);

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Facts {
    /// First, since a bundle's ID depends on the order.
    pub der: Vec<u8>,
    pub pem: String,
    pub not_before: Timestamp,
    pub not_after: Timestamp,
    pub subject: Vec<u8>,
    pub issuer: Vec<u8>,
    pub common_name: Option<String>,
    /// DNS names in lower case, and IP addresses.
    pub names: BTreeSet<String>,
    /// Whether it serves for a server, and for a client. `None` if that extension is damaged.
    usages: Option<(bool, bool)>,
}

impl Certificate {
    pub fn all_in(pem: &[u8]) -> Result<Vec<Self>, Flaw> {
        let pem = tidy(pem);
        let parsed = CertificateDer::pem_slice_iter(&pem)
            .map(|der| Self::parse(&der.map_err(|_| Flaw::Damaged)?));
        match parsed.collect::<Result<Vec<_>, _>>()? {
            none if none.is_empty() => Err(Flaw::NoCertificate),
            found => Ok(found),
        }
    }

    pub fn parse(der: &[u8]) -> Result<Self, Flaw> {
        let (_, fields) = X509Certificate::from_der(der).map_err(|_| Flaw::Damaged)?;
        let common_name = fields.subject().iter_common_name().last();
        let alternatives = fields.subject_alternative_name().ok().flatten();
        let names = alternatives.iter().flat_map(|all| &all.value.general_names);
        let usages = fields.extended_key_usage().ok().map(|usages| {
            usages.map_or((true, true), |it| {
                (it.value.server_auth, it.value.client_auth)
            })
        });
        Ok(Self(Arc::new(Facts {
            der: der.to_vec(),
            pem: armour("CERTIFICATE", der),
            not_before: timestamp(fields.validity().not_before.timestamp()),
            not_after: timestamp(fields.validity().not_after.timestamp()),
            subject: fields.subject().as_raw().into(),
            issuer: fields.issuer().as_raw().into(),
            common_name: common_name.and_then(|name| Some(name.as_str().ok()?.into())),
            names: names.filter_map(spelled).collect(),
            usages,
        })))
    }

    pub fn as_der(&self) -> CertificateDer<'_> {
        self.der.as_slice().into()
    }

    /// For what is seldom asked.
    pub fn fields(&self) -> X509Certificate<'_> {
        let parsed = X509Certificate::from_der(&self.der);
        parsed.expect("it parsed when it was made").1
    }

    pub fn allows(&self, usage: Usage) -> Result<bool, Flaw> {
        let (server, client) = self.usages.ok_or(Flaw::Damaged)?;
        Ok(match usage {
            Usage::Server => server,
            Usage::Client => client,
        })
    }
}

impl Deref for Certificate {
    type Target = Facts;

    fn deref(&self) -> &Facts {
        &self.0
    }
}

fn spelled(name: &GeneralName) -> Option<String> {
    match *name {
        GeneralName::DNSName(name) => Some(name.to_ascii_lowercase()),
        GeneralName::IPAddress(bytes) => {
            let four = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
            let address = four.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from));
            Some(address.ok()?.to_string())
        }
        _ => None,
    }
}

/// X.509's "never" is a day past the last time that jiff can hold.
pub(super) fn timestamp(seconds: i64) -> Timestamp {
    Timestamp::from_second(seconds).unwrap_or(match seconds {
        ..0 => Timestamp::MIN,
        _ => Timestamp::MAX,
    })
}

use super::{Flaw, Leaf, certificate::Certificate};
use jiff::Timestamp;
use rustls::RootCertStore;
use std::{collections::BTreeSet, fmt};

/// A set of trusted CAs. Their order and spelling in the file make no difference.
#[derive(Clone, PartialEq, Eq)]
pub struct Bundle(pub(super) BTreeSet<Certificate>);

impl Bundle {
    pub fn parse(pem: &[u8]) -> Result<Self, Flaw> {
        Ok(Self(Certificate::all_in(pem)?.into_iter().collect()))
    }

    pub fn pem(&self) -> String {
        self.0.iter().map(|ca| &*ca.pem).collect()
    }

    /// Names this very set.
    pub fn id(&self) -> String {
        crate::hash::short(self.pem(), 8)
    }

    pub fn includes(&self, other: &Self) -> bool {
        self.0.is_superset(&other.0)
    }

    /// These, and those of `other` that have not expired.
    #[must_use]
    pub fn with_valid_of(&self, other: &Self, now: Timestamp) -> Self {
        let all = self.0.iter().chain(other.valid(now));
        Self(all.cloned().collect())
    }

    /// When the last way from `leaf` to one of these CAs ends, intermediates included.
    pub fn expiry_for(&self, leaf: &Leaf) -> Option<Timestamp> {
        let through = |ca: &Certificate| {
            let signed = |link: &Certificate| link.issuer == ca.subject;
            let last = leaf.chain.iter().position(signed)?;
            let way = leaf.chain.iter().take(last + 1).skip(1).chain([ca]);
            way.map(|link| link.not_after).min()
        };
        self.0.iter().filter_map(through).max()
    }

    /// etcd refuses a chain whose root has expired, which rustls would not notice.
    pub(super) fn roots(&self, now: Timestamp) -> RootCertStore {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(self.valid(now).map(Certificate::as_der));
        roots
    }

    pub(super) fn valid(&self, now: Timestamp) -> impl Iterator<Item = &Certificate> {
        self.0.iter().filter(move |ca| now <= ca.not_after)
    }
}

impl fmt::Debug for Bundle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Bundle({} of {})", self.id(), self.0.len())
    }
}

//! Copies objects inside the API server's etcd, which is some fifty times cheaper than having the
//! manager form each cluster.

use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use etcd_client::{Client, GetOptions, Txn, TxnOp};
use k8s_openapi::ByteString;
use rcgen::{
    CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use serde_json::Value;
use x509_parser::extensions::GeneralName;

use super::world::{Tenant, Texts};

/// Marks the holes in a stencil. JSON cannot hold it.
const HOLE: char = '\0';
/// etcd takes at most 128 in a transaction.
const BATCH: usize = 100;

/// A text with holes where certain words were.
struct Stencil(Vec<(String, Option<usize>)>);

impl Stencil {
    fn new(text: &str, words: &[String]) -> Self {
        let mut marked = text.to_owned();
        for (number, word) in words.iter().enumerate() {
            marked = marked.replace(word, &format!("{HOLE}{number}{HOLE}"));
        }
        let parts = Vec::from_iter(marked.split(HOLE));
        let piece = |pair: &[&str]| (pair[0].into(), pair.get(1).and_then(|n| n.parse().ok()));
        Self(parts.chunks(2).map(piece).collect())
    }

    fn fill(&self, words: &[String]) -> String {
        let mut text = String::new();
        for (fixed, hole) in &self.0 {
            text += fixed;
            text += hole.map_or("", |number| &words[number]);
        }
        text
    }
}

/// The first tenant's objects, without its Events.
pub struct Original {
    objects: Vec<[Stencil; 2]>,
    uids: Vec<String>,
    service: Ipv4Addr,
    leaves: Vec<Leaf>,
}

impl Original {
    pub async fn read(store: &mut Client, active_tls: &Texts, authorities: &Texts) -> Result<Self> {
        let all = Some(GetOptions::new().with_prefix());
        let mut keys = store.kv_client().max_decoding_message_size(usize::MAX);
        let (first, stored) = (Tenant(0), keys.get("/registry/", all).await?);
        let (mut objects, mut uids, mut service) = (Vec::new(), Vec::new(), None);
        for entry in stored.kvs() {
            let (key, value) = (entry.key_str()?, String::from_utf8_lossy(entry.value()));
            if value.contains(&first.namespace()) && !key.starts_with("/registry/events/") {
                let object: Value = serde_json::from_str(&value)?;
                uids.extend(object["metadata"]["uid"].as_str().map(str::to_owned));
                let address = object["spec"]["clusterIP"].as_str();
                service = service.or(address.and_then(|address| address.parse().ok()));
                objects.push([key.to_owned(), value.into_owned()]);
            }
        }
        let holders = [
            ("client", "client"),
            ("peer", "peer"),
            ("operator", "client"),
        ];
        let leaves =
            holders.map(|(holder, port)| Leaf::read(active_tls, holder, authorities, port));
        let mut original = Self {
            objects: Vec::new(),
            uids,
            service: service.context("the cluster has no Service with an address")?,
            leaves: leaves.into_iter().collect::<Result<_>>()?,
        };
        let certificates = holders.map(|(holder, _)| active_tls[&format!("{holder}.crt")].clone());
        let words = original.words(first, &certificates)?;
        let cut = |object: [String; 2]| object.map(|text| Stencil::new(&text, &words));
        original.objects = objects.into_iter().map(cut).collect();
        Ok(original)
    }

    /// Returns the copy's server certificate. The CAs and the keys are the original's.
    pub async fn copy_to(&self, store: &mut Client, tenant: Tenant) -> Result<String> {
        let certificates = self.leaves.iter().map(|leaf| leaf.issue(tenant));
        let mut certificates = certificates.collect::<Result<Vec<_>>>()?;
        let words = self.words(tenant, &certificates)?;
        let put =
            |[key, value]: &[Stencil; 2]| TxnOp::put(key.fill(&words), value.fill(&words), None);
        let puts = Vec::from_iter(self.objects.iter().map(put));
        store.txn(Txn::new().and_then(puts)).await?;
        Ok(certificates.swap_remove(0))
    }

    /// Everything in which tenants differ, in one order.
    fn words(&self, tenant: Tenant, certificates: &[String]) -> Result<Vec<String>> {
        let mut words = Vec::new();
        for certificate in certificates {
            words.push(serde_json::to_string(&ByteString(
                certificate.clone().into(),
            ))?);
        }
        // The annotation by which a Pod is known to have these certificates.
        words.push(testkit::digest(certificates[..2].concat().as_bytes())[..16].into());
        for uid in &self.uids {
            words.push(renumbered(uid, tenant.0)?);
        }
        let (network, host) = (
            self.service.to_bits() & !0xffff,
            self.service.to_bits() & 0xffff,
        );
        let host = 2 + (host - 2 + u32::try_from(tenant.0)?) % 0xfffd;
        words.push(Ipv4Addr::from_bits(network | host).to_string());
        words.extend([tenant.namespace(), tenant.half().into()]);
        words.extend([
            format!("\"{}.", tenant.network()),
            format!("{:016x}", tenant.cluster_id()),
        ]);
        words.push(format!("clusterId\\\":{}", tenant.cluster_id()));
        Ok(words)
    }
}

fn renumbered(uid: &str, number: usize) -> Result<String> {
    let (head, tail) = uid.split_once('-').context("a UID has no dash")?;
    Ok(format!(
        "{:08x}-{tail}",
        usize::from_str_radix(head, 16)? ^ number
    ))
}

/// A certificate of the first tenant, from which the others' differ in their names.
struct Leaf {
    params: CertificateParams,
    names: Vec<String>,
    key: KeyPair,
    issuer: Issuer<'static, KeyPair>,
}

impl Leaf {
    fn read(active_tls: &Texts, holder: &str, authorities: &Texts, port: &str) -> Result<Self> {
        let der = pem::parse(&active_tls[&format!("{holder}.crt")])?;
        let (_, fields) = x509_parser::parse_x509_certificate(der.contents())?;
        let mut params = CertificateParams::default();
        params.not_before = fields.validity().not_before.to_datetime();
        params.not_after = fields.validity().not_after.to_datetime();
        params.distinguished_name = DistinguishedName::new();
        for name in fields.subject().iter_common_name() {
            (params.distinguished_name).push(DnType::CommonName, name.as_str()?);
        }
        params.is_ca = IsCa::ExplicitNoCa;
        params.use_authority_key_identifier_extension = true;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![
            ExtendedKeyUsagePurpose::ServerAuth,
            ExtendedKeyUsagePurpose::ClientAuth,
        ];
        let alternatives = fields.subject_alternative_name()?;
        let names = alternatives.iter().flat_map(|all| &all.value.general_names);
        let names = names.filter_map(|name| match *name {
            GeneralName::DNSName(name) => Some(name.into()),
            GeneralName::IPAddress(&[a, b, c, d]) => Some(Ipv4Addr::new(a, b, c, d).to_string()),
            _ => None,
        });
        let signer = KeyPair::from_pem(&authorities[&format!("{port}.key")])?;
        Ok(Self {
            params,
            names: names.collect(),
            key: KeyPair::from_pem(&active_tls[&format!("{holder}.key")])?,
            issuer: Issuer::from_ca_cert_pem(&authorities[&format!("{port}.crt")], signer)?,
        })
    }

    fn issue(&self, tenant: Tenant) -> Result<String> {
        let (from, to) = (Tenant(0).namespace(), tenant.namespace());
        let names = Vec::from_iter(self.names.iter().map(|name| name.replace(&from, &to)));
        let mut params = self.params.clone();
        params.subject_alt_names = CertificateParams::new(names)?.subject_alt_names;
        Ok(params.signed_by(&self.key, &self.issuer)?.pem())
    }
}

pub fn numbered(number: usize) -> String {
    format!("copy-{number:05}")
}

/// Copies the object at `key`, which is named `numbered(0)`, until there are so many.
pub async fn multiply(store: &mut Client, key: &str, count: usize) -> Result<()> {
    let stored = store.get(key, None).await?;
    let value = stored
        .kvs()
        .first()
        .context("it is not stored")?
        .value_str()?;
    let object: Value = serde_json::from_str(value)?;
    let uid = object["metadata"]["uid"]
        .as_str()
        .context("it has no UID")?;
    let words = |number| anyhow::Ok([numbered(number), renumbered(uid, number)?]);
    let (key, value) = (
        Stencil::new(key, &words(0)?),
        Stencil::new(value, &words(0)?),
    );
    for batch in Vec::from_iter(1..count).chunks(BATCH) {
        let puts = batch.iter().map(|number| {
            let words = words(*number)?;
            Ok(TxnOp::put(key.fill(&words), value.fill(&words), None))
        });
        let puts = puts.collect::<Result<Vec<_>>>()?;
        store.txn(Txn::new().and_then(puts)).await?;
    }
    Ok(())
}

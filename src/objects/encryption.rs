//! Values that kube-apiserver has encrypted, and the three providers whose keys are in its
//! EncryptionConfiguration.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use aws_lc_rs::{aead, cipher, constant_time};
use base64::{Engine, prelude::BASE64_STANDARD};
use poly1305::{Poly1305, universal_hash::KeyInit};
use salsa20::XSalsa20;
use salsa20::cipher::{KeyIvInit, StreamCipher};
use serde_json::Value;

const MAGIC: &[u8] = b"k8s:enc:";
const STATIC_PROVIDERS: [&str; 3] = ["aescbc", "aesgcm", "secretbox"];
const FILE_LIMIT: u64 = 1 << 20;

/// `k8s:enc:PROVIDER:VERSION:NAME:`, and what follows.
pub(super) struct Envelope<'a> {
    provider: &'a str,
    version: &'a str,
    /// From the name on. A name may have colons of its own.
    rest: &'a [u8],
}

#[derive(Default)]
pub struct EncryptionKeys(Vec<Key>);

struct Key {
    provider: &'static str,
    name: String,
    secret: Vec<u8>,
}

impl<'a> Envelope<'a> {
    pub fn of(value: &'a [u8]) -> Option<Self> {
        let mut parts = value.strip_prefix(MAGIC)?.splitn(3, |byte| *byte == b':');
        Some(Self {
            provider: str::from_utf8(parts.next()?).ok()?,
            version: str::from_utf8(parts.next()?).ok()?,
            rest: parts.next()?,
        })
    }

    /// Names the provider and the key, and says why it was not opened.
    pub fn describe(&self, keys: &EncryptionKeys) -> String {
        let name = self.rest.split(|byte| *byte == b':').next();
        let name = String::from_utf8_lossy(name.unwrap_or_default());
        let remedy = match STATIC_PROVIDERS.contains(&self.provider) {
            false => "only that KMS can open it",
            true if keys.0.is_empty() => "--encryption-config opens it",
            true if keys.candidates(self).next().is_none() => "--encryption-config lacks that key",
            true => "the key of that name in --encryption-config does not open it",
        };
        let (provider, version) = (self.provider, self.version);
        format!("encrypted by {provider} {version} with the key {name:.100}; {remedy}")
    }
}

impl EncryptionKeys {
    /// Reads kube-apiserver's `--encryption-provider-config`. No error quotes the file.
    pub fn load(path: &Path) -> Result<Self> {
        let load = || {
            let mut text = String::new();
            (std::fs::File::open(path)?.take(FILE_LIMIT)).read_to_string(&mut text)?;
            Self::parse(&text)
        };
        load().with_context(|| format!("read the encryption config {}", path.display()))
    }

    pub(super) fn parse(text: &str) -> Result<Self> {
        let config: Value = serde_yaml::from_str(text.trim_start_matches('\u{feff}'))
            .map_err(|_| anyhow!("it is not one YAML or JSON document"))?;
        let mut keys = Vec::new();
        for entry in items(&config["resources"]).flat_map(|it| items(&it["providers"])) {
            for provider in STATIC_PROVIDERS {
                for key in items(&entry[provider]["keys"]) {
                    let name = (key["name"].as_str()).map_or(key["name"].to_string(), Into::into);
                    let secret = key["secret"].as_str().map(str::trim);
                    let secret = secret.and_then(|text| BASE64_STANDARD.decode(text).ok());
                    keys.push(Key {
                        provider,
                        secret: secret
                            .with_context(|| format!("the secret of {name} is not base64"))?,
                        name,
                    });
                }
            }
        }
        ensure!(
            !keys.is_empty(),
            "it has no key of aescbc, aesgcm or secretbox; give kube-apiserver's EncryptionConfiguration"
        );
        Ok(Self(keys))
    }

    /// Several resources may have keys of one name.
    fn candidates<'a>(&self, envelope: &Envelope<'a>) -> impl Iterator<Item = (&Key, &'a [u8])> {
        let ours = self.0.iter().filter(|it| it.provider == envelope.provider);
        ours.filter_map(|key| {
            let rest = envelope.rest.strip_prefix(key.name.as_bytes())?;
            Some((key, rest.strip_prefix(b":")?))
        })
    }

    /// What each key of the envelope's name makes of it. aescbc does not notice every wrong key.
    pub(super) fn open(&self, etcd_key: &[u8], envelope: &Envelope) -> Vec<Vec<u8>> {
        let open = |(key, sealed): (&Key, &[u8])| match key.provider {
            "aescbc" => aescbc(&key.secret, sealed),
            "aesgcm" => aesgcm(&key.secret, sealed, etcd_key),
            _ => secretbox(&key.secret, sealed),
        };
        self.candidates(envelope).filter_map(open).collect()
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn aescbc(secret: &[u8], sealed: &[u8]) -> Option<Vec<u8>> {
    let (iv, sealed) = sealed.split_first_chunk::<16>()?;
    let algorithm = match secret.len() {
        16 => &cipher::AES_128,
        24 => &cipher::AES_192,
        _ => &cipher::AES_256,
    };
    let key = cipher::UnboundCipherKey::new(algorithm, secret).ok()?;
    let key = cipher::PaddedBlockDecryptingKey::cbc_pkcs7(key).ok()?;
    let mut buffer = Some(sealed.to_vec()).filter(|it| !it.is_empty())?;
    let plain = key.decrypt(&mut buffer, cipher::DecryptionContext::Iv128(iv.into()));
    Some(plain.ok()?.to_vec())
}

fn aesgcm(secret: &[u8], sealed: &[u8], etcd_key: &[u8]) -> Option<Vec<u8>> {
    let (nonce, sealed) = sealed.split_first_chunk::<12>()?;
    let algorithm = match secret.len() {
        16 => &aead::AES_128_GCM,
        24 => &aead::AES_192_GCM,
        _ => &aead::AES_256_GCM,
    };
    let key = aead::LessSafeKey::new(aead::UnboundKey::new(algorithm, secret).ok()?);
    let (nonce, mut buffer) = (aead::Nonce::assume_unique_for_key(*nonce), sealed.to_vec());
    let plain = key.open_in_place(nonce, aead::Aad::from(etcd_key), &mut buffer);
    Some(plain.ok()?.to_vec())
}

/// NaCl's: the first 32 bytes of XSalsa20's stream are the key of Poly1305.
fn secretbox(secret: &[u8], sealed: &[u8]) -> Option<Vec<u8>> {
    let (nonce, sealed) = sealed.split_at_checked(24)?;
    let (tag, sealed) = sealed.split_at_checked(16)?;
    let mut stream = XSalsa20::new_from_slices(secret, nonce).ok()?;
    let (mut mac_key, mut plain) = ([0; 32], sealed.to_vec());
    stream.apply_keystream(&mut mac_key);
    let expected = Poly1305::new(&mac_key.into()).compute_unpadded(sealed);
    constant_time::verify_slices_are_equal(&expected, tag).ok()?;
    stream.apply_keystream(&mut plain);
    Some(plain)
}

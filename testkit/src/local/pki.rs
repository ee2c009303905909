use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use tempfile::TempDir;

/// A throwaway certificate authority.
pub struct Pki {
    issuer: CertifiedIssuer<'static, KeyPair>,
    folder: TempDir,
}

/// The PEM files of one certificate, good for servers and clients. They go with their [`Pki`].
#[derive(Clone, Debug)]
pub struct Identity {
    pub ca: PathBuf,
    pub cert: PathBuf,
    pub key: PathBuf,
}

impl Pki {
    pub fn new() -> Result<Self> {
        let mut params = CertificateParams::default();
        let name = format!("test-ca-{:08x}", fastrand::u32(..));
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let pki = Self {
            issuer: CertifiedIssuer::self_signed(params, KeyPair::generate()?)?,
            folder: TempDir::new()?,
        };
        fs::write(pki.ca(), pki.issuer.pem())?;
        fs::write(pki.ca_key(), pki.issuer.key().serialize_pem())?;
        Ok(pki)
    }

    pub fn ca(&self) -> PathBuf {
        self.folder.path().join("ca.crt")
    }

    pub fn ca_key(&self) -> PathBuf {
        self.folder.path().join("ca.key")
    }

    /// Issues a certificate for `names`, which are DNS names or IP addresses.
    pub fn issue(&self, common_name: &str, names: &[&str]) -> Result<Identity> {
        let names: Vec<_> = names.iter().map(|name| name.to_string()).collect();
        let mut params = CertificateParams::new(names)?;
        (params.distinguished_name).push(DnType::CommonName, common_name);
        params.use_authority_key_identifier_extension = true;
        params.extended_key_usages = vec![
            ExtendedKeyUsagePurpose::ServerAuth,
            ExtendedKeyUsagePurpose::ClientAuth,
        ];
        let key = KeyPair::generate()?;
        let stem = self.folder.path().join(format!("{:x}", fastrand::u64(..)));
        let identity = Identity {
            ca: self.ca(),
            cert: stem.with_extension("crt"),
            key: stem.with_extension("key"),
        };
        fs::write(&identity.cert, params.signed_by(&key, &self.issuer)?.pem())?;
        fs::write(&identity.key, key.serialize_pem())?;
        Ok(identity)
    }

    /// A certificate for `localhost` and `127.0.0.1`.
    pub fn loopback(&self, common_name: &str) -> Result<Identity> {
        self.issue(common_name, &["localhost", "127.0.0.1"])
    }
}

impl Identity {
    /// Trusts this certificate's authority and presents the certificate.
    pub fn client_tls(&self) -> Result<etcd_client::TlsOptions> {
        let identity = etcd_client::Identity::from_pem(fs::read(&self.cert)?, fs::read(&self.key)?);
        let ca = etcd_client::Certificate::from_pem(fs::read(&self.ca)?);
        let options = etcd_client::TlsOptions::new();
        Ok(options.ca_certificate(ca).identity(identity))
    }
}

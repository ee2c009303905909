//! Clients for S3, GCS and Azure, configured from a location.
//!
//! Given no keys, each of these builders would ask the cloud's metadata address. That happens only
//! where the location asks for workload identity.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey, Checksum as Algorithm};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::list::PaginatedListStore;
use object_store::multipart::MultipartStore;
use object_store::{Certificate, ClientOptions, ObjectStore, RetryConfig};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use secrecy::ExposeSecret;

use super::connector::Connector;
use super::endpoint::{aws_url, base, parse_endpoint, s3_endpoint};
use crate::agent_api::{Checksum, Location, S3, ServerSideEncryption, secret, text};

pub(super) trait Client: ObjectStore + MultipartStore + PaginatedListStore {}

impl<T: ObjectStore + MultipartStore + PaginatedListStore> Client for T {}

/// A client has one kind of checksum, and which kind suits an S3 service shows only in use.
pub(super) struct Clients {
    pub usual: Arc<dyn Client>,
    pub with_sha256: Option<Arc<dyn Client>>,
    /// Azure with a hierarchical namespace keeps a folder that has no objects.
    pub may_have_directories: bool,
}

impl From<Arc<dyn Client>> for Clients {
    fn from(usual: Arc<dyn Client>) -> Self {
        Self {
            usual,
            with_sha256: None,
            may_have_directories: false,
        }
    }
}

/// What EKS injects for IRSA and for Pod Identity.
const AWS_IDENTITY: [&str; 7] = [
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_ROLE_ARN",
    "AWS_ROLE_SESSION_NAME",
    "AWS_ENDPOINT_URL_STS",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
];
/// What AKS injects.
const AZURE_IDENTITY: [&str; 4] = [
    "AZURE_CLIENT_ID",
    "AZURE_TENANT_ID",
    "AZURE_FEDERATED_TOKEN_FILE",
    "AZURE_AUTHORITY_HOST",
];

pub(super) fn s3(location: &Location, s3: &S3) -> Result<Clients> {
    let region = s3.region.as_deref().unwrap_or("us-east-1");
    let (endpoint, virtual_hosted) = s3_endpoint(s3, region)?;
    let in_the_clear = endpoint.scheme() == "http";
    // Loading the system's roots takes longer than a small backup.
    let options =
        options(location)?.with_no_system_certificates(in_the_clear && !location.workload_identity);
    let builder = s3_builder(location, s3)?
        .with_client_options(options)
        .with_http_connector(Connector::to(&endpoint))
        .with_region(region)
        .with_endpoint(base(&endpoint))
        .with_virtual_hosted_style_request(virtual_hosted)
        // TLS already protects each byte; in the clear the signed hash does.
        .with_unsigned_payload(!in_the_clear);
    let with_sha256 = || {
        builder
            .clone()
            .with_checksum_algorithm(Algorithm::SHA256)
            .build()
    };
    let usual = match s3.checksum {
        Checksum::Sha256 => with_sha256()?,
        _ => builder.clone().build()?,
    };
    let mut clients = Clients::from(Arc::new(usual) as Arc<dyn Client>);
    if s3.checksum == Checksum::Auto {
        clients.with_sha256 = Some(Arc::new(with_sha256()?));
    }
    Ok(clients)
}

fn s3_builder(location: &Location, s3: &S3) -> Result<AmazonS3Builder> {
    let mut builder = AmazonS3Builder::new()
        .with_retry(no_retries())
        .with_bucket_name(&s3.bucket)
        // Not every S3-compatible store has the bulk call.
        .with_disable_bulk_delete(true);
    let encryption: AmazonS3ConfigKey = "aws_server_side_encryption".parse()?;
    builder = match &s3.encryption {
        None => builder,
        Some(ServerSideEncryption::Aes256) => builder.with_config(encryption, "AES256"),
        Some(ServerSideEncryption::Kms { key_id: None }) => {
            builder.with_config(encryption, "aws:kms")
        }
        Some(ServerSideEncryption::Kms { key_id: Some(id) }) => builder.with_sse_kms_encryption(id),
    };
    let keys = &location.credentials;
    if let (Some(id), Some(key)) = (&keys.aws_access_key_id, &keys.aws_secret_access_key) {
        builder = builder
            .with_access_key_id(header_safe(id.expose_secret(), secret::AWS_ACCESS_KEY_ID)?)
            .with_secret_access_key(key.expose_secret());
        if let Some(token) = &keys.aws_session_token {
            builder = builder.with_token(header_safe(
                token.expose_secret(),
                secret::AWS_SESSION_TOKEN,
            )?);
        }
    } else {
        allow_ambient(location, "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")?;
        // object_store leaves out the suffix of the regions in China.
        if let Some(region) = &s3.region {
            builder = builder.with_config(AmazonS3ConfigKey::StsEndpoint, aws_url("sts", region));
        }
        for (name, value) in ambient(&AWS_IDENTITY) {
            builder = builder.with_config(name.parse()?, value);
        }
    }
    Ok(builder)
}

pub(super) fn gcs(
    location: &Location,
    bucket: &str,
    endpoint: Option<&str>,
) -> Result<Arc<dyn Client>> {
    let endpoint = parse_endpoint(endpoint.unwrap_or("storage.googleapis.com"))?;
    let mut builder = GoogleCloudStorageBuilder::new()
        .with_client_options(options(location)?)
        .with_retry(no_retries())
        .with_http_connector(Connector::to(&endpoint))
        .with_base_url(base(&endpoint))
        .with_bucket_name(bucket);
    if let Some(key) = &location.credentials.gcs_service_account_key {
        refuse_external_account(key.expose_secret().as_bytes())?;
        // A parser's message may quote the key.
        let client = builder
            .with_service_account_key(key.expose_secret())
            .build()
            .ok();
        return Ok(Arc::new(client.context(
            "GCS_SERVICE_ACCOUNT_KEY is not the JSON key file of a service account",
        )?));
    }
    allow_ambient(location, secret::GCS_SERVICE_ACCOUNT_KEY)?;
    for (_, path) in ambient(&["GOOGLE_APPLICATION_CREDENTIALS"]) {
        refuse_external_account(&std::fs::read(&path).with_context(|| format!("read {path}"))?)?;
        builder = builder.with_application_credentials(path);
    }
    Ok(Arc::new(builder.build()?))
}

fn refuse_external_account(credentials: &[u8]) -> Result<()> {
    let json = serde_json::from_slice::<serde_json::Value>(credentials).unwrap_or_default();
    ensure!(
        json["type"] != "external_account",
        "Google credentials of the type external_account are not supported: use a service account's key, \
         workload identity on GKE, or HMAC keys with s3 and the endpoint storage.googleapis.com"
    );
    Ok(())
}

pub(super) fn azure(
    location: &Location,
    account: &str,
    container: &str,
    endpoint: Option<&str>,
) -> Result<Clients> {
    let public = format!(
        "{}.blob.core.windows.net",
        header_safe(account, "the Azure account")?
    );
    let endpoint = parse_endpoint(endpoint.unwrap_or(&public))?;
    let mut builder = MicrosoftAzureBuilder::new()
        .with_client_options(options(location)?)
        .with_retry(no_retries())
        .with_http_connector(Connector::to(&endpoint))
        .with_endpoint(base(&endpoint).to_owned())
        .with_account(account)
        .with_container_name(container);
    let client = if let Some(key) = &location.credentials.azure_key {
        let client = builder.with_access_key(key.expose_secret()).build().ok();
        client.context("AZURE_STORAGE_KEY is not an account key, which is base64 text")?
    } else if let Some(token) = &location.credentials.azure_sas_token {
        let client = builder
            .with_config(AzureConfigKey::SasKey, token.expose_secret())
            .build()
            .ok();
        client.context(
            "AZURE_STORAGE_SAS_TOKEN is not a SAS token, which is a query such as sv=...&sig=...",
        )?
    } else {
        allow_ambient(location, "AZURE_STORAGE_KEY or AZURE_STORAGE_SAS_TOKEN")?;
        for (name, value) in ambient(&AZURE_IDENTITY) {
            builder = builder.with_config(name.parse()?, value);
        }
        builder.build()?
    };
    Ok(Clients {
        may_have_directories: true,
        ..Clients::from(Arc::new(client) as Arc<dyn Client>)
    })
}

fn allow_ambient(location: &Location, keys: &str) -> Result<()> {
    ensure!(
        location.workload_identity,
        "the store has no credentials: set {keys} (in Kubernetes, as keys of the credentials Secret), \
         or ask for workload identity (serviceAccountName, --workload-identity)"
    );
    Ok(())
}

/// The variables of `names` that are set, under the lowercase names that the builders know.
fn ambient(names: &[&str]) -> Vec<(String, String)> {
    let set = names
        .iter()
        .filter_map(|name| Some((name.to_ascii_lowercase(), std::env::var(name).ok()?)));
    set.filter(|(_, value)| !value.is_empty()).collect()
}

/// The signers panic on what cannot stand in a header.
fn header_safe<'a>(text: &'a str, name: &str) -> Result<&'a str> {
    ensure!(
        text.bytes().all(|byte| byte.is_ascii_graphic()),
        "{name} holds a space, a line break or another character that cannot be part of it"
    );
    Ok(text)
}

fn no_retries() -> RetryConfig {
    RetryConfig {
        max_retries: 0,
        ..RetryConfig::default()
    }
}

fn options(location: &Location) -> Result<ClientOptions> {
    // Each request gets a deadline that suits its size.
    let mut options = ClientOptions::new()
        .with_timeout_disabled()
        .with_connect_timeout(Duration::from_secs(10))
        .with_allow_http(true)
        .with_allow_invalid_certificates(location.insecure_skip_verify);
    for der in authorities(location)? {
        options = options.with_root_certificate(Certificate::from_der(&der)?);
    }
    Ok(options)
}

/// The CAs to trust beside the system's.
pub(super) fn authorities(location: &Location) -> Result<Vec<CertificateDer<'static>>> {
    let Some(path) = &location.ca_path else {
        return Ok(Vec::new());
    };
    let pem = std::fs::read_to_string(path)
        .with_context(|| format!("read the store's CA {}", path.display()))?;
    let certificates = CertificateDer::pem_slice_iter(text::strip_line(&pem).as_bytes());
    let certificates = Vec::from_iter(certificates.map_while(Result::ok));
    ensure!(
        !certificates.is_empty(),
        "the store's CA {} holds no PEM certificate",
        path.display()
    );
    Ok(certificates)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_external_account_is_named() {
        let refusal = refuse_external_account(br#"{"type": "external_account"}"#).unwrap_err();
        assert!(refusal.to_string().contains("HMAC keys"));
        refuse_external_account(br#"{"type": "service_account"}"#).unwrap();
    }

    #[test]
    fn the_builders_know_every_identity_variable() {
        for name in AWS_IDENTITY {
            name.to_ascii_lowercase()
                .parse::<AmazonS3ConfigKey>()
                .unwrap();
        }
        for name in AZURE_IDENTITY {
            name.to_ascii_lowercase().parse::<AzureConfigKey>().unwrap();
        }
    }
}

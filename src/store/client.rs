//! Clients for S3, GCS and Azure, configured from a location.
//!
//! Given no keys, each of these builders would ask the cloud's metadata address. That happens only
//! where the location asks for workload identity.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey, Checksum as Algorithm};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::list::PaginatedListStore;
use object_store::multipart::MultipartStore;
use object_store::{Certificate, ClientOptions, ObjectStore, RetryConfig};
use secrecy::ExposeSecret;
use url::{Host, Url};

use super::retry::Connector;
use crate::agent_api::{Checksum, Location, S3, ServerSideEncryption, secret};

pub(super) trait Client: ObjectStore + MultipartStore + PaginatedListStore {}

impl<T: ObjectStore + MultipartStore + PaginatedListStore> Client for T {}

/// A client has one kind of checksum, and which kind suits an S3 service shows only in use.
pub(super) struct Clients {
    pub usual: Arc<dyn Client>,
    pub with_sha256: Option<Arc<dyn Client>>,
}

impl From<Arc<dyn Client>> for Clients {
    fn from(usual: Arc<dyn Client>) -> Self {
        Self {
            usual,
            with_sha256: None,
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
        .with_http_connector(Connector)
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
    let mut builder = GoogleCloudStorageBuilder::new()
        .with_client_options(options(location)?)
        .with_retry(no_retries())
        .with_http_connector(Connector)
        .with_bucket_name(bucket);
    if let Some(endpoint) = endpoint {
        builder = builder.with_base_url(base(&parse_endpoint(endpoint)?));
    }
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
) -> Result<Arc<dyn Client>> {
    let mut builder = MicrosoftAzureBuilder::new()
        .with_client_options(options(location)?)
        .with_retry(no_retries())
        .with_http_connector(Connector)
        .with_account(header_safe(account, "the Azure account")?)
        .with_container_name(container);
    if let Some(endpoint) = endpoint {
        builder = builder.with_endpoint(base(&parse_endpoint(endpoint)?).to_owned());
    }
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
    Ok(Arc::new(client))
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
    if let Some(path) = &location.ca_path {
        let pem = std::fs::read_to_string(path)
            .with_context(|| format!("read the store's CA {}", path.display()))?;
        let certificates =
            Certificate::from_pem_bundle(crate::agent_api::text::strip_line(&pem).as_bytes())
                .unwrap_or_default();
        ensure!(
            !certificates.is_empty(),
            "the store's CA {} holds no PEM certificate",
            path.display()
        );
        options = certificates
            .into_iter()
            .fold(options, ClientOptions::with_root_certificate);
    }
    Ok(options)
}

fn parse_endpoint(text: &str) -> Result<Url> {
    ensure!(
        !text.contains(['@', '?']),
        "the endpoint holds a login or a query; give the address alone, and keys as credentials"
    );
    let url = if text.contains("://") {
        Url::parse(text)
    } else {
        Url::parse(&format!("https://{text}"))
    };
    match url {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        _ => bail!("the endpoint {text:?} is not an http:// or https:// URL"),
    }
}

fn base(url: &Url) -> &str {
    url.as_str().trim_end_matches('/')
}

fn aws_url(service: &str, region: &str) -> String {
    let suffix = if region.starts_with("cn-") { ".cn" } else { "" };
    format!("https://{service}.{region}.amazonaws.com{suffix}")
}

/// The URL to call, and whether it has the bucket in its host name. As in AWS's SDKs, a bucket
/// that cannot be part of the host name goes in the path unasked.
fn s3_endpoint(s3: &S3, region: &str) -> Result<(Url, bool)> {
    ensure!(
        region
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c)),
        "{region:?} is not the name of a region"
    );
    let aws = aws_url("s3", region);
    let mut url = parse_endpoint(s3.endpoint.as_deref().unwrap_or(&aws))?;
    let fits = |c: char| {
        c.is_ascii_lowercase()
            || c.is_ascii_digit()
            || c == '-'
            || (c == '.' && url.scheme() == "http")
    };
    match url.host() {
        Some(Host::Domain(host))
            if !s3.force_path_style && host != "localhost" && s3.bucket.chars().all(fits) =>
        {
            let host = format!("{}.{host}", s3.bucket);
            url.set_host(Some(&host))
                .with_context(|| format!("{host:?} is not a host name"))?;
            Ok((url, true))
        }
        _ => Ok((url, false)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bucket_goes_where_it_can() {
        for (endpoint, bucket, force_path_style, want) in [
            (None, "b", false, "https://b.s3.eu-west-1.amazonaws.com"),
            (None, "a.b", false, "https://s3.eu-west-1.amazonaws.com"),
            (
                Some("minio.test:9000/"),
                "b",
                false,
                "https://b.minio.test:9000",
            ),
            (Some("http://minio.test//"), "b", true, "http://minio.test"),
            (Some("http://[::1]:9000"), "b", false, "http://[::1]:9000"),
        ] {
            let s3 = S3 {
                endpoint: endpoint.map(Into::into),
                bucket: bucket.into(),
                force_path_style,
                ..S3::default()
            };
            let (url, virtual_hosted) = s3_endpoint(&s3, "eu-west-1").unwrap();
            assert_eq!((base(&url), virtual_hosted), (want, want.contains("//b.")));
        }
    }

    #[test]
    fn regions_in_china_have_their_own_token_service() {
        for (region, want) in [
            ("cn-north-1", "https://sts.cn-north-1.amazonaws.com.cn"),
            ("eu-west-1", "https://sts.eu-west-1.amazonaws.com"),
        ] {
            assert_eq!(aws_url("sts", region), want);
        }
    }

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

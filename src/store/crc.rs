//! S3 parts that carry a CRC-32C in place of a signed SHA-256.
//!
//! Processors compute it in hardware, so it costs both ends next to nothing. `object_store` knows
//! only CRC-64, which takes MinIO as long as SHA-256 does. But it signs a client's default headers,
//! so each part gets a client of its own, and all of them share their connections.

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::{HeaderMap, HeaderValue};
use object_store::aws::{AmazonS3Builder, AwsCredentialProvider};
use object_store::client::{HttpClient, HttpConnector, ReqwestConnector};
use object_store::multipart::{MultipartStore, PartId};
use object_store::path::Path;
use object_store::{ClientOptions, MultipartId, Result};

use super::retry::Failure;

const HEADER: &str = "x-amz-checksum-crc32c";

pub(super) struct CrcParts {
    builder: AmazonS3Builder,
    options: ClientOptions,
}

impl CrcParts {
    pub fn new(
        builder: AmazonS3Builder,
        options: ClientOptions,
        credentials: AwsCredentialProvider,
    ) -> Result<Self> {
        let connections = Connections(ReqwestConnector::default().connect(&options)?);
        let builder = builder
            .with_http_connector(connections)
            .with_credentials(credentials)
            .with_unsigned_payload(true);
        Ok(Self { builder, options })
    }

    /// A store may ignore the header, or refuse it whatever it says. So it must refuse a wrong CRC
    /// and take the right one, on a trial part that the upload's first part then replaces.
    pub async fn are_checked(&self, path: &Path, upload: &MultipartId) -> bool {
        let trial = Bytes::from_static(b"trial");
        let wrong = !crc32c::crc32c(&trial);
        let refusal = self.send(path, upload, 0, trial.clone(), wrong).await.err();
        refusal.map(Failure::from).is_some_and(|refusal| {
            refusal.status == Some(400)
                && (refusal.mentions("checksum") || refusal.mentions("digest"))
        }) && self.put(path, upload, 0, trial).await.is_ok()
    }

    pub async fn put(
        &self,
        path: &Path,
        upload: &MultipartId,
        index: usize,
        bytes: Bytes,
    ) -> Result<PartId> {
        let crc = crc32c::crc32c(&bytes);
        self.send(path, upload, index, bytes, crc).await
    }

    async fn send(
        &self,
        path: &Path,
        upload: &MultipartId,
        index: usize,
        bytes: Bytes,
        crc: u32,
    ) -> Result<PartId> {
        let crc = HeaderValue::try_from(BASE64_STANDARD.encode(crc.to_be_bytes()));
        let mut headers = HeaderMap::new();
        headers.insert(HEADER, crc.expect("base64 fits in a header"));
        let options = self.options.clone().with_default_headers(headers);
        let client = self.builder.clone().with_client_options(options).build()?;
        client.put_part(path, upload, index, bytes.into()).await
    }
}

#[derive(Debug)]
struct Connections(HttpClient);

impl HttpConnector for Connections {
    fn connect(&self, _: &ClientOptions) -> Result<HttpClient> {
        Ok(self.0.clone())
    }
}

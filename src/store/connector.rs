//! The HTTP client under `object_store`, which would keep a failure's status and body in a private
//! type, and reject a whole listing for one key that is no path.

use std::borrow::Cow;

use futures::TryStreamExt;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
    ReqwestConnector,
};
use object_store::path::Path;
use url::Url;

use super::retry::{Failure, element};

const ERROR_BODY_LIMIT: usize = 64 << 10;
/// The entries of S3's and Azure's listings, each with the element that holds its key.
const ENTRIES: [(&str, &str); 4] = [
    ("Contents", "Key"),
    ("CommonPrefixes", "Prefix"),
    ("Blob", "Name"),
    ("BlobPrefix", "Name"),
];

#[derive(Clone, Debug)]
pub(super) struct Connector {
    /// Of the store. The same client also asks other hosts for credentials.
    host: String,
    port: Option<u16>,
}

impl Connector {
    pub fn to(store: &Url) -> Self {
        Self {
            host: store.host_str().unwrap_or_default().into(),
            port: store.port(),
        }
    }
}

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let client = ReqwestConnector::default().connect(options)?;
        Ok(HttpClient::new(Service(self.clone(), client)))
    }
}

#[derive(Debug)]
struct Service(Connector, HttpClient);

#[async_trait::async_trait]
impl HttpService for Service {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let (Self(store, client), uri) = (self, request.uri().clone());
        let has = |pair: &str| (uri.query().unwrap_or_default().split('&')).any(|it| it == pair);
        let response = client.execute(request).await?;
        let status = response.status();
        if status.is_success() && (has("list-type=2") || has("comp=list")) {
            let (head, body) = response.into_parts();
            let page = without_odd_keys(&String::from_utf8_lossy(&body.bytes().await?));
            return Ok(HttpResponse::from_parts(head, page.into()));
        }
        if status.is_success() {
            return Ok(response);
        }
        let (mut chunks, mut body) = (response.into_body().bytes_stream(), Vec::new());
        while body.len() < ERROR_BODY_LIMIT
            && let Some(chunk) = chunks.try_next().await?
        {
            body.extend_from_slice(&chunk);
        }
        let mut failure = Failure::of_reply(Some(status.as_u16()), &String::from_utf8_lossy(&body));
        let host = uri.host().unwrap_or_default();
        // MinIO and Ceph serve tokens at the store's own address.
        if !host.eq_ignore_ascii_case(&store.host)
            || uri.port_u16() != store.port
            || has("Action=AssumeRoleWithWebIdentity")
        {
            failure = failure.of_token_service(host);
        }
        Err(HttpError::new(HttpErrorKind::Unknown, failure))
    }
}

/// Leaves out keys such as `prod//old.db`. No backup has one.
fn without_odd_keys(page: &str) -> String {
    ENTRIES.iter().fold(page.into(), |page, (entry, key)| {
        let (open, close) = (format!("<{entry}>"), format!("</{entry}>"));
        let is_path = |entry: &str| {
            let key = element(entry, key).map(quick_xml::escape::unescape);
            key.is_some_and(|key| key.is_ok_and(|key: Cow<str>| Path::parse(key).is_ok()))
        };
        let pieces = page.split_inclusive(&close);
        String::from_iter(pieces.map(|piece| match piece.split_once(&open) {
            Some((before, entry)) if entry.ends_with(&close) && !is_path(entry) => before,
            _ => piece,
        }))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_entries_that_are_no_path_go() {
        for (entry, key) in ENTRIES {
            let page = |keys: &[&str]| {
                let entries =
                    (keys.iter()).map(|it| format!("<{entry}><{key}>{it}</{key}></{entry}>"));
                format!(
                    "<R><Prefix>f/</Prefix>{}<Next>t</Next></R>",
                    String::from_iter(entries)
                )
            };
            let all = ["f//", "f/a&amp;b", "f/..", "f/&#x1;", "f/z/", "f//old.db"];
            assert_eq!(without_odd_keys(&page(&all)), page(&["f/a&amp;b", "f/z/"]));
        }
    }
}

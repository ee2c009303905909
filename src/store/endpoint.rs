//! A store's address, as people give it.

use anyhow::{Context, Result, bail, ensure};
use url::{Host, Url};

use crate::agent_api::{Place, S3};

pub(super) fn parse_endpoint(text: &str) -> Result<Url> {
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

pub(super) fn base(url: &Url) -> &str {
    url.as_str().trim_end_matches('/')
}

pub(super) fn aws_url(service: &str, region: &str) -> String {
    let suffix = if region.starts_with("cn-") { ".cn" } else { "" };
    format!("https://{service}.{region}.amazonaws.com{suffix}")
}

/// The URL to call, and whether it has the bucket in its host name. As in AWS's SDKs, a bucket
/// that cannot be part of the host name goes in the path unasked.
pub(super) fn s3_endpoint(s3: &S3, region: &str) -> Result<(Url, bool)> {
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

/// What to change if a listing fails because the endpoint names more than the service. Such an
/// endpoint takes objects, under another key than it seems. But a gateway may have a path, too.
pub(super) fn remedy(place: &Place, folder: &str) -> Option<String> {
    let (endpoint, bucket) = match place {
        Place::S3(s3) => (&s3.endpoint, &s3.bucket),
        Place::Gcs { bucket, endpoint } => (endpoint, bucket),
        Place::Azure {
            container,
            endpoint,
            ..
        } => (endpoint, container),
        Place::Pvc { .. } | Place::Url => return None,
    };
    let mut url = parse_endpoint(endpoint.as_ref()?).ok()?;
    let path = url.path().to_owned();
    let path = Vec::from_iter(path.split('/').filter(|part| !part.is_empty()));
    let host = url.host_str()?.to_owned();
    let is_virtual = matches!(place, Place::S3(s3) if s3_endpoint(s3, "any").is_ok_and(|it| it.1));
    let mut key = match path.iter().rposition(|part| part == bucket) {
        Some(at) => {
            url.set_path(&path[..at].join("/"));
            path[at + usize::from(!is_virtual)..].to_vec()
        }
        None if path.is_empty() => {
            url.set_host(Some(host.strip_prefix(&format!("{bucket}."))?))
                .ok()?;
            Vec::new()
        }
        // Azure's emulator has the account there.
        None if matches!(place, Place::Azure { account, .. } if path == [account]) => return None,
        None => {
            return Some(format!(
                "if the endpoint's path names a bucket or a folder, set the endpoint to {} and give those as the bucket and the key",
                url.origin().ascii_serialization()
            ));
        }
    };
    key.extend((!is_virtual).then_some(bucket.as_str()));
    key.extend(Some(folder).filter(|folder| !folder.is_empty()));
    Some(format!(
        "the endpoint seems to hold the bucket's name: set the endpoint to {}; what these settings have stored is then under the key {}/",
        base(&url),
        key.join("/")
    ))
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
    fn an_endpoint_with_the_bucket_gets_the_settings_that_reach_its_objects() {
        let said = |endpoint: &str, force_path_style| {
            let s3 = S3 {
                endpoint: Some(endpoint.into()),
                bucket: "b".into(),
                force_path_style,
                ..S3::default()
            };
            remedy(&Place::S3(s3), "prod")
        };
        for (endpoint, path_style, key) in [
            ("https://s3.test/b", true, "b/prod/"),
            ("s3.test//b/", false, "b/prod/"),
            ("https://s3.test/b/etcd", true, "etcd/b/prod/"),
            ("https://s3.test/b/etcd", false, "b/etcd/prod/"),
            ("https://b.s3.test", true, "b/prod/"),
        ] {
            let said = said(endpoint, path_style).unwrap();
            assert!(said.contains("endpoint to https://s3.test;"), "{said}");
            assert!(said.ends_with(&format!(" {key}")), "{said}");
        }
        assert!(said("https://s3.test/other", true).is_some());
        assert_eq!(said("https://s3.test/", true), None);
    }
}

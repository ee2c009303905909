//! The release, and perhaps the image, that the manager's administrator names for each minor version.

use std::{
    path::Path,
    sync::{Arc, PoisonError, RwLock},
    time::Duration,
};

use anyhow::{Context as _, Result, ensure};
use serde::Deserialize;

use super::Settings;
use crate::api::{AskedVersion, Version};

/// The kubelet replaces a ConfigMap's file through links, which a watch of it would miss.
const POLL: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq)]
pub struct Release {
    pub version: Version,
    /// Empty for the manager's repository, with the release as its tag.
    pub image: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    version: String,
    #[serde(default)]
    image: String,
    #[serde(default)]
    digest: String,
}

type Releases = Result<Vec<Release>, String>;

#[derive(Clone)]
pub struct EtcdCatalog(Arc<RwLock<Releases>>);

impl EtcdCatalog {
    /// Reads the file now and whenever it changes, and then calls `changed`. A bad file stops no
    /// manager, since clusters must go on healing.
    pub fn start(settings: &Settings, changed: impl Fn() + Send + 'static) -> Self {
        let Some(path) = settings.etcd_catalog.clone() else {
            return Self(Arc::new(RwLock::new(Ok(Vec::new()))));
        };
        let repository = settings.etcd_image_repository.clone();
        let mut last = read(&path, &repository);
        log(&last);
        let catalog = Self(Arc::new(RwLock::new(last.clone())));
        let shared = catalog.0.clone();
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(POLL).await;
                let releases = read(&path, &repository);
                if releases != last {
                    log(&releases);
                    *shared.write().unwrap_or_else(PoisonError::into_inner) = releases.clone();
                    last = releases;
                    changed();
                }
            }
        });
        catalog
    }

    /// The release of a minor version, or why there is none.
    pub fn release(&self, series: Version) -> Result<Release, String> {
        let releases = self.0.read().unwrap_or_else(PoisonError::into_inner);
        let mut releases = releases.as_ref().map_err(Clone::clone)?.iter();
        let found = releases.find(|it| it.version.series() == series);
        found.cloned().ok_or_else(|| {
            format!(
                "the manager's catalog has no release of {}: add one to the chart's etcdCatalog, or name a release in spec.version",
                AskedVersion::Minor(series)
            )
        })
    }
}

fn log(releases: &Releases) {
    match releases {
        Ok(releases) => tracing::info!(?releases, "read the etcd catalog"),
        Err(error) => tracing::error!("{error}"),
    }
}

fn read(path: &Path, repository: &str) -> Releases {
    let text = std::fs::read_to_string(path).context("read it");
    text.and_then(|text| parse(&text, repository))
        .map_err(|error| format!("the manager's catalog (--etcd-catalog) is unusable: {error:#}"))
}

fn parse(text: &str, repository: &str) -> Result<Vec<Release>> {
    let entries: Option<Vec<Entry>> = serde_yaml::from_str(text.trim_start_matches('\u{feff}'))
        .context("want a list of version, image and digest")?;
    let mut releases: Vec<Release> = Vec::new();
    for entry in entries.unwrap_or_default() {
        let text = entry.version.trim().trim_start_matches('v');
        let Ok(AskedVersion::Release(version)) = text.to_owned().try_into() else {
            anyhow::bail!("{text:?} is not a release such as 3.6.14");
        };
        ensure!(
            !(releases.iter()).any(|it| it.version.series() == version.series()),
            "{version} is not the only release of its minor version; keep one"
        );
        let image = image(version, entry.image.trim(), entry.digest.trim(), repository)
            .with_context(|| version.to_string())?;
        releases.push(Release { version, image });
    }
    Ok(releases)
}

fn image(version: Version, image: &str, digest: &str, repository: &str) -> Result<String> {
    if image.is_empty() && digest.is_empty() {
        return Ok(String::new());
    }
    let (image, own_digest) = image.split_once('@').unwrap_or((image, ""));
    ensure!(
        digest.is_empty() || own_digest.is_empty() || digest == own_digest,
        "its image and its digest name different digests"
    );
    let digest = digest.max(own_digest);
    let is_hex = |hex: &str| hex.bytes().all(|c| matches!(c, b'0'..=b'9' | b'a'..=b'f'));
    ensure!(
        digest.is_empty()
            || (digest.strip_prefix("sha256:")).is_some_and(|hex| hex.len() == 64 && is_hex(hex)),
        "its digest is not sha256: and 64 lower-case hexadecimal digits"
    );
    let image = Some(image.trim_end_matches('/')).filter(|it| !it.is_empty());
    let image = image.unwrap_or(repository);
    let name = image.rsplit('/').next().unwrap_or_default();
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-:/".contains(c);
    ensure!(
        image.len() <= 400
            && image.chars().all(is_plain)
            && !image.contains("://")
            && !name.contains(":.")
            && !name.contains(":-")
            && !name.ends_with(':'),
        "{image:?} is not an image such as registry.example/etcd:v{version}"
    );
    let tag = match name.contains(':') {
        true => String::new(),
        false => format!(":v{version}"),
    };
    let at = if digest.is_empty() { "" } else { "@" };
    Ok(format!("{image}{tag}{at}{digest}"))
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn an_entry_gives_a_whole_image_or_none() {
        let digest = format!("sha256:{}", "ab".repeat(32));
        for (fields, image) in [
            (String::new(), String::new()),
            ("image: m:5000/etcd/".into(), "m:5000/etcd:v3.6.14".into()),
            ("image: m/etcd:fips".into(), "m/etcd:fips".into()),
            (format!("digest: {digest}"), format!("r:v3.6.14@{digest}")),
            (format!("image: m:1@{digest}"), format!("m:1@{digest}")),
        ] {
            let text = format!("\u{feff}- version: v3.6.14\r\n  {fields}\r\n");
            assert_eq!(parse(&text, "r").unwrap()[0].image, image);
        }
        assert_eq!(parse("# none\n", "r").unwrap(), []);
    }

    #[test]
    fn a_mistake_is_named() {
        for (text, cause) in [
            ("[{version: 3.6}]", "not a release"),
            ("[{version: 3.6.1}, {version: 3.6.2}]", "keep one"),
            ("[{version: 3.6.1, digest: ab}]", "sha256:"),
            ("[{version: 3.6.1, image: 'https://r/e'}]", "not an image"),
            ("[{version: 3.6.1, tag: x}]", "unknown field"),
            ("3.6: 3.6.1", "want a list"),
        ] {
            let error = format!("{:#}", parse(text, "r").unwrap_err());
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}

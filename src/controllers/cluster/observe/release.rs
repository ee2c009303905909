//! The release and the image that a cluster's `spec.version` stands for.

use crate::{
    api::{AskedVersion, CatalogStatus, EtcdCluster, MemberSettings, Version, change},
    controllers::cluster::model::ClusterState,
    runtime::etcd_catalog::Release,
};

pub struct Resolved {
    pub settings: MemberSettings,
    pub catalog: CatalogStatus,
    pub problem: Option<String>,
    pub lacks_release: bool,
}

/// `entry` looks a minor version up in the catalog.
pub fn resolve(
    cluster: &EtcdCluster,
    state: Option<&ClusterState>,
    entry: impl FnOnce(Version) -> Result<Release, String>,
) -> Resolved {
    let members = || state.into_iter().flat_map(|state| &state.members);
    // Only the manager writes the status, so an image that it lists there is no tenant's.
    let status = cluster.status.as_ref();
    let mut images = status
        .map(|it| it.catalog.images.clone())
        .unwrap_or_default();
    images.retain(|image| {
        state.is_none() || members().any(|it| it.template.settings.image == *image)
    });
    let mut resolved = Resolved {
        settings: cluster.spec.members.without_catalog(),
        catalog: CatalogStatus {
            release: String::new(),
            images,
        },
        problem: None,
        lacks_release: false,
    };
    let AskedVersion::Minor(series) = cluster.spec.members.version else {
        return resolved;
    };
    let (entry, images) = (entry(series), &mut resolved.catalog.images);
    let own = members().filter(|it| it.template.version().series() == series);
    let own = own.max_by_key(|it| (it.known_good, it.template.version()));
    let release = match (&entry, own) {
        (Ok(entry), own)
            if own.is_none_or(|it| !it.known_good || it.template.version() <= entry.version) =>
        {
            entry.clone()
        }
        (_, Some(own)) => Release {
            version: own.template.version(),
            image: (images.iter().find(|it| **it == own.template.settings.image))
                .cloned()
                .unwrap_or_default(),
        },
        _ => {
            resolved.lacks_release = true;
            Release {
                version: series,
                image: String::new(),
            }
        }
    };
    if !release.image.is_empty() && !images.contains(&release.image) {
        images.push(release.image.clone());
    }
    images.sort();
    (resolved.settings.version, resolved.settings.image) = (release.version, release.image);
    match entry {
        Ok(entry) => resolved.catalog.release = change::version(entry.version, &entry.image),
        Err(problem) => resolved.problem = Some(problem),
    }
    resolved
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::controllers::cluster::plan::fixture::Fixture;
    use serde_json::json;

    #[test]
    fn the_catalog_never_lowers_what_runs_and_only_its_images_are_trusted() {
        let running = Fixture::running(json!({"version": "3.6.13", "image": "old:1"}));
        let resolved = |trusted: &[&str], state, entry: Option<&str>| {
            let status = json!({"catalog": {"images": trusted}});
            let cluster = json!({"metadata": {}, "spec": {"version": "3.6"}, "status": status});
            let entry = entry.map(|version| Release {
                version: version.parse().unwrap(),
                image: "new:1".into(),
            });
            let it = resolve(&serde_json::from_value(cluster).unwrap(), state, |_| {
                entry.ok_or("none".into())
            });
            let (settings, images) = (it.settings, it.catalog.images);
            format!(
                "{} {} {images:?} {}",
                settings.version, settings.image, it.lacks_release
            )
        };
        let (state, old) = (running.0.state.as_ref(), &["gone:1", "old:1"][..]);
        for (trusted, state, entry, outcome) in [
            (
                old,
                state,
                Some("3.6.14"),
                r#"3.6.14 new:1 ["new:1", "old:1"] false"#,
            ),
            (
                old,
                state,
                Some("3.6.13"),
                r#"3.6.13 new:1 ["new:1", "old:1"] false"#,
            ),
            (
                old,
                state,
                Some("3.6.12"),
                r#"3.6.13 old:1 ["old:1"] false"#,
            ),
            (old, state, None, r#"3.6.13 old:1 ["old:1"] false"#),
            (&[], state, None, "3.6.13  [] false"),
            (&[], None, None, "3.6.0  [] true"),
        ] {
            assert_eq!(resolved(trusted, state, entry), outcome);
        }
    }
}

//! How a member that was taken over differs from one that the operator made.

use super::names;
use k8s_openapi::api::core::v1::Pod;
use std::collections::BTreeMap;

/// It is kept in annotations of the member's claim, and so lasts exactly as long as the data.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Origin {
    /// The claim's name, if it is not `data-MEMBER`.
    pub claim: Option<String>,
    /// The headless Service in the member's URLs.
    pub service: Option<String>,
    /// The folder of the volume that is etcd's data directory.
    pub sub_path: Option<String>,
    /// Who owns the files. Not every kind of volume lets Kubernetes hand them to another user.
    pub user: Option<i64>,
}

impl Origin {
    /// A value that could not be meant is ignored, as cozystack's operator ignores it.
    pub fn read(annotations: &BTreeMap<String, String>) -> Self {
        let get = |key| annotations.get(key).filter(|v| !v.is_empty()).cloned();
        Self {
            claim: get(names::CLAIM_ANNOTATION),
            service: get(names::HEADLESS_ANNOTATION),
            sub_path: get(names::SUB_PATH_ANNOTATION).filter(|path| Self::is_sub_path(path)),
            user: get(names::USER_ANNOTATION).and_then(|id| id.parse().ok()),
        }
    }

    pub fn annotations(&self) -> BTreeMap<String, String> {
        let all = [
            (names::CLAIM_ANNOTATION, self.claim.clone()),
            (names::HEADLESS_ANNOTATION, self.service.clone()),
            (names::SUB_PATH_ANNOTATION, self.sub_path.clone()),
            (names::USER_ANNOTATION, self.user.map(|id| id.to_string())),
        ];
        let given = |(key, value): (&str, Option<String>)| Some((key.to_owned(), value?));
        all.into_iter().filter_map(given).collect()
    }

    pub fn is_sub_path(path: &str) -> bool {
        path.split('/').all(|part| {
            part.starts_with(|c: char| c.is_ascii_alphanumeric())
                && !part.contains("..")
                && (part.chars()).all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
        })
    }

    /// etcd's data directory, where the volume is mounted at `mount`.
    pub fn data_dir(&self, mount: &str) -> String {
        match &self.sub_path {
            Some(path) => format!("{mount}/{path}"),
            None => mount.into(),
        }
    }

    /// The user that a container runs as, unless that is the operator's usual one or unknown.
    pub fn user_of(pod: &Pod, container: &str) -> Option<i64> {
        let spec = pod.spec.as_ref()?;
        let etcd = spec.containers.iter().find(|c| c.name == container)?;
        let own = etcd.security_context.clone().unwrap_or_default();
        let shared = spec.security_context.clone().unwrap_or_default();
        let not_root = own.run_as_non_root.or(shared.run_as_non_root) == Some(true);
        // etcd's own images name no user.
        let of_image = match etcd.image.iter().any(|image| image.contains("bitnami")) {
            true => Some(1001),
            false => (!not_root).then_some(0),
        };
        let user = own.run_as_user.or(shared.run_as_user).or(of_image);
        user.filter(|user| *user != names::USER_ID)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_data_directory_stays_inside_its_volume() {
        for (path, expected) in [
            ("default.etcd", "/v/default.etcd"),
            ("a/b", "/v/a/b"),
            ("", "/v"),
            ("../a", "/v"),
            ("/a", "/v"),
            ("a/$(B)", "/v"),
        ] {
            let origin = Origin::read(&[(names::SUB_PATH_ANNOTATION.into(), path.into())].into());
            assert_eq!(origin.data_dir("/v"), expected);
            assert_eq!(Origin::read(&origin.annotations()), origin);
        }
    }
}

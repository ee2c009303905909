//! What a member's Pod is made from, and how to tell that a Pod is out of date.

use crate::{
    api::{MemberSettings, MemberTls, Storage, Version},
    etcd::DEFAULT_QUOTA,
};
use serde::{Deserialize, Serialize};
use std::{fmt::Debug, sync::Arc};

/// A member's settings, with the hash that its Pod carries. Only what the user asked for is
/// hashed, never the rendered Pod, so that upgrading the operator restarts nothing.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Template {
    pub hash: Arc<str>,
    pub settings: Arc<MemberSettings>,
    #[serde(default)]
    pub tls: Arc<MemberTls>,
}

impl PartialEq for Template {
    fn eq(&self, other: &Self) -> bool {
        self.hash == other.hash
    }
}

impl Template {
    pub fn new(settings: MemberSettings) -> Self {
        // A claim's size and class are no part of the Pod; a tmpfs's size is.
        let storage = match settings.storage.in_memory() {
            true => Storage {
                medium: settings.storage.medium,
                size: settings.storage.size.clone(),
                ..Storage::default()
            },
            false => Storage::default(),
        };
        let hashed = MemberSettings {
            storage,
            ..settings.clone()
        };
        let json = serde_json::to_vec(&hashed).expect("settings are JSON");
        Self {
            hash: crate::hash::short(json, 8).into(),
            settings: Arc::new(settings),
            tls: Arc::default(),
        }
    }

    pub fn with_default_quota(mut settings: MemberSettings) -> Self {
        let quota = default_quota(settings.storage.size.bytes());
        settings
            .options
            .quota_backend_bytes
            .get_or_insert(quota as i64);
        Self::new(settings)
    }

    /// Adds TLS to a template that has none.
    #[must_use]
    pub fn with_tls(&self, tls: MemberTls) -> Self {
        let mut template = self.clone();
        if tls != MemberTls::default() {
            let json = serde_json::to_vec(&(&self.hash, &tls)).expect("settings are JSON");
            template.hash = crate::hash::short(json, 8).into();
            template.tls = Arc::new(tls);
        }
        template
    }

    /// The same settings under a hash of their own for each request to restart.
    pub fn restarted(mut self, request: Option<&String>) -> Self {
        if let Some(request) = request.filter(|request| !request.is_empty()) {
            let both = format!("{} {request}", self.hash);
            self.hash = crate::hash::short(both, 8).into();
        }
        self
    }

    /// The same with another quota.
    #[must_use]
    pub fn with_quota(&self, quota: Option<i64>, restart: Option<&String>) -> Self {
        let mut settings = (*self.settings).clone();
        settings.options.quota_backend_bytes = quota;
        Self::new(settings)
            .restarted(restart)
            .with_tls((*self.tls).clone())
    }

    /// The same with another release.
    #[must_use]
    pub fn with_release(&self, version: Version, image: String) -> Self {
        let mut settings = (*self.settings).clone();
        (settings.version, settings.image) = (version, image);
        Self::new(settings).with_tls((*self.tls).clone())
    }

    /// The same with other TLS.
    #[must_use]
    pub fn with_other_tls(&self, tls: MemberTls, restart: Option<&String>) -> Self {
        let plain = Self::new((*self.settings).clone()).restarted(restart);
        plain.with_tls(tls)
    }

    pub fn quota(&self) -> u64 {
        let set = self
            .settings
            .options
            .quota_backend_bytes
            .filter(|quota| *quota > 0);
        set.map_or(DEFAULT_QUOTA, i64::unsigned_abs)
    }

    pub fn version(&self) -> Version {
        self.settings.version
    }
}

/// Leaves room for the write-ahead log (64 MB segments: five kept, one open, one prepared), for
/// the copy that a defragmentation makes, and a tenth to spare. etcd warns above 8 GiB.
fn default_quota(volume: u64) -> u64 {
    const MIB: u64 = 1 << 20;
    let log = log_allowance(volume);
    ((volume - log) / 100 * 45 / MIB * MIB).clamp(MIB, 8192 * MIB)
}

pub fn log_allowance(volume: u64) -> u64 {
    (volume / 2).min(512 << 20)
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn settings(value: serde_json::Value) -> MemberSettings {
        serde_json::from_value(value).unwrap()
    }

    #[test]
    fn the_quota_leaves_room() {
        let mebibytes = |gibibytes: u64| default_quota(gibibytes << 30) >> 20;
        assert_eq!([1, 4, 10, 100].map(mebibytes), [230, 1612, 4377, 8192]);
    }

    /// If this value changes, upgrading the operator restarts every member of every cluster.
    #[test]
    fn the_hash_is_stable_across_releases() {
        let template = Template::with_default_quota(settings(json!({
            "version": "3.5.30",
            "resources": {"limits": {"memory": "1Gi"}},
            "tolerations": [{"key": "a", "operator": "Exists"}],
        })));
        assert_eq!(&*template.hash, "9614e7fd8550fb5f");
    }

    #[test]
    fn only_a_tmpfs_size_is_part_of_the_pod() {
        let sized = |medium: &str, size: &str| {
            Template::new(settings(
                json!({"version": "3.5.30", "storage": {"medium": medium, "size": size}}),
            ))
        };
        assert_eq!(sized("", "1Gi"), sized("", "2Gi"));
        assert_ne!(sized("Memory", "1Gi"), sized("Memory", "2Gi"));
    }
}

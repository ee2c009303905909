//! What a user cannot do on the etcd releases that its cluster runs.

use crate::{
    api::{EtcdUserSpec, Permission, Reason, Version},
    runtime::conditions::Condition,
};
use std::ops::Range;

const fn releases(minor: u32, patches: Range<u32>) -> Range<Version> {
    Version::new(3, minor, patches.start)..Version::new(3, minor, patches.end)
}

/// These answer the Status call only to the root role.
const STATUS_NEEDS_ROOT: [Range<Version>; 2] = [releases(5, 28..32), releases(6, 0..12)];
/// kube-apiserver does not trust the watch progress notifications of these.
const NO_WATCH_PROGRESS: [Range<Version>; 2] = [releases(4, 0..31), releases(5, 0..13)];
/// The one key that kube-apiserver uses outside its prefix.
const APISERVER_KEY: &str = "compact_rev_key";
const LOSS: &str = "kube-apiserver serves no watch list, and no consistent read from its cache";

/// The ReleaseSufficient condition.
pub fn judge(user: &EtcdUserSpec, running: &[Version]) -> Condition {
    let among = |ranges: &[Range<Version>]| {
        running.iter().find_map(|version| {
            let range = ranges.iter().find(|range| range.contains(version))?;
            Some((*version, range.end))
        })
    };
    if let Some((version, fixed)) = among(&STATUS_NEEDS_ROOT).filter(|_| !user.root_role) {
        let message = format!(
            "etcd {version} refuses this user the Status call, without which {LOSS}; set the cluster's spec.version to {fixed} or later, or set spec.rootRole here"
        );
        return Condition::no(Reason::StatusNeedsRoot, message);
    }
    let is_apiserver = user.root_role || user.permissions.iter().any(covers_apiserver_key);
    match among(&NO_WATCH_PROGRESS).filter(|_| is_apiserver) {
        Some((version, fixed)) => Condition::no(
            Reason::NoWatchProgress,
            format!(
                "On etcd {version}, {LOSS}; set the cluster's spec.version to {fixed} or later"
            ),
        ),
        None => Condition::yes(
            Reason::NoKnownDefect,
            "This operator knows of nothing that the cluster's etcd release denies this user",
        ),
    }
}

fn covers_apiserver_key(permission: &Permission) -> bool {
    permission.key.as_deref() == Some(APISERVER_KEY)
        || (permission.prefix.as_ref()).is_some_and(|prefix| APISERVER_KEY.starts_with(prefix))
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    #[test]
    fn each_bound_is_exact_and_names_the_release_to_use() {
        for (running, prefix, root, needed) in [
            ("3.4.30", "", false, Some("3.4.31")),
            ("3.4.30", "/app/", false, None),
            ("3.4.31", "", false, None),
            ("3.5.12", "/app/", true, Some("3.5.13")),
            ("3.5.13 3.5.27", "", false, None),
            ("3.5.27 3.5.28", "/app/", false, Some("3.5.32")),
            ("3.5.31", "", false, Some("3.5.32")),
            ("3.5.31", "", true, None),
            ("3.5.32 3.6.11", "", false, Some("3.6.12")),
            ("3.6.12 3.7.0", "", false, None),
        ] {
            let permissions = json!([{"prefix": prefix, "access": "Read"}]);
            let user = json!({"clusterRef": {}, "permissions": permissions, "rootRole": root});
            let versions = Vec::from_iter(running.split(' ').map(|it| it.parse().unwrap()));
            let found = super::judge(&from_value(user).unwrap(), &versions);
            assert_eq!(found.holds, needed.is_none(), "{running}");
            assert!(needed.is_none_or(|it| found.message.contains(&format!("{it} or later"))));
        }
    }
}

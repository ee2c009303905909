//! What is known against etcd's releases, from its changelog and its security advisories.

use crate::{
    api::{Reason, Version},
    runtime::conditions::Condition,
};

const fn release(minor: u32, patch: u32) -> Version {
    Version::new(3, minor, patch)
}

/// The first release of each minor version without a defect that can cost data or quorum.
const SOUND_FROM: [(Version, &str); 3] = [
    (release(4, 22), "its members can diverge"),
    (release(5, 6), "its members can diverge"),
    (
        release(6, 4),
        "a member that joined as a learner can fail to restart",
    ),
];

/// Before these, a watch can read keys beyond its user's roles (GHSA-xg4h-6gfc-h4m8).
const KEEPS_TO_ROLES_FROM: [Version; 3] = [release(5, 33), release(6, 14), release(7, 1)];
const OLDEST_MAINTAINED: Version = release(5, 0);

fn precedes(version: Version, fixed: Version) -> bool {
    version.series() == fixed.series() && version < fixed
}

/// Why no cluster should be given this release, and which to use.
pub fn defect(version: Version) -> Option<String> {
    let (fixed, why) = SOUND_FROM
        .iter()
        .find(|(fixed, _)| precedes(version, *fixed))?;
    Some(format!(
        "etcd {version} is unsafe, since {why}; set spec.version to {fixed} or later"
    ))
}

/// The VersionSafe condition, for the oldest release that a member runs.
pub fn judge(version: Version, auth: bool) -> Condition {
    let leaks = KEEPS_TO_ROLES_FROM
        .into_iter()
        .find(|fixed| auth && precedes(version, *fixed));
    if let Some(defect) = defect(version) {
        Condition::no(Reason::UnsafeRelease, defect)
    } else if version < OLDEST_MAINTAINED {
        let message = format!(
            "etcd {version} gets no more fixes, for security either; set spec.version to a 3.5 release, and then to 3.6"
        );
        Condition::no(Reason::EndOfLife, message)
    } else if let Some(fixed) = leaks {
        let message = format!(
            "etcd {version} lets a user watch keys beyond its roles (GHSA-xg4h-6gfc-h4m8); set spec.version to {fixed} or later"
        );
        Condition::no(Reason::KnownVulnerability, message)
    } else {
        Condition::yes(
            Reason::NoKnownDefect,
            "This operator knows of no defect in this etcd release",
        )
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_bound_is_exact() {
        for (version, auth, reason) in [
            ("3.4.21", false, "UnsafeRelease"),
            ("3.4.22", false, "EndOfLife"),
            ("3.5.5", false, "UnsafeRelease"),
            ("3.5.6", false, "NoKnownDefect"),
            ("3.5.32", true, "KnownVulnerability"),
            ("3.5.33", true, "NoKnownDefect"),
            ("3.6.3", false, "UnsafeRelease"),
            ("3.6.4", false, "NoKnownDefect"),
            ("3.6.13", true, "KnownVulnerability"),
            ("3.6.14", true, "NoKnownDefect"),
            ("3.7.0", true, "KnownVulnerability"),
            ("3.7.1", true, "NoKnownDefect"),
        ] {
            let condition = super::judge(version.parse().unwrap(), auth);
            assert_eq!(condition.reason, reason, "{version}");
        }
    }
}

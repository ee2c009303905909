//! etcd's rules for moving between versions.

use super::view::Member;
use crate::api::Version;

const OLDEST: Version = Version::new(3, 4, 0);

/// The patch release that every member must run before the next minor version. 3.5.26 repairs the
/// member list that 3.6 reads; without it, removed members reappear.
const STEPPING_STONES: [Version; 2] = [Version::new(3, 5, 26), Version::new(3, 6, 11)];

/// Why these members may not move to `target`, with the path that works.
pub fn refusal(members: &[Member], target: Version) -> Option<String> {
    // A member that is being rolled back may run its older release before it has said so.
    let ran = members.iter().filter_map(|member| {
        let (ran, given) = (member.seat.ran?, member.seat.template.version());
        Some(if given.series() == ran.series() {
            ran.min(given)
        } else {
            ran
        })
    });
    let agreed = members
        .iter()
        .filter_map(|member| member.seen.links.as_ref()?.cluster_version)
        .max();
    check(ran.min(), agreed, target)
}

/// `oldest` is the lowest version that a member last ran, and `agreed` etcd's cluster version,
/// which rises by itself once all run a new minor version. Until then the old one can return.
pub fn check(oldest: Option<Version>, agreed: Option<Version>, target: Version) -> Option<String> {
    if target < OLDEST || target.major != OLDEST.major {
        return Some(format!(
            "etcd {target} is not supported; set spec.version to 3.4.0 or a later 3.x"
        ));
    }
    let oldest = oldest?;
    let current = oldest.series().max(agreed.unwrap_or_default().series());
    let series = format!("{}.{}", current.major, current.minor);
    let stone = STEPPING_STONES
        .into_iter()
        .find(|stone| stone.series() == current && oldest < *stone);
    if target < current {
        Some(format!(
            "the cluster runs {series} and cannot be downgraded to {target}; set spec.version to a {series} release, or restore a backup from before the upgrade into a new cluster"
        ))
    } else if target.series() == current {
        None
    } else if agreed.is_some_and(|agreed| agreed.series() < current) {
        Some(format!(
            "etcd has not finished its upgrade to {series}, which takes every member running; wait, or set spec.version to a {series} release"
        ))
    } else if let Some(stone) = stone {
        Some(format!(
            "a member runs {oldest}, and all must run {stone} or later before {target}; set spec.version to {stone} first"
        ))
    } else if target.minor > current.minor + 1 {
        Some(format!(
            "etcd upgrades one minor version at a time, and the cluster runs {series}; set spec.version to a 3.{} release first",
            current.minor + 1
        ))
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::check;

    #[test]
    fn allowed_and_refused_paths() {
        for (oldest, agreed, target, advice) in [
            ("3.4.23", "3.4", "3.5.16", None),
            ("3.5.30", "3.5", "3.5.16", None),
            ("3.5.26", "3.5", "3.6.6", None),
            ("3.6.11", "3.6", "3.7.1", None),
            // Half way through a minor upgrade, the way back is open.
            ("3.4.23", "3.4", "3.4.23", None),
            ("3.4.23", "3.5", "3.4.23", Some("cannot be downgraded")),
            (
                "3.5.16",
                "",
                "3.4.23",
                Some("set spec.version to a 3.5 release"),
            ),
            ("3.4.23", "3.4", "3.6.6", Some("to a 3.5 release first")),
            ("3.5.21", "3.5", "3.6.6", Some("to 3.5.26 first")),
            ("3.5.21", "3.5", "3.7.1", Some("to 3.5.26 first")),
            ("3.6.10", "3.6", "3.7.1", Some("to 3.6.11 first")),
            ("3.5.30", "3.4", "3.6.6", Some("has not finished")),
            ("", "", "3.7.1", None),
            ("", "", "3.3.27", Some("not supported")),
            ("3.5.30", "3.5", "4.0.0", Some("not supported")),
        ] {
            let refusal = check(
                oldest.parse().ok(),
                agreed.parse().ok(),
                target.parse().unwrap(),
            );
            match advice {
                None => assert_eq!(refusal, None, "{oldest} to {target}"),
                Some(advice) => assert!(
                    refusal.as_ref().is_some_and(|r| r.contains(advice)),
                    "{oldest} to {target}: {refusal:?}"
                ),
            }
        }
    }
}

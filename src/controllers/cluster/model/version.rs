//! etcd's rules for moving between versions.

use super::{Member, Spec, advisories, downgrade};
use crate::api::{MemberSettings, Version, names};

const OLDEST: Version = Version::new(3, 4, 0);

/// The patch release that every member must run before the next minor version. 3.5.26 repairs the
/// member list that 3.6 reads; without it, removed members reappear.
pub(super) const REQUIRED_PATCHES: [Version; 2] = [Version::new(3, 5, 26), Version::new(3, 6, 11)];

/// Why these members may not move to these settings, with the path that works.
pub fn refusal(members: &[Member], settings: &MemberSettings) -> Option<String> {
    let ((oldest, agreed), target) = (standing(members), settings.version);
    // While the members are between two minor versions, the next move must suit both.
    let releases = (members.iter())
        .filter_map(|member| Some([member.state.ran?, member.state.template.version()]))
        .flatten();
    match downgraded_from(members, target) {
        Some(current) => downgrade::refusal(releases.fold(current, Ord::max).series(), settings),
        None => check(oldest, agreed, target).or_else(|| {
            let lowest = releases.min().filter(|it| it.minor + 1 < target.minor);
            check_path(lowest, None, target)
        }),
    }
    .or_else(|| removed_flag(settings))
}

/// The minor version that the cluster runs, if `target` is of an older one.
pub fn downgraded_from(members: &[Member], target: Version) -> Option<Version> {
    current(members).filter(|current| OLDEST <= target && target < *current)
}

/// The minor version that the cluster runs.
pub fn current(members: &[Member]) -> Option<Version> {
    let (oldest, agreed) = standing(members);
    Some(oldest?.max(agreed.unwrap_or_default()).series())
}

/// The arguments of [`check`].
fn standing(members: &[Member]) -> (Option<Version>, Option<Version>) {
    // A member that is being rolled back may run its older release before it has said so.
    let ran = members.iter().filter_map(|member| {
        let (ran, given) = (member.state.ran?, member.state.template.version());
        Some(if given.series() == ran.series() {
            ran.min(given)
        } else {
            ran
        })
    });
    let agreed = members
        .iter()
        .filter_map(|member| member.facts.metrics.as_ref()?.cluster_version)
        .max();
    (ran.min(), agreed)
}

pub fn enables_v2(settings: &MemberSettings) -> bool {
    let value = settings.options.extra_args.get("enable-v2");
    value
        .is_some_and(|value| !matches!(value.trim(), "0" | "f" | "F" | "false" | "False" | "FALSE"))
}

/// A flag that would stop the first member to get it. Those that were only renamed are translated.
pub(super) fn removed_flag(settings: &MemberSettings) -> Option<String> {
    const V2_DATA: &str = "3.6 also does not start on v2 data, so first see `etcdutl check v2store` of 3.5.32 or later pass on each member's data directory, and then ";
    let version = settings.version;
    settings.options.extra_args.iter().find_map(|(flag, value)| {
        let (minor, first) = match (flag.as_str(), value.trim()) {
            ("debug" | "log-package-levels", _) => (5, ""),
            ("enable-v2", _) if !enables_v2(settings) => return None,
            ("enable-v2", _) | ("v2-deprecation", "not-yet") => (6, V2_DATA),
            ("experimental-enable-v2v3", _) => (6, ""),
            ("feature-gates", _) if version.minor < 6 => (4, ""),
            _ => return None,
        };
        (version.minor >= minor).then(|| {
            format!("etcd {version} does not start with the {flag} that spec.options.extraArgs sets; {first}remove it")
        })
    })
}

/// `oldest` is the lowest version that a member last ran, and `agreed` etcd's cluster version,
/// which rises by itself once all run a new minor version. Until then the old one can return.
pub fn check(oldest: Option<Version>, agreed: Option<Version>, target: Version) -> Option<String> {
    // A cluster that already runs an unsafe release is managed, so that it can be upgraded.
    let defect = || advisories::defect(target).filter(|_| oldest != Some(target));
    check_path(oldest, agreed, target).or_else(defect)
}

fn check_path(oldest: Option<Version>, agreed: Option<Version>, target: Version) -> Option<String> {
    if target < OLDEST || target.major != OLDEST.major {
        return Some(format!(
            "etcd {target} is not supported; set spec.version to 3.4.22 or a later 3.x"
        ));
    }
    let oldest = oldest?;
    let current = oldest.series().max(agreed.unwrap_or_default().series());
    let series = format!("{}.{}", current.major, current.minor);
    let patch = REQUIRED_PATCHES
        .into_iter()
        .find(|patch| patch.series() == current && oldest < *patch);
    if target < current {
        Some(format!(
            "The data is of {series} and cannot be downgraded to {target} while no member runs; set spec.version to a {series} release"
        ))
    } else if target.series() == current {
        None
    } else if agreed.is_some_and(|agreed| agreed.series() < current) {
        Some(format!(
            "etcd has not finished its upgrade to {series}, which needs every member to run; wait, or set spec.version to a {series} release"
        ))
    } else if let Some(patch) = patch {
        Some(format!(
            "A member runs {oldest}, and all must run {patch} or later before {target}; set spec.version to {patch} first, or better to the newest {series} release"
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

/// Why no member may move to `target` yet. Once one has, or where the present version never worked
/// and so can give no snapshot, nothing waits.
pub fn awaited_backup(spec: &Spec, members: &[Member], target: Version) -> Option<String> {
    let untouched = (members.iter()).all(|member| member.state.template.version() != target);
    let works = members.iter().any(|member| member.state.known_good);
    (spec.backup_first && untouched && works).then(|| {
        format!(
            "The move to {target} waits for a snapshot, on which BackupHealthy reports; to go on without one, annotate the cluster with {}={target}",
            names::SKIP_BACKUP_ANNOTATION
        )
    })
}

#[cfg(test)]
mod tests {
    use super::check;
    use crate::controllers::cluster::plan::fixture::Fixture;
    use serde_json::json;

    #[test]
    fn a_flag_that_the_next_release_lacks_holds_the_upgrade() {
        for (from, to, flag, value, advice) in [
            (
                "3.5.30",
                "3.6.14",
                "enable-v2",
                "true",
                Some("etcdutl check v2store"),
            ),
            (
                "3.5.30",
                "3.6.14",
                "enable-v2",
                "",
                Some("etcdutl check v2store"),
            ),
            ("3.5.30", "3.6.14", "enable-v2", "false\n", None),
            ("3.5.16", "3.5.30", "enable-v2", "true", None),
            (
                "3.5.30",
                "3.6.14",
                "v2-deprecation",
                "not-yet",
                Some("remove it"),
            ),
            ("3.5.30", "3.6.14", "v2-deprecation", "write-only", None),
            ("3.4.23", "3.5.30", "debug", "true", Some("remove it")),
        ] {
            let spec =
                |version| json!({"version": version, "options": {"extraArgs": {flag: value}}});
            let mut cluster = Fixture::running(spec(from));
            cluster.ask_for(spec(to));
            let view = cluster.view();
            assert_eq!(
                view.wanted.version().to_string(),
                advice.map_or(to, |_| from)
            );
            assert!(advice.is_none_or(|advice| view.refusal.unwrap().contains(advice)));
        }
    }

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
            ("", "", "3.5.2", Some("to 3.5.6 or later")),
            ("3.5.30", "3.5", "3.6.3", Some("to 3.6.4 or later")),
            ("3.5.2", "3.5", "3.5.4", Some("to 3.5.6 or later")),
            ("3.5.2", "3.5", "3.5.2", None),
            ("3.4.16", "3.4", "3.5.30", None),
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

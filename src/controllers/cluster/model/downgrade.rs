//! A downgrade by one minor version. No phase is stored: each follows from what the members say.
//!
//! etcd lowers the cluster version and converts every member's storage, and the ordinary roll then
//! gives them the older release. etcd lets nobody join while a downgrade is enabled, so it is
//! cancelled once one member runs that release, which keeps the cluster version down by itself.

use super::{
    Fault, Member, Preparation, Template, View, advisories,
    version::{self, REQUIRED_PATCHES},
};
use crate::api::{AskedVersion, MemberSettings, Version};

/// The first minor version that can convert its storage.
const FIRST: Version = Version::new(3, 6, 0);

/// Why a cluster on the minor version `current` may not go down to these settings.
pub fn refusal(current: Version, settings: &MemberSettings) -> Option<String> {
    let (target, series) = (settings.version, AskedVersion::Minor(current));
    let mut least = REQUIRED_PATCHES.into_iter();
    let least = least.find(|patch| patch.series() == target.series() && target < *patch);
    let why = if current < FIRST {
        format!(
            "set spec.version to a {series} release, or restore a backup from before the upgrade into a new cluster"
        )
    } else if settings.storage.in_memory() {
        format!(
            "members in memory are replaced, and none can join during a downgrade; set spec.version to a {series} release"
        )
    } else if target.minor + 1 < current.minor {
        let next = current.minor - 1;
        format!(
            "etcd goes down one minor version at a time; set spec.version to a 3.{next} release first"
        )
    } else if let Some(least) = least {
        format!("set spec.version to {least} or later")
    } else {
        advisories::defect(target)?
    };
    Some(format!(
        "The cluster runs {series} and cannot be downgraded to {target}: {why}"
    ))
}

/// The minor version to which etcd says that a downgrade is enabled.
pub fn enabled(members: &[Member]) -> Option<Version> {
    let mut answers = members.iter().filter_map(Member::answer);
    answers.find_map(|answer| answer.downgrade_target.as_ref()?.parse().ok())
}

/// Whether the members can open their files with a release of `series`. An older release exits on
/// files that are not converted.
pub fn is_converted(members: &[Member], series: Version) -> bool {
    let opens = |member: &Member| {
        let answer = member.answer()?;
        let needed = answer.storage_version.parse::<Version>();
        Some(needed.or(answer.version.parse()).ok()?.series() <= series)
    };
    let mut voters = members.iter().filter(|member| member.votes());
    // A rebuilt cluster state has the spec's template for a member that never ran.
    let is_given =
        |it: &Member| it.state.ran.is_some() && it.state.template.version().series() == series;
    match voters.clone().any(is_given) {
        true => voters.all(|member| opens(member) != Some(false)),
        false => enabled(members) == Some(series) && voters.all(|it| opens(it) == Some(true)),
    }
}

impl View<'_> {
    pub fn downgrade_target(&self) -> Option<Version> {
        enabled(&self.members)
    }

    /// A downgrade needs every member healthy, so one that its settings break gets the spec's
    /// meanwhile, with its own release.
    pub fn repair_before_downgrade(&self, member: &Member) -> Option<Template> {
        let (own, asked) = (&member.state.template, self.spec.template_for(self.state));
        let is_broken = member.fault() == Some(Fault::OutOfMemory) || !member.state.known_good;
        let is_above = own.version().series() > asked.version().series();
        let is_due = self.awaits == Some(Preparation::Downgrade) && member.votes();
        (is_due && is_broken && is_above).then_some(())?;
        let repair = asked.with_release(own.version(), own.settings.image.clone());
        let can_start = version::removed_flag(&repair.settings).is_none();
        can_start.then(|| repair.with_other_tls((*own.tls).clone(), None))
    }
}

//! The settings of retention.

use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use super::{Env, text};

/// A backup stays while it is within both limits that are set, or while a tier keeps it. The newest
/// good one always stays.
#[derive(Args, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Retention {
    /// Keep up to this many backups, the newest
    #[arg(long, env = "BACKUP_MAX_COUNT", value_parser = count)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_count: Option<usize>,
    /// Keep backups up to this age, such as 30d, and the newest
    #[arg(long, env = "BACKUP_MAX_AGE", value_parser = text::duration)]
    #[serde(skip_serializing_if = "Option::is_none", with = "as_text")]
    pub max_age: Option<Duration>,
    /// Also keep the newest backup of each of the last N hours that have one
    #[arg(long = "keep-hourly", env = "BACKUP_KEEP_HOURLY", value_parser = count)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hourly: Option<usize>,
    /// The same for days
    #[arg(long = "keep-daily", env = "BACKUP_KEEP_DAILY", value_parser = count)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub daily: Option<usize>,
    /// The same for weeks, which start on Monday
    #[arg(long = "keep-weekly", env = "BACKUP_KEEP_WEEKLY", value_parser = count)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub weekly: Option<usize>,
    /// The same for months
    #[arg(long = "keep-monthly", env = "BACKUP_KEEP_MONTHLY", value_parser = count)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub monthly: Option<usize>,
    /// The zone of those hours and days, such as Europe/Berlin (default: UTC)
    #[arg(long, env = "BACKUP_TIME_ZONE", value_parser = zone)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_zone: Option<String>,
    /// Keep only the log that a restore to the last this long needs, such as 7d
    #[arg(long, env = "BACKUP_LOG_MAX_AGE", value_parser = text::duration)]
    #[serde(skip_serializing_if = "Option::is_none", with = "as_text")]
    pub log_max_age: Option<Duration>,
}

fn count(text: &str) -> Result<usize> {
    let count = text.parse().ok().filter(|&count| count > 0);
    count.context("want a whole number of at least 1; leave it out for no such rule")
}

fn zone(name: &str) -> Result<String> {
    let known = TimeZone::get(name).ok().map(|_| name.into());
    known.context("want a time zone such as Europe/Berlin or UTC")
}

impl Retention {
    pub fn is_set(&self) -> bool {
        self.has_tiers() || self.max_count.is_some() || self.max_age.or(self.log_max_age).is_some()
    }

    pub fn has_tiers(&self) -> bool {
        [self.hourly, self.daily, self.weekly, self.monthly] != [None; 4]
    }

    pub fn zone(&self) -> TimeZone {
        let named = (self.time_zone.as_ref()).and_then(|name| TimeZone::get(name).ok());
        named.unwrap_or(TimeZone::UTC)
    }

    pub(super) fn write(&self, env: &mut Env) {
        env.maybe("BACKUP_MAX_COUNT", self.max_count);
        env.duration("BACKUP_MAX_AGE", self.max_age);
        env.maybe("BACKUP_KEEP_HOURLY", self.hourly);
        env.maybe("BACKUP_KEEP_DAILY", self.daily);
        env.maybe("BACKUP_KEEP_WEEKLY", self.weekly);
        env.maybe("BACKUP_KEEP_MONTHLY", self.monthly);
        env.maybe("BACKUP_TIME_ZONE", self.time_zone.as_ref());
        env.duration("BACKUP_LOG_MAX_AGE", self.log_max_age);
    }
}

mod as_text {
    use std::time::Duration;

    use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

    use super::text;

    pub fn serialize<S: Serializer>(span: &Option<Duration>, to: S) -> Result<S::Ok, S::Error> {
        span.map(text::show_duration).serialize(to)
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(from: D) -> Result<Option<Duration>, D::Error> {
        let span = Option::<String>::deserialize(from)?;
        span.map(|it| text::duration(&it).map_err(D::Error::custom))
            .transpose()
    }
}

//! Cron schedules in a time zone.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use croner::{
    Cron,
    parser::{CronParser, Seconds, Year},
};
use jiff::{SignedDuration, Timestamp, tz::TimeZone};

use crate::agent_api::text;

const SHORTEST: Duration = Duration::from_secs(10);
const LONGEST_JITTER: SignedDuration = SignedDuration::from_mins(1);

#[derive(Clone, Debug)]
pub enum Schedule {
    Cron(Box<Cron>, TimeZone),
    /// In seconds, counted from the Unix epoch, so that every manager sees the same times.
    Every(i64),
}

impl Schedule {
    /// Five fields, a nickname such as `@daily`, or `@every 90m`. An empty zone is UTC.
    pub fn parse(pattern: &str, zone: &str) -> Result<Self> {
        let pattern = text::strip_line(pattern).trim();
        let zone = match zone.trim() {
            "" => TimeZone::UTC,
            name => TimeZone::get(name).ok().with_context(|| {
                format!("{name:?} is not a time zone; use a name such as Europe/Berlin or UTC")
            })?,
        };
        if let Some(period) = pattern.strip_prefix("@every ") {
            let period = text::duration(period.trim()).with_context(|| format!("{pattern:?}"))?;
            ensure!(period >= SHORTEST, "{pattern:?} is shorter than 10s");
            return Ok(Self::Every(period.as_secs().try_into()?));
        }
        ensure!(
            !pattern.contains("TZ="),
            "{pattern:?} names a zone; put that in timeZone"
        );
        let parser = CronParser::builder()
            .seconds(Seconds::Disallowed)
            .year(Year::Disallowed)
            .build();
        let cron = parser.parse(pattern).map_err(|error| {
            anyhow!("{pattern:?} is not five cron fields, such as \"0 3 * * *\": {error}")
        })?;
        let schedule = Self::Cron(cron.into(), zone);
        ensure!(
            schedule.next_after(Timestamp::UNIX_EPOCH).is_some(),
            "{pattern:?} names a day that never comes"
        );
        Ok(schedule)
    }

    /// A fixed time that daylight saving skips comes right after the gap, and one that it repeats
    /// comes once.
    pub fn next_after(&self, time: Timestamp) -> Option<Timestamp> {
        let second = time.as_second();
        match self {
            Self::Every(period) => {
                Timestamp::from_second((second.div_euclid(*period) + 1).checked_mul(*period)?).ok()
            }
            Self::Cron(cron, zone) => {
                let from = Timestamp::from_second(second).ok()?.to_zoned(zone.clone());
                Some(cron.find_next_occurrence(&from, false).ok()?.timestamp())
            }
        }
    }

    /// How long after `slot` to start, so that clusters with one schedule do not start together:
    /// under a tenth of the period and under a minute, and always the same for one `seed`.
    pub fn jitter(&self, slot: Timestamp, seed: &str) -> SignedDuration {
        let period = self.next_after(slot).map(|next| next.duration_since(slot));
        let room = period.map_or(LONGEST_JITTER, |period| LONGEST_JITTER.min(period / 10));
        room / 1000 * i32::from((crc32c::crc32c(seed.as_bytes()) % 1000) as u16)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The next three slots, as day and time in UTC.
    fn slots(pattern: &str, zone: &str, from: &str) -> String {
        let schedule = Schedule::parse(pattern, zone).unwrap();
        let all = std::iter::successors(from.parse().ok(), |&time| schedule.next_after(time));
        let shown = all.map(|time| time.strftime("%d %H:%M").to_string());
        Vec::from_iter(shown.skip(1).take(3)).join(", ")
    }

    #[test]
    fn daylight_saving_neither_skips_nor_repeats_a_night() {
        let berlin = |pattern, from| slots(pattern, "Europe/Berlin", from);
        assert_eq!(
            berlin("30 2 * * *", "2027-03-27T00:00Z"),
            "27 01:30, 28 01:00, 29 00:30"
        );
        assert_eq!(
            berlin("30 2 * * *", "2027-10-30T00:00Z"),
            "30 00:30, 31 00:30, 01 01:30"
        );
        // A snapshot that was taken late, in the repeated hour, has served that night.
        assert_eq!(
            berlin("30 2 * * *", "2027-10-31T01:10Z"),
            "01 01:30, 02 01:30, 03 01:30"
        );
        assert_eq!(
            berlin("0 * * * *", "2027-10-30T23:30Z"),
            "31 00:00, 31 01:00, 31 02:00"
        );
    }

    #[test]
    fn spellings_work_or_name_the_cause() {
        let from = "2027-01-01T00:00:00.5Z";
        assert_eq!(
            slots(" 0  0 * * *\r\n", "", from),
            slots("@daily", "utc", from)
        );
        assert_eq!(slots("0 0 * * sun", "", from), slots("0 0 * * 7", "", from));
        assert_eq!(
            slots("@every 90m", "", from),
            "01 01:30, 01 03:00, 01 04:30"
        );
        for (pattern, zone, cause) in [
            ("0 0 3 * * *", "", "five cron fields"),
            ("61 * * * *", "", "five cron fields"),
            ("0 0 30 2 *", "", "never comes"),
            ("CRON_TZ=UTC 0 3 * * *", "", "timeZone"),
            ("@every 1s", "", "shorter than"),
            ("@every 30", "", "with a unit"),
            ("@daily", "Mars/Olympus", "not a time zone"),
        ] {
            let error = format!("{:#}", Schedule::parse(pattern, zone).unwrap_err());
            assert!(error.contains(cause), "{pattern}: {error}");
        }
    }

    #[test]
    fn jitter_is_small_and_differs() {
        let jitter = |pattern, seed| {
            let schedule = Schedule::parse(pattern, "").unwrap();
            schedule.jitter(Timestamp::UNIX_EPOCH, seed).as_secs_f64()
        };
        assert!(jitter("@daily", "a") < 60.0 && jitter("* * * * *", "a") < 6.0);
        assert_ne!(jitter("@daily", "a"), jitter("@daily", "b"));
    }
}

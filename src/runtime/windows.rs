//! Maintenance windows.

use anyhow::{Context, Result, ensure};
use jiff::{SignedDuration, Timestamp};

use super::schedule::Schedule;
use crate::{agent_api::text, api::MaintenanceWindow};

#[derive(Clone, Debug)]
pub struct Window {
    schedule: Schedule,
    /// Elapsed time, whatever the clocks do meanwhile.
    duration: SignedDuration,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Openness {
    #[default]
    Open,
    /// With the time at which the next one opens.
    Closed(Option<Timestamp>),
    Invalid(String),
}

impl Window {
    fn new(schedule: &str, duration: std::time::Duration, zone: &str) -> Result<Self> {
        ensure!(duration.as_secs() >= 1, "its duration must be 1s or more");
        Ok(Self {
            schedule: Schedule::parse(schedule, zone)?,
            duration: duration.try_into()?,
        })
    }

    /// `SCHEDULE DURATION [ZONE]`.
    pub fn parse(line: &str) -> Result<Self> {
        let words = Vec::from_iter(line.split_whitespace());
        let fields = match words.first() {
            Some(&"@every") => 2,
            Some(word) if word.starts_with('@') => 1,
            _ => 5,
        };
        let (schedule, duration, zone) = match words.split_at_checked(fields) {
            Some((schedule, [duration])) => (schedule, duration, ""),
            Some((schedule, [duration, zone])) => (schedule, duration, *zone),
            _ => anyhow::bail!(
                "write a cron schedule, a duration and, unless UTC, a zone, such as \"0 2 * * 6 3h Europe/Berlin\""
            ),
        };
        let duration = text::duration(duration).with_context(|| format!("{duration:?}"))?;
        Self::new(&schedule.join(" "), duration, zone)
    }

    /// When it opened, if it is open, and otherwise when it will.
    fn start(&self, now: Timestamp) -> Option<Timestamp> {
        let earliest = now.checked_sub(self.duration).ok();
        (self.schedule).next_after(earliest.unwrap_or_default().max(Timestamp::UNIX_EPOCH))
    }
}

/// Under a cluster's own windows or, if it names none, the manager's.
pub fn openness(own: &[MaintenanceWindow], default: &[Window], now: Timestamp) -> Openness {
    let parsed = own.iter().enumerate().map(|(index, it)| {
        let zone = it.time_zone.as_deref().unwrap_or_default();
        let window = Window::new(&it.schedule, it.duration.duration(), zone);
        window.with_context(|| format!("spec.maintenance.windows[{index}]"))
    });
    let own = match parsed.collect::<Result<Vec<_>>>() {
        Ok(own) => own,
        Err(error) => return Openness::Invalid(format!("{error:#}")),
    };
    let windows = if own.is_empty() { default } else { &own };
    match windows.iter().filter_map(|it| it.start(now)).min() {
        _ if windows.is_empty() => Openness::Open,
        Some(start) if start <= now => Openness::Open,
        next => Openness::Closed(next),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The spans in which they are open within three days, in UTC.
    fn spans(lines: &[&str], from: &str) -> String {
        let windows = Vec::from_iter(lines.iter().map(|line| Window::parse(line).unwrap()));
        let from: Timestamp = from.parse().unwrap();
        let (mut last, mut edges) = (openness(&[], &windows, from), Vec::new());
        for step in 1..3 * 24 * 12 {
            let now = from + SignedDuration::from_mins(5 * step);
            let state = openness(&[], &windows, now);
            if state != last {
                // It opens when it said that it would.
                assert!(last == Openness::Open || last == Openness::Closed(Some(now)));
                edges.push(now.strftime("%d %H:%M").to_string());
            }
            last = state;
        }
        Vec::from_iter(edges.chunks(2).map(|span| span.join(" to "))).join(", ")
    }

    #[test]
    fn daylight_saving_neither_skips_nor_repeats_nor_stretches_a_window() {
        let berlin = |line: &str, from| spans(&[&format!("{line} Europe/Berlin")], from);
        assert_eq!(
            berlin("30 2 * * * 20m", "2027-03-26T12:00Z"),
            "27 01:30 to 27 01:50, 28 01:00 to 28 01:20, 29 00:30 to 29 00:50"
        );
        assert_eq!(
            berlin("30 2 * * * 20m", "2027-10-29T12:00Z"),
            "30 00:30 to 30 00:50, 31 00:30 to 31 00:50, 01 01:30 to 01 01:50"
        );
        assert_eq!(
            berlin("0 1 * * 0 3h", "2027-03-26T12:00Z"),
            "28 00:00 to 28 03:00"
        );
        assert_eq!(
            berlin("0 1 * * 0 3h", "2027-10-29T12:00Z"),
            "30 23:00 to 31 02:00"
        );
    }

    #[test]
    fn windows_that_overlap_are_one_and_a_clusters_own_replace_the_default() {
        assert_eq!(
            spans(
                &["0 23 * * 5 2h", " 30 0 * * 6  1h\r\n"],
                "2027-01-01T12:00Z"
            ),
            "01 23:00 to 02 01:30"
        );
        let default = [Window::parse("@yearly 1h").unwrap()];
        let under = |schedule: &str| {
            let own = serde_json::json!([{"schedule": schedule, "duration": "1h"}]);
            let own: Vec<_> = serde_json::from_value(own).unwrap();
            openness(&own, &default, "2027-06-01T12:00Z".parse().unwrap())
        };
        assert_eq!(under("* * * * *"), Openness::Open);
        assert!(matches!(under("0 2 * *"), Openness::Invalid(why) if why.contains("windows[0]")));
    }

    #[test]
    fn a_mistake_is_named() {
        for (line, cause) in [
            ("0 2 * * 6", "a duration"),
            ("0 2 * * 6 3", "with a unit"),
            ("0 2 * * 6 3h Berlin", "not a time zone"),
        ] {
            let error = format!("{:#}", Window::parse(line).unwrap_err());
            assert!(error.contains(cause), "{line}: {error}");
        }
    }
}

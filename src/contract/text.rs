//! Values as people type and save them.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use jiff::{Span, SpanRelativeTo, Timestamp};

/// Drops a byte-order mark and the line ends that `echo` and editors add.
pub fn strip_line(text: &str) -> &str {
    text.trim_start_matches('\u{feff}')
        .trim_end_matches(['\r', '\n'])
}

/// Items separated by commas or white space, without `#` comments.
pub fn list(text: &str) -> Vec<String> {
    text.lines()
        .filter(|line| !line.trim_start().starts_with('#'))
        .flat_map(|line| line.split(|c: char| c == ',' || c.is_whitespace()))
        .filter(|item| !item.is_empty())
        .map(str::to_owned)
        .collect()
}

pub fn boolean(text: &str) -> Result<bool> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "t" | "1" | "yes" | "on" => Ok(true),
        "false" | "f" | "0" | "no" | "off" => Ok(false),
        _ => bail!("want true or false"),
    }
}

/// `90s`, `1h30m`, `30d` or `2w`. A bare number is refused: `30` could be seconds or days.
pub fn duration(text: &str) -> Result<Duration> {
    let span: Span = text
        .parse()
        .ok()
        .context("want a duration with a unit, such as 90s, 1h30m or 30d")?;
    let signed = span
        .to_duration(SpanRelativeTo::days_are_24_hours())
        .ok()
        .context("months and years vary in length; use days, such as 30d")?;
    if !signed.is_positive() {
        bail!("want a duration above zero");
    }
    Ok(signed.unsigned_abs())
}

pub fn show_duration(duration: Duration) -> String {
    match jiff::SignedDuration::try_from(duration) {
        Ok(signed) => format!("{signed:#}").replace(' ', ""),
        Err(_) => format!("{}s", duration.as_secs()),
    }
}

/// RFC 3339 and its common relatives, or RFC 2822. The zone is required.
pub fn time(text: &str) -> Result<Timestamp> {
    let compact = text
        .replace(" +0000 UTC", "Z")
        .replace("UTC", "Z")
        .replace("GMT", "Z");
    let compact = compact
        .replace(" Z", "Z")
        .replace(" +", "+")
        .replace(" -", "-");
    if let Ok(time) = text.parse().or_else(|_| compact.parse()) {
        return Ok(time);
    }
    if let Ok(zoned) = jiff::fmt::rfc2822::parse(text) {
        return Ok(zoned.timestamp());
    }
    if text.parse::<jiff::civil::DateTime>().is_ok() {
        bail!("the time has no zone; end it with Z or an offset, as in 2026-12-25T10:00:00Z");
    }
    bail!("want a time such as 2026-12-25T10:00:00Z")
}

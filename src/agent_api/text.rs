//! Values as people type and save them.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use jiff::{SignedDuration, Span, SpanRelativeTo, Timestamp, Zoned};

/// Drops a byte-order mark and the line ends that `echo` and editors add.
pub fn strip_line(text: &str) -> &str {
    text.trim_start_matches('\u{feff}')
        .trim_end_matches(['\r', '\n'])
}

/// Items separated by commas or white space, without `#` comments.
pub fn list(text: &str) -> Vec<String> {
    text.split(['\r', '\n'])
        .map(|line| line.split_once('#').map_or(line, |(items, _)| items))
        .flat_map(|line| line.split(|c: char| matches!(c, ',' | '\u{feff}') || c.is_whitespace()))
        .filter(|item| !item.is_empty())
        .map(str::to_owned)
        .collect()
}

pub(super) fn boolean(text: &str) -> Result<bool> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "t" | "1" | "yes" | "on" => Ok(true),
        "false" | "f" | "0" | "no" | "off" => Ok(false),
        _ => bail!("want true or false"),
    }
}

/// `90s`, `1h30m`, `1.5d` or `2w`. A bare number is refused: `30` could be seconds or days.
pub fn duration(text: &str) -> Result<Duration> {
    let signed = match text.parse::<Span>() {
        Ok(span) => (span.to_duration(SpanRelativeTo::days_are_24_hours()).ok())
            .context("months and years vary in length; use days, such as 30d")?,
        Err(_) => {
            sum_of_parts(text).context("want a duration with a unit, such as 90s, 1h30m or 30d")?
        }
    };
    if !signed.is_positive() {
        bail!("want a duration above zero");
    }
    Ok(signed.unsigned_abs())
}

/// jiff takes a fraction only in the last part of a duration, and not of days or weeks.
fn sum_of_parts(mut text: &str) -> Option<SignedDuration> {
    let is_number = |c: char| c.is_ascii_digit() || c == '.';
    let mut sum = SignedDuration::ZERO;
    loop {
        let (number, rest) = text.split_at(text.find(|c| !is_number(c))?);
        let (unit, rest) = rest.split_at(rest.find(is_number).unwrap_or(rest.len()));
        let one: Span = format!("1{}", unit.trim()).parse().ok()?;
        let one = one.to_duration(SpanRelativeTo::days_are_24_hours()).ok();
        let seconds = one.filter(SignedDuration::is_positive)?.as_secs_f64();
        let part = SignedDuration::try_from_secs_f64(number.parse::<f64>().ok()? * seconds);
        sum = sum.checked_add(part.ok()?)?;
        if rest.is_empty() {
            return Some(sum);
        }
        text = rest;
    }
}

pub fn show_duration(duration: Duration) -> String {
    match jiff::SignedDuration::try_from(duration) {
        Ok(signed) => format!("{signed:#}").replace(' ', ""),
        Err(_) => format!("{}s", duration.as_secs()),
    }
}

/// RFC 3339 and its common relatives, or RFC 2822. The zone is required.
pub fn time(text: &str) -> Result<Timestamp> {
    // As a timestamp, it would be read without the zone in brackets.
    if text.ends_with(']') {
        return Ok(text.parse::<Zoned>()?.timestamp());
    }
    // RFC 2822 reads an unknown abbreviation as UTC, and CST as Chicago's even in China.
    let before_comment = text.split_once('(').map_or(text, |(time, _)| time);
    let zone = before_comment.split_whitespace().last().unwrap_or_default();
    if text.contains(':')
        && zone.chars().all(|c| c.is_ascii_alphabetic())
        && !["Z", "UT", "UTC", "GMT"].contains(&zone.to_ascii_uppercase().as_str())
    {
        bail!(
            "{zone} is not an offset, and a zone's abbreviation can stand for several; \
             write the time as in 2026-12-25T12:00:00+02:00"
        );
    }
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

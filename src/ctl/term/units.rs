//! Sizes and times for people.

use jiff::Timestamp;

pub fn size(bytes: u64) -> String {
    scaled(bytes, 1024.0, ["B", "KiB", "MiB", "GiB", "TiB"])
}

pub fn decimal_size(bytes: u64) -> String {
    scaled(bytes, 1000.0, ["B", "kB", "MB", "GB", "TB"])
}

fn scaled(bytes: u64, step: f64, units: [&str; 5]) -> String {
    let (mut amount, mut unit) = (bytes as f64, 0);
    while amount >= step && unit + 1 < units.len() {
        (amount, unit) = (amount / step, unit + 1);
    }
    let decimals = usize::from(unit > 0 && amount < 9.95);
    format!("{amount:.decimals$} {}", units[unit])
}

/// In the one unit that kubectl would lead with.
pub fn span(seconds: i64) -> String {
    match seconds.max(0) {
        s @ ..120 => format!("{s}s"),
        s @ ..7200 => format!("{}m", s / 60),
        s @ ..172_800 => format!("{}h", s / 3600),
        s => format!("{}d", s / 86_400),
    }
}

pub fn age(time: Timestamp, now: Timestamp) -> String {
    span(now.as_second() - time.as_second())
}

pub fn ago(time: Timestamp, now: Timestamp) -> String {
    format!("{} ago", age(time, now))
}

/// As `--time` takes it.
pub fn moment(time: Timestamp) -> String {
    format!("{time:.0}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_and_spans_keep_two_digits() {
        let sizes = [0, 1023, 1536, 10_200, 230 << 20, u64::MAX].map(size);
        assert_eq!(
            sizes,
            [
                "0 B",
                "1023 B",
                "1.5 KiB",
                "10 KiB",
                "230 MiB",
                "16777216 TiB"
            ]
        );
        assert_eq!(decimal_size(20_480), "20 kB");
        let spans = [-5, 119, 120, 7200, 172_800].map(span);
        assert_eq!(spans, ["0s", "119s", "2m", "2h", "2d"]);
    }
}

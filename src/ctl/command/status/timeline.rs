//! The restorable past as one line.

use jiff::Timestamp;

use crate::ctl::term::{GOOD, PLAIN, STRONG, paint, units};

/// `=` can be restored to the moment, `o` is a snapshot, and `.` cannot be restored.
pub fn draw(
    windows: &[(Timestamp, Timestamp)],
    snapshots: &[Timestamp],
    now: Timestamp,
    width: usize,
) -> Option<String> {
    let starts = windows.iter().map(|window| window.0);
    let start = starts.chain(snapshots.iter().copied()).min()?;
    let cells = width.saturating_sub(16).clamp(10, 60);
    let length = now.duration_since(start).as_secs_f64().max(0.001);
    let cell = |time: Timestamp| {
        let share = time.duration_since(start).as_secs_f64() / length;
        ((share * cells as f64) as usize).min(cells - 1)
    };
    let mut line = vec![(PLAIN, '.'); cells];
    for &(from, to) in windows {
        line[cell(from)..=cell(to.max(from))].fill((GOOD, '='));
    }
    for &time in snapshots {
        line[cell(time)] = (STRONG, 'o');
    }
    let line = String::from_iter(line.into_iter().map(|(style, mark)| paint(style, mark)));
    Some(format!("{} [{line}] now", units::ago(start, now)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gaps_and_a_stalled_archive_show() {
        let at = |hour: i64| Timestamp::from_second(hour * 3600).unwrap();
        let drawn = |windows: &[_], snapshots: &[_], now| {
            let line = draw(windows, snapshots, at(now), 0)?;
            Some(anstream::adapter::strip_str(&line).to_string())
        };
        let windows = [(at(0), at(2)), (at(5), at(7))];
        assert_eq!(
            drawn(&windows, &[at(0), at(5)], 10).unwrap(),
            "10h ago [o==..o==..] now"
        );
        // The operator's clock may be ahead of ours.
        assert!(drawn(&[(at(3), at(4))], &[at(9)], 1).is_some());
        assert_eq!(drawn(&[], &[], 1), None);
    }
}

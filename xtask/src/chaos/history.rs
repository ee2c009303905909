//! What clients did to one key, and whether a single etcd could have answered so.
//!
//! etcd names the order of writes by their revisions, so no search for an order is needed.

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;

use super::journal::Time;

#[derive(Clone, Debug, Serialize)]
pub struct Operation {
    /// The value that was sent; none for a read.
    pub wrote: Option<u64>,
    /// A member's name, or `service`.
    pub via: String,
    pub start: Time,
    pub end: Time,
    /// None after an error or a timeout. Such a write may still take effect, at any time.
    pub reply: Option<Reply>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Reply {
    pub cluster_id: u64,
    /// The revision at which the key got `value`. Both are 0 before the first write.
    pub revision: i64,
    pub value: u64,
}

type Answered<'a> = (&'a Operation, Reply);

/// The first violation, if any. Each recovery or switchover may start one new cluster ID.
pub fn violation(operations: &[Operation], successors: usize) -> Option<String> {
    let mut timelines = BTreeMap::<u64, Vec<Answered>>::new();
    for operation in operations {
        if let Some(reply) = operation.reply {
            let timeline = timelines.entry(reply.cluster_id).or_default();
            timeline.push((operation, reply));
        }
    }
    if timelines.len() > successors + 1 {
        let count = timelines.len();
        return Some(format!(
            "clients met {count} cluster IDs, with {successors} recoveries and switchovers"
        ));
    }
    let mut timelines = Vec::from_iter(timelines.into_values());
    for timeline in &mut timelines {
        timeline.sort_by(|a, b| a.0.end.total_cmp(&b.0.end));
    }
    timelines.sort_by(|a, b| a[0].0.end.total_cmp(&b[0].0.end));
    (timelines.windows(2))
        .find_map(|pair| overlap(&pair[0], &pair[1]))
        .or_else(|| timelines.iter().find_map(|timeline| stale(timeline)))
        .or_else(|| (timelines.iter()).find_map(|timeline| invented(timeline, operations)))
}

fn overlap(old: &[Answered], new: &[Answered]) -> Option<String> {
    let (first, _) = new[0];
    let (late, _) = old.iter().find(|(late, _)| late.start > first.end)?;
    Some(format!(
        "two clusters served at once: {first:?}, then {late:?}"
    ))
}

/// An operation must see all that was answered before it began.
fn stale(by_end: &[Answered]) -> Option<String> {
    let mut by_start = by_end.to_vec();
    by_start.sort_by(|a, b| a.0.start.total_cmp(&b.0.start));
    let (mut ended, mut newest) = (by_end.iter().peekable(), None::<Answered>);
    for (operation, reply) in by_start {
        while let Some(earlier) = ended.next_if(|earlier| earlier.0.end < operation.start) {
            if newest.is_none_or(|newest| newest.1.revision < earlier.1.revision) {
                newest = Some(*earlier);
            }
        }
        if let Some((earlier, seen)) = newest
            && reply.revision < seen.revision + i64::from(operation.wrote.is_some())
        {
            return Some(format!("a stale answer: {operation:?} after {earlier:?}"));
        }
    }
    None
}

/// A revision has one value, which somebody had sent by then.
fn invented(timeline: &[Answered], operations: &[Operation]) -> Option<String> {
    let sent = operations.iter().filter_map(|o| Some((o.wrote?, o.start)));
    let sent: HashMap<_, _> = sent.chain([(0, 0.0)]).collect();
    let mut values = HashMap::new();
    timeline.iter().find_map(|(operation, reply)| {
        let first = *values.entry(reply.revision).or_insert(reply.value);
        if first != reply.value {
            return Some(format!("a revision had the value {first}: {operation:?}"));
        }
        let was_sent = sent.get(&reply.value) <= Some(&operation.end);
        (!was_sent || !sent.contains_key(&reply.value))
            .then(|| format!("a value that nobody had written: {operation:?}"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(start: Time, end: Time, revision: i64, value: u64) -> Operation {
        Operation {
            wrote: None,
            via: String::new(),
            start,
            end,
            reply: Some(Reply {
                cluster_id: 1,
                revision,
                value,
            }),
        }
    }

    fn write(start: Time, end: Time, revision: i64, value: u64) -> Operation {
        Operation {
            wrote: Some(value),
            ..read(start, end, revision, value)
        }
    }

    #[track_caller]
    fn finds(last: Operation, recoveries: usize, words: Option<&str>) {
        let timed_out = Operation {
            reply: None,
            ..write(5.0, 6.0, 0, 3)
        };
        let history = [
            write(1.0, 2.0, 10, 1),
            write(3.0, 4.0, 11, 2),
            timed_out,
            last,
        ];
        match (violation(&history, recoveries), words) {
            (None, None) => {}
            (Some(found), Some(words)) if found.contains(words) => {}
            (found, _) => panic!("{found:?}, and not {words:?}"),
        }
    }

    #[test]
    fn allows_a_concurrent_read_and_a_write_that_lands_late() {
        finds(read(3.5, 9.0, 10, 1), 0, None);
        finds(read(8.0, 9.0, 12, 3), 0, None);
    }

    #[test]
    fn finds_stale_and_invented_answers() {
        finds(read(4.5, 9.0, 10, 1), 0, Some("stale"));
        finds(write(8.0, 9.0, 11, 4), 0, Some("stale"));
        finds(read(8.0, 9.0, 11, 1), 0, Some("had the value"));
        finds(read(8.0, 9.0, 12, 7), 0, Some("nobody"));
        finds(read(4.2, 4.5, 12, 3), 0, Some("nobody"));
    }

    #[test]
    fn a_second_cluster_needs_a_recovery_and_the_end_of_the_first() {
        let of_another = |mut operation: Operation| {
            operation.reply.as_mut().unwrap().cluster_id = 2;
            operation
        };
        finds(of_another(read(8.0, 9.0, 10, 1)), 0, Some("2 cluster IDs"));
        finds(of_another(read(8.0, 9.0, 10, 1)), 1, None);
        finds(of_another(read(2.2, 2.5, 10, 1)), 1, Some("at once"));
    }
}

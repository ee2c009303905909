//! Why etcd exited, by the end of its log.

use crate::controllers::cluster::model::Fault;

/// The whole causes that prove something, with `*` for what varies. An error of the operating
/// system starts with the call and the path, and so matches none.
///
/// etcd takes a file that it cannot read for a missing or an invalid one, so the messages for
/// those are not here. A check of the files tells the two apart.
const KNOWN: &[(&str, Fault)] = &[
    // The write-ahead log.
    (
        "* is out of range [lastIndex(*)]. Was the raft log corrupted, truncated, or lost?",
        Fault::DataLost,
    ),
    ("walpb: crc mismatch*", Fault::DataLost),
    ("wal: crc mismatch*", Fault::DataLost),
    ("wal: conflicting metadata found", Fault::DataLost),
    ("wal: snapshot mismatch", Fault::DataLost),
    ("wal: snapshot not found", Fault::DataLost),
    ("wal: slice bounds out of range*", Fault::DataLost),
    // The database.
    (
        "failed to find database snapshot file (snap: snapshot file doesn't exist)",
        Fault::DataLost,
    ),
    ("file size too small*", Fault::DataLost),
    ("checksum error", Fault::DataLost),
    (
        "freepages: failed to get all reachable pages*",
        Fault::DataLost,
    ),
    (
        "assertion failed: Page expected to be: *, but self identifies as *",
        Fault::DataLost,
    ),
    // None of these says that this member's data is bad.
    (
        "* found data inconsistency with peers",
        Fault::FailedInitialCheck,
    ),
    (
        "detected disallowed v2 WAL for stage *",
        Fault::UnknownRaftEntry,
    ),
    ("unmarshal should never fail (*)", Fault::UnknownRaftEntry),
];

/// How Go and its flag package begin the line with which a program dies.
const FATAL_TEXT: [&str; 6] = [
    "panic: ",
    "fatal error: ",
    "unexpected fault address",
    "flag provided but not defined",
    "invalid value ",
    "invalid boolean ",
];

/// The kind of fault, and etcd's message. Warnings before the exit prove nothing.
pub fn explain(tail: &str) -> Option<(Fault, String)> {
    let (cause, message) =
        (tail.lines().rev().find_map(fatal_entry)).or_else(|| tail.lines().find_map(fatal_text))?;
    let known = KNOWN.iter().find(|(pattern, _)| matches(pattern, &cause));
    Some((known.map_or(Fault::Crashed, |(_, fault)| *fault), message))
}

/// The cause, and the whole message.
fn fatal_entry(line: &str) -> Option<(String, String)> {
    let entry: serde_json::Value = serde_json::from_str(line).ok()?;
    let (level, message) = (entry["level"].as_str()?, entry["msg"].as_str()?);
    if !matches!(level, "fatal" | "panic") && message != "failed to verify flags" {
        return None;
    }
    // From 3.6, a panic while applying has its cause in a field of its own.
    Some(match entry["error"].as_str().or(entry["panic"].as_str()) {
        Some(cause) => (cause.into(), format!("{message}: {cause}")),
        None => (message.into(), message.into()),
    })
}

fn fatal_text(line: &str) -> Option<(String, String)> {
    FATAL_TEXT.iter().find(|start| line.starts_with(*start))?;
    let cause = line
        .trim_start_matches("panic: ")
        .split(" [recovered")
        .next()?;
    Some((cause.into(), line.into()))
}

fn matches(pattern: &str, text: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else {
        return pattern == text;
    };
    text.strip_prefix(start).is_some_and(|text| {
        (0..=text.len()).any(|at| text.get(at..).is_some_and(|end| matches(rest, end)))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn fault(tail: &str) -> Option<Fault> {
        explain(tail).map(|(fault, _)| fault)
    }

    fn fatal(message: &str, error: &str) -> String {
        json!({"level": "fatal", "msg": message, "error": error}).to_string()
    }

    #[test]
    fn only_the_cause_of_the_exit_proves_loss() {
        for tail in [
            &fatal("discovery failed", "walpb: crc mismatch"),
            &fatal(
                "discovery failed",
                "walpb: crc mismatch: expected: e7cfba2a computed: 2ba11a65: in file '0-0.wal' at position: 229576",
            ),
            "panic: freepages: failed to get all reachable pages (page 9: invalid type: unknown<00>)",
            "panic: tocommit(160) is out of range [lastIndex(81)]. Was the raft log corrupted, truncated, or lost?",
        ] {
            assert_eq!(fault(tail), Some(Fault::DataLost), "{tail}");
        }
        let warning = r#"{"level":"warn","msg":"repairing","error":"wal: crc mismatch"}"#;
        assert_eq!((fault(warning), fault("")), (None, None));
    }

    #[test]
    fn a_storage_error_or_an_unknown_message_is_only_a_crash() {
        for cause in [
            "connection timed out",
            "input/output error",
            "no space left on device",
            "host is down",
            "structure needs cleaning",
        ] {
            for (message, call) in [
                (
                    "failed to open WAL",
                    "open /var/lib/etcd/member/wal/0-0.wal",
                ),
                (
                    "failed to read WAL, cannot be repaired",
                    "read /var/lib/etcd/member/wal/0-0.wal",
                ),
                (
                    "failed to recover v3 backend from snapshot",
                    "open /var/lib/etcd/member/snap",
                ),
                ("discovery failed", "wal"),
            ] {
                let tail = fatal(message, &format!("{call}: {cause}"));
                assert_eq!(fault(&tail), Some(Fault::Crashed), "{tail}");
            }
        }
        for tail in [
            // A mapped file also faults when its disk does not answer.
            "unexpected fault address 0x7f3c1c0a3008\nfatal error: fault",
            &fatal("failed to open database", "invalid database"),
            &fatal(
                "discovery failed",
                "cannot fetch cluster info from peer urls: could not retrieve cluster information from the given URLs",
            ),
            "flag provided but not defined: -nonsense\nUsage:",
        ] {
            assert_eq!(fault(tail), Some(Fault::Crashed), "{tail}");
        }
    }

    #[test]
    fn a_difference_from_peers_names_no_culprit() {
        let tail = fatal(
            "discovery failed",
            "8e9e05c52164694d found data inconsistency with peers",
        );
        assert_eq!(fault(&tail), Some(Fault::FailedInitialCheck));
    }

    #[test]
    fn a_panic_while_applying_shows_its_cause() {
        let applying = |cause: &str| {
            let entry = json!({"level": "panic", "msg": "execute job failed", "panic": cause});
            let text = format!("panic: {cause} [recovered]\n\tpanic: execute job failed");
            // A long stack trace pushes the start of the entry out of the termination message.
            assert_eq!(fault(&text), fault(&entry.to_string()));
            explain(&format!("{entry}\n{text}")).unwrap()
        };
        let cause = "unmarshal should never fail (proto: cannot parse invalid wire-format data)";
        let message = format!("execute job failed: {cause}");
        assert_eq!(applying(cause), (Fault::UnknownRaftEntry, message));
        let damage = "assertion failed: Page expected to be: 7, but self identifies as 0";
        assert_eq!(applying(damage).0, Fault::DataLost);
    }
}

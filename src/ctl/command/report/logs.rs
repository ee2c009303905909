//! Takes the names of keys and of other tenants out of logs.

use serde_json::{Map, Value};

use super::REDACTED;

/// The fields of etcd's log whose text is kept. Any other may hold a key, in this release or a later.
const PLAIN_FIELDS: [&str; 22] = [
    "alarm",
    "caller",
    "cluster",
    "error",
    "from",
    "latency",
    "level",
    "logger",
    "member",
    "message-type",
    "msg",
    "name",
    "reason",
    "response type",
    "rtt",
    "signal",
    "stacktrace",
    "status",
    "time spent",
    "to",
    "took",
    "ts",
];
/// Likewise, by their last word.
const PLAIN_ENDINGS: [&str; 14] = [
    "addr", "address", "dir", "duration", "id", "ids", "interval", "path", "size", "timeout",
    "url", "urls", "use", "version",
];
/// Where etcd begins to quote a request in free text.
const QUOTES_A_KEY: [&str; 5] = ["key:\"", "key:\\", "; key:", "range_begin:", "range_end:"];
/// How the manager's lines about itself begin, where they name no tenant.
const OWN_MESSAGES: [&str; 11] = [
    "cannot renew the Lease",
    "cannot take the Lease",
    "elected",
    "manager failed: lost the Lease",
    "ready",
    "released the Lease",
    "running the controllers",
    "standing by",
    "stopped",
    "stopping",
    "using the API server",
];

/// For a member's log, and for any text that may quote one.
pub fn without_keys(text: &str) -> String {
    Vec::from_iter(text.split('\n').map(line_without_keys)).join("\n")
}

fn line_without_keys(line: &str) -> String {
    let (before, entry) = line.split_at(line.find("{\"level\"").unwrap_or(line.len()));
    let before = match before.ends_with('}') && before.contains("\":") {
        // A termination message begins in the middle of an entry.
        true => REDACTED.into(),
        false => cut_at_key(before),
    };
    match serde_json::from_str::<Map<String, Value>>(entry) {
        Ok(mut fields) => {
            for (name, value) in &mut fields {
                blank(name, value);
            }
            format!("{before}{}", Value::Object(fields))
        }
        Err(_) if entry.is_empty() => before,
        Err(_) => before + REDACTED,
    }
}

fn blank(field: &str, value: &mut Value) {
    let last_word = field.rsplit(['-', '_', ' ']).next().unwrap_or_default();
    let plain = PLAIN_FIELDS.contains(&field) || PLAIN_ENDINGS.contains(&last_word);
    match value {
        Value::String(text) if plain => *text = cut_at_key(text),
        Value::Array(items) if plain => items.iter_mut().for_each(|item| blank(field, item)),
        Value::String(_) | Value::Array(_) | Value::Object(_) => *value = REDACTED.into(),
        _ => {}
    }
}

fn cut_at_key(text: &str) -> String {
    match QUOTES_A_KEY.iter().filter_map(|mark| text.find(mark)).min() {
        Some(at) => format!("{}{REDACTED}", &text[..at]),
        None => text.into(),
    }
}

/// The lines of a manager's log that concern itself, or an object whose `NAMESPACE/NAME` is `ours`.
pub fn of_manager(log: &str, ours: impl Fn(&str) -> bool) -> String {
    let kept = log.split_inclusive('\n').filter(|line| {
        subject(line).is_some_and(|(object, message)| match object {
            Some(object) => ours(&object),
            None => OWN_MESSAGES.iter().any(|start| message.starts_with(start)),
        })
    });
    kept.collect()
}

/// A line's object and message, in either encoding. The line begins with the kubelet's time.
fn subject(line: &str) -> Option<(Option<String>, String)> {
    let (_, entry) = line.trim_end().split_once(' ')?;
    if let Ok(entry) = serde_json::from_str::<Value>(entry) {
        let object = entry["span"]["object"]
            .as_str()
            .or(entry["object"].as_str());
        return Some((object.map(Into::into), entry["message"].as_str()?.into()));
    }
    let (_time, rest) = entry.split_once(' ')?;
    let (_level, message) = rest.trim_start().split_once(' ')?;
    let fields = match message.strip_prefix("reconcile{") {
        Some(span) => span.split_once('}')?.0,
        None => message,
    };
    let object = fields.rsplit(' ').next()?.strip_prefix("object=");
    Some((object.map(Into::into), message.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_form_of_etcds_log_keeps_a_key() {
        let slow = r#"T {"level":"warn","msg":"apply request took too long","took":"2s","local-member-id":"8e9e","size":7,"request":"put:<key:\"/secret\" >"}"#;
        for line in [
            slow,
            &slow[..slow.len() - 4],
            &slow[slow.find("/secret").unwrap() - 1..].replace(" >", " >\",\"a\":\"b"),
            r#"T {"level":"info","msg":"trace[1] put","detail":"{key:/secret; }","steps":["/secret"]}"#,
            r#"T {"level":"info","msg":"revoked a permission","a-later-field":"/secret"}"#,
            r#"T {"level":"panic","error":"failed to apply put:<key:\"/secret\" >"}"#,
            r#"c-0 crashed: panic: unexpected request put:<key:"/secret" >"#,
        ] {
            assert!(!without_keys(line).contains("secret"), "{line}");
        }
        let kept = without_keys(slow);
        for part in ["T {", "took too long", "2s", "8e9e", ":7"] {
            assert!(kept.contains(part), "{kept}");
        }
        let plain = "panic: assertion failed\n\tbbolt/tx.go:12 +0x1d\n";
        assert_eq!(without_keys(plain), plain);
    }

    #[test]
    fn a_managers_log_keeps_only_this_cluster_and_itself() {
        let kept = [
            r#"K T  INFO reconcile{controller="cluster" object=a/c}: formed reason="Formed""#,
            r#"K T  WARN will try again: no answer controller="cluster" object=a/c"#,
            r#"K T  INFO elected lease="x""#,
            r#"K {"message":"formed","span":{"object":"a/c"}}"#,
            r#"K {"message":"will try again","object":"a/c"}"#,
        ];
        let dropped = [
            r#"K T  INFO reconcile{controller="cluster" object=b/c}: it says object=a/c"#,
            r#"K T  WARN will try again: no answer controller="cluster" object=a/c2"#,
            r#"K T  INFO starting namespaces=["a", "b"]"#,
            r#"K T  WARN the watch will restart: forbidden in the namespace "b" kind=Pod"#,
            r#"K the second line of a message about b"#,
            r#"K {"message":"ready","span":{"object":"b/c"}}"#,
        ];
        let log = [dropped.join("\n"), kept.join("\n")].join("\n");
        assert_eq!(of_manager(&log, |object| object == "a/c"), kept.join("\n"));
    }
}

use crate::api::Reason;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{self as meta, Time};

/// A condition without its bookkeeping.
#[derive(Clone, Debug, PartialEq)]
pub struct Condition {
    pub holds: bool,
    pub reason: Reason,
    pub message: String,
}

impl Condition {
    pub fn yes(reason: Reason, message: impl Into<String>) -> Self {
        Self {
            holds: true,
            reason,
            message: message.into(),
        }
    }

    pub fn no(reason: Reason, message: impl Into<String>) -> Self {
        Self {
            holds: false,
            reason,
            message: message.into(),
        }
    }
}

/// Sets one condition. Its transition time moves only when its status does.
pub fn set(
    conditions: &mut Vec<meta::Condition>,
    kind: &str,
    new: Condition,
    generation: Option<i64>,
    now: Timestamp,
) {
    let status = if new.holds { "True" } else { "False" };
    write(conditions, kind, status, new, generation, now);
}

/// Sets Ready, and with `is_stalled` the condition on which Helm and Flux stop waiting.
pub fn set_ready(
    conditions: &mut Vec<meta::Condition>,
    ready: Condition,
    is_stalled: bool,
    generation: Option<i64>,
    now: Timestamp,
) {
    set(conditions, "Ready", ready.clone(), generation, now);
    match is_stalled {
        true => write(conditions, "Stalled", "True", ready, generation, now),
        false => conditions.retain(|it| it.type_ != "Stalled"),
    }
}

fn write(
    conditions: &mut Vec<meta::Condition>,
    kind: &str,
    status: &str,
    new: Condition,
    generation: Option<i64>,
    now: Timestamp,
) {
    let at = conditions.iter().position(|c| c.type_ == kind);
    let unchanged = at.map(|at| &conditions[at]).filter(|c| c.status == status);
    let condition = meta::Condition {
        type_: kind.into(),
        status: status.into(),
        reason: new.reason.into(),
        message: clipped(new.message, 2048),
        observed_generation: generation,
        last_transition_time: unchanged.map_or(time(now), |c| c.last_transition_time.clone()),
    };
    match at {
        Some(at) => conditions[at] = condition,
        None => conditions.push(condition),
    }
}

/// Kubernetes stores whole seconds; anything finer would look changed on every read.
pub fn time(at: Timestamp) -> Time {
    Time(Timestamp::from_second(at.as_second()).unwrap_or(at))
}

pub fn clipped(mut text: String, bytes: usize) -> String {
    text.truncate(text.floor_char_boundary(bytes));
    text
}

/// Sets a condition that cannot be judged now.
pub fn set_unknown(
    conditions: &mut Vec<meta::Condition>,
    kind: &str,
    reason: Reason,
    message: &str,
    generation: Option<i64>,
    now: Timestamp,
) {
    write(
        conditions,
        kind,
        "Unknown",
        Condition::no(reason, message),
        generation,
        now,
    );
}

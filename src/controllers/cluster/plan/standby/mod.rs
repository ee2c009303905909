//! A standby, and the way from a primary to one and back.
//!
//! A primary publishes its token only after its members have stopped under a freeze, and a standby
//! starts a member only on the data that a token names. So the two never take writes at once.

mod demote;
mod follow;
mod promote;

pub use demote::{demote, stop};
pub use follow::follow;
pub use promote::start;

use super::{step::Next, wait::Wait};
use crate::api::Reason;

fn wait(reason: Reason, message: impl Into<String>) -> Next {
    Next::Wait(Wait::Standby {
        reason,
        message: message.into(),
    })
}

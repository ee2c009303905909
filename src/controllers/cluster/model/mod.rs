//! Plain data: the stored state, the observation, and the view that joins them.

pub mod advisories;
mod bootstrap;
mod certificates;
mod check;
pub mod downgrade;
mod fencing;
mod hash_check;
pub mod history;
mod labels;
mod maintenance;
mod objects;
mod observation;
pub mod peers;
mod placement;
mod replacement;
mod restore;
mod restore_state;
mod rollout;
mod security;
mod space;
mod state;
mod template;
pub mod version;
mod view;

pub use bootstrap::*;
pub use certificates::*;
pub use check::*;
pub use hash_check::*;
pub use history::{Compaction, History, Log};
pub use labels::*;
pub use maintenance::*;
pub use objects::*;
pub use observation::*;

pub use placement::*;
pub use replacement::*;
pub use restore::*;
pub use restore_state::*;
pub use rollout::*;
pub use security::*;
pub use space::*;
pub use state::*;
pub use template::*;
pub use version::enables_v2;
pub use view::*;

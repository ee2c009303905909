//! Restores in place: what is remembered, seen, rendered and done. `plan::restore` decides.

pub mod act;
mod facts;
mod nodes;
pub mod observe;
mod record;
mod render;

pub use facts::*;
pub use record::*;

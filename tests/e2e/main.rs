//! Tests on a real Kubernetes. `cargo xtask e2e [FILTER]` runs those that are marked as ignored.

mod deploy;
mod main_job;
mod forming;
mod testbed;

//! Tests on a real Kubernetes. `cargo xtask e2e [FILTER]` runs those that are marked as ignored.

mod deploy;
mod forming;
mod main_job;
mod manager;
mod snapshot;
mod healing;
mod main_job;
mod nodes;
mod rolling;
mod scaling;
mod support;
mod testbed;

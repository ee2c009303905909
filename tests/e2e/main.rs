//! Tests on a real Kubernetes. `cargo xtask e2e [FILTER]` runs those that are marked as ignored.

mod backup;
mod consistency;
mod ctl;
mod damage;
mod deploy;
mod fleet;
mod forming;
mod healing;
mod lifecycle;
mod limits;
mod main_job;
mod maintenance;
mod manager;
mod monitoring;
mod network_policy;
mod nodes;
mod previous_release;
mod restore;
mod rolling;
mod scaling;
mod security;
mod snapshot;
mod support;
mod takeover;
mod testbed;
mod versions;

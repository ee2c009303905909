//! What every controller shares: watches, work queues, Events, conditions and access to etcd.

pub mod access;
pub mod active_tls;
pub mod agent_pod;
pub mod assigned_ids;
pub mod background_tasks;
pub mod backups;
mod by_key;
pub mod cache;
mod checked;
mod claim_holder;
pub mod cluster_metrics;
pub mod conditions;
mod context;
pub mod etcd_catalog;
pub mod gauges;
pub mod job;
pub mod metadata;
pub mod object;
pub mod pod_template;
mod priority_queues;
mod queue;
mod reconcile_metrics;
pub mod refusals;
pub mod revisions;
pub mod rollouts;
pub mod schedule;
pub mod secrets;
mod settings;
pub mod slow_members;
pub mod untyped;
pub mod users;
mod watches;
pub mod windows;

pub use context::Context;
pub use queue::{Key, Next, Queue};
pub use settings::Settings;

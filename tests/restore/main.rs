//! `restore-agent`, `log-agent` and `standby-agent` against real etcd and MinIO processes.

mod archive;
mod compaction;
mod faults;
mod keys;
mod log;
mod mirrors;
mod native;
mod recover;
mod replay;
mod standby;
mod support;

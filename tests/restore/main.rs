//! `restore-agent` and `log-agent` against real etcd and MinIO processes.

mod faults;
mod native;
mod support;

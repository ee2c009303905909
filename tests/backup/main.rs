//! The snapshot and copy agents as processes, against real etcd and real object stores.

mod copy;
mod folder;
mod proxy;
mod s3;
mod snapshot;
mod stores;
mod support;
mod timelines;

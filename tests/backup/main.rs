//! The snapshot and copy agents as processes, against real etcd and real object stores.

mod copy;
mod folder;
mod formats;
mod policies;
mod proxy;
mod requests;
mod s3;
mod snapshot;
mod stores;
mod support;
mod timelines;
mod url;

//! Real servers on loopback, for tests that need neither root nor Kubernetes.

mod etcd;
mod minio;
mod pki;
mod port;
mod signer;
mod stores;

pub use etcd::Etcd;
pub use minio::{Minio, S3};
pub use pki::{Identity, Pki};
pub use port::Port;
pub use signer::{Issued, KeyForm, Order, Signer};
pub use stores::{Azurite, S3Server};

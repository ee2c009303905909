//! What kube-apiserver stores in etcd: its keys, and its values as the objects that it serves.
//! It needs no Kubernetes.

mod cbor;
mod defaults;
mod encryption;
mod path;
mod protobuf;
mod resource;
mod schema;
mod secret;
mod value;

pub use encryption::EncryptionKeys;
pub use path::{Folder, Path, etcd_prefix};
pub use resource::Resource;
pub use secret::hide_secrets;
pub use value::{Content, Head, Metadata, Owner, decode, head};

#[cfg(test)]
mod tests;

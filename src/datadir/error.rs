use std::io;
use std::path::{Path, PathBuf};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("this is not an etcd snapshot: {0}")]
    Foreign(String),
    #[error("the snapshot is truncated: it has {actual} of {expected} bytes; use another backup")]
    Truncated { actual: u64, expected: u64 },
    #[error(
        "the snapshot ends without its SHA-256 trailer, so it was cut short or rewritten; \
         use another backup, or set RESTORE_SKIP_HASH_CHECK=true if you trust this one"
    )]
    NoTrailer,
    #[error("the database is damaged: {0}")]
    Damaged(String),
    #[error("it has no database")]
    NoDatabase,
    #[error("its etcd is running; stop it, or restore from its endpoint")]
    Running,
    #[error("no space left for {}: {detail}; enlarge the volume", path.display())]
    NoSpace { path: PathBuf, detail: String },
    #[error("{0}")]
    Invalid(String),
    #[error("cannot {action} {}: {cause}", path.display())]
    Io {
        action: &'static str,
        path: PathBuf,
        cause: io::Error,
    },
}

pub(super) fn damaged(what: impl Into<String>) -> Error {
    Error::Damaged(what.into())
}

pub(super) trait IoContext<T> {
    fn during(self, action: &'static str, path: &Path) -> Result<T>;
}

impl<T, E: Into<io::Error>> IoContext<T> for Result<T, E> {
    fn during(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|cause| {
            let (cause, path) = (cause.into(), path.to_owned());
            match cause.kind() {
                io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Error::NoSpace {
                    path,
                    detail: "the volume is full".into(),
                },
                _ => Error::Io {
                    action,
                    path,
                    cause,
                },
            }
        })
    }
}

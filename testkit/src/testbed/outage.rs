//! The API server or the object store, killed and started again.

use std::fs::File;

use anyhow::Result;

use super::{control_plane, daemon};
use crate::tools;

#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    ApiServer,
    Store,
}

/// Needs [`super::Access::Exclusive`].
pub struct Outage {
    part: Part,
    /// Without its API server the testbed looks dead, and another process would tear it down.
    _keep_out: Option<File>,
}

impl Outage {
    pub fn begin(part: Part) -> Result<Self> {
        let (name, _keep_out) = match part {
            Part::ApiServer => ("apiserver", Some(tools::lock("testbed")?)),
            Part::Store => ("minio", None),
        };
        daemon::kill(name)?;
        Ok(Self { part, _keep_out })
    }

    /// The API server answers when this returns. The store takes a moment more.
    pub fn end(self) -> Result<()> {
        match self.part {
            Part::ApiServer => control_plane::start_api_server(),
            Part::Store => control_plane::start_store(),
        }
    }
}

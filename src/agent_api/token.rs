//! What a primary says of the data that it stopped with.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::{ClusterId, text};

const FORMAT: &str = "v1";

/// Two states of one cluster that agree in this have the same users and roles.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AuthRevision {
    pub enabled: bool,
    pub revision: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct DemotionToken {
    pub timeline: ClusterId,
    pub revision: i64,
    /// Of the last compaction, or 0.
    pub compacted: i64,
    /// etcd's HashKV of `revision`.
    pub hash: u32,
    pub auth: AuthRevision,
}

impl fmt::Display for DemotionToken {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self {
            timeline,
            revision,
            compacted,
            hash,
            auth,
        } = self;
        let (enabled, users) = (u8::from(auth.enabled), auth.revision);
        let body = format!("{FORMAT}-{timeline}-{revision}-{compacted}-{hash:x}-{enabled}-{users}");
        write!(f, "{body}-{:08x}", crc32c::crc32c(body.as_bytes()))
    }
}

impl FromStr for DemotionToken {
    type Err = anyhow::Error;

    fn from_str(typed: &str) -> Result<Self> {
        const ALTERED: &str = "it is cut short or altered; copy the whole status.demotionToken";
        let text = text::strip_line(typed).trim().trim_matches(['"', '\'']);
        let (body, sum) = text.rsplit_once('-').context(ALTERED)?;
        let is_whole = u32::from_str_radix(sum, 16) == Ok(crc32c::crc32c(body.as_bytes()));
        ensure!(is_whole, ALTERED);
        let fields = Vec::from_iter(body.split('-'));
        let [FORMAT, timeline, revision, compacted, hash, enabled, users] = fields[..] else {
            anyhow::bail!("it is from a newer operator; upgrade this one");
        };
        Ok(Self {
            timeline: timeline.parse()?,
            revision: revision.parse()?,
            compacted: compacted.parse()?,
            hash: u32::from_str_radix(hash, 16)?,
            auth: AuthRevision {
                enabled: enabled == "1",
                revision: users.parse()?,
            },
        })
    }
}

impl From<DemotionToken> for String {
    fn from(token: DemotionToken) -> Self {
        token.to_string()
    }
}

impl TryFrom<String> for DemotionToken {
    type Error = anyhow::Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sample_is_read_however_it_was_pasted_but_not_if_it_was_altered() {
        let sample = include_str!("../../testdata/demotion-token-v1.txt").trim();
        let token: DemotionToken = sample.parse().unwrap();
        assert_eq!(
            (token.revision, token.compacted, token.auth.revision),
            (5120, 4000, 12)
        );
        assert_eq!(token.to_string(), sample);
        for pasted in [format!("\u{feff}{sample}\r\n"), format!(" \"{sample}\" ")] {
            assert_eq!(pasted.parse::<DemotionToken>().unwrap(), token);
        }
        for wrong in [
            &sample[..sample.len() - 1],
            &sample.replace("5120", "5121"),
            "",
            "yes",
        ] {
            let error = wrong.parse::<DemotionToken>().unwrap_err();
            assert!(
                error.to_string().contains("cut short or altered"),
                "{error}"
            );
        }
    }
}

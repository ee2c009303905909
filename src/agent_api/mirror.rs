//! The further backup folders that a restore may use.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use super::{Env, Location, Values, Var};

#[derive(Args, Clone, Debug, Default)]
pub struct Mirror {
    #[arg(skip)]
    pub location: Location,
    /// What messages call it
    #[arg(long, env = "NAME")]
    pub name: Option<String>,
    /// File with the age identity that decrypts it (default: that of the first folder)
    #[arg(long = "age-identity", env = "RESTORE_AGE_IDENTITY_PATH")]
    pub identity_path: Option<PathBuf>,
    /// Should it be unreadable or emptied, it held no later revision than this
    #[arg(long, env = "RESTORE_HELD_UP_TO")]
    pub held_up_to: Option<i64>,
}

impl Mirror {
    /// One precedes each variable of a mirror, its secrets too.
    pub const PREFIXES: [&'static str; 3] = ["MIRROR1_", "MIRROR2_", "MIRROR3_"];

    /// `--help` leaves them out, since they only repeat the first folder's.
    pub(super) fn variables() -> Vec<Var> {
        let own = [Var::of::<Self>(), Location::variables()].concat();
        let of = |prefix| {
            own.iter()
                .map(move |var| var.clone().prefixed(prefix).hidden())
        };
        Self::PREFIXES.into_iter().flat_map(of).collect()
    }

    pub(super) fn read_all(values: &Values) -> Result<Vec<Self>> {
        let all = Self::PREFIXES.iter().map(|prefix| values.prefixed(prefix));
        let read = |values: Values| {
            let mut location = Location::read(&values)?;
            location.key += if location.key.ends_with('/') { "" } else { "/" };
            Ok(Self {
                location,
                ..values.parse()?
            })
        };
        all.filter(Location::is_given).map(read).collect()
    }

    pub(super) fn write_all(mirrors: &[Self], env: &mut Env) {
        for (mirror, prefix) in mirrors.iter().zip(Self::PREFIXES) {
            env.prefixed(prefix, |env| {
                mirror.location.write(env);
                env.maybe("NAME", mirror.name.as_ref());
                env.path("RESTORE_AGE_IDENTITY_PATH", &mirror.identity_path);
                env.maybe("RESTORE_HELD_UP_TO", mirror.held_up_to);
            });
        }
    }
}

//! The flags that make a manager a site, a hub or both.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::{ArgAction, Args, builder::BoolishValueParser};

use super::flags::{given, is_dns_label};
use crate::{
    agent_api::text,
    api::Driver,
    controllers::fleet::{hub, site},
};

#[derive(Debug, Args)]
#[command(next_help_heading = "Fleet")]
pub struct FleetFlags {
    /// Report this manager's clusters to a hub, under this name
    #[arg(long, value_name = "NAME")]
    site_name: Option<String>,

    /// Where the hub is, and a credential with which to ask to join it
    #[arg(long, value_name = "FILE")]
    hub_bootstrap_kubeconfig: Option<String>,

    /// The credential that this site asks for: certificate or token
    #[arg(long, value_name = "DRIVER", default_value = "certificate", value_parser = driver)]
    site_driver: Driver,

    /// Admit sites, and export their reports as metrics
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true,
        default_value = "false", default_missing_value = "true", action = ArgAction::Set,
        value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    hub: bool,

    /// The credentials that this hub gives: certificate, token or both
    #[arg(long, value_name = "DRIVERS", default_value = "certificate", action = ArgAction::Set,
        value_delimiter = ',', value_parser = driver)]
    hub_drivers: Vec<Driver>,

    /// How long a site may go without reporting before it is Unknown
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = text::duration)]
    hub_lease_duration: Duration,
}

fn driver(text: &str) -> Result<Driver> {
    match text.trim().to_ascii_lowercase().as_str() {
        "certificate" => Ok(Driver::Certificate),
        "token" => Ok(Driver::Token),
        _ => bail!("want certificate or token"),
    }
}

impl FleetFlags {
    pub fn site(&self, namespace: &str) -> Result<Option<site::Settings>> {
        let (name, bootstrap) = match (
            given(&self.site_name),
            given(&self.hub_bootstrap_kubeconfig),
        ) {
            (None, None) => return Ok(None),
            (Some(name), Some(bootstrap)) => (name, bootstrap),
            _ => bail!("a site needs both --site-name and --hub-bootstrap-kubeconfig"),
        };
        ensure!(
            is_dns_label(name) && name.trim_matches('-') == name,
            "--site-name {name:?} must be at most 63 lower-case letters, digits and inner hyphens"
        );
        Ok(Some(site::Settings {
            name: name.into(),
            bootstrap: bootstrap.into(),
            driver: self.site_driver,
            namespace: namespace.into(),
        }))
    }

    pub fn hub(&self) -> Result<Option<hub::Settings>> {
        let seconds = self.hub_lease_duration.as_secs();
        ensure!(
            (5..=3600).contains(&seconds),
            "--hub-lease-duration must be between 5s and 1h"
        );
        let mut drivers = vec![Driver::Certificate, Driver::Token];
        drivers.retain(|driver| self.hub_drivers.contains(driver));
        Ok(self.hub.then_some(hub::Settings {
            drivers,
            lease_seconds: seconds as i32,
        }))
    }
}

//! The flags that every command takes.

use std::{ffi::OsString, time::Duration};

use clap::{Args, ValueEnum};

use crate::agent_api::text;

#[derive(Args, Clone)]
#[command(next_help_heading = "Options of every command")]
pub struct Options {
    /// The namespace [default: the context's]
    #[arg(short, long, global = true)]
    pub namespace: Option<String>,
    /// Look in every namespace
    #[arg(short = 'A', long, global = true)]
    pub all_namespaces: bool,
    /// The kubeconfig's context to use
    #[arg(long, global = true)]
    pub context: Option<String>,
    /// The kubeconfig [default: $KUBECONFIG, else ~/.kube/config]
    #[arg(short, long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<OsString>,
    /// Act as this Kubernetes user
    #[arg(long = "as", global = true, value_name = "USER")]
    pub as_user: Option<String>,
    /// Act as a member of this Kubernetes group
    #[arg(long, global = true, value_name = "GROUP", requires = "as_user")]
    pub as_group: Vec<String>,
    /// Talk to this member alone
    #[arg(short, long, global = true)]
    pub pod: Option<String>,
    /// A Secret with the username and password for etcd [default: the cluster's root Secret]
    #[arg(short = 's', long, global = true, value_name = "[NAMESPACE/]NAME")]
    pub credentials_secret: Option<String>,
    /// Print the result for a program
    #[arg(short, long, global = true, value_name = "FORMAT")]
    pub output: Option<Format>,
    /// Do not ask before destroying data
    #[arg(short, long, global = true)]
    pub yes: bool,
    /// How long one request to Kubernetes or etcd may take [default: 30s, and 5s for a member's status]
    #[arg(long, global = true, value_name = "DURATION", value_parser = text::duration)]
    pub request_timeout: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Json,
    Yaml,
}

impl Options {
    pub fn timeout(&self) -> Duration {
        self.request_timeout.unwrap_or(Duration::from_secs(30))
    }

    /// For questions that a healthy member answers at once.
    pub fn short_timeout(&self) -> Duration {
        self.request_timeout.unwrap_or(Duration::from_secs(5))
    }
}

#[derive(Args)]
pub struct Which {
    /// The EtcdCluster [default: the namespace's only one]
    pub cluster: Option<String>,
}

//! The manager as a process: flags, logs, probes, metrics, election, start and stop.

mod authorization;
mod client;
mod controllers;
mod discovery;
mod election;
mod fence;
mod flags;
mod fleet;
mod https;
mod logging;
mod metrics;
mod resources;
mod server;

use std::{convert::Infallible, process::ExitCode, time::Duration};

use anyhow::{Context, Result};
use prometheus_client::registry::Registry;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing::{error, info};

pub use flags::Flags;

use crate::controllers::fleet::hub::Hub;
use authorization::Authorizer;
use client::ApiServer;
use controllers::Controllers;
use election::Elector;
use fence::Fence;
use metrics::Metrics;

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Runs until a signal, or until it can no longer lead.
pub fn main(flags: Flags) -> ExitCode {
    logging::start(&flags.logs);
    resources::prepare();
    // The work is waiting, not computing: a thread for each core of a large node only costs memory.
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(2)
        .max_blocking_threads(8)
        .enable_all()
        .build();
    let outcome = runtime.context("start the runtime").and_then(|runtime| {
        let outcome = runtime.block_on(run(flags));
        // A name lookup or a credential plugin that hangs must not keep the process alive.
        runtime.shutdown_timeout(Duration::from_millis(100));
        outcome
    });
    match outcome {
        Ok(()) => {
            info!("stopped");
            ExitCode::SUCCESS
        }
        Err(cause) => {
            error!("manager failed: {cause:#}");
            ExitCode::FAILURE
        }
    }
}

async fn run(flags: Flags) -> Result<()> {
    let stop = stop_on_signal()?;
    tokio::spawn(resources::give_back_memory());
    let mut elector = None;
    let outcome = stop.run_until_cancelled(serve(flags, &mut elector)).await;
    // The controllers were dropped with `serve`, so nothing acts while the Lease changes hands.
    if let Some(elector) = elector {
        elector.resign().await;
    }
    outcome.transpose().map(drop)
}

async fn serve(flags: Flags, elector: &mut Option<Elector>) -> Result<Infallible> {
    let settings = flags.settings()?;
    info!(
        version = VERSION,
        cluster_domain = settings.cluster_domain,
        namespaces = ?settings.namespaces,
        cluster_selector = settings.cluster_selector,
        operator_image = settings.operator_image,
        etcd_image_repository = settings.etcd_image_repository,
        "starting"
    );
    let ready = server::probes(&flags.health_probe_bind_address).await?;
    let mut registry = Registry::default();
    let metrics = Metrics::register(&mut registry);
    let api = ApiServer::connect(flags.kubeconfig(), metrics.clone()).await?;
    discovery::check_access(api.client(Fence::open()), &settings).await?;

    let lease = election::lease_name(settings.cluster_selector.as_deref());
    let leading = metrics.leading(&lease);
    let fence = if flags.leader_elect {
        let fence = Fence::standby();
        let client = api.client(Fence::open());
        let namespace = discovery::lease_namespace(&flags, &client);
        let instance = &settings.instance;
        *elector = Some(Elector::new(
            client,
            &namespace,
            lease,
            instance,
            fence.clone(),
        ));
        fence
    } else {
        Fence::open()
    };
    let client = api.client(fence);
    let site = (flags.fleet).site(&discovery::lease_namespace(&flags, &client))?;
    let hub = flags.fleet.hub()?.map(|hub| Hub::new(hub, &mut registry));
    let controllers = Controllers::start(client, settings, &mut registry);
    let anonymous = flags.metrics_secure.then(|| api.anonymous()).transpose()?;
    let authorizer = anonymous.map(Authorizer::new);
    server::metrics(&flags.metrics_bind_address, registry, authorizer).await?;
    // A manager that cannot see the clusters must not keep the Lease from one that can.
    controllers.synced().await;
    ready.set();
    info!("ready");

    if let Some(elector) = elector {
        elector.campaign().await;
    }
    leading.set(1);
    info!("running the controllers");
    let lost = async {
        match elector {
            Some(elector) => elector.hold().await,
            None => std::future::pending().await,
        }
    };
    tokio::select! {
        biased;
        cause = lost => Err(cause),
        _ = controllers.run(site, hub) => anyhow::bail!("the controllers stopped"),
    }
}

/// PID 1 has no default action for signals: without handlers it would ignore them.
fn stop_on_signal() -> Result<CancellationToken> {
    let mut terminate = signal(SignalKind::terminate()).context("handle SIGTERM")?;
    let mut interrupt = signal(SignalKind::interrupt()).context("handle SIGINT")?;
    let stop = CancellationToken::new();
    let stopping = stop.clone();
    tokio::spawn(async move {
        loop {
            let signal = tokio::select! {
                _ = terminate.recv() => "SIGTERM",
                _ = interrupt.recv() => "SIGINT",
            };
            if stopping.is_cancelled() {
                error!(signal, "aborted by a second signal");
                std::process::exit(1);
            }
            info!(signal, "stopping");
            stopping.cancel();
        }
    });
    Ok(stop)
}

//! The two HTTP listeners: probes and metrics.

use std::{
    io::ErrorKind,
    net::{Ipv4Addr, Ipv6Addr},
    str::FromStr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use anyhow::{Context, Result};
use axum::{Router, extract::State, response::IntoResponse, routing::get};
use http::{
    HeaderMap, StatusCode,
    header::{AUTHORIZATION, CONTENT_TYPE},
};
use prometheus_client::{encoding::text::encode, registry::Registry};
use tokio::net::TcpListener;

use super::{
    authorization::{Authorizer, Refusal},
    https::HttpsListener,
};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// An address as Go programs take it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BindAddress {
    Off,
    /// `:PORT`: every address, of both families.
    Any(u16),
    Host(String, u16),
}

impl FromStr for BindAddress {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORMS: &str = "write :PORT, HOST:PORT or [IPV6]:PORT, or 0 for off";
        let text = text.trim();
        if matches!(text, "0" | "") {
            return Ok(Self::Off);
        }
        let (host, port) = text.rsplit_once(':').ok_or(FORMS)?;
        let port = port.parse().map_err(|_| FORMS)?;
        match host.strip_prefix('[').and_then(|h| h.strip_suffix(']')) {
            Some(ipv6) => Ok(Self::Host(ipv6.into(), port)),
            None if host.is_empty() => Ok(Self::Any(port)),
            None if host.contains([':', '/']) => Err(FORMS),
            None => Ok(Self::Host(host.into(), port)),
        }
    }
}

#[derive(Clone, Default)]
pub struct Readiness(Arc<AtomicBool>);

impl Readiness {
    pub fn set(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    fn answer(&self) -> (StatusCode, &'static str) {
        if self.0.load(Ordering::Relaxed) {
            (StatusCode::OK, "ok")
        } else {
            let why = "the watches have not caught up; the log says what they wait for";
            (StatusCode::SERVICE_UNAVAILABLE, why)
        }
    }
}

/// Liveness does not depend on the API server: a restart would not bring that back.
pub async fn probes(address: &BindAddress) -> Result<Readiness> {
    let readiness = Readiness::default();
    let shared = readiness.clone();
    let routes = Router::new()
        .route("/healthz", get(async || "ok"))
        .route("/readyz", get(move || std::future::ready(shared.answer())));
    let listener = listen("probes", address).await;
    if let Some(listener) = listener.context("cannot listen at --health-probe-bind-address")? {
        tokio::spawn(axum::serve(listener, routes).into_future());
    }
    Ok(readiness)
}

/// With an authorizer, over HTTPS and only to those whom it admits.
pub async fn metrics(
    address: &BindAddress,
    registry: Registry,
    authorizer: Option<Authorizer>,
) -> Result<()> {
    let listener = listen("metrics", address).await;
    let Some(listener) = listener.context("cannot listen at --metrics-bind-address")? else {
        return Ok(());
    };
    let secure = authorizer.is_some();
    let routes = Router::new().route("/metrics", get(page));
    let routes = routes.with_state(Arc::new((registry, authorizer)));
    if secure {
        tokio::spawn(axum::serve(HttpsListener::self_signed(listener)?, routes).into_future());
    } else {
        tokio::spawn(axum::serve(listener, routes).into_future());
    }
    Ok(())
}

async fn page(
    State(shared): State<Arc<(Registry, Option<Authorizer>)>>,
    headers: HeaderMap,
) -> Result<impl IntoResponse, Refusal> {
    let (registry, authorizer) = &*shared;
    if let Some(authorizer) = authorizer {
        authorizer.admit(headers.get(AUTHORIZATION)).await?;
    }
    let mut text = String::new();
    encode(&mut text, registry).map_err(|_| (StatusCode::INTERNAL_SERVER_ERROR, ""))?;
    Ok(([(CONTENT_TYPE, OPEN_METRICS)], text))
}

async fn listen(what: &str, address: &BindAddress) -> Result<Option<TcpListener>> {
    let listener = match address {
        BindAddress::Off => return Ok(None),
        BindAddress::Host(host, port) => TcpListener::bind((host.as_str(), *port))
            .await
            .with_context(|| format!("{host} port {port}"))?,
        BindAddress::Any(port) => match TcpListener::bind((Ipv6Addr::UNSPECIFIED, *port)).await {
            // A kernel without IPv6.
            Err(error) if error.kind() != ErrorKind::AddrInUse => {
                TcpListener::bind((Ipv4Addr::UNSPECIFIED, *port)).await
            }
            dual_stack => dual_stack,
        }
        .with_context(|| format!("port {port}"))?,
    };
    tracing::info!(address = %listener.local_addr()?, "serving {what}");
    Ok(Some(listener))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_go_addresses() {
        assert_eq!("0".parse(), Ok(BindAddress::Off));
        assert_eq!(":8080".parse(), Ok(BindAddress::Any(8080)));
        assert_eq!("[::1]:1".parse(), Ok(BindAddress::Host("::1".into(), 1)));
        assert_eq!(
            "localhost:0".parse(),
            Ok(BindAddress::Host("localhost".into(), 0))
        );
        for bad in ["8080", "::1:80", ":65536", "http://a:1", "[::1]"] {
            assert!(bad.parse::<BindAddress>().is_err(), "{bad}");
        }
    }
}

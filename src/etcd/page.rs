//! The pages that etcd serves on its client port, for members that others have set up.

use http::Request;
use serde::Deserialize;
use tower::ServiceExt;

use super::{
    Connection, Error, Result,
    http::{gather, get, read, unreachable},
    member_metrics::{self, MemberMetrics, PAGE_LIMIT},
};

impl Connection {
    /// What the metrics port would tell. Unlike that, this port answers only once there is a quorum.
    pub async fn member_metrics(&self) -> Result<MemberMetrics> {
        member_metrics::parse(&self.page("/metrics").await?)
    }

    /// The size at which this member stops writes. Before 3.6.6 its status does not tell.
    pub async fn quota(&self) -> Result<u64> {
        let page = self.page("/metrics").await?;
        let page = String::from_utf8_lossy(&page);
        let mut lines = page.lines();
        let value = lines.find_map(|it| it.strip_prefix("etcd_server_quota_backend_bytes "));
        match value.and_then(|it| it.parse::<f64>().ok()) {
            // A negative quota turns it off.
            Some(..0.0) => Ok(u64::MAX),
            Some(0.0) => Ok(super::DEFAULT_QUOTA),
            Some(bytes) => Ok(bytes as u64),
            None => Err(Error::Other("/metrics holds no quota".into())),
        }
    }

    /// The arguments that etcd was started with, whatever script made them up.
    pub async fn command_line(&self) -> Result<Vec<String>> {
        #[derive(Deserialize)]
        struct Variables {
            cmdline: Vec<String>,
        }
        match serde_json::from_slice(&self.page("/debug/vars").await?) {
            Ok(Variables { cmdline }) => Ok(cmdline),
            Err(_) => Err(Error::Other("/debug/vars holds no command line".into())),
        }
    }

    async fn page(&self, path: &str) -> Result<Vec<u8>> {
        let fetch = async {
            let mut page = Vec::new();
            let feed = gather(&mut page, PAGE_LIMIT);
            if self.link().encrypted {
                let request = Request::get(path).body(tonic::body::Body::empty());
                let request = request.map_err(|error| Error::Invalid(error.to_string()))?;
                let response = self.link().channel().oneshot(request).await;
                read(response.map_err(unreachable)?, feed).await?;
            } else {
                // Without TLS, etcd takes whatever speaks HTTP/2 for gRPC.
                get(self.endpoint().authority.as_str(), path, feed).await?;
            }
            Ok(page)
        };
        let fetch: futures::future::BoxFuture<'_, Result<Vec<u8>>> = Box::pin(fetch);
        self.timed("Page", fetch).await
    }
}

//! How many requests the agents send, since a store charges for each.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use object_store::client::HttpRequest;
use testkit::local::{Etcd, Minio, Port};
use testkit::{TIMEOUT, wait_until};

use crate::proxy::{Action, Proxy};
use crate::support::{Agent, Running, Store, write};

struct Counted {
    store: Store,
    requests: Arc<Mutex<Vec<String>>>,
    _proxy: Proxy,
}

/// The top of the folder `f`, and nothing below.
const LISTING: &str = "prefix=f/&";
const MANIFEST: &str = "manifest.json";
const HOUR: &str = "T";
/// Listings: two at the log agent's start, two at its first check, and one that shows that to have ended.
const STARTED: usize = 5;

impl Counted {
    async fn start(minio: &Minio) -> Result<Self> {
        let requests = Arc::<Mutex<Vec<String>>>::default();
        let seen = requests.clone();
        let rule = move |request: &mut HttpRequest| {
            if request.method() == "GET" {
                let uri = request.uri().to_string().replace("%2F", "/");
                seen.lock().unwrap().push(uri + "&");
            }
            Action::Pass
        };
        let proxy = Proxy::start(&minio.s3.endpoint, rule).await?;
        Ok(Self {
            store: Store::s3(&minio.s3).with("S3_ENDPOINT", &proxy.url),
            requests,
            _proxy: proxy,
        })
    }

    fn count(&self, part: &str) -> usize {
        let requests = self.requests.lock().unwrap();
        requests.iter().filter(|uri| uri.contains(part)).count()
    }

    async fn after_more(&self, part: &str, more: usize) -> Result<()> {
        let wanted = self.count(part) + more;
        wait_until(part, TIMEOUT, || async { Ok(self.count(part) >= wanted) }).await
    }

    fn log_agent(&self, etcd: &Etcd, lineage: &str, port: &Port) -> Result<Running> {
        let agent = Agent::new("log").envs("", &self.store.env);
        let agent = agent
            .env("ETCD_ENDPOINTS", etcd.client_url())
            .env("BACKUP_LINEAGE", lineage);
        (agent.env("LOG_METRICS_BIND_ADDRESS", port.address()))
            .args([&self.store.url("f"), "--flush-interval=100ms"])
            .spawn()
    }
}

#[tokio::test]
async fn each_manifest_is_read_once() -> Result<()> {
    let (etcd, minio, port) = (
        Etcd::start().await?,
        Minio::start().await?,
        Port::reserve()?,
    );
    let store = Store::s3(&minio.s3).with("BACKUP_LINEAGE", "ours");
    for name in ["a", "b", "c"] {
        let snapshot = store.snapshot(&etcd, "f", name).uploads().await?;
        crate::timelines::log_goes_on(&store, &snapshot).await?;
    }
    write(&etcd, 1).await?;
    store.copy("f", &store, "g").copies().await?;
    let copy = Counted::start(&minio).await?;
    copy.store.copy("f", &copy.store, "g").copies().await?;
    assert_eq!(copy.count(MANIFEST), 2 * 3);

    let prune = Counted::start(&minio).await?;
    let snapshot = prune.store.snapshot(&etcd, "g", "d");
    snapshot
        .args(["--lineage=ours", "--max-count=3"])
        .uploads()
        .await?;
    assert_eq!(prune.count("a.manifest"), 1);

    for (lineage, says) in [("ours", "Archiving"), ("other", "another cluster")] {
        let counted = Counted::start(&minio).await?;
        let _agent = counted.log_agent(&etcd, lineage, &port)?;
        counted.after_more(LISTING, STARTED).await?;
        let others = counted.count("") - counted.count(LISTING);
        counted.after_more(LISTING, 4).await?;
        let status = testkit::http::get(&port.address(), "/status").await?;
        assert!(status.contains(says), "{status}");
        assert_eq!(counted.count(MANIFEST), 3);
        assert_eq!(counted.count("") - counted.count(LISTING), others);
    }
    Ok(())
}

/// Runs with a month of log, since no count may depend on its length. `LOG_HOURS=8760` is a year.
#[tokio::test]
async fn a_long_log_is_listed_whole_only_at_the_start() -> Result<()> {
    let hours: usize = std::env::var("LOG_HOURS").map_or(Ok(720), |hours| hours.parse())?;
    let (etcd, minio, port) = (
        Etcd::start().await?,
        Minio::start().await?,
        Port::reserve()?,
    );
    let store = Store::s3(&minio.s3).with("BACKUP_LINEAGE", "ours");
    let first = store.snapshot(&etcd, "f", "first").uploads().await?;
    let log = store.folder(&format!("f/log/{}", first.timeline))?;
    let quiet_hour = async |ago: usize| {
        let time = Timestamp::now() - SignedDuration::from_hours(ago as i64);
        let (hour, until) = (time.strftime("%Y-%m-%dT%H"), time.as_microsecond());
        log.put(
            &format!("{hour}/{:019}-{:019}-{until}.seg", 2, 1),
            "".into(),
        )
        .await
    };
    stream::iter(1..=hours)
        .map(quiet_hour)
        .buffer_unordered(8)
        .try_collect::<()>()
        .await?;

    let (agent, snapshot) = (Counted::start(&minio).await?, Counted::start(&minio).await?);
    let _agent = agent.log_agent(&etcd, "ours", &port)?;
    agent.after_more(LISTING, STARTED).await?;
    let at_start = agent.count(HOUR);
    assert!((hours..hours + 40).contains(&at_start), "{at_start}");
    let next = snapshot.store.snapshot(&etcd, "f", "next");
    next.args(["--lineage=ours", "--max-count=9"])
        .uploads()
        .await?;
    agent.after_more(LISTING, 3).await?;
    // A look that falls within the snapshot sees its claim come and go.
    assert!(
        (1..100).contains(&(agent.count(HOUR) - at_start)),
        "{}",
        agent.count(HOUR)
    );
    assert!(snapshot.count("") < 30, "{}", snapshot.count(""));
    Ok(())
}

#[tokio::test]
async fn a_prune_removes_azures_empty_directories() -> Result<()> {
    use testkit::local::Azurite;
    let (etcd, azurite) = (Etcd::start().await?, Azurite::start().await?);
    let deleted = Arc::<Mutex<String>>::default();
    let seen = deleted.clone();
    // Azurite has no hierarchical namespace, so this only sees the request.
    let rule = move |request: &mut HttpRequest| {
        let body =
            futures::executor::block_on(http_body_util::BodyExt::collect(request.body().clone()));
        seen.lock()
            .unwrap()
            .push_str(&String::from_utf8_lossy(&body.unwrap().to_bytes()));
        Action::Pass
    };
    let (origin, account) = azurite.endpoint.rsplit_once('/').unwrap();
    let proxy = Proxy::start(origin, rule).await?;
    let store = Store {
        root: format!("az://{}", Azurite::CONTAINER),
        env: Vec::new(),
    };
    let store = (store.with("AZURE_ENDPOINT", format!("{}/{account}", proxy.url)))
        .with("AZURE_STORAGE_ACCOUNT", Azurite::ACCOUNT)
        .with("AZURE_STORAGE_KEY", Azurite::KEY);
    let old = store.snapshot(&etcd, "f", "old").uploads().await?;
    crate::timelines::log_goes_on(&store, &old).await?;
    let log = store.folder(&format!("f/log/{}", old.timeline))?;
    let hour = log.subfolders().await?.remove(0);
    write(&etcd, 3).await?;
    store
        .snapshot(&etcd, "f", "new")
        .args(["--max-count=1"])
        .uploads()
        .await?;
    assert!(
        deleted
            .lock()
            .unwrap()
            .contains(&format!("/{hour} HTTP/1.1"))
    );
    assert_eq!(log.subfolders().await?, [""; 0]);
    Ok(())
}

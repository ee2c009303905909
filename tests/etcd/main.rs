//! The etcd library against real etcd processes, on every release that the fixtures offer.

macro_rules! assert_matches {
    ($value:expr, $pattern:pat $(if $guard:expr)?) => {
        match &$value {
            $pattern $(if $guard)? => {}
            other => panic!("{other:?} is not {}", stringify!($pattern $(if $guard)?)),
        }
    };
}

mod alarms;
mod membership;
mod security;
mod single;

use anyhow::Result;
use aws_lc_rs::digest::{SHA256, digest};
use etcd_operator::etcd::{Connection, Endpoint, Pool, Security};
use futures::{TryStreamExt, future::try_join_all};
use testkit::{local::Etcd, tools::EtcdBuild};

async fn on_every_release(test: impl AsyncFn(&EtcdBuild) -> Result<()>) -> Result<()> {
    let builds = testkit::tools::etcds()?;
    let runs = builds.iter().map(async |build| {
        let outcome = test(build).await;
        outcome.map_err(|error| error.context(format!("on etcd {}", build.version)))
    });
    try_join_all(runs).await.map(drop)
}

fn endpoint(etcd: &Etcd) -> Endpoint {
    Endpoint::parse(&etcd.client_url()).unwrap()
}

fn connect(etcd: &Etcd, security: &Security) -> Connection {
    Pool::default()
        .connection(&endpoint(etcd), security)
        .unwrap()
}

async fn put(connection: &Connection, key: &str, value: Vec<u8>) -> Result<()> {
    let mut client = connection.client().await?;
    connection
        .timed("Put", client.put(key, value, None))
        .await?;
    Ok(())
}

/// Takes a snapshot, checks it against its trailer and announced size, and gives that size.
async fn checked_snapshot(connection: &Connection) -> Result<u64> {
    let stream = connection.snapshot().await?;
    let size = stream.size();
    let bytes = stream.try_collect::<Vec<_>>().await?.concat();
    let (database, trailer) = bytes.split_at(size as usize);
    assert_eq!(digest(&SHA256, database).as_ref(), trailer);
    Ok(size)
}

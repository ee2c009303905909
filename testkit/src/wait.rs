//! Waiting on conditions, in place of sleeping.

use std::time::Duration;

use anyhow::{Result, bail};
use tokio::time::{Instant, sleep, timeout_at};

/// A deadline that holds on a loaded machine with two cores.
pub const TIMEOUT: Duration = Duration::from_secs(180);

/// Calls `attempt` until it succeeds. At the deadline, fails with its last error.
pub async fn wait_for<T, F>(
    what: &str,
    deadline: Duration,
    mut attempt: impl FnMut() -> F,
) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    let end = Instant::now() + deadline;
    let mut pause = Duration::from_millis(20);
    let mut last = String::from("no answer");
    while Instant::now() < end {
        match timeout_at(end, attempt()).await {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(error)) => last = format!("{error:#}"),
            Err(_) => break,
        }
        sleep(pause).await;
        pause = (pause * 3 / 2).min(Duration::from_millis(250));
    }
    bail!("waited {deadline:?} for {what}: {last}")
}

/// Waits until `condition` gives `Ok(true)`. An error counts as "not yet".
pub async fn wait_until<F>(
    what: &str,
    deadline: Duration,
    mut condition: impl FnMut() -> F,
) -> Result<()>
where
    F: Future<Output = Result<bool>>,
{
    wait_for(what, deadline, || {
        let holds = condition();
        async move {
            anyhow::ensure!(holds.await?, "not so");
            Ok(())
        }
    })
    .await
}

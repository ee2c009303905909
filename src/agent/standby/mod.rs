//! `standby-agent`: keeps a data directory current with a backup folder, until it is promoted.
//!
//! It only reads the folder, and can be killed at any moment.

mod follow;
mod promote;
mod replica;
mod source;

use std::io::ErrorKind;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use axum::{Router, http::header::CONTENT_TYPE, routing::get};
use jiff::Timestamp;
use tokio::sync::watch;
use tokio::time::sleep;

use self::follow::Follower;
use crate::agent_api::{Promotion, Report, StandbyFailure, StandbyJob, StandbyReport, text};
use crate::datadir::Staging;

const POLL_INTERVAL: Duration = Duration::from_secs(2);
/// Clients are waiting.
const POLL_TO_PROMOTE: Duration = Duration::from_millis(100);

pub async fn run(job: StandbyJob) -> Result<Report> {
    let signal = super::stop_signal()?;
    let status = watch::Sender::new(StandbyReport::default());
    let work = async {
        let mut follower = None;
        match Staging::is_initialized(&job.data_dir)? {
            true => drop(status.send_replace(promoted_before(&job.data_dir)?)),
            false => follower = Some(Follower::open(&job, &status)?),
        }
        // Only now, or a blank status would say that it has no data.
        serve(&job.status_address, status.subscribe()).await?;
        if let Some(follower) = follower {
            status.send_replace(follow(&job, follower, &status).await);
            super::say(format_args!(
                "standby: promoted into {}",
                job.data_dir.join("member").display()
            ));
        }
        // Its status stays in reach until it is stopped.
        std::future::pending::<Result<()>>().await
    };
    tokio::select! {
        failure = work => failure?,
        _ = signal => {}
    }
    let report = status.borrow().clone();
    Ok(Report::Standby(report.into()))
}

fn promoted_before(data_dir: &Path) -> Result<StandbyReport> {
    match Staging::saved_report(data_dir).map(|saved| Report::from_message(&saved)) {
        Some(Ok(Report::Standby(report))) => Ok(*report),
        _ => bail!(
            "{} holds a member's data; give the standby a directory of its own",
            data_dir.display()
        ),
    }
}

async fn follow(
    job: &StandbyJob,
    mut follower: Follower<'_>,
    status: &watch::Sender<StandbyReport>,
) -> StandbyReport {
    let path = job.promotion_path.as_deref();
    let poll_interval = job
        .poll_interval
        .unwrap_or(POLL_INTERVAL)
        .max(POLL_TO_PROMOTE);
    let mut pause = POLL_TO_PROMOTE;
    loop {
        let order = read_order(path);
        let given = order.as_ref().ok().cloned().flatten();
        let changed = async {
            while read_order(path).ok().flatten() == given {
                sleep(POLL_TO_PROMOTE).await;
            }
        };
        let mut changed = std::pin::pin!(changed);
        let outcome = tokio::select! {
            outcome = follower.step(given.as_ref()) => outcome,
            () = &mut changed => continue,
        };
        if let Ok(Some(report)) = outcome {
            return report;
        }
        let failure = order.and(outcome).err().map(|error| format!("{error:#}"));
        status.send_modify(|status| {
            status.is_settled = !follower.is_loading();
            note(&mut status.failure, failure);
        });
        pause = match given {
            Some(_) => pause.mul_f64(1.1).min(poll_interval),
            None => POLL_TO_PROMOTE,
        };
        tokio::select! {
            () = sleep(if given.is_some() { pause } else { poll_interval }) => {}
            () = follower.downloaded() => {}
            () = changed => {}
        }
    }
}

fn note(shown: &mut Option<StandbyFailure>, cause: Option<String>) {
    let before = shown.take();
    *shown = cause.map(|mut message| {
        message.truncate(message.floor_char_boundary(1000));
        if before.as_ref().is_none_or(|it| it.message != message) {
            tracing::warn!("{message}");
        }
        let since = before.map_or_else(Timestamp::now, |it| it.since);
        StandbyFailure { message, since }
    });
}

fn read_order(path: Option<&Path>) -> Result<Option<Promotion>> {
    let text = match path.map(std::fs::read_to_string) {
        None => return Ok(None),
        Some(Err(error)) if error.kind() == ErrorKind::NotFound => return Ok(None),
        Some(text) => text.context("read the promotion file")?,
    };
    let json = Some(text::strip_line(&text).trim()).filter(|json| !json.is_empty());
    let order = json.map(serde_json::from_str).transpose();
    order.context("the promotion file holds no order")
}

async fn serve(address: &str, status: watch::Receiver<StandbyReport>) -> Result<()> {
    if address != "0" {
        let listener = super::listen(address, "--status-bind-address; 0 turns it off").await?;
        let page = async move || {
            let report = Report::Standby(status.borrow().clone().into());
            ([(CONTENT_TYPE, "application/json")], report.to_message())
        };
        let routes = Router::new().route(StandbyReport::PATH, get(page));
        tokio::spawn(axum::serve(listener, routes).into_future());
    }
    Ok(())
}

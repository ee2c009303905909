//! Reaching a backup store from where the plugin runs.

use std::{io::Write, time::Duration};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

use crate::{
    agent_api::{InspectJob, Invocation, Location, secret, text},
    api,
    ctl::client::Cluster,
    runtime::agent_pod::{Attachments, StoreUse},
    store::{Folder, History},
};

/// A person is waiting, and a store inside Kubernetes is often out of reach.
const RETRY_FOR: Duration = Duration::from_secs(2);

/// A URL or path. The endpoint, the keys and a URL that is left out come from the variables that the
/// agents read.
pub fn at(url: Option<&str>) -> Result<Location> {
    let args = ["--"].into_iter().chain(url).map(Into::into);
    let InspectJob { mut location } = Invocation::parse(args, |name| std::env::var_os(name))?.job;
    location.retry_for.get_or_insert(RETRY_FOR);
    Ok(location)
}

/// What one of a cluster's backup folders holds, if it is in reach from here.
pub async fn history(cluster: &Cluster, destination: &api::Location) -> Result<History> {
    let (location, _ca) = of(cluster, destination).await?;
    let folder = Folder::open(&location)?;
    let read = tokio::time::timeout(cluster.options.timeout(), History::read(&folder));
    read.await.context("the store is slow to answer")?
}

/// A cluster's backup folder with the keys in its Secrets, and the file that holds the store's CA.
pub async fn of(
    cluster: &Cluster,
    destination: &api::Location,
) -> Result<(Location, NamedTempFile)> {
    ensure!(destination.pvc.is_none(), "it is on a volume");
    ensure!(
        destination.service_account_name.is_none(),
        "only the agents' workload identity opens it"
    );
    let mut attached = Attachments::default();
    let mut location = attached.store(&destination.as_folder(), StoreUse::Read);
    location.retry_for = Some(RETRY_FOR);
    let read = async |name: &str| {
        let entries = cluster.kube.secret(name).await?;
        entries.with_context(|| format!("Secret {name} does not exist"))
    };

    let mut variables = attached.env.iter();
    let keys = variables.find_map(|var| var.value_from.as_ref()?.secret_key_ref.as_ref());
    let entries = read(&keys.context("it names no Secret")?.name).await?;
    let entry = |key: &str| {
        let value = String::from_utf8_lossy(entries.get(key)?);
        Some(text::strip_line(&value).trim().into())
    };
    let credentials = &mut location.credentials;
    credentials.aws_access_key_id = entry(secret::AWS_ACCESS_KEY_ID);
    credentials.aws_secret_access_key = entry(secret::AWS_SECRET_ACCESS_KEY);
    credentials.aws_session_token = entry(secret::AWS_SESSION_TOKEN);
    credentials.gcs_service_account_key = entry(secret::GCS_SERVICE_ACCOUNT_KEY);
    credentials.azure_key = entry(secret::AZURE_STORAGE_KEY);
    credentials.azure_sas_token = entry(secret::AZURE_STORAGE_SAS_TOKEN);

    let mut file = NamedTempFile::new()?;
    if let Some(ca) = destination
        .s3
        .as_ref()
        .and_then(|s3| s3.ca_secret_ref.as_ref())
    {
        let (entries, key) = (read(&ca.name).await?, ca.key.as_deref().unwrap_or("ca.crt"));
        let missing = || format!("Secret {} has no entry {key}", ca.name);
        file.write_all(entries.get(key).with_context(missing)?)?;
        location.ca_path = Some(file.path().into());
    }
    Ok((location, file))
}

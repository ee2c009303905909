//! CAs that are kept in Secrets of their own.

use super::{SecretReader, source};
use crate::{api::SecretFile, controllers::cluster::model::Problem, pki::Bundle};
use k8s_openapi::api::core::v1::Secret;
use std::sync::Arc;

type Found = Result<Arc<Secret>, Problem>;

/// A certificate's Secret as it would be with `further` in its `ca.crt`.
pub(super) async fn widened(
    reader: &SecretReader<'_>,
    found: Found,
    further: &[SecretFile],
) -> kube::Result<Found> {
    let Ok(mut secret) = found else {
        return Ok(found);
    };
    for file in further {
        let key = file.key.as_deref().unwrap_or("ca.crt");
        let holder = reader.get(&file.name).await?;
        let holder = holder.ok_or_else(|| source::missing(&file.name));
        let bundle = holder.and_then(|holder| {
            let parsed = Bundle::parse(source::required(&holder, key)?);
            parsed.map_err(|flaw| source::flawed(&holder, key, &flaw))
        });
        let pem = match bundle {
            Ok(bundle) => format!("\n{}", bundle.pem()),
            Err(problem) => return Ok(Err(problem)),
        };
        let entries = Arc::make_mut(&mut secret).data.get_or_insert_default();
        (entries.entry("ca.crt".into()).or_default().0).extend(pem.bytes());
    }
    Ok(Ok(secret))
}

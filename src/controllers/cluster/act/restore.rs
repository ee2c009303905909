//! The steps of a restore.

use super::{
    Actor,
    error::{Outcome, StepError},
    observed,
};
use crate::{
    api::{EtcdRestore, RestorePhase, names},
    controllers::cluster::{
        model::{ObjectRef, Part, Restoration, RestoreProgress, View},
        render::{change::Change, restore::RestoreInputs},
        status::restore::of_restore,
    },
    runtime::{Context, Key, access, object},
};
use jiff::Timestamp;
use k8s_openapi::api::batch::v1::Job;
use kube::runtime::events::EventType;

impl Actor<'_> {
    pub(super) fn request(&self, uid: &str) -> Outcome<&EtcdRestore> {
        Ok(observed(&self.observed.restores.objects, uid)?)
    }

    pub(super) fn restore_inputs<'a>(&'a self, view: &'a View) -> Outcome<RestoreInputs<'a>> {
        let record = current(view)?;
        Ok(RestoreInputs {
            cluster: self.cluster(),
            view,
            record,
            request: self.request(&record.uid)?,
            manager: &self.context.settings,
        })
    }

    pub(super) async fn delete_job(&self, name: impl FnOnce(&Restoration) -> String) -> Outcome {
        let object = ObjectRef {
            name: name(current(&self.view()?)?),
            ..Default::default()
        };
        self.apply(Change::delete::<Job>(object, None)).await
    }

    pub(super) async fn serve_survivor(&self, member: &str) -> Outcome {
        let view = self.view()?;
        let inputs = self.restore_inputs(&view)?;
        // If the key exists already, it stays as it is.
        self.apply(Change::create(&inputs.key())).await?;
        self.apply(Change::create(&inputs.server(member)?)).await
    }

    pub(super) async fn create_first(&self, part: Part) -> Outcome {
        let view = self.view()?;
        let inputs = self.restore_inputs(&view)?;
        if part == Part::Volume {
            return self.apply(Change::create(&inputs.claim())).await;
        }
        let mut members = access::for_agent(self.context, inputs.cluster);
        let running = view.running_sources().filter(|_| inputs.record.recover);
        members.endpoints = Vec::from_iter(running.filter_map(|name| {
            let scheme = view.state.member(name)?.template.tls.client_scheme();
            let (host, port) = (view.spec.host(name), names::CLIENT_PORT);
            Some(format!("{scheme}://{host}:{port}"))
        }));
        let source = self.observed.restores.sources.get(&inputs.record.uid);
        self.apply(Change::create(
            &inputs.pod(source.map_or(&[], Vec::as_slice), members)?,
        ))
        .await
    }
}

/// Under the resourceVersion: a write that lands late must not reopen a finished restore.
pub(super) async fn report(
    context: &Context,
    restore: &EtcdRestore,
    progress: &RestoreProgress,
    record: Option<&Restoration>,
) -> Outcome {
    let status = of_restore(restore, progress, record, Timestamp::now());
    let change = Change::status::<EtcdRestore>(&ObjectRef::of(restore), &status);
    super::apply::apply(&context.client, &Key::of(restore).namespace, change).await?;
    object::mark_seen(context, restore).await;
    let kind = match progress.phase {
        RestorePhase::Complete => EventType::Normal,
        RestorePhase::Failed => EventType::Warning,
        RestorePhase::Pending | RestorePhase::Started => return Ok(()),
    };
    context
        .event(restore, kind, progress.reason, progress.message.clone())
        .await;
    Ok(())
}

fn current<'a>(view: &View<'a>) -> Outcome<&'a Restoration> {
    view.state.restores.current.as_ref().ok_or(StepError::Stale)
}

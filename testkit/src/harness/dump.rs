//! What a failed test prints.

use std::fmt::Write;

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::LogParams;
use serde_json::Value;

use super::namespace::our_kinds;
use super::{Namespace, name_of};

const EVENTS: usize = 40;
const LINE_WIDTH: usize = 320;

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or("-")
}

impl Namespace {
    /// The status of the operator's objects, the Pods, the last Events and the ends of the logs.
    pub async fn dump(&self) -> String {
        let mut out = format!("===== namespace {}\n", self.name);
        if let Err(error) = self.dump_into(&mut out).await {
            out += &format!("cannot read on: {error:#}\n");
        }
        out
    }

    async fn dump_into(&self, out: &mut String) -> Result<()> {
        for kind in our_kinds()? {
            for object in self.list(&kind, "").await? {
                let mut status = object["status"].clone();
                let conditions = (status.as_object_mut()).and_then(|it| it.remove("conditions"));
                let generation = &object["metadata"]["generation"];
                writeln!(
                    out,
                    "{kind} {} generation {generation}: {status}",
                    name_of(&object)
                )?;
                for condition in conditions.iter().filter_map(Value::as_array).flatten() {
                    let [type_, status, reason, message] =
                        ["type", "status", "reason", "message"].map(|key| text(&condition[key]));
                    writeln!(out, "    {type_}={status} {reason}: {message}")?;
                }
            }
        }
        *out += &self
            .kubectl(&["get", "pods,pvc,jobs", "--output=wide"])
            .await?;
        self.dump_events(out).await?;
        for pod in self.list("Pod", "").await? {
            for list in ["initContainerStatuses", "containerStatuses"] {
                for container in pod["status"][list].as_array().into_iter().flatten() {
                    self.dump_log(out, name_of(&pod), container).await?;
                }
            }
        }
        Ok(())
    }

    async fn dump_events(&self, out: &mut String) -> Result<()> {
        let time = |event: &Value| text(&event["metadata"]["creationTimestamp"]).to_owned();
        let mut events = self.list("Event", "").await?;
        events.retain(|event| {
            event["type"] != "Normal" || text(&event["involvedObject"]["kind"]).starts_with("Etcd")
        });
        events.sort_by_key(time);
        writeln!(out, "--- warnings, and the operator's events")?;
        for event in &events[events.len().saturating_sub(EVENTS)..] {
            let [object, reason, message] = [
                &event["involvedObject"]["name"],
                &event["reason"],
                &event["message"],
            ]
            .map(text);
            writeln!(
                out,
                "{} {object} {reason}: {message:.LINE_WIDTH$}",
                time(event)
            )?;
        }
        Ok(())
    }

    async fn dump_log(&self, out: &mut String, pod: &str, container: &Value) -> Result<()> {
        let name = text(&container["name"]);
        let lines = match (name, container["ready"] == true) {
            ("manager", _) => 50,
            (_, true) => 3,
            (_, false) => 12,
        };
        writeln!(
            out,
            "--- {pod}/{name}: {:.LINE_WIDTH$}",
            container["state"].to_string()
        )?;
        if let Some(end) = container["lastState"].get("terminated") {
            writeln!(out, "before that: {:.1000}", end.to_string())?;
        }
        let params = LogParams {
            container: Some(name.into()),
            tail_lines: Some(lines),
            ..LogParams::default()
        };
        let pods = Api::<Pod>::namespaced(self.client.clone(), &self.name);
        // The node may be off or cut.
        let log = tokio::time::timeout(crate::TIMEOUT / 30, pods.logs(pod, &params)).await;
        if let Ok(Ok(log)) = log {
            for line in log.lines() {
                writeln!(out, "{line:.width$}", width = 2 * LINE_WIDTH)?;
            }
        }
        Ok(())
    }
}

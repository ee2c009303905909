//! One Pod of the StatefulSet: which container is etcd, and where its files come from.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::Value;

use super::{
    flags::{self, Environment, Flags},
    unsupported,
};
use crate::{
    api::{Origin, SecretFile, names},
    ctl::{client::Kube, json::Object},
};

pub struct Member {
    pub pod: Value,
    pub container: Value,
    pub flags: Flags,
    environment: Environment,
    /// No script stands between the Pod's spec and etcd.
    direct: bool,
}

/// Where a member's data is.
pub struct Data {
    pub volume: Value,
    pub sub_path: Option<String>,
}

impl Member {
    pub async fn read(kube: &Kube, pod: Value) -> Result<Self> {
        let score = |container: &&Value| {
            let mut ports = container.items("/ports").iter();
            (
                container["name"] == names::CONTAINER,
                ports.any(|port| port["containerPort"] == names::PEER_PORT),
                container.text("/image").contains("etcd"),
            )
        };
        let container = pod.items("/spec/containers").iter().rev().max_by_key(score);
        let container = container.cloned().unwrap_or_default();
        let environment = flags::environment(kube, &pod, &container).await?;
        let (words, direct) = flags::declared(&container, &environment);
        let flags = Flags::read(&words, &environment);
        Ok(Self {
            pod,
            container,
            flags,
            environment,
            direct,
        })
    }

    pub fn name(&self) -> &str {
        self.pod.name()
    }

    /// Replaces what the Pod's spec suggests with what etcd says that it was given.
    pub fn correct(&mut self, command_line: Result<Vec<String>>) -> Result<()> {
        let name = self.pod.name();
        match command_line {
            Ok(words) => self.flags = Flags::read(&words, &self.environment),
            Err(_) if self.direct => {}
            Err(error) => {
                let cause = format!(
                    "a script starts {name}, and etcd does not tell its arguments ({error:#})"
                );
                return Err(unsupported(cause));
            }
        }
        for (flag, cause) in [
            ("config-file", "takes its settings from a file"),
            ("wal-dir", "keeps its write-ahead log apart from its data"),
        ] {
            if self.flags.get(flag).is_some() {
                return Err(unsupported(format!("{name} {cause} (--{flag})")));
            }
        }
        Ok(())
    }

    /// The URL on which it listens for other Pods at a port.
    pub fn listener(&self, flag: &str, port: u16) -> Option<url::Url> {
        self.flags.urls(flag).into_iter().find(|url| {
            let local = matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]"));
            url.port() == Some(port) && !local
        })
    }

    pub fn excludes_loopback(&self) -> bool {
        let urls = self.flags.urls("listen-client-urls");
        let reachable = |url: &url::Url| {
            let hosts = ["0.0.0.0", "[::]", "localhost", "127.0.0.1", "[::1]"];
            url.host_str().is_some_and(|host| hosts.contains(&host))
        };
        !urls.is_empty() && !urls.iter().any(reachable)
    }

    pub fn serves_tls(&self) -> bool {
        match self.listener("listen-client-urls", names::CLIENT_PORT) {
            Some(url) => url.scheme() == "https",
            None => self.flags.get("cert-file").is_some(),
        }
    }

    pub fn user(&self) -> Option<i64> {
        let pod = serde_json::from_value(self.pod.clone()).ok()?;
        Origin::user_of(&pod, self.container.text("/name"))
    }

    pub fn data(&self) -> Result<Data> {
        let name = self.name();
        let Some(folder) = self.flags.get("data-dir") else {
            return Err(unsupported(format!(
                "neither --data-dir nor ETCD_DATA_DIR says where the data of {name} is"
            )));
        };
        let found = self.locate(folder).filter(|(volume, _)| {
            volume["persistentVolumeClaim"].is_object() || volume["emptyDir"].is_object()
        });
        let Some((volume, inner)) = found else {
            return Err(unsupported(format!(
                "{folder} of {name} is on neither a PersistentVolumeClaim nor an emptyDir"
            )));
        };
        let sub_path = Some(inner).filter(|inner| !inner.is_empty());
        if sub_path
            .as_ref()
            .is_some_and(|path| !Origin::is_sub_path(path))
        {
            return Err(unsupported(format!(
                "the data directory {folder} has an unusual name"
            )));
        }
        Ok(Data {
            volume: volume.clone(),
            sub_path,
        })
    }

    /// The entry of a Secret that is behind a flag's file.
    pub fn secret_file(&self, flag: &str) -> Result<Option<SecretFile>> {
        let Some(path) = self.flags.get(flag) else {
            return Ok(None);
        };
        let found = self.locate(path).and_then(|(volume, file)| {
            let projected = volume.items("/projected/sources").iter();
            let sources = projected.chain([volume]).map(|source| source.at("/secret"));
            let candidates = sources.filter_map(|source| {
                let name = source.filled("/secretName").or(source.filled("/name"))?;
                let key = match source.items("/items") {
                    [] => file.as_str(),
                    items => items.iter().find(|item| item["path"] == file)?.text("/key"),
                };
                Some(SecretFile {
                    name: name.into(),
                    key: Some(key.into()),
                })
            });
            <[_; 1]>::try_from(Vec::from_iter(candidates)).ok()
        });
        match found {
            Some([file]) => Ok(Some(file)),
            None => Err(unsupported(format!(
                "--{flag} of {} comes from no one Secret",
                self.name()
            ))),
        }
    }

    /// The volume that holds a path, and the path within it.
    fn locate(&self, path: &str) -> Option<(&Value, String)> {
        let path = Path::new(self.container.text("/workingDir")).join(path);
        let mounts = self.container.items("/volumeMounts").iter();
        let holding = mounts.filter(|mount| path.starts_with(mount.text("/mountPath")));
        let mount = holding.max_by_key(|mount| mount.text("/mountPath").len())?;
        let base = match mount.filled("/subPathExpr") {
            Some(expression) => flags::expand(expression, &self.environment),
            None => mount.text("/subPath").into(),
        };
        let inner = Path::new(&base).join(path.strip_prefix(mount.text("/mountPath")).ok()?);
        let inner = PathBuf::from_iter(inner.components());
        let mut volumes = self.pod.items("/spec/volumes").iter();
        let volume = volumes.find(|volume| volume["name"] == mount["name"])?;
        Some((volume, inner.to_str()?.into()))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn member(arguments: &str) -> Member {
        let volumes = json!([
            {"name": "data", "persistentVolumeClaim": {"claimName": "store-c-0"}},
            {"name": "host", "hostPath": {"path": "/srv"}},
            {"name": "tls", "projected": {"sources": [
                {"secret": {"name": "server", "items": [{"key": "tls.crt", "path": "cert.pem"}]}},
                {"secret": {"name": "ca", "items": [{"key": "root", "path": "ca.pem"}]}},
            ]}},
        ]);
        let mounts = json!([
            {"name": "data", "mountPath": "/var/etcd/", "subPath": "live"},
            {"name": "tls", "mountPath": "/var/etcd/tls"},
            {"name": "host", "mountPath": "/host"},
        ]);
        let mut member = Member {
            pod: json!({"metadata": {"name": "c-0"}, "spec": {"volumes": volumes}}),
            container: json!({"volumeMounts": mounts}),
            flags: Flags::default(),
            environment: Environment::new(),
            direct: false,
        };
        let words = arguments.split(' ').map(Into::into).collect();
        member.correct(Ok(words)).unwrap();
        member
    }

    #[test]
    fn files_are_traced_to_their_volumes() {
        let found = member("--data-dir=/var/etcd//a.etcd/ --trusted-ca-file=/var/etcd/tls/ca.pem");
        assert_eq!(
            found.data().unwrap().sub_path.as_deref(),
            Some("live/a.etcd")
        );
        let ca = found.secret_file("trusted-ca-file").unwrap().unwrap();
        assert_eq!((&*ca.name, ca.key.as_deref()), ("ca", Some("root")));
        let whole = member("--data-dir=/var/etcd").data().unwrap();
        assert_eq!(whole.sub_path.as_deref(), Some("live"));
    }

    #[test]
    fn what_cannot_be_traced_points_to_a_restore() {
        for arguments in [
            "--name=a",
            "--data-dir=/host/a",
            "--data-dir=a",
            "--data-dir=/var/etcd/../a",
        ] {
            let error = member(arguments).data().err().unwrap().to_string();
            assert!(error.contains("take a snapshot"), "{error}");
        }
        assert!(
            member("--cert-file=/host/a.pem")
                .secret_file("cert-file")
                .is_err()
        );
        for words in [
            Ok(vec!["--wal-dir=/w".into()]),
            Err(anyhow::anyhow!("HTTP 404")),
        ] {
            assert!(member("").correct(words).is_err());
        }
    }
}

//! One Pod of the StatefulSet: which container is etcd, and where its files come from.

use std::path::{Path, PathBuf};

use anyhow::Result;
use k8s_openapi::api::core::v1::{Container, Pod, Volume};

use super::{
    flags::{self, Environment, Flags},
    unsupported,
};
use crate::{
    api::{Origin, SecretFile, names},
    ctl::{
        client::Kube,
        objects::{Meta, PodExt},
    },
};

pub struct Member {
    pub pod: Pod,
    pub container: Container,
    pub flags: Flags,
    environment: Environment,
    /// No script stands between the Pod's spec and etcd.
    direct: bool,
}

/// Where a member's data is.
pub struct Data {
    pub volume: Volume,
    pub sub_path: Option<String>,
}

impl Member {
    pub async fn read(kube: &Kube, pod: Pod) -> Result<Self> {
        let score = |container: &&Container| {
            let mut ports = container.ports.iter().flatten();
            (
                container.name == names::CONTAINER,
                ports.any(|port| port.container_port == i32::from(names::PEER_PORT)),
                container.image.iter().any(|image| image.contains("etcd")),
            )
        };
        let container = pod.containers().iter().rev().max_by_key(score);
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
                    "a script starts {name}, and etcd does not report its arguments ({error:#})"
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
        Origin::user_of(&self.pod, &self.container.name)
    }

    pub fn data(&self) -> Result<Data> {
        let name = self.name();
        let Some(folder) = self.flags.get("data-dir") else {
            return Err(unsupported(format!(
                "neither --data-dir nor ETCD_DATA_DIR says where the data of {name} is"
            )));
        };
        let found = self.locate(folder).filter(|(volume, _)| {
            volume.persistent_volume_claim.is_some() || volume.empty_dir.is_some()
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
            let sources = volume.projected.iter().flat_map(|it| &it.sources).flatten();
            let projected = sources
                .flat_map(|it| &it.secret)
                .map(|it| (&it.name, &it.items));
            let direct = volume
                .secret
                .iter()
                .filter_map(|it| Some((it.secret_name.as_ref()?, &it.items)));
            let candidates = projected.chain(direct).filter_map(|(name, items)| {
                let key = match items.as_deref().unwrap_or_default() {
                    [] => &file,
                    items => &items.iter().find(|item| item.path == file)?.key,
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
                "--{flag} of {} comes from no single Secret",
                self.name()
            ))),
        }
    }

    /// The volume that holds a path, and the path within it.
    fn locate(&self, path: &str) -> Option<(&Volume, String)> {
        let path = Path::new(self.container.working_dir.as_deref().unwrap_or_default()).join(path);
        let (mount, volume) = self.pod.volume_at(&self.container, &path)?;
        let base = match &mount.sub_path_expr {
            Some(expression) => flags::expand(expression, &self.environment),
            None => mount.sub_path.clone().unwrap_or_default(),
        };
        let inner = Path::new(&base).join(path.strip_prefix(&mount.mount_path).ok()?);
        Some((
            volume,
            PathBuf::from_iter(inner.components()).to_str()?.into(),
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::{from_value, json};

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
            pod: from_value(json!({"metadata": {"name": "c-0"}, "spec": {"volumes": volumes}}))
                .unwrap(),
            container: from_value(json!({"volumeMounts": mounts})).unwrap(),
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

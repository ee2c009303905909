//! Turns the stores and keys that a spec names into an agent's settings, Secrets and volumes.

use std::path::PathBuf;

use k8s_openapi::api::core::v1::{
    EnvVar, EnvVarSource, PersistentVolumeClaimVolumeSource, SecretKeySelector, SecretVolumeSource,
    Volume, VolumeMount,
};

use super::mount;
use crate::{
    agent_api::{self, Checksum, Codecs, Place, Retention, ServerSideEncryption, Target, secret},
    api::{self, S3Checksum, SecretFile, Span, SseAlgorithm},
    runtime::access::AgentAccess,
};

/// What an agent's Pod needs beside its contract.
#[derive(Debug, Default)]
pub struct Attachments {
    pub env: Vec<EnvVar>,
    pub volumes: Vec<Volume>,
    pub mounts: Vec<VolumeMount>,
    /// For workload identity.
    pub service_account: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StoreUse {
    Read,
    Write,
}

impl Attachments {
    /// Attaches a cluster's certificates and login, and returns how the agent reaches it.
    pub fn etcd(&mut self, access: AgentAccess) -> agent_api::EtcdAccess {
        self.env.extend(access.env);
        self.volumes.extend(access.volumes);
        self.mounts.extend(access.mounts);
        agent_api::EtcdAccess {
            endpoints: access.endpoints,
            ..Default::default()
        }
    }

    /// Attaches a store, and returns its location as the agent will see it.
    pub fn store(&mut self, location: &api::Location, usage: StoreUse) -> agent_api::Location {
        self.prefixed_store("", location, usage)
    }

    /// For one of several stores, whose variables begin with `prefix`.
    pub fn prefixed_store(
        &mut self,
        prefix: &str,
        location: &api::Location,
        usage: StoreUse,
    ) -> agent_api::Location {
        let tag = tag(prefix);
        let set = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
        let (place, credentials) = if let Some(pvc) = &location.pvc {
            let mount = self.claim(&tag, &pvc.claim_name, usage);
            (Place::Pvc { mount }, None)
        } else if let Some(url) = &location.url {
            let key = url.secret_ref.key.as_deref().unwrap_or("url");
            self.env.push(EnvVar {
                name: format!("{prefix}{}", secret::URL),
                ..credential(prefix, &url.secret_ref.name, key)
            });
            (Place::Url, None)
        } else if let Some(gcs) = &location.gcs {
            let place = Place::Gcs {
                bucket: gcs.bucket.clone(),
                endpoint: set(&gcs.endpoint),
            };
            (place, gcs.credentials_secret_ref.clone())
        } else if let Some(azure) = &location.azure {
            let place = Place::Azure {
                account: azure.account.clone(),
                container: azure.container.clone(),
                endpoint: set(&azure.endpoint),
            };
            (place, azure.credentials_secret_ref.clone())
        } else {
            // The schema demands one store. Were there none, the agent would ask for a bucket.
            let s3 = location.s3.clone().unwrap_or_default();
            let place = Place::S3(agent_api::S3 {
                endpoint: set(&s3.endpoint),
                region: set(&s3.region),
                bucket: s3.bucket,
                force_path_style: s3.force_path_style,
                checksum: match s3.checksum {
                    S3Checksum::Auto => Checksum::Auto,
                    S3Checksum::Sha256 => Checksum::Sha256,
                    S3Checksum::None => Checksum::None,
                },
                encryption: s3.server_side_encryption.map(|sse| match sse.algorithm {
                    SseAlgorithm::Aes256 => ServerSideEncryption::Aes256,
                    SseAlgorithm::Kms => ServerSideEncryption::Kms {
                        key_id: sse.kms_key_id,
                    },
                }),
            });
            (place, s3.credentials_secret_ref)
        };
        if let Some(credentials) = credentials {
            let keys = place.secret_variables().iter();
            self.env
                .extend(keys.map(|key| credential(prefix, &credentials.name, key)));
        }
        let mut attached = agent_api::Location::new(place, location.key());
        let (s3, url) = (location.s3.as_ref(), location.url.as_ref());
        attached.insecure_skip_verify = s3.is_some_and(|s3| s3.insecure_skip_verify);
        attached.sha256 = url.and_then(|url| url.sha256.clone());
        let ca = s3
            .map(|s3| &s3.ca_secret_ref)
            .or(url.map(|url| &url.ca_secret_ref));
        attached.ca_path = (ca.and_then(Option::as_ref))
            .map(|ca| self.secret_file(&format!("{tag}store-ca"), ca, "ca.crt"));
        if let Some(account) = &location.service_account_name {
            attached.workload_identity = true;
            self.service_account = Some(account.clone());
        }
        attached
    }

    /// Attaches the key that decrypts backups, and returns its path.
    pub fn identity(&mut self, secret: Option<&SecretFile>) -> Option<PathBuf> {
        self.prefixed_identity("", secret)
    }

    pub fn prefixed_identity(
        &mut self,
        prefix: &str,
        secret: Option<&SecretFile>,
    ) -> Option<PathBuf> {
        let volume = format!("{}age-identity", tag(prefix));
        secret.map(|secret| self.secret_file(&volume, secret, "identity"))
    }

    /// Lets the Pod start without the Secrets attached so far, so that the agent can go on to
    /// another store.
    pub fn make_secrets_optional(&mut self) {
        let keys = self
            .env
            .iter_mut()
            .filter_map(|it| it.value_from.as_mut()?.secret_key_ref.as_mut());
        keys.for_each(|key| key.optional = Some(true));
        let volumes = self.volumes.iter_mut().filter_map(|it| it.secret.as_mut());
        volumes.for_each(|volume| volume.optional = Some(true));
    }

    /// A claim that is attached twice gets one volume: a Pod that lists it twice never starts. Only
    /// the mount is read-only: the kubelet gives a read-only claim no `fsGroup` or SELinux label.
    fn claim(&mut self, tag: &str, claim: &str, usage: StoreUse) -> PathBuf {
        let read_only = (usage == StoreUse::Read).then_some(true);
        let attached = self.volumes.iter().find_map(|volume| {
            let source = volume.persistent_volume_claim.as_ref()?;
            (source.claim_name == claim).then(|| volume.name.clone())
        });
        let name = attached.unwrap_or_else(|| {
            let name = format!("{tag}backups");
            self.volumes.push(Volume {
                name: name.clone(),
                persistent_volume_claim: Some(PersistentVolumeClaimVolumeSource {
                    claim_name: claim.into(),
                    read_only: None,
                }),
                ..Volume::default()
            });
            name
        });
        let path = format!("/{tag}snapshot/data");
        self.mounts.push(VolumeMount {
            read_only,
            ..mount(&name, &path)
        });
        path.into()
    }

    /// Mounts the whole Secret, so that it is the agent that names a missing entry.
    fn secret_file(&mut self, volume: &str, secret: &SecretFile, usual_key: &str) -> PathBuf {
        let folder = format!("/secrets/{volume}");
        self.volumes.push(Volume {
            name: volume.into(),
            secret: Some(SecretVolumeSource {
                secret_name: Some(secret.name.clone()),
                ..SecretVolumeSource::default()
            }),
            ..Volume::default()
        });
        self.mounts.push(VolumeMount {
            read_only: Some(true),
            ..mount(volume, &folder)
        });
        PathBuf::from(folder).join(secret.key.as_deref().unwrap_or(usual_key))
    }
}

/// A prefix of variables, as one of volumes.
fn tag(prefix: &str) -> String {
    prefix.to_lowercase().replace('_', "-")
}

/// Required where the store cannot do without it, so that the kubelet names a missing Secret.
fn credential(prefix: &str, secret: &str, key: &str) -> EnvVar {
    let optional = [
        secret::AWS_SESSION_TOKEN,
        secret::AZURE_STORAGE_KEY,
        secret::AZURE_STORAGE_SAS_TOKEN,
    ];
    EnvVar {
        name: format!("{prefix}{key}"),
        value: None,
        value_from: Some(EnvVarSource {
            secret_key_ref: Some(SecretKeySelector {
                name: secret.into(),
                key: key.into(),
                optional: optional.contains(&key).then_some(true),
            }),
            ..EnvVarSource::default()
        }),
    }
}

pub fn codecs(compression: api::Compression, encryption: Option<&api::Encryption>) -> Codecs {
    let recipients = encryption.iter().flat_map(|e| &e.recipients);
    Codecs {
        compression: match compression {
            api::Compression::None => agent_api::Compression::None,
            api::Compression::Zstd => agent_api::Compression::Zstd,
        },
        recipients: recipients.map(|key| key.trim().to_owned()).collect(),
    }
}

/// In a zone that is not known no tier can be judged, so everything stays.
pub fn retention(backup: &api::Backup) -> Retention {
    let (keep, zone) = (&backup.retention, backup.time_zone.trim());
    let count = |count: Option<i32>| count?.try_into().ok();
    let mut retention = Retention {
        max_count: count(keep.max_count),
        max_age: keep.max_age.as_ref().map(Span::duration),
        hourly: count(keep.hourly),
        daily: count(keep.daily),
        weekly: count(keep.weekly),
        monthly: count(keep.monthly),
        time_zone: None,
        log_max_age: keep.log_max_age.as_ref().map(Span::duration),
    };
    if retention.has_tiers() && !zone.is_empty() {
        if jiff::tz::TimeZone::get(zone).is_err() {
            return Retention::default();
        }
        retention.time_zone = Some(zone.into());
    }
    retention
}

pub fn target(point: Option<api::PointInTime>) -> Target {
    let point = point.unwrap_or_default();
    let revision = point.revision.map(Target::Revision);
    revision
        .or(point.time.map(Target::Time))
        .unwrap_or_default()
}

//! Sizes, durations and versions, as people write them.

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use std::{borrow::Cow, fmt, str::FromStr, time::Duration};

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

/// A number of bytes in Kubernetes' notation, such as `1Gi`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Size(pub Quantity);

impl Size {
    pub fn new(text: impl Into<String>) -> Self {
        Self(Quantity(text.into()))
    }

    /// Rounded up to whole bytes. What admission would refuse counts as zero.
    pub fn bytes(&self) -> u64 {
        self.amount().ceil() as u64
    }

    /// To a thousandth, as CPUs are counted.
    pub fn amount(&self) -> f64 {
        let text = self.0.0.as_str();
        let scales = [
            ("Ki", 1024f64),
            ("Mi", 1024f64.powi(2)),
            ("Gi", 1024f64.powi(3)),
            ("Ti", 1024f64.powi(4)),
            ("Pi", 1024f64.powi(5)),
            ("Ei", 1024f64.powi(6)),
            ("n", 1e-9),
            ("u", 1e-6),
            ("m", 1e-3),
            ("k", 1e3),
            ("M", 1e6),
            ("G", 1e9),
            ("T", 1e12),
            ("P", 1e15),
            ("E", 1e18),
        ];
        let (number, scale) = scales
            .iter()
            .find_map(|(suffix, scale)| Some((text.strip_suffix(suffix)?, *scale)))
            .unwrap_or((text, 1.0));
        // Rounding first drops the error of binary fractions: 1.1G is not a byte more.
        (number.parse::<f64>().unwrap_or(0.0) * scale * 1e3).round() / 1e3
    }
}

impl JsonSchema for Size {
    fn schema_name() -> Cow<'static, str> {
        "Size".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "x-kubernetes-int-or-string": true,
            "maxLength": 32,
            "pattern": r"^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$",
        })
    }
}

/// A length of time, such as `90s`, `1h30m` or `30d`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Span(
    #[schemars(length(max = 32), pattern(r"^([0-9]{1,9}(\.[0-9]+)?(ms|s|m|h|d|w))+$"))] pub String,
);

impl Span {
    /// Longer spans are cut to this, so that adding one to a time cannot overflow.
    const LONGEST: Duration = Duration::from_secs(200 * 365 * 86_400);

    pub fn duration(&self) -> Duration {
        let is_number = |c: char| c.is_ascii_digit() || c == '.';
        let numbers = self.0.split(|c| !is_number(c)).filter(|s| !s.is_empty());
        let units = self.0.split(is_number).filter(|s| !s.is_empty());
        let seconds: f64 = numbers
            .zip(units)
            .map(|(number, unit)| {
                let scale = match unit {
                    "ms" => 1e-3,
                    "m" => 60.0,
                    "h" => 3600.0,
                    "d" => 86_400.0,
                    "w" => 7.0 * 86_400.0,
                    _ => 1.0,
                };
                number.parse::<f64>().unwrap_or(0.0) * scale
            })
            .sum();
        Duration::try_from_secs_f64(seconds).map_or(Self::LONGEST, |d| d.min(Self::LONGEST))
    }
}

/// An etcd release.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Version {
    pub major: u32,
    pub minor: u32,
    pub patch: u32,
}

impl Version {
    pub const fn new(major: u32, minor: u32, patch: u32) -> Self {
        Self {
            major,
            minor,
            patch,
        }
    }

    /// The first release of this minor version.
    pub const fn series(self) -> Self {
        Self { patch: 0, ..self }
    }
}

impl FromStr for Version {
    type Err = String;

    /// Also takes what etcd says of itself: `3.5` for a cluster, `3.6.0-rc.1` for a build.
    fn from_str(text: &str) -> Result<Self, String> {
        let release = text.split(['-', '+']).next().unwrap_or(text);
        let parts: Result<Vec<u32>, _> = release.split('.').map(str::parse).collect();
        match parts.as_deref() {
            Ok(&[major, minor]) => Ok(Self::new(major, minor, 0)),
            Ok(&[major, minor, patch]) => Ok(Self::new(major, minor, patch)),
            _ => Err(format!("{text:?} is not a version such as 3.6.14")),
        }
    }
}

impl TryFrom<String> for Version {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Version> for String {
    fn from(version: Version) -> Self {
        version.to_string()
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.major, self.minor, self.patch)
    }
}

impl JsonSchema for Version {
    fn schema_name() -> Cow<'static, str> {
        "Version".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "maxLength": 20, "pattern": r"^\d{1,6}\.\d{1,6}\.\d{1,6}$"})
    }
}

/// What an EtcdCluster asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum AskedVersion {
    Release(Version),
    /// The catalog's release of this minor version.
    Minor(Version),
}

impl AskedVersion {
    /// The oldest release that it can mean.
    pub fn at_least(self) -> Version {
        let (Self::Release(version) | Self::Minor(version)) = self;
        version
    }
}

impl TryFrom<String> for AskedVersion {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Ok(match text.matches('.').count() {
            1 => Self::Minor(text.parse()?),
            _ => Self::Release(text.parse()?),
        })
    }
}

impl From<AskedVersion> for String {
    fn from(version: AskedVersion) -> Self {
        version.to_string()
    }
}

impl fmt::Display for AskedVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Release(version) => version.fmt(f),
            Self::Minor(version) => write!(f, "{}.{}", version.major, version.minor),
        }
    }
}

impl JsonSchema for AskedVersion {
    fn schema_name() -> Cow<'static, str> {
        "AskedVersion".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "maxLength": 20, "pattern": r"^\d{1,6}\.\d{1,6}(\.\d{1,6})?$"})
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_in_every_notation() {
        for (text, bytes) in [
            ("1Gi", 1 << 30),
            ("1.5Gi", 3 << 29),
            ("1536Mi", 3 << 29),
            ("1.1G", 1_100_000_000),
            ("+2k", 2000),
            ("1e3", 1000),
            ("1E3", 1000),
            ("1500m", 2),
            ("4096", 4096),
            ("-1Gi", 0),
        ] {
            assert_eq!(Size::new(text).bytes(), bytes, "{text}");
        }
        let integer: Size = serde_json::from_str("1024").unwrap();
        assert_eq!(integer.bytes(), 1024);
    }

    #[test]
    fn spans_add_their_parts() {
        for (text, millis) in [("500ms", 500), ("1h30m", 5_400_000), ("1.5d", 129_600_000)] {
            assert_eq!(Span(text.into()).duration().as_millis(), millis, "{text}");
        }
        assert_eq!(Span("999999999w".into()).duration(), Span::LONGEST);
    }

    #[test]
    fn versions_order_by_number() {
        let parse = |text: &str| text.parse::<Version>().unwrap();
        assert!(parse("3.5.9") < parse("3.5.30"));
        assert_eq!(parse("3.6.0-rc.1"), parse("3.6"));
        assert!("not_decided".parse::<Version>().is_err());
    }
}

//! One table of variables gives an agent its flags, its help and its environment.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fmt::{self, Display};
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use clap::{Arg, Command};

use super::text;

/// The settings of one agent.
pub trait Contract: Sized {
    /// The `snapshot` of `snapshot-agent`.
    const AGENT: &'static str;
    const ABOUT: &'static str;
    /// When the agent gives up, unless `--timeout` says otherwise.
    const TIME_LIMIT: Option<Duration>;
    /// The agent ends by itself on SIGTERM and SIGINT, so it is not cut short.
    const HANDLES_SIGNALS: bool = false;

    fn variables() -> Vec<Var>;
    fn read(values: &Values) -> Result<Self>;
    fn write(&self, env: &mut Env);

    /// The variables for the agent's container, without secrets.
    fn to_env(&self) -> Vec<(String, String)> {
        let mut env = Env::default();
        self.write(&mut env);
        env.pairs
    }
}

/// Text that `Debug` does not show.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Value,
    Switch,
    Positional,
    /// Arguments are visible to every user of a host, so the flag names a file.
    Secret,
}

/// A variable and its flag.
#[derive(Clone)]
pub struct Var {
    name: String,
    flag: String,
    help: &'static str,
    kind: Kind,
}

impl Var {
    pub fn value(name: &str, flag: &str, help: &'static str) -> Self {
        Self {
            name: name.into(),
            flag: flag.into(),
            help,
            kind: Kind::Value,
        }
    }

    pub fn switch(name: &str, flag: &str, help: &'static str) -> Self {
        Self {
            kind: Kind::Switch,
            ..Self::value(name, flag, help)
        }
    }

    pub fn positional(name: &str, label: &str, help: &'static str) -> Self {
        Self {
            kind: Kind::Positional,
            ..Self::value(name, label, help)
        }
    }

    pub fn secret(name: &str, flag: &str, help: &'static str) -> Self {
        Self {
            kind: Kind::Secret,
            ..Self::value(name, flag, help)
        }
    }

    /// The same variable for one side of a copy; `prefix` is like `SOURCE_`.
    pub fn prefixed(self, prefix: &str) -> Self {
        let flag = match self.kind {
            Kind::Positional => format!("{prefix}{}", self.flag),
            _ => format!("{}{}", prefix.to_lowercase().replace('_', "-"), self.flag),
        };
        Self {
            name: format!("{prefix}{}", self.name),
            flag,
            ..self
        }
    }

    fn arg(&self) -> Arg {
        let Self {
            name,
            flag,
            help,
            kind,
        } = self;
        let arg = Arg::new(name.clone()).help(format!("{help} [env: {name}]"));
        match kind {
            Kind::Value => arg.long(flag.clone()).value_name("VALUE"),
            Kind::Switch => arg
                .long(flag.clone())
                .value_name("BOOL")
                .num_args(0..=1)
                .require_equals(true)
                .default_missing_value("true"),
            Kind::Positional => arg.value_name(flag.clone()),
            Kind::Secret => arg.long(flag.clone()).value_name("FILE").help(format!(
                "File with {help} [env: {name}_FILE, or the value itself in {name}]"
            )),
        }
    }
}

/// The cleaned values of an agent's variables. An empty one is absent.
pub struct Values {
    set: BTreeMap<String, String>,
    /// Those that were given, but empty.
    empty: BTreeSet<String>,
    variables: Vec<Var>,
    prefix: &'static str,
}

impl Values {
    /// A view of the variables that start with `prefix`.
    pub fn prefixed(&self, prefix: &'static str) -> Self {
        Self {
            set: self.set.clone(),
            empty: self.empty.clone(),
            variables: self.variables.clone(),
            prefix,
        }
    }

    pub fn text(&self, name: &str) -> Option<String> {
        self.set.get(&format!("{}{name}", self.prefix)).cloned()
    }

    pub fn require(&self, name: &str) -> Result<String> {
        self.text(name)
            .with_context(|| format!("{} is not set", self.label(name)))
    }

    /// For a setting whose absence does harm if it is an accident, such as `"$(cat missing)"`.
    pub fn refuse_empty(&self, name: &str, without_it: &str) -> Result<()> {
        ensure!(
            !self.empty.contains(&format!("{}{name}", self.prefix)),
            "{} is empty; give it a value, or leave it out {without_it}",
            self.label(name)
        );
        Ok(())
    }

    pub fn path(&self, name: &str) -> Option<PathBuf> {
        self.text(name).map(PathBuf::from)
    }

    pub fn secret(&self, name: &str) -> Option<Secret> {
        self.text(name).map(Secret)
    }

    pub fn list(&self, name: &str) -> Vec<String> {
        text::list(&self.text(name).unwrap_or_default())
    }

    pub fn switch(&self, name: &str) -> Result<bool> {
        Ok(self.parse(name, text::boolean)?.unwrap_or(false))
    }

    pub fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>> {
        self.parse(name, |text| {
            text.parse()
                .ok()
                .context("want a whole number, not negative")
        })
    }

    pub fn parse<T>(&self, name: &str, parse: impl Fn(&str) -> Result<T>) -> Result<Option<T>> {
        self.text(name)
            .map(|text| parse(&text).with_context(|| format!("{} is {text:?}", self.label(name))))
            .transpose()
    }

    /// Both spellings, for messages: `S3_BUCKET (--s3-bucket)`.
    pub fn label(&self, name: &str) -> String {
        let name = format!("{}{name}", self.prefix);
        match self.variables.iter().find(|var| var.name == name) {
            Some(var) if var.kind == Kind::Positional => var.flag.clone(),
            Some(var) => format!("{name} (--{})", var.flag),
            None => name,
        }
    }
}

/// Variables on their way to a container. Empty values are left out.
#[derive(Default)]
pub struct Env {
    pairs: Vec<(String, String)>,
    prefix: &'static str,
}

impl Env {
    pub fn set(&mut self, name: &str, value: impl Display) {
        let value = value.to_string();
        if !value.is_empty() {
            self.pairs.push((format!("{}{name}", self.prefix), value));
        }
    }

    pub fn maybe(&mut self, name: &str, value: Option<impl Display>) {
        if let Some(value) = value {
            self.set(name, value);
        }
    }

    pub fn path(&mut self, name: &str, path: &Option<PathBuf>) {
        self.maybe(name, path.as_deref().map(|path| path.display()));
    }

    pub fn switch(&mut self, name: &str, on: bool) {
        self.maybe(name, on.then_some("true"));
    }

    pub fn duration(&mut self, name: &str, duration: Option<Duration>) {
        self.maybe(name, duration.map(text::show_duration));
    }

    pub fn prefixed(&mut self, prefix: &'static str, write: impl FnOnce(&mut Self)) {
        self.prefix = prefix;
        write(self);
        self.prefix = "";
    }
}

/// A parsed command line with its environment.
#[derive(Debug)]
pub struct Invocation<C> {
    pub job: C,
    pub timeout: Option<Duration>,
    pub report_path: Option<PathBuf>,
}

impl<C: Contract> Invocation<C> {
    /// `args` follow the role's name, and win over `env`. A [`clap::Error`] inside the error is a
    /// usage mistake or a request for `--help`.
    pub fn parse(
        args: impl IntoIterator<Item = OsString>,
        env: impl Fn(&str) -> Option<OsString>,
    ) -> Result<Self> {
        let mut variables = C::variables();
        variables.extend([
            Var::value(
                "AGENT_TIMEOUT",
                "timeout",
                "Give up after this long, such as 45m",
            ),
            Var::value(
                "AGENT_REPORT_PATH",
                "report",
                "Write the result to this file (default: /dev/termination-log, if it exists)",
            ),
        ]);
        let matches = Command::new(format!("{}-agent", C::AGENT))
            .about(C::ABOUT)
            .version(env!("CARGO_PKG_VERSION"))
            .no_binary_name(true)
            .args_override_self(true)
            .args(variables.iter().map(Var::arg))
            .try_get_matches_from(args)?;

        let from_env = |name: &str| -> Result<Option<String>> {
            let value = env(name).map(OsString::into_string).transpose();
            let value = value.map_err(|_| anyhow!("{name} is not UTF-8 text"))?;
            Ok(value.filter(|value| !value.trim().is_empty()))
        };
        let (mut set, mut empty) = (BTreeMap::new(), BTreeSet::new());
        for var in &variables {
            let flag = matches.get_one::<String>(&var.name).cloned();
            let is_given = flag.is_some() || env(&var.name).is_some();
            let value = if var.kind == Kind::Secret {
                match flag.or(from_env(&format!("{}_FILE", var.name))?) {
                    Some(path) => Some(read_secret(text::strip_line(&path), &var.name)?),
                    None => from_env(&var.name)?,
                }
            } else {
                flag.or(from_env(&var.name)?)
            };
            let value = text::strip_line(value.as_deref().unwrap_or_default());
            // A password may begin or end with a space.
            let value = if var.name == super::secret::ETCD_PASSWORD {
                value
            } else {
                value.trim()
            };
            if !value.is_empty() {
                set.insert(var.name.clone(), value.to_owned());
            } else if is_given {
                let overridden = from_env(&var.name)?.unwrap_or_default();
                ensure!(
                    text::strip_line(&overridden).trim().is_empty(),
                    "{} is set, and an empty value on the command line or in a file would turn it off; \
                     give a value there, or unset the variable",
                    var.name
                );
                empty.insert(var.name.clone());
            }
        }
        let values = Values {
            set,
            empty,
            variables,
            prefix: "",
        };
        Ok(Self {
            job: C::read(&values)?,
            timeout: values.parse("AGENT_TIMEOUT", text::duration)?,
            report_path: values.path("AGENT_REPORT_PATH"),
        })
    }
}

fn read_secret(path: &str, name: &str) -> Result<String> {
    use std::io::Read;
    const LIMIT: u64 = 1 << 20;
    let mut text = String::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(LIMIT).read_to_string(&mut text))
        .with_context(|| format!("read the file for {name}"))?;
    ensure!(
        (text.len() as u64) < LIMIT,
        "the file for {name} is too large to be a secret"
    );
    Ok(text)
}

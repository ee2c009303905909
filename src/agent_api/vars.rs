//! Reads an agent's settings from its flags and its environment.
//!
//! Settings are declared with clap's derive, and each has an `env`. clap has no `_FILE` forms or
//! prefixes and does not clean input, so flags and variables are first merged as text into
//! [`Values`], and then parsed.

use std::any::TypeId;
use std::collections::{BTreeMap, BTreeSet};
use std::error::Error;
use std::ffi::OsString;
use std::fmt::Display;
use std::num::ParseIntError;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use clap::error::{ContextKind, ContextValue};
use clap::{Arg, ArgAction, Args, Command};
use secrecy::SecretString;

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
    pub(super) flag: String,
    pub(super) help: String,
    kind: Kind,
    is_hidden: bool,
}

impl Var {
    /// The settings that `T` declares.
    pub(super) fn of<T: Args>() -> Vec<Self> {
        let command = T::augment_args(Command::new("settings"));
        command.get_arguments().map(Self::new).collect()
    }

    fn new(arg: &Arg) -> Self {
        let is = |id: TypeId| arg.get_value_parser().type_id() == id;
        Self {
            name: arg.get_env().unwrap_or_default().display().to_string(),
            flag: arg.get_long().unwrap_or("URL").into(),
            help: arg.get_help().map(ToString::to_string).unwrap_or_default(),
            kind: match arg.get_long() {
                None => Kind::Positional,
                _ if is(TypeId::of::<bool>()) => Kind::Switch,
                _ if is(TypeId::of::<SecretString>()) => Kind::Secret,
                _ => Kind::Value,
            },
            is_hidden: false,
        }
    }

    /// The same variable for one side of a copy; `prefix` is like `SOURCE_`.
    pub(super) fn prefixed(self, prefix: &str) -> Self {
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

    /// Leaves it out of `--help`. An argument without a flag gets one.
    pub(super) fn hidden(mut self) -> Self {
        if self.kind == Kind::Positional {
            (self.kind, self.flag) = (Kind::Value, self.flag.to_lowercase().replace('_', "-"));
        }
        self.is_hidden = true;
        self
    }

    /// The flag, taking any text. It has no `env`, so `--help` cannot show a variable's value.
    fn arg(&self) -> Arg {
        let (name, flag, help) = (&self.name, &self.flag, &self.help);
        let arg = Arg::new(name).hide(self.is_hidden);
        let arg = arg.help(format!("{help} [env: {name}]"));
        match self.kind {
            Kind::Value => arg.long(flag).value_name("VALUE"),
            Kind::Switch => arg
                .long(flag)
                .value_name("BOOL")
                .num_args(0..=1)
                .require_equals(true)
                .default_missing_value("true"),
            Kind::Positional => arg.value_name(flag),
            Kind::Secret => arg.long(flag).value_name("FILE").help(format!(
                "{help} [env: {name}_FILE, or the value itself in {name}]"
            )),
        }
    }
}

/// The cleaned values of an agent's variables. An empty one is absent.
#[derive(Clone)]
pub struct Values {
    set: BTreeMap<String, String>,
    /// Those that were given, but empty.
    empty: BTreeSet<String>,
    variables: Vec<Var>,
    prefix: &'static str,
}

impl Values {
    /// A view of the variables that start with `prefix`.
    pub(super) fn prefixed(&self, prefix: &'static str) -> Self {
        Self {
            prefix,
            ..self.clone()
        }
    }

    pub(super) fn get(&self, name: &str) -> Option<&String> {
        self.set.get(&format!("{}{name}", self.prefix))
    }

    /// Has clap fill `T`, from a command line that exists only in memory. A `Vec` takes a list.
    pub(super) fn parse<T: Args>(&self) -> Result<T> {
        let mut args = Vec::new();
        let command = T::augment_args(Command::new("settings")).mut_args(|arg| {
            let Var { name, kind, .. } = Var::new(&arg);
            let value = self.get(&name).map_or("", String::as_str);
            let items = match (arg.get_action(), arg.get_value_delimiter()) {
                (ArgAction::Append, None) => text::list(value),
                (_, Some(delimiter)) => value.split(delimiter).map(Into::into).collect(),
                _ => vec![value.into()],
            };
            let items = items.iter().filter(|item| !item.is_empty());
            args.extend(items.map(|item| format!("--{name}={item}")));
            let arg = arg.env(None).long(name).ignore_case(true);
            match kind {
                Kind::Switch => arg
                    .action(ArgAction::Set)
                    .value_parser(text::boolean)
                    .default_value("false"),
                _ => arg,
            }
        });
        let matches = command.no_binary_name(true).try_get_matches_from(args);
        Ok(T::from_arg_matches(
            &matches.map_err(|error| self.explain(&error))?,
        )?)
    }

    /// `T`, if the variable `name` is set.
    pub(super) fn parse_if<T: Args>(&self, name: &str) -> Result<Option<T>> {
        self.get(name).map(|_| self.parse()).transpose()
    }

    /// clap's own message would name only the flag.
    fn explain(&self, error: &clap::Error) -> anyhow::Error {
        let arg = error.get(ContextKind::InvalidArg).map(ToString::to_string);
        let name = arg
            .iter()
            .flat_map(|arg| arg.split(['-', ' ']))
            .find(|word| !word.is_empty());
        let label = self.label(name.unwrap_or_default());
        let Some(ContextValue::String(value)) = error.get(ContextKind::InvalidValue) else {
            return anyhow!("{label} is not set");
        };
        let remedy = match (error.get(ContextKind::ValidValue), error.source()) {
            (Some(choices), _) => format!("want one of {choices}"),
            (_, Some(cause)) if !cause.is::<ParseIntError>() => cause.to_string(),
            _ => "want a whole number, not negative".into(),
        };
        anyhow!("{label} is {value:?}: {remedy}")
    }

    pub(super) fn require(&self, name: &str) -> Result<&String> {
        self.get(name)
            .with_context(|| format!("{} is not set", self.label(name)))
    }

    /// For a setting whose absence does harm if it is an accident, such as `"$(cat missing)"`.
    pub(super) fn refuse_empty(&self, name: &str, without_it: &str) -> Result<()> {
        ensure!(
            !self.empty.contains(&format!("{}{name}", self.prefix)),
            "{} is empty; give it a value, or leave it out {without_it}",
            self.label(name)
        );
        Ok(())
    }

    /// Both spellings, for messages: `S3_BUCKET (--s3-bucket)`.
    pub(super) fn label(&self, name: &str) -> String {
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
    pub(super) fn set(&mut self, name: &str, value: impl Display) {
        let value = value.to_string();
        if !value.is_empty() {
            self.pairs.push((format!("{}{name}", self.prefix), value));
        }
    }

    pub(super) fn maybe(&mut self, name: &str, value: Option<impl Display>) {
        if let Some(value) = value {
            self.set(name, value);
        }
    }

    pub(super) fn path(&mut self, name: &str, path: &Option<PathBuf>) {
        self.maybe(name, path.as_deref().map(|path| path.display()));
    }

    pub(super) fn switch(&mut self, name: &str, on: bool) {
        self.maybe(name, on.then_some("true"));
    }

    pub(super) fn duration(&mut self, name: &str, duration: Option<Duration>) {
        self.maybe(name, duration.map(text::show_duration));
    }

    pub(super) fn prefixed(&mut self, prefix: &'static str, write: impl FnOnce(&mut Self)) {
        self.prefix = prefix;
        write(self);
        self.prefix = "";
    }
}

#[derive(Args)]
struct Common {
    /// Give up after this long, such as 45m
    #[arg(long, env = "AGENT_TIMEOUT", value_parser = text::duration)]
    timeout: Option<Duration>,
    /// Write the result to this file (default: /dev/termination-log, if it exists)
    #[arg(long, env = "AGENT_REPORT_PATH")]
    report: Option<PathBuf>,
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
        let variables = [C::variables(), Var::of::<Common>()].concat();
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
        let job = C::read(&values)?;
        let Common { timeout, report } = values.parse()?;
        Ok(Self {
            job,
            timeout,
            report_path: report,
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

//! Tab completion, in the protocol that kubectl speaks with its plugins: a candidate on each line,
//! then a colon and a number.

use std::{ffi::OsString, process::ExitCode, time::Duration};

use anyhow::Result;
use clap::{Arg, Command, CommandFactory, FromArgMatches, ValueEnum};
use k8s_openapi::api::core::v1::{Namespace, Pod};

use super::{
    Cli,
    client::Kube,
    objects::{Meta, kind},
    options::Options,
    term,
};
use crate::api::{EtcdCluster, EtcdMember, EtcdSnapshot, names};

const TRY_FILES: &str = ":0";
const NO_FILES: &str = ":4";

/// `args` are the words after `kubectl etcd`; the last is the one being typed.
pub fn complete(args: Vec<OsString>) -> ExitCode {
    let mut words = Vec::from_iter(args.iter().map(|word| word.to_string_lossy().into_owned()));
    let typed = words.pop().unwrap_or_default();
    let _ = super::block_on(async {
        let (candidates, files) = candidates(&words, &typed).await;
        let typed = typed.rsplit('=').next().unwrap_or_default();
        for candidate in candidates.iter().filter(|word| word.starts_with(typed)) {
            term::say(candidate)?;
        }
        term::say(if files { TRY_FILES } else { NO_FILES })
    });
    ExitCode::SUCCESS
}

/// The candidates, and whether a file would do as well.
async fn candidates(words: &[String], typed: &str) -> (Vec<String>, bool) {
    let mut root = Cli::command();
    root.build();
    let (mut command, mut position, mut awaiting) = (&root, 0, None);
    for word in words {
        if awaiting.take().is_some() {
            continue;
        } else if word.starts_with('-') {
            awaiting = flag(command, word)
                .filter(|arg| arg.get_action().takes_values() && !arg.is_require_equals_set());
        } else if let Some(subcommand) = command.find_subcommand(word) {
            command = subcommand;
        } else {
            position += 1;
        }
    }
    let joined = typed
        .split_once('=')
        .and_then(|(name, _)| flag(command, name));
    let arg = match awaiting.or(joined) {
        None if typed.starts_with('-') => {
            let flags = command.get_arguments();
            let flags = flags.filter_map(|arg| Some(format!("--{}", arg.get_long()?)));
            return (flags.collect(), false);
        }
        None if command.has_subcommands() => {
            let names = command.get_subcommands().map(|sub| sub.get_name().into());
            return (names.collect(), false);
        }
        None => command.get_positionals().nth(position),
        arg => arg,
    };
    let Some(arg) = arg else {
        return (Vec::new(), false);
    };
    let fixed = arg.get_possible_values();
    if !fixed.is_empty() {
        return (fixed.iter().map(|v| v.get_name().into()).collect(), false);
    }
    let id = arg.get_id().as_str();
    let complete_words = &words[..words.len() - usize::from(awaiting.is_some())];
    let live = tokio::time::timeout(Duration::from_secs(5), look_up(id, complete_words)).await;
    let files = matches!(
        id,
        "file"
            | "source"
            | "to_source"
            | "encryption_config"
            | "identity"
            | "kubeconfig"
            | "cluster_or_file"
    );
    (live.ok().and_then(Result::ok).unwrap_or_default(), files)
}

fn flag<'a>(command: &'a Command, word: &str) -> Option<&'a Arg> {
    command.get_arguments().find(|arg| {
        let long = arg.get_long().map(|long| format!("--{long}"));
        let short = arg.get_short().map(|short| format!("-{short}"));
        [long, short].into_iter().flatten().any(|name| name == word)
    })
}

/// The names that Kubernetes has for the argument called `id`.
async fn look_up(id: &str, words: &[String]) -> Result<Vec<String>> {
    let matches = Cli::command().ignore_errors(true);
    let options = Options::from_arg_matches(&matches.try_get_matches_from(words)?)?;
    let members = format!("{},{}=etcd", names::CLUSTER_LABEL, names::APP_LABEL);
    let (kind, labels) = match id {
        "cluster" | "cluster_or_file" => (kind::<EtcdCluster>(), ""),
        "member" | "to" => (kind::<EtcdMember>(), ""),
        "snapshot" => (kind::<EtcdSnapshot>(), ""),
        "pod" => (kind::<Pod>(), members.as_str()),
        "namespace" => (kind::<Namespace>(), ""),
        "context" => {
            let contexts = Kube::kubeconfig(&options)?.contexts.into_iter();
            return Ok(contexts.map(|context| context.name).collect());
        }
        _ => return Ok(Vec::new()),
    };
    let mut kube = Kube::connect(&options).await?;
    if id == "namespace" {
        kube = kube.within("");
    }
    let objects = kube.list_raw(&kind, labels).await?;
    Ok(objects.iter().map(|object| object.name().into()).collect())
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Shell {
    Bash,
    Zsh,
    Fish,
}

/// Completes `kubectl-etcd` where it is typed as one word.
pub fn script(shell: Shell) -> &'static str {
    match shell {
        Shell::Bash => {
            r#"_kubectl_etcd() {
    local IFS=$'\n'
    COMPREPLY=($(kubectl-etcd __complete "${COMP_WORDS[@]:1:COMP_CWORD}" | grep -v '^:'))
}
complete -o default -F _kubectl_etcd kubectl-etcd"#
        }
        Shell::Zsh => {
            r#"#compdef kubectl-etcd
_kubectl_etcd() {
    compadd -- ${(f)"$(kubectl-etcd __complete "${(@)words[2,CURRENT]}" | grep -v '^:')"} || _files
}
compdef _kubectl_etcd kubectl-etcd"#
        }
        Shell::Fish => {
            r#"complete -c kubectl-etcd -a '(kubectl-etcd __complete (commandline -opc)[2..-1] (commandline -ct | string collect --allow-empty) | string match -v ":*")'"#
        }
    }
}

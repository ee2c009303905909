//! The one executable. It takes its role from its own name, then from its first argument.

use std::{
    ffi::{OsStr, OsString},
    io::{ErrorKind, Write},
    path::Path,
    process::ExitCode,
};

use etcd_operator::{agent, api, ctl, manager};

/// A name, a summary, and the entry point, which gets the arguments after the name.
type Role = (&'static str, &'static str, fn(Vec<OsString>) -> ExitCode);

#[rustfmt::skip]
const ROLES: &[Role] = &[
    ("manager", "Run the controllers (the default)", run_manager),
    ("snapshot-agent", "Stream a snapshot into a backup folder", |args| agent::main(args, agent::snapshot::run)),
    ("restore-agent", "Build a data directory from a backup", |args| agent::main(args, agent::restore::run)),
    ("survivor-agent", "Check or serve a stopped member's database", |args| agent::main(args, agent::restore::transfer::run)),
    ("log-agent", "Archive every revision into a backup folder", |args| agent::main(args, agent::log::run)),
    ("standby-agent", "Keep a data directory current with a backup folder", |args| agent::main(args, agent::standby::run)),
    ("install-tools", "Copy this executable, to run it in etcd's image", agent::restore::install_tools),
    ("check-image", "Compare the etcd of an image with a version", agent::check_image::main),
    ("copy-agent", "Copy backups between two stores", |args| agent::main(args, agent::copy::run)),
    ("key-restore-agent", "Write keys from a backup into a running etcd", |args| agent::main(args, agent::keys::run)),
    ("inspect-agent", "Count the backups in a folder", |args| agent::main(args, agent::inspect::run)),
    ("check-agent", "Say whether a member's files are damaged", |args| agent::main(args, agent::check::run)),
    ("ctl", "Look at clusters and operate them", |args| ctl::main("etcd-operator ctl", args)),
    ("kubectl-etcd", "The same, as the plugin `kubectl etcd`", |args| ctl::main("kubectl etcd", args)),
    ("crds", "Print the CustomResourceDefinitions", print_crds),
];

fn main() -> ExitCode {
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let mut args = std::env::args_os();
    let program = args.next().unwrap_or_default();
    let mut args: Vec<_> = args.collect();
    let role = |name: &OsStr| ROLES.iter().find(|role| name == role.0);

    // The name under which kubectl looks for a plugin's completions.
    if Path::new(&program).ends_with("kubectl_complete-etcd") {
        return ctl::complete(args);
    }
    // The image calls the executable /manager, so that name leaves the choice to the argument.
    let by_name = Path::new(&program).file_name().and_then(role);
    if let Some((_, _, run)) = by_name.filter(|role| role.0 != "manager") {
        return run(args);
    }
    let Some(first) = args.first() else {
        return run_manager(args);
    };
    match role(first) {
        Some((_, _, run)) => run(args.split_off(1)),
        None if first == "help" => run_manager(vec!["--help".into()]),
        None if first.as_encoded_bytes().starts_with(b"-") => run_manager(args),
        None => {
            eprint!("{first:?} is not a role.\n\n{}", roles());
            ExitCode::from(2)
        }
    }
}

fn roles() -> String {
    let lines = ROLES
        .iter()
        .map(|(name, about, _)| format!("  {name:<19}{about}\n"));
    format!(
        "Roles (each has its own --help):\n{}",
        lines.collect::<String>()
    )
}

fn run_manager(args: Vec<OsString>) -> ExitCode {
    manager::main(manager::Flags::read(args, roles()))
}

fn print_crds(args: Vec<OsString>) -> ExitCode {
    clap::Command::new("etcd-operator")
        .bin_name("etcd-operator crds")
        .version(env!("CARGO_PKG_VERSION"))
        .about("Prints the CustomResourceDefinitions, for kubectl apply --server-side -f -")
        .no_binary_name(true)
        .get_matches_from(args);
    match std::io::stdout().write_all(api::crds_yaml().as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            eprintln!("cannot print the CRDs: {error}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

//! The manual against the product: its reasons, its commands and its links.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use super::program;

fn pages() -> BTreeMap<PathBuf, String> {
    let entries = [".", "docs", "docs/consumers"].map(|folder| fs::read_dir(folder).unwrap());
    (entries.into_iter().flatten())
        .map(|entry| entry.unwrap().path().canonicalize().unwrap())
        .filter(|file| file.extension().is_some_and(|suffix| suffix == "md"))
        .map(|file| (file.clone(), fs::read_to_string(file).unwrap()))
        .collect()
}

/// All but the blocks of code.
fn prose(page: &str) -> String {
    page.split("```").step_by(2).collect()
}

fn code_spans(text: &str) -> impl Iterator<Item = &str> {
    text.split('`').skip(1).step_by(2)
}

#[test]
fn troubleshooting_has_every_reason_once() {
    let source = syn::parse_file(include_str!("../../src/api/reason.rs")).unwrap();
    let reasons = source.items.iter().find_map(|item| match item {
        syn::Item::Enum(it) if it.ident == "Reason" => Some(&it.variants),
        _ => None,
    });
    let reasons = BTreeSet::from_iter(reasons.unwrap().iter().map(|it| it.ident.to_string()));

    let page = include_str!("../../docs/troubleshooting.md");
    let (troubles, harmless) = page.split_once("## Reasons that need nothing").unwrap();
    let headings = troubles.lines().filter_map(|it| it.strip_prefix("### "));
    let mut listed = BTreeSet::new();
    for reason in (headings.flat_map(|it| it.split(", "))).chain(code_spans(harmless)) {
        assert!(listed.insert(reason.to_owned()), "{reason} is there twice");
    }
    let odd = Vec::from_iter(reasons.symmetric_difference(&listed));
    assert!(
        odd.is_empty(),
        "{odd:?}: in only one of src/api/reason.rs and docs/troubleshooting.md"
    );
}

/// clap reads the words in order, so it refuses an unknown one before it reaches `--help`.
fn is_known(command: &str) -> bool {
    let words = command.split_whitespace();
    let words = words.take_while(|word| !["--", "#", "|", ">"].contains(word));
    // A value in quotes may hold spaces.
    let mut quoted = false;
    let words = words.filter(|word| {
        let is_inside = quoted;
        quoted ^= word.matches(['"', '\'']).count() % 2 == 1;
        !is_inside && *word != "\\"
    });
    let args = Vec::from_iter(words.chain(["--help"]));
    let complaint = program("kubectl-etcd", &args).output().unwrap().stderr;
    let complaint = String::from_utf8_lossy(&complaint);
    !complaint.contains("unexpected argument") && !complaint.contains("unrecognized subcommand")
}

#[test]
fn the_plugin_has_every_command_and_flag_that_the_manual_types() {
    assert!(!is_known("stats c") && !is_known("restore c --snapshots first"));
    let mut commands = BTreeSet::new();
    for page in pages().values() {
        let (prose, blocks) = (prose(page), page.split("```").skip(1).step_by(2));
        let typed = blocks.flat_map(str::lines).chain(code_spans(&prose));
        let typed = typed.map(|line| line.trim_start_matches(['$', ' ']));
        let ours = typed.filter_map(|line| line.strip_prefix("kubectl etcd "));
        commands.extend(ours.map(String::from));
    }
    assert!(commands.len() > 30, "{commands:?}");
    commands.retain(|command| !is_known(command));
    assert!(commands.is_empty(), "the plugin refuses {commands:#?}");
}

/// As GitHub names them.
fn anchors(page: &str) -> Vec<String> {
    let anchor = |line: &str| {
        let title = line.strip_prefix('#')?.trim_start_matches('#').trim();
        let mut anchor = title.to_lowercase().replace(' ', "-");
        anchor.retain(|c| c.is_alphanumeric() || c == '-' || c == '_');
        Some(anchor)
    };
    prose(page).lines().filter_map(anchor).collect()
}

#[test]
fn every_link_leads_somewhere_and_the_readme_lists_every_page() {
    let pages = pages();
    let readme = Path::new("README.md").canonicalize().unwrap();
    let (mut broken, mut listed) = (Vec::new(), BTreeSet::from([readme.clone()]));
    for (file, page) in &pages {
        let prose = prose(page);
        let links = prose.split("](").skip(1);
        let links = links.filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.contains("://")) {
            let (path, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = match path {
                "" => Ok(file.clone()),
                _ => file.with_file_name(path).canonicalize(),
            };
            let has_anchor = |it: &String| anchors(it).iter().any(|it| it == anchor);
            match target {
                Ok(target) if anchor.is_empty() || pages.get(&target).is_some_and(has_anchor) => {
                    listed.extend((*file == readme).then_some(target));
                }
                _ => broken.push(format!("{}: {link}", file.display())),
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
    let unlisted = Vec::from_iter(pages.keys().filter(|page| !listed.contains(*page)));
    assert!(unlisted.is_empty(), "the README lacks {unlisted:#?}");
}

//! The rules of docs/architecture.md: which module may use which, which are pure, and who writes.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::PathBuf,
};

use proc_macro2::{Delimiter, TokenStream, TokenTree};
use quote::ToTokens;
use syn::{Attribute, ImplItem, Item, UseTree};

const CLUSTER: &str = "crate::controllers::cluster";

/// A module may use only those after it.
const ORDERS: [(&str, &str); 2] = [
    (
        "crate",
        "manager ctl agent controllers runtime keys store etcd datadir objects pki agent_api api hash",
    ),
    (
        CLUSTER,
        "reconcile sim act observe status plan render model",
    ),
];

const WITHOUT_KUBERNETES: &str = "agent keys store etcd datadir objects pki agent_api";
const KUBERNETES: &str = "kube k8s_openapi crate::api";

const PURE: &str = "status plan render model";
const IMPURE: &str = "async await tokio kube::Api kube::api::Api kube::Client kube::client \
    crate::runtime::Context crate::etcd::Connection jiff::Timestamp::now jiff::Zoned::now \
    std::time::Instant std::time::SystemTime";

/// A name that a string or a map has too counts only where the call is awaited.
const WRITES: &str = ".create .create_subresource .patch .patch_metadata .patch_status \
    .patch_subresource .replace.await .replace_status .delete .delete_collection .evict .put.await \
    .write_status .event kube::api::PostParams kube::api::PatchParams crate::runtime::job::create \
    crate::runtime::job::record crate::runtime::object::create crate::runtime::object::delete \
    crate::runtime::object::set_finalizer crate::runtime::users";

/// One module, without its `#[cfg(test)]` items.
#[derive(Default)]
struct Module {
    is_folder: bool,
    /// By the name that each gets here.
    imports: Vec<(String, String)>,
    /// Paths as they are written, and method calls as `.name` and `.name.await`.
    mentions: BTreeSet<String>,
    types: BTreeSet<String>,
    /// The type and the name of each method.
    methods: Vec<(String, String)>,
}

#[derive(Default)]
struct Crate<'a> {
    modules: BTreeMap<String, Module>,
    /// Code to add to the file of a module.
    planted: &'a [(String, &'a str)],
}

impl Crate<'_> {
    fn read(&mut self, path: &str) {
        let stem = PathBuf::from(path.replacen("crate", "src", 1).replace("::", "/"));
        let files = [
            stem.join("lib.rs"),
            stem.join("mod.rs"),
            stem.with_extension("rs"),
        ];
        let file = files.iter().find(|file| file.exists()).expect(path);
        let mut text = fs::read_to_string(file).unwrap();
        let planted = self.planted.iter().filter(|(module, _)| module == path);
        text.extend(planted.map(|(_, code)| *code));
        self.add(path, syn::parse_file(&text).expect(path).items);
        self.modules.get_mut(path).unwrap().is_folder = stem.is_dir();
    }

    fn add(&mut self, path: &str, items: Vec<Item>) {
        let mut module = Module::default();
        for item in items {
            match item {
                // The simulator is compiled only for tests, and still has its place in the order.
                Item::Mod(it) if is_test(&it.attrs) && it.ident != "sim" => {}
                Item::Use(syn::ItemUse { attrs, .. }) | Item::Fn(syn::ItemFn { attrs, .. })
                    if is_test(&attrs) => {}
                Item::Mod(it) => match (format!("{path}::{}", it.ident), it.content) {
                    (inner, Some((_, items))) => self.add(&inner, items),
                    (inner, None) => self.read(&inner),
                },
                Item::Use(it) => module.import("", &it.tree),
                other => {
                    module.define(&other);
                    module.scan(other.into_token_stream());
                }
            }
        }
        self.modules.insert(path.into(), module);
    }

    /// The absolute form of a path that is written in the module `here`.
    fn resolve(&self, here: &str, path: &str) -> String {
        let (first, rest) = path.split_at(path.find("::").unwrap_or(path.len()));
        let imports = || self.modules[here].imports.iter();
        let has_child = |module: &str| self.modules.contains_key(&format!("{module}::{first}"));
        let imported = imports().find(|(name, from)| name == first && !is_within(from, first));
        match (first, imported) {
            ("self", _) => format!("{here}{rest}"),
            ("super", _) => self.resolve(here.rsplit_once("::").unwrap().0, &parents(rest)),
            (_, Some((_, from))) => self.resolve(here, from) + rest,
            _ if has_child(here) => format!("{here}::{path}"),
            _ => imports()
                .filter(|(name, from)| name == "*" && !is_within(from, first))
                .filter(|(_, from)| is_within(from, "crate") || is_within(from, "super"))
                .filter(|_| first != "crate")
                .map(|(_, from)| self.resolve(here, from))
                .find(|module| has_child(module))
                .map_or(path.into(), |module| format!("{module}::{path}")),
        }
    }

    /// The cluster controller's methods that are defined apart from their type, with their modules.
    /// No import shows a call of one. Names that several types have cannot be told apart.
    fn detached_methods(&self) -> BTreeMap<String, &str> {
        let mut all: BTreeMap<String, Vec<Option<&str>>> = BTreeMap::new();
        let sim = format!("{CLUSTER}::sim");
        for (path, module) in self
            .modules
            .iter()
            .filter(|(path, _)| !is_within(path, &sim))
        {
            for (owner, name) in &module.methods {
                let detached = is_within(path, CLUSTER) && !module.types.contains(owner);
                let places = all.entry(format!(".{name}")).or_default();
                places.push(detached.then_some(path));
            }
        }
        let unique = all.into_iter().filter(|(_, places)| places.len() == 1);
        unique
            .filter_map(|(name, places)| Some((name, places[0]?)))
            .collect()
    }
}

/// What is left of a path after a `super`, as the parent module would write it.
fn parents(rest: &str) -> String {
    match rest.strip_prefix("::") {
        Some(more) if is_within(more, "super") => more.into(),
        _ => format!("self{rest}"),
    }
}

impl Module {
    fn import(&mut self, prefix: &str, tree: &UseTree) {
        let (name, last) = match tree {
            UseTree::Path(it) => return self.import(&format!("{prefix}{}::", it.ident), &it.tree),
            UseTree::Group(it) => return it.items.iter().for_each(|it| self.import(prefix, it)),
            UseTree::Name(it) => (None, it.ident.to_string()),
            UseTree::Rename(it) => (Some(it.rename.to_string()), it.ident.to_string()),
            UseTree::Glob(_) => (Some("*".into()), "self".into()),
        };
        let path = format!("{prefix}{last}");
        let path = path.trim_end_matches("::self");
        let name = name.unwrap_or_else(|| path.rsplit("::").next().unwrap().into());
        self.mentions.insert(path.into());
        self.imports.push((name, path.into()));
    }

    fn define(&mut self, item: &Item) {
        match item {
            Item::Struct(it) => _ = self.types.insert(it.ident.to_string()),
            Item::Enum(it) => _ = self.types.insert(it.ident.to_string()),
            Item::Impl(block) => {
                let owner = block.self_ty.to_token_stream().to_string();
                let owner = owner.split(' ').next().unwrap();
                for item in &block.items {
                    if let ImplItem::Fn(method) = item {
                        let name = method.sig.ident.to_string();
                        let is_shared = !matches!(method.vis, syn::Visibility::Inherited);
                        self.methods.extend(is_shared.then(|| (owner.into(), name)));
                    }
                }
            }
            _ => {}
        }
    }

    /// By tokens, so that the arguments of macros count too.
    fn scan(&mut self, tokens: TokenStream) {
        let tokens = Vec::from_iter(tokens);
        let is = |at: usize, text: &str| match tokens.get(at) {
            Some(TokenTree::Group(it)) => text == "(" && it.delimiter() == Delimiter::Parenthesis,
            token => token.is_some_and(|token| token.to_string() == text),
        };
        let continues = |at: usize| {
            is(at, ":")
                && is(at + 1, ":")
                && matches!(tokens.get(at + 2), Some(TokenTree::Ident(_)))
        };
        let mut at = 0;
        while let Some(token) = tokens.get(at) {
            let follows_dot = at > 1 && is(at - 1, ".") && !is(at - 2, ".");
            at += 1;
            match token {
                TokenTree::Group(group) => self.scan(group.stream()),
                TokenTree::Ident(word) if word == "use" => {
                    let tree = tokens[at..].iter().take_while(|it| it.to_string() != ";");
                    if let Ok(tree) = syn::parse2(tree.cloned().collect()) {
                        self.import("", &tree);
                    }
                }
                TokenTree::Ident(name) if follows_dot && (is(at, "(") || is(at, ":")) => {
                    self.mentions.insert(format!(".{name}"));
                    if is(at + 1, ".") && is(at + 2, "await") {
                        self.mentions.insert(format!(".{name}.await"));
                    }
                }
                TokenTree::Ident(word) => {
                    let mut path = word.to_string();
                    while continues(at) {
                        path += &format!("::{}", tokens[at + 2]);
                        at += 3;
                    }
                    if path.contains("::") || path == "async" || path == "await" {
                        self.mentions.insert(path);
                    }
                }
                _ => {}
            }
        }
    }
}

fn is_test(attributes: &[Attribute]) -> bool {
    let mut all = attributes.iter().map(|it| it.meta.to_token_stream());
    all.any(|it| it.to_string().replace(' ', "") == "cfg(test)")
}

fn is_within(path: &str, module: &str) -> bool {
    let rest = path.strip_prefix(module);
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with("::"))
}

/// The module in which two paths part, and the name that each goes on with.
fn fork<'a>(from: &'a str, to: &'a str) -> Option<(String, &'a str, &'a str)> {
    let pairs = Vec::from_iter(from.split("::").zip(to.split("::")));
    let at = pairs.iter().position(|(from, to)| from != to)?;
    let parent = Vec::from_iter(pairs[..at].iter().map(|(name, _)| *name));
    Some((parent.join("::"), pairs[at].0, pairs[at].1))
}

fn violations(planted: &[(String, &str)]) -> BTreeSet<String> {
    let mut source = Crate {
        planted,
        ..Crate::default()
    };
    source.read("crate");
    let (modules, detached) = (&source.modules, source.detached_methods());
    let (mut found, mut between_folders) = (BTreeSet::new(), BTreeSet::new());
    for (here, module) in modules {
        let is_in = |parent: &str, names: &str| {
            (names.split(' ')).any(|name| is_within(here, &format!("{parent}::{name}")))
        };
        for (parent, order) in ORDERS {
            if here.rsplit_once("::").is_some_and(|it| it.0 == parent) && !is_in(parent, order) {
                found.insert(format!("{here} has no place in the order"));
            }
        }
        for mention in &module.mentions {
            let used = match detached.get(mention).filter(|_| is_within(here, CLUSTER)) {
                Some(module) => format!("{module}::{}", &mention[1..]),
                None => source.resolve(here, mention),
            };
            let mut report = |rule: &str| found.insert(format!("{here} uses {used}: {rule}"));
            let is_one_of = |list: &str| {
                let mut all = list.split_whitespace();
                all.any(|path| is_within(&used, path) || mention == path)
            };
            if is_in("crate", WITHOUT_KUBERNETES) && is_one_of(KUBERNETES) {
                report("it must work without Kubernetes");
            }
            if is_in(CLUSTER, PURE) && is_one_of(IMPURE) {
                report("it must be pure");
            }
            if is_within(here, CLUSTER) && !is_in(CLUSTER, "act sim") && is_one_of(WRITES) {
                report("only act may write");
            }
            let Some((parent, from, to)) = fork(here, &used) else {
                continue;
            };
            let order = ORDERS.iter().find(|(of, _)| *of == parent);
            let rank = |name| order?.1.split(' ').position(|it| it == name);
            if rank(to).is_some() && rank(to) < rank(from) {
                report("imports must point down");
            }
            let [from, to] = [from, to].map(|name| format!("{parent}::{name}"));
            if parent == "crate::controllers" && modules.contains_key(&to) {
                report("no controller may use another");
            }
            let is_folder = |path: &String| modules.get(path).is_some_and(|it| it.is_folder);
            if is_folder(&from) && is_folder(&to) {
                between_folders.insert((from, to));
            }
        }
    }
    let circles = circles(between_folders).into_iter();
    found.extend(circles.map(|(from, to)| format!("{from} uses {to}: folders form a circle")));
    found
}

/// The edges from whose end their start can be reached.
fn circles(edges: BTreeSet<(String, String)>) -> Vec<(String, String)> {
    let in_circle = |(from, to): &&(String, String)| {
        let (mut reached, mut open) = (BTreeSet::new(), vec![to]);
        while let Some(folder) = open.pop() {
            let next = edges.iter().filter(|edge| edge.0 == *folder);
            open.extend(next.map(|edge| &edge.1).filter(|it| reached.insert(*it)));
        }
        reached.contains(from)
    };
    edges.iter().filter(in_circle).cloned().collect()
}

#[test]
fn the_source_follows_the_layout() {
    let found = Vec::from_iter(violations(&[]));
    assert!(found.is_empty(), "\n{}", found.join("\n"));
}

#[test]
fn planted_violations_are_found() {
    // The module, the code that it gets, and how the finding ends. `C` is the cluster controller.
    #[rustfmt::skip]
    let cases = [
        ("crate::api::names", "use crate::{runtime::Key};", "crate::runtime::Key: imports must point down"),
        ("crate::store", "fn f(_: kube::Client) {}", "kube::Client: it must work without Kubernetes"),
        ("crate::controllers::user", "use super::copy;", "copy: no controller may use another"),
        ("crate::controllers::copy", "use super::*; fn f() { user::f() }", "user::f: no controller may use another"),
        ("C::model::space", "fn f() { vec![super::super::plan::f()]; }", "plan::f: imports must point down"),
        ("C::model::labels", "fn f() { use super::super::{act as a}; a::f() }", "act::f: imports must point down"),
        ("C::render::pod", "fn f(view: &View) { view.without_quorum(); }", "without_quorum: imports must point down"),
        ("C::plan::gate", "use super::restore::next;", "plan::restore: folders form a circle"),
        ("C::plan::rule", "async fn f() {}", "async: it must be pure"),
        ("C::status", "fn f() { Timestamp::now(); }", "jiff::Timestamp::now: it must be pure"),
        ("C::render::tls", "use kube::Client;", "kube::Client: it must be pure"),
        ("C::observe::dns", "async fn f() { api.replace(a, b, c).await; }", ".replace.await: only act may write"),
        ("C::observe::restore", "fn f() { job::create(a, b); }", "job::create: only act may write"),
        ("C", "mod more {}", "more has no place in the order"),
    ];
    let module = |path: &str| path.replacen('C', CLUSTER, 1);
    let found = violations(&cases.map(|(path, code, _)| (module(path), code)));
    for (path, code, end) in cases {
        let is_it = |it: &String| it.starts_with(&module(path)) && it.ends_with(end);
        assert!(found.iter().any(is_it), "{code} is not among {found:#?}");
    }
}

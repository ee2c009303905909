//! Writes `src/objects/fields.txt`, from which Kubernetes' protobuf is decoded.
//!
//! Field numbers and types come from the crate `k8s-pb`. Protobuf does not say how a field is
//! spelled in JSON, or whether an empty one is left out: that is in the tags of the Go types.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use testkit::process::output;
use testkit::{cargo, repository, tools};

const K8S_PB: &str = "0.9.0";
const HEADING: &str = "\
# Made by `cargo xtask generate-fields`, from k8s-pb and the Go types of Kubernetes (both Apache-2.0).
# resource GROUP PLURAL KIND SCOPE
# message NAME, and for each field: NUMBER NAME TYPE [RULE]
format 1
";
/// These groups store nothing.
const NOT_STORED: [&str; 5] = [
    "admission",
    "apidiscovery",
    "authentication",
    "authorization",
    "imagepolicy",
];
/// Their JSON is not that of their fields, so the decoder has code for each.
const SPECIAL: [&str; 7] = [
    "Time",
    "MicroTime",
    "Quantity",
    "IntOrString",
    "RawExtension",
    "FieldsV1",
    "ExtraValue",
];

struct Field {
    number: u32,
    name: String,
    /// `[]` for a list, `{}` for a map, or nothing.
    label: &'static str,
    of: String,
}

struct GoField {
    names: Vec<String>,
    json: Vec<String>,
    of: String,
}

pub fn generate() -> Result<()> {
    let rust = k8s_pb()?;
    let go = tools::debian(
        "sid",
        &["golang-k8s-api-dev", "golang-k8s-apimachinery-dev"],
    )?;
    let go = go.with_file_name("share/gocode/src/k8s.io");
    let mut packages = vec![("meta.v1".to_owned(), "apimachinery/pkg/apis/meta/v1".into())];
    for group in folders(&rust.join("api"))? {
        for version in folders(&rust.join("api").join(&group))? {
            if !NOT_STORED.contains(&group.as_str()) {
                let path = format!("api/{group}/{version}");
                packages.push((format!("{group}.{version}"), path));
            }
        }
    }
    let (mut messages, mut structs) = (BTreeMap::new(), BTreeMap::new());
    let mut resources = BTreeSet::new();
    for (package, path) in &packages {
        let source = fs::read_to_string(rust.join(path).join("mod.rs"))?;
        let code = source.lines().filter(|it| !it.trim().starts_with("//"));
        let code = String::from_iter(code.flat_map(str::split_whitespace));
        messages.extend(read_messages(package, &code)?);
        resources.extend(read_resources(&code));
        structs.extend(read_structs(package, &go.join(path))?);
    }
    let is_kind = |fields: &[Field]| fields.iter().any(|it| it.of == "meta.v1.objectmeta");
    let kinds = (messages.iter()).filter(|(name, it)| is_kind(it) && structs.contains_key(*name));
    let mut open = Vec::from_iter(kinds.map(|(name, _)| name.clone()));
    let mut written = BTreeMap::new();
    while let Some(name) = open.pop() {
        let Some(fields) = messages.get(&name).filter(|_| !written.contains_key(&name)) else {
            continue;
        };
        open.extend(fields.iter().map(|field| field.of.clone()));
        let tags = structs.get(&name).map_or(&[][..], Vec::as_slice);
        let lines = String::from_iter(fields.iter().map(|field| line(&name, field, tags)));
        written.insert(name, lines);
    }
    ensure!(written.contains_key("core.v1.pod"), "found no Pod");
    let mut table = String::from(HEADING) + &String::from_iter(resources);
    for (name, lines) in written {
        write!(table, "message {name}\n{lines}")?;
    }
    Ok(fs::write(
        repository().join("src/objects/fields.txt"),
        table,
    )?)
}

/// The crate's source, fetched for a package of its own so that no build of ours compiles it.
fn k8s_pb() -> Result<PathBuf> {
    let folder = tempfile::tempdir()?;
    let manifest = folder.path().join("Cargo.toml");
    let package = "[package]\nname = 'fields'\nedition = '2024'\n[lib]\npath = 'lib.rs'\n";
    let needs = format!("[workspace]\n[dependencies]\nk8s-pb = '={K8S_PB}'\n");
    fs::write(&manifest, format!("{package}{needs}"))?;
    let mut metadata = cargo::command();
    metadata.args(["metadata", "--format-version=1", "--manifest-path"]);
    let metadata: Value = serde_json::from_str(&output(metadata.arg(manifest))?)?;
    let mut packages = metadata["packages"].as_array().into_iter().flatten();
    let found = packages.find(|package| package["name"] == "k8s-pb");
    let path = found.and_then(|package| package["manifest_path"].as_str());
    Ok(Path::new(path.context("cargo did not fetch k8s-pb")?).with_file_name("src"))
}

fn folders(path: &Path) -> Result<Vec<String>> {
    let entries = fs::read_dir(path)?.flatten();
    let names = entries.filter(|it| it.path().is_dir());
    Ok(Vec::from_iter(
        names.map(|it| it.file_name().display().to_string()),
    ))
}

/// In lower case, since prost spells `CSIDriver` as `CsiDriver`.
fn full_name(package: &str, name: &str) -> String {
    format!("{package}.{name}").to_lowercase()
}

fn between<'a>(text: &'a str, start: &str, end: &str) -> Option<&'a str> {
    Some(text.split_once(start)?.1.split_once(end)?.0)
}

/// `code` is prost's output without comments and white space.
fn read_messages(package: &str, code: &str) -> Result<Vec<(String, Vec<Field>)>> {
    let mut messages = Vec::new();
    for definition in code.split("pubstruct").skip(1) {
        let (name, rest) = definition.split_once('{').context("a struct has no body")?;
        let body = rest.split('}').next().unwrap_or_default();
        let fields = body.split("#[prost(").skip(1).map(|field| {
            read_field(package, field).with_context(|| format!("cannot read {name}: {field}"))
        });
        if !SPECIAL.contains(&name) {
            messages.push((full_name(package, name), fields.collect::<Result<_>>()?));
        }
    }
    Ok(messages)
}

fn read_field(package: &str, text: &str) -> Option<Field> {
    let (attribute, declaration) = text.split_once(")]pub")?;
    let (name, rust_type) = declaration.split_once(':')?;
    let (label, scalar) = match between(attribute, "btree_map=\"string,", "\"") {
        Some(value) => ("{}", value),
        None => {
            let label = if attribute.contains("repeated") {
                "[]"
            } else {
                ""
            };
            (label, attribute.split([',', '=']).next()?)
        }
    };
    let of = match scalar {
        "int32" | "int64" => "int".into(),
        "message" => {
            let path = rust_type.trim_end_matches([',', '>']);
            let path = path.rsplit([',', '<']).next()?;
            match Vec::from_iter(path.rsplit("::").filter(|it| *it != "super"))[..] {
                [name, ..] if SPECIAL.contains(&name) => name.into(),
                [name] => full_name(package, name),
                [name, version] => {
                    full_name(&format!("{}.{version}", package.split('.').next()?), name)
                }
                [name, version, group, ..] => full_name(&format!("{group}.{version}"), name),
                [] => return None,
            }
        }
        other => other.into(),
    };
    Some(Field {
        number: between(attribute, "tag=\"", "\"")?.parse().ok()?,
        name: name.trim_start_matches("r#").into(),
        label,
        of,
    })
}

fn read_resources(code: &str) -> impl Iterator<Item = String> {
    code.split("implcrate::Resourcefor")
        .skip(1)
        .filter_map(|it| {
            let constant = |name| between(it, &format!("const{name}:&'staticstr=\""), "\"");
            let (plural, kind) = (constant("URL_PATH_SEGMENT")?, constant("KIND")?);
            let group = Some(constant("GROUP")?).filter(|group| !group.is_empty());
            let scope = match between(it, "typeScope=crate::", ";")? {
                "NamespaceResourceScope" => "namespaced",
                "ClusterResourceScope" => "cluster",
                _ => return None,
            };
            let group = group.unwrap_or("core");
            Some(format!("resource {group} {plural} {kind} {scope}\n"))
        })
}

fn read_structs(package: &str, folder: &Path) -> Result<Vec<(String, Vec<GoField>)>> {
    let mut structs = Vec::new();
    for file in fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = file.file_name().display().to_string();
        if !name.ends_with(".go") || name.ends_with("_test.go") {
            continue;
        }
        for definition in fs::read_to_string(file.path())?.split("\ntype ") {
            let (first, rest) = definition.split_once('\n').unwrap_or_default();
            if let Some(name) = first.strip_suffix(" struct {") {
                let body = rest.lines().take_while(|line| *line != "}");
                let fields = body.filter_map(read_go_field).collect();
                structs.push((full_name(package, name), fields));
            }
        }
    }
    Ok(structs)
}

fn read_go_field(line: &str) -> Option<GoField> {
    let (declaration, tags) = line.split_once('`').filter(|it| !it.0.contains("//"))?;
    let words = Vec::from_iter(declaration.split_whitespace());
    let json = Vec::from_iter(between(tags, "json:\"", "\"")?.split(',').map(String::from));
    let protobuf = between(tags, "protobuf:\"", "\"").unwrap_or_default();
    let in_protobuf = protobuf.split(',').find_map(|it| it.strip_prefix("name="));
    let names = [
        in_protobuf,
        Some(&json[0]),
        words.first()?.rsplit('.').next(),
    ];
    Some(GoField {
        names: names.into_iter().flatten().map(str::to_lowercase).collect(),
        of: (*words.last()?).into(),
        json,
    })
}

fn line(message: &str, field: &Field, tags: &[GoField]) -> String {
    let Field {
        number, label, of, ..
    } = field;
    let plain = field.name.replace('_', "");
    let Some(go) = tags.iter().find(|go| go.names.contains(&plain)) else {
        eprintln!("{message}.{} is no longer in Kubernetes", field.name);
        let mut words = field.name.split('_');
        let first = words.next().unwrap_or_default().to_owned();
        let name = words.fold(first, |name, it| name + &it[..1].to_uppercase() + &it[1..]);
        return format!("{number} {name} {label}{of} omitempty\n");
    };
    let has = |option: &str| go.json[1..].iter().any(|it| it == option);
    let (is_pointer, is_single) = (go.of.starts_with('*'), label.is_empty());
    let is_scalar = of.starts_with(char::is_lowercase) && !of.contains('.');
    let rule = match has("omitempty") {
        _ if go.json[0].is_empty() => return format!("{number} - {of} inline\n"),
        _ if has("omitzero") => " omitempty",
        // Go writes such a field to protobuf even where it is empty. A pointer is there only if set.
        true if is_scalar && is_single && !is_pointer => " omitempty",
        false if is_pointer || !is_single || of == "bytes" => " null",
        _ => "",
    };
    format!("{number} {} {label}{of}{rule}\n", go.json[0])
}

//! The table of Kubernetes' built-in kinds and their fields. It is plain text, read at its first
//! use, so that it costs the manager no memory.

use std::collections::HashMap;
use std::sync::LazyLock;

pub(super) static SCHEMA: LazyLock<Schema> = LazyLock::new(|| parse(include_str!("fields.txt")));

#[derive(Default)]
pub(super) struct Schema {
    pub resources: Vec<BuiltIn>,
    pub messages: HashMap<&'static str, Vec<Field>>,
}

#[derive(Debug, PartialEq)]
pub(super) struct BuiltIn {
    pub group: &'static str,
    pub plural: &'static str,
    pub kind: &'static str,
    pub is_namespaced: bool,
}

pub(super) struct Field {
    pub number: u32,
    pub name: &'static str,
    pub shape: Shape,
    /// A scalar, a message, or a type whose JSON is special.
    pub of: &'static str,
    pub rule: Rule,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Shape {
    One,
    List,
    Map,
}

/// How Go writes a field to JSON.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Rule {
    IfPresent,
    OmitEmpty,
    NullIfAbsent,
    Inline,
}

fn parse(table: &'static str) -> Schema {
    let (mut schema, mut message) = (Schema::default(), "");
    for line in table.lines() {
        match Vec::from_iter(line.split(' '))[..] {
            ["resource", group, plural, kind, scope] => schema.resources.push(BuiltIn {
                group,
                plural,
                kind,
                is_namespaced: scope == "namespaced",
            }),
            ["message", name] => {
                message = name;
                schema.messages.insert(name, Vec::new());
            }
            [number, name, of, ref rule @ ..] if let Ok(number) = number.parse() => {
                let (shape, of) = match of.split_at_checked(2) {
                    Some(("[]", of)) => (Shape::List, of),
                    Some(("{}", of)) => (Shape::Map, of),
                    _ => (Shape::One, of),
                };
                let rule = match rule {
                    ["omitempty"] => Rule::OmitEmpty,
                    ["null"] => Rule::NullIfAbsent,
                    ["inline"] => Rule::Inline,
                    _ => Rule::IfPresent,
                };
                schema.messages.entry(message).or_default().push(Field {
                    number,
                    name,
                    shape,
                    of,
                    rule,
                });
            }
            _ => {}
        }
    }
    schema
}

impl Schema {
    /// The message of a kind, such as `apps.v1.deployment`.
    pub fn message_of(&self, api_version: &str, kind: &str) -> Option<&'static str> {
        let (group, version) = api_version.split_once('/').unwrap_or(("core", api_version));
        let package = match group {
            "internal.apiserver.k8s.io" => "apiserverinternal",
            _ if group.ends_with(".k8s.io") => group.split('.').next()?,
            _ => group,
        };
        let name = format!("{package}.{version}.{kind}").to_lowercase();
        Some(self.messages.get_key_value(name.as_str())?.0)
    }
}

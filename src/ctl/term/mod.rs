//! What the user sees. Results go to stdout; progress, messages and questions go to stderr.

mod progress;
mod table;
pub mod units;

use std::{
    fmt::Display,
    io::{BufRead, IsTerminal, Read, Write},
};

use anstyle::{AnsiColor, Style};
use anyhow::{Result, bail, ensure};
use serde::Serialize;
use serde_json::Value;

use super::{
    Exit,
    options::{Format, Options},
};

pub use progress::Progress;
pub use table::Table;

pub const GOOD: Style = AnsiColor::Green.on_default();
pub const WARN: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default().bold();
pub const STRONG: Style = Style::new().bold();
pub const PLAIN: Style = Style::new();

/// The colour is dropped on the way out unless a terminal wants it.
pub fn paint(style: Style, text: impl Display) -> String {
    format!("{style}{}{style:#}", printable(&text.to_string()))
}

/// Keys and messages are others' text, which must not steer the terminal.
fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        match c.is_control() {
            true => shown.extend(c.escape_default()),
            false => shown.push(c),
        }
    }
    shown
}

pub fn one_line(text: &str) -> String {
    Vec::from_iter(text.split_whitespace()).join(" ")
}

/// A closed pipe ends the command quietly.
pub fn say(text: impl Display) -> Result<()> {
    match writeln!(anstream::stdout(), "{text}") {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Err(Exit(141).into()),
        result => Ok(result?),
    }
}

pub fn info(text: impl Display) {
    let _ = writeln!(anstream::stderr(), "{text}");
}

pub fn warn(text: &str) {
    let text = printable(&one_line(text));
    info(format_args!("{} {text}", paint(WARN, "warning:")));
}

pub fn failure(text: &str) {
    let text = printable(&one_line(text));
    info(format_args!("{} {text}", paint(BAD, "error:")));
}

/// Prints a result as `-o` asks.
pub fn show(options: &Options, data: &impl Serialize, text: impl Display) -> Result<()> {
    let mut data = serde_json::to_value(data)?;
    if let Some(metadata) = data.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.remove("managedFields");
    }
    match options.output {
        Some(Format::Json) => say(format_args!("{data:#}")),
        Some(Format::Yaml) => say(crate::api::to_yaml(&data)?.trim_end()),
        None => say(text),
    }
}

pub fn width() -> usize {
    let size = terminal_size::terminal_size_of(std::io::stdout());
    size.map_or(100, |(columns, _)| usize::from(columns.0).clamp(60, 120))
}

/// Shows what will be lost, and goes on only if the user agrees.
pub async fn confirm(options: &Options, loss: &str) -> Result<()> {
    if options.yes {
        info(loss);
        return Ok(());
    }
    if !std::io::stdin().is_terminal() {
        bail!("{loss} Nothing was changed; to go on without a terminal, add --yes");
    }
    let _ = write!(anstream::stderr(), "{loss}\nGo on? [y/N] ");
    let answer = tokio::task::spawn_blocking(|| {
        let mut line = String::new();
        let read = std::io::stdin().lock().take(1024).read_line(&mut line);
        read.map(|_| line.trim().to_lowercase())
    });
    ensure!(
        matches!(&*answer.await??, "y" | "yes"),
        "cancelled; nothing was changed"
    );
    Ok(())
}

/// For the commands of cozystack's plugin, which asks nothing: a script that spells one with `-p`
/// and has no terminal keeps working.
pub async fn confirm_unless_scripted(options: &Options, loss: &str) -> Result<()> {
    if options.pod.is_some() && !std::io::stdin().is_terminal() {
        info(loss);
        return Ok(());
    }
    confirm(options, loss).await
}

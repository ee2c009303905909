//! The record of a campaign, one JSON object a line, and its clock.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;
use std::sync::Mutex;
use std::time::Instant;

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::json;

/// Seconds since the campaign began.
pub type Time = f64;

pub struct Journal {
    start: Instant,
    file: Mutex<BufWriter<File>>,
}

impl Journal {
    pub fn create(path: &Path) -> Result<Self> {
        fs::create_dir_all(path.parent().context("no folder")?)?;
        let file = File::create(path).with_context(|| format!("cannot write {path:?}"))?;
        Ok(Self {
            start: Instant::now(),
            file: Mutex::new(BufWriter::new(file)),
        })
    }

    pub fn now(&self) -> Time {
        self.start.elapsed().as_millis() as f64 / 1000.0
    }

    pub fn record(&self, about: &str, kind: &str, what: impl Serialize) {
        let line = json!({"at": self.now(), "about": about, kind: what});
        let mut file = self.file.lock().expect("no panic under this lock");
        // The checks read memory, so a full disk costs only the record.
        let _ = writeln!(file, "{line}").and_then(|()| file.flush());
    }

    /// Records a line and shows it.
    pub fn say(&self, about: &str, text: impl AsRef<str>) {
        println!("{:7.1} {about:<2} {}", self.now(), text.as_ref());
        self.record(about, "note", text.as_ref());
    }
}

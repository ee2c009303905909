use std::fmt::{self, Display};

use anstream::adapter::strip_str;

use super::{PLAIN, STRONG, paint};

/// Columns as kubectl prints them. A cell may be painted.
pub struct Table(Vec<Vec<String>>);

impl Table {
    /// `headings` have commas between them.
    pub fn new(headings: &str) -> Self {
        Self(vec![
            headings.split(", ").map(|h| paint(STRONG, h)).collect(),
        ])
    }

    /// An empty cell shows a dash, so that `awk` finds every column.
    pub fn row(&mut self, cells: Vec<String>) {
        let fill = |cell: String| match width(&cell) {
            0 => paint(PLAIN, "-"),
            _ => cell,
        };
        self.0.push(cells.into_iter().map(fill).collect());
    }
}

fn width(cell: &str) -> usize {
    strip_str(cell).map(|part| part.chars().count()).sum()
}

impl Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let widest = |column: usize| {
            let cells = self.0.iter().filter_map(|row| row.get(column));
            cells.map(|cell| width(cell)).max().unwrap_or(0)
        };
        let widths = Vec::from_iter((0..self.0[0].len()).map(widest));
        let lines = self.0.iter().map(|row| {
            let pad = |(cell, room): (&String, &usize)| {
                format!("{cell}{}", " ".repeat(room + 3 - width(cell)))
            };
            let line = String::from_iter(row.iter().zip(&widths).map(pad));
            line.trim_end().to_owned()
        });
        f.write_str(&Vec::from_iter(lines).join("\n"))
    }
}

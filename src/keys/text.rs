//! Keys and values as text that cannot steer a terminal.

use std::fmt::Write;

/// On one line. Control characters, and bytes that are not UTF-8, become escapes.
pub fn escape(bytes: &[u8]) -> String {
    escape_but(bytes, &[])
}

/// The same, with its line ends and tabs.
pub fn escape_lines(bytes: &[u8]) -> String {
    escape_but(bytes, &['\n', '\t'])
}

fn escape_but(bytes: &[u8], kept: &[char]) -> String {
    let mut shown = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            // These reorder the text around them.
            let is_bidi = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
            match (c.is_control() || is_bidi) && !kept.contains(&c) {
                // JSON has this form too.
                true => drop(write!(shown, "\\u{:04x}", u32::from(c))),
                false => shown.push(c),
            }
        }
        shown.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    shown
}

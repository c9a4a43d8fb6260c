//! All that is printed goes through here, so that a slide's name or metadata cannot drive the terminal.
//!
//! A reader that has gone, as `head` does, or a log on a full disk, is no error.

use std::io::Write;

/// Whether a terminal may act on a character: a control, a line break, or a change of writing direction.
fn is_active(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// `text` with such characters escaped as in JSON, so that it cannot pass for a line of ours either.
pub fn one_line(text: &str) -> String {
    text.chars().map(|c| if is_active(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() }).collect()
}

fn lines(text: &str, between: &str) -> String {
    text.trim_end().split('\n').map(one_line).collect::<Vec<_>>().join(between)
}

/// Prints to standard output. JSON stays JSON.
pub fn say(text: impl AsRef<str>) {
    let _ = writeln!(std::io::stdout(), "{}", lines(text.as_ref(), "\n"));
}

/// Prints one message to standard error, with any further lines indented.
pub fn tell(text: impl AsRef<str>) {
    let _ = writeln!(std::io::stderr(), "{}", lines(text.as_ref(), "\n    "));
}

//! Escaping for terminals and Markdown, and the way numbers are written. `maud` escapes HTML and XML.

use slidegate_evidence::{Interval, LEAST_ROUNDS};

/// One line in which nothing can move a terminal's cursor, reorder the text or break XML.
///
/// `maud` escapes only markup, so text from the results goes through this function on its way into a template too.
pub fn plain(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '\n' | '\r' | '\t' | '\u{2028}' | '\u{2029}' => out.push(' '),
            '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}' => {
                out.extend(c.escape_unicode())
            }
            c if c.is_control() => out.extend(c.escape_unicode()),
            c => out.push(c),
        }
    }
    out
}

/// Text within a line or a table's cell, in Markdown.
pub fn markdown(text: &str) -> String {
    let mut out = String::new();
    for c in plain(text).chars() {
        match c {
            '&' => out += "&amp;",
            '<' => out += "&lt;",
            '>' => out += "&gt;",
            // A word joiner, so that a pull request does not take the name for a mention.
            '@' => out += "@&#8288;",
            '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '#' | '~' | '$' => out.extend(['\\', c]),
            c => out.push(c),
        }
    }
    // Nor for a link.
    out.replace("://", ":&#8288;//").replace("www.", "www&#8288;.")
}

/// `text` broken at spaces into indented lines for a terminal.
pub fn wrap(text: &str, indent: usize) -> String {
    const COLUMNS: usize = 100;
    let mut lines: Vec<String> = Vec::new();
    for word in plain(text).split_whitespace() {
        match lines.last_mut() {
            Some(line) if indent + line.chars().count() + word.chars().count() < COLUMNS => {
                *line += &format!(" {word}")
            }
            _ => lines.push(word.to_owned()),
        }
    }
    lines.iter().map(|line| format!("{:indent$}{line}\n", "")).collect()
}

/// A number with thousands set apart, and decimals only while it is small.
pub fn number(value: f64) -> String {
    if !(0.0..1e15).contains(&value) {
        return format!("{value:.1e}");
    }
    if value < 99.95 && value.fract() != 0.0 {
        return format!("{value:.*}", if value < 10.0 { 2 } else { 1 });
    }
    let mut digits = format!("{value:.0}");
    for at in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(at, ',');
    }
    digits
}

/// The ends of an interval, or the number of rounds if they are too few to give one.
pub fn range(interval: Interval, rounds: usize) -> String {
    if rounds >= LEAST_ROUNDS {
        format!("{}–{}", number(interval.low), number(interval.high))
    } else {
        count(rounds, "round")
    }
}

/// A size in decimal units.
pub fn bytes(value: f64) -> String {
    match [(1e12, "TB"), (1e9, "GB"), (1e6, "MB"), (1e3, "KB")].into_iter().find(|unit| value >= unit.0) {
        Some((size, unit)) => format!("{} {unit}", number(value / size)),
        None => format!("{} B", number(value)),
    }
}

/// A time in the unit that suits it, to two or three digits.
pub fn duration(hours: f64) -> String {
    let (value, unit) = match hours * 3600.0 {
        seconds if seconds < 99.5 => (seconds, "s"),
        seconds if seconds < 99.5 * 60.0 => (seconds / 60.0, "min"),
        _ => (hours, "h"),
    };
    if value < 9.95 {
        format!("{:.1} {unit}", value.max(0.1))
    } else {
        format!("{} {unit}", number(value.round()))
    }
}

/// A share as a percentage that never rounds something to nothing.
pub fn percent(share: f64) -> String {
    match share * 100.0 {
        0.0 => "0%".to_owned(),
        small if small < 0.0001 => "<0.0001%".to_owned(),
        small if small < 0.1 => format!("{small:.4}%"),
        small if small < 9.95 => format!("{small:.1}%"),
        large => format!("{large:.0}%"),
    }
}

/// `1 slide`, `2 slides`.
pub fn count(amount: usize, noun: &str) -> String {
    format!("{} {noun}{}", number(amount as f64), if amount == 1 { "" } else { "s" })
}

/// The distinct `names` in order, cut off after `most`.
pub fn list<T: ToString>(names: impl IntoIterator<Item = T>, most: usize) -> String {
    let names: Vec<_> = group(names, T::to_string).into_iter().map(|named| named.0).collect();
    let shown = names[..most.min(names.len())].join(", ");
    if names.len() > most { format!("{shown} and {} more", names.len() - most) } else { shown }
}

/// `items` gathered by `key`, in the order in which each key first appears.
pub fn group<T, K: Ord + Clone>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> Vec<(K, Vec<T>)> {
    let (mut groups, mut places) = (Vec::new(), std::collections::BTreeMap::new());
    for item in items {
        let place = *places.entry(key(&item)).or_insert_with_key(|key| {
            groups.push((key.clone(), Vec::new()));
            groups.len() - 1
        });
        groups[place].1.push(item);
    }
    groups
}

#[test]
fn a_name_makes_no_link_in_markdown() {
    assert_eq!(markdown("http://a www.b.svs"), "http:&#8288;//a www&#8288;.b.svs");
}

#[test]
fn numbers_read_well() {
    let written = [0.0, 0.126, 27.31, 99.97, 999.6, 1_234_567.0].map(number);
    assert_eq!(written, ["0", "0.13", "27.3", "100", "1,000", "1,234,567"]);
    assert_eq!([512.0, 196_608.0, 4e9].map(bytes), ["512 B", "197 KB", "4 GB"]);
    assert_eq!(
        [1e-9, 0.01, 0.1, 2.26, 1234.0].map(duration),
        ["0.1 s", "36 s", "6.0 min", "2.3 h", "1,234 h"]
    );
    assert_eq!([0.0, 1e-9, 1e-4, 0.5].map(percent), ["0%", "<0.0001%", "0.0100%", "50%"]);
}

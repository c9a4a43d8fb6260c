//! Reads TOML as people type and save it, and points at their mistakes.

use std::ops::Range;

use anyhow::{Error, Result, anyhow, ensure};
use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, DeValue, Deserializer};

use super::unknown_name::{self, NameError};

/// A file's text, in UTF-8 or in the encoding that its byte-order mark names.
pub(crate) fn decode(bytes: &[u8]) -> Result<String> {
    let (text, _, has_errors) = encoding_rs::UTF_8.decode(bytes);
    ensure!(!has_errors && !text.contains('\0'), "it is not UTF-8 text: save it as UTF-8");
    Ok(text.into_owned())
}

/// Refuses `given` unless it is one of `known`, and then names the nearest one that is.
pub(crate) fn expect_one_of(noun: &str, given: &str, known: &[impl AsRef<str>]) -> Result<()> {
    let lower = given.to_lowercase();
    // A name that was cut short, such as a route without its decoder, is nearer than its length suggests.
    let distance = |known: &&str| (!known.starts_with(&lower), strsim::damerau_levenshtein(&lower, known));
    let nearest = known.iter().map(AsRef::as_ref).min_by_key(distance);
    ensure!(
        nearest == Some(given),
        "there is no {noun} `{given}`; the nearest is `{}`",
        nearest.unwrap_or_default()
    );
    Ok(())
}

fn line_number(text: &str, place: Range<usize>) -> usize {
    1 + text.bytes().take(place.start).filter(|&byte| byte == b'\n').count()
}

/// The words `line N`, for a place in `text`.
pub(crate) fn line(text: &str, place: Range<usize>) -> String {
    format!("line {}", line_number(text, place))
}

/// A TOML document whose keys are in lower case.
pub(crate) struct Document<'a> {
    text: &'a str,
    table: Spanned<DeTable<'a>>,
}

impl<'a> Document<'a> {
    /// The values of the keys in `words` are put in lower case too.
    pub fn parse(text: &'a str, words: &[&str]) -> Result<Self> {
        let mut table = DeTable::parse(text).map_err(|error| {
            // Escaped, since the cause may be a character that does not show, such as a no-break space.
            let number = error.span().map(|place| line_number(text, place));
            let shown = number.and_then(|number| text.lines().nth(number - 1)).unwrap_or_default();
            let escape = |c: char| if "\"'\\".contains(c) { c.into() } else { c.escape_debug().to_string() };
            let shown: String = shown.chars().take(120).map(escape).collect();
            anyhow!("{:#}\n{shown}", with_line(text, &error, anyhow!("{}", error.message())))
        })?;
        lower_table(table.get_mut(), words, text)?;
        Ok(Self { text, table })
    }

    pub fn read<T: Deserialize<'a>>(&self) -> Result<T> {
        T::deserialize(Deserializer::from(self.table.clone())).map_err(|error| {
            let fault =
                error.span().map(|place| unknown_name::error_at::<T>(self.table.get_ref(), place.start));
            let suggestion = match fault {
                Some(NameError::Unknown { noun, given, known }) => expect_one_of(noun, &given, known).err(),
                _ => None,
            };
            with_line(self.text, &error, suggestion.unwrap_or_else(|| anyhow!("{}", error.message())))
        })
    }
}

fn lower_table(table: &mut DeTable<'_>, words: &[&str], text: &str) -> Result<()> {
    for (key, mut value) in std::mem::take(table) {
        let (place, name) = (key.span(), key.get_ref().to_lowercase());
        lower_value(value.get_mut(), words.contains(&name.as_str()), words, text)?;
        let before = table.insert(Spanned::new(place.clone(), name.clone().into()), value);
        ensure!(before.is_none(), "{}: `{name}` is given twice", line(text, place));
    }
    Ok(())
}

fn lower_value(value: &mut DeValue<'_>, is_word: bool, words: &[&str], text: &str) -> Result<()> {
    match value {
        DeValue::String(word) if is_word => *word = word.trim().to_lowercase().into(),
        DeValue::Table(table) => lower_table(table, words, text)?,
        DeValue::Array(items) => {
            items.iter_mut().try_for_each(|item| lower_value(item.get_mut(), is_word, words, text))?;
        }
        _ => {}
    }
    Ok(())
}

fn with_line(text: &str, error: &toml::de::Error, cause: Error) -> Error {
    match error.span().filter(|place| *place != (0..0)) {
        Some(place) => cause.context(line(text, place)),
        None => cause,
    }
}

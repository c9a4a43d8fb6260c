//! Finds out whether a TOML error is about an unknown key or choice, and which names would have been valid.
//!
//! The `toml` crate's error keeps only a message and a place. So the one path that leads to that place is
//! deserialised again, with an error type that keeps the names that serde passes to it.

use std::fmt;

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{self, Deserialize, Deserializer, IntoDeserializer, Visitor};
use toml::de::{DeTable, DeValue};

/// Why the path did not deserialise.
#[derive(Debug)]
pub(crate) enum NameError {
    Unknown { noun: &'static str, given: String, known: &'static [&'static str] },
    Other,
}

/// What `T` makes of the key or string that starts at byte `at` of the document.
pub(crate) fn error_at<'de, T: Deserialize<'de>>(table: &DeTable<'_>, at: usize) -> NameError {
    in_table(table, at).and_then(|path| T::deserialize(path).err()).unwrap_or(NameError::Other)
}

/// A document with one entry in each table and array.
enum KeyPath {
    Key(String, Box<KeyPath>),
    Item(Box<KeyPath>),
    Word(String),
}

fn in_table(table: &DeTable<'_>, at: usize) -> Option<KeyPath> {
    table.iter().find_map(|(key, value)| {
        let rest = if key.span().start == at { KeyPath::Word(String::new()) } else { in_value(value, at)? };
        Some(KeyPath::Key(key.get_ref().to_string(), Box::new(rest)))
    })
}

fn in_value(value: &toml::Spanned<DeValue<'_>>, at: usize) -> Option<KeyPath> {
    match value.get_ref() {
        DeValue::String(word) if value.span().start == at => Some(KeyPath::Word(word.to_string())),
        DeValue::Table(table) => in_table(table, at),
        DeValue::Array(items) => {
            Some(KeyPath::Item(Box::new(items.iter().find_map(|item| in_value(item, at))?)))
        }
        _ => None,
    }
}

impl<'de> Deserializer<'de> for KeyPath {
    type Error = NameError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, NameError> {
        match self {
            Self::Key(key, rest) => visitor.visit_map(MapDeserializer::new([(key, *rest)].into_iter())),
            Self::Item(rest) => visitor.visit_seq(SeqDeserializer::new([*rest].into_iter())),
            Self::Word(word) => visitor.visit_string(word),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _name: &'static str,
        _variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, NameError> {
        match self {
            Self::Word(word) if !word.is_empty() => visitor.visit_enum(word.into_deserializer()),
            _ => Err(NameError::Other),
        }
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit unit_struct
        newtype_struct seq tuple tuple_struct map struct identifier ignored_any
    }
}

impl IntoDeserializer<'_, NameError> for KeyPath {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl de::Error for NameError {
    fn custom<T: fmt::Display>(_message: T) -> Self {
        Self::Other
    }

    fn unknown_field(given: &str, known: &'static [&'static str]) -> Self {
        Self::Unknown { noun: "key", given: given.to_owned(), known }
    }

    fn unknown_variant(given: &str, known: &'static [&'static str]) -> Self {
        Self::Unknown { noun: "choice", given: given.to_owned(), known }
    }
}

impl fmt::Display for NameError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl std::error::Error for NameError {}

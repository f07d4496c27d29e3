//! Deserializes tables, and lists of tables.

use std::fmt;
use std::marker::PhantomData;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{DeserializeOwned, Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_path_to_error::Segment;

use super::blank::BlankAsDefault;
use super::keys::SnakeCaseMap;

/// A struct of [`Scalar`](super::Scalar) and [`Table`] fields, derived with
/// `#[serde(default, deny_unknown_fields)]`.
pub(crate) trait TableSchema: DeserializeOwned + Default + PartialEq {
    /// Completes "expected a table of", in the error about a value that is not a table.
    const EXPECTED_KEYS: &str;
    type Value: PartialEq;

    /// Called only if at least one key has a value.
    fn into_value<E: Error>(self) -> Result<Self::Value, E>;
}

/// `None` if the table is missing, null or blank, or all of its values are.
#[derive(PartialEq)]
pub(crate) struct Table<T: TableSchema>(pub(crate) Option<T::Value>);

/// One table or a list of them. An untagged enum would discard the error from inside a table.
#[derive(PartialEq)]
pub(crate) struct OneOrMany<T: TableSchema>(pub(crate) Vec<T::Value>);

/// Deserializes the outermost table, and adds the path of the key to errors.
pub(crate) fn deserialize_root<'de, T, D>(deserializer: D) -> Result<T::Value, D::Error>
where
    T: TableSchema<Value: Default>,
    D: Deserializer<'de>,
{
    deserializer.deserialize_any(BlankAsDefault(RootVisitor::<T>(PhantomData)))
}

impl<T: TableSchema> Default for Table<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T: TableSchema> Default for OneOrMany<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<'de, T: TableSchema> Deserialize<'de> for Table<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(BlankAsDefault(TableVisitor(PhantomData)))
    }
}

impl<'de, T: TableSchema> Deserialize<'de> for OneOrMany<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(BlankAsDefault(ListVisitor(PhantomData)))
    }
}

struct TableVisitor<T>(PhantomData<T>);

impl<'de, T: TableSchema> Visitor<'de> for TableVisitor<T> {
    type Value = Table<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a table of {}", T::EXPECTED_KEYS)
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Table<T>, A::Error> {
        let table = T::deserialize(MapAccessDeserializer::new(SnakeCaseMap(map)))?;
        let value = (table != T::default()).then(|| table.into_value());
        value.transpose().map(Table)
    }
}

struct ListVisitor<T>(PhantomData<T>);

impl<'de, T: TableSchema> Visitor<'de> for ListVisitor<T> {
    type Value = OneOrMany<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a table of {}, or a list of them", T::EXPECTED_KEYS)
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<OneOrMany<T>, A::Error> {
        let table = TableVisitor(self.0).visit_map(map)?;
        Ok(OneOrMany(Vec::from_iter(table.0)))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<OneOrMany<T>, A::Error> {
        let tables = Vec::<Table<T>>::deserialize(SeqAccessDeserializer::new(list))?;
        Ok(OneOrMany(
            tables.into_iter().filter_map(|table| table.0).collect(),
        ))
    }
}

struct RootVisitor<T>(PhantomData<T>);

impl<'de, T: TableSchema<Value: Default>> Visitor<'de> for RootVisitor<T> {
    type Value = T::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        TableVisitor(self.0).expecting(f)
    }

    /// The path is tracked before keys are converted, so it has the file's own spelling.
    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<T::Value, A::Error> {
        let map = MapAccessDeserializer::new(map);
        let table: Table<T> = serde_path_to_error::deserialize(map).map_err(add_key_path)?;
        Ok(table.0.unwrap_or_default())
    }
}

/// A JSON error has a line number but no key. TOML and YAML errors have both, and rebuilding one
/// would discard its line number.
fn add_key_path<E: Error>(error: serde_path_to_error::Error<E>) -> E {
    let message = error.inner().to_string();
    let is_missing =
        |segment: &_| matches!(segment, Segment::Map { key } if !message.contains(key));
    if error.path().iter().any(is_missing) {
        E::custom(error)
    } else {
        error.into_inner()
    }
}

//! Converts keys in camelCase, kebab-case or upper case to snake_case.

use std::fmt;

use heck::ToSnakeCase;
use serde::de::{DeserializeSeed, Deserializer, Error, IntoDeserializer, MapAccess, Visitor};

/// A derived struct that reads this map reports two spellings of one key as a duplicate field.
pub(super) struct SnakeCaseMap<A>(pub(super) A);

impl<'de, A: MapAccess<'de>> MapAccess<'de> for SnakeCaseMap<A> {
    type Error = A::Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, A::Error> {
        self.0.next_key_seed(SnakeCaseKey(seed))
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, A::Error> {
        self.0.next_value_seed(seed)
    }
}

/// Runs the inner seed within the format's deserializer, which adds the line number to an error.
struct SnakeCaseKey<S>(S);

impl<'de, S: DeserializeSeed<'de>> DeserializeSeed<'de> for SnakeCaseKey<S> {
    type Value = S::Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<S::Value, D::Error> {
        deserializer.deserialize_identifier(self)
    }
}

impl<'de, S: DeserializeSeed<'de>> Visitor<'de> for SnakeCaseKey<S> {
    type Value = S::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the name of a setting")
    }

    fn visit_str<E: Error>(self, key: &str) -> Result<S::Value, E> {
        // heck removes punctuation, which would enable a key disabled as `_dry_run` or `//dry_run`.
        let key = if key.trim_start().starts_with(char::is_alphabetic) {
            key.to_snake_case()
        } else {
            key.to_owned()
        };
        self.0.deserialize(key.into_deserializer())
    }
}

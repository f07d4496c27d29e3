//! Accepts a null or a blank string where a table is expected.

use std::fmt;

use serde::de::{Error, MapAccess, SeqAccess, Unexpected, Visitor};

/// Passes a map or a sequence to the inner visitor.
pub(super) struct BlankAsDefault<V>(pub(super) V);

impl<'de, V: Visitor<'de, Value: Default>> Visitor<'de> for BlankAsDefault<V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.expecting(f)
    }

    /// An empty YAML file.
    fn visit_none<E: Error>(self) -> Result<V::Value, E> {
        Ok(V::Value::default())
    }

    /// A null, or a YAML key with no value.
    fn visit_unit<E: Error>(self) -> Result<V::Value, E> {
        self.visit_none()
    }

    /// An environment variable that is set but empty.
    fn visit_str<E: Error>(self, text: &str) -> Result<V::Value, E> {
        match text.trim() {
            "" => self.visit_none(),
            _ => Err(E::invalid_type(Unexpected::Str(text), &self)),
        }
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<V::Value, A::Error> {
        self.0.visit_map(map)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<V::Value, A::Error> {
        self.0.visit_seq(list)
    }
}

//! Deserializes one value from its text, whichever type the format reports for it.

use std::any::type_name;
use std::fmt;
use std::marker::PhantomData;

use serde::de::{Deserialize, Deserializer, Error, MapAccess, Unexpected, Visitor};

use super::parse::ParseScalar;

/// With its `arbitrary_precision` feature, which any crate in the build can enable, serde_json
/// passes a float as a map from this key to the digits.
const JSON_NUMBER_KEY: &str = "$serde_json::private::Number";

/// `None` if the value is missing, null or blank. Quotes and padding change nothing.
#[derive(PartialEq)]
pub(crate) struct Scalar<T>(pub(crate) Option<T>);

impl<T> Scalar<T> {
    pub(crate) fn require<E: Error>(self, key: &'static str) -> Result<T, E> {
        self.0.ok_or_else(|| E::missing_field(key))
    }
}

impl<T> Default for Scalar<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<'de, T: ParseScalar> Deserialize<'de> for Scalar<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_option(ScalarVisitor(PhantomData))
    }
}

struct ScalarVisitor<T>(PhantomData<T>);

impl<T: ParseScalar> ScalarVisitor<T> {
    fn parse_value<E: Error>(self, text: &str, actual: Unexpected<'_>) -> Result<Scalar<T>, E> {
        let value = match text.trim() {
            "" => return Ok(Scalar(None)),
            text if T::IS_VERBATIM => T::parse_scalar(text),
            text => T::parse_scalar(&text.to_lowercase()),
        };
        match value {
            Some(_) => Ok(Scalar(value)),
            None => Err(E::invalid_value(actual, &self)),
        }
    }
}

impl<'de, T: ParseScalar> Visitor<'de> for ScalarVisitor<T> {
    type Value = Scalar<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(T::EXPECTED)
    }

    fn visit_none<E: Error>(self) -> Result<Scalar<T>, E> {
        Ok(Scalar(None))
    }

    fn visit_unit<E: Error>(self) -> Result<Scalar<T>, E> {
        self.visit_none()
    }

    fn visit_some<D: Deserializer<'de>>(self, deserializer: D) -> Result<Scalar<T>, D::Error> {
        // YAML keeps the characters of `1.10` or `0x1F` only if a string is requested. serde_json
        // then rejects a number without calling the visitor, and no request suits both.
        if T::IS_VERBATIM && !type_name::<D::Error>().starts_with("serde_json::") {
            deserializer.deserialize_string(self)
        } else {
            deserializer.deserialize_any(self)
        }
    }

    fn visit_str<E: Error>(self, value: &str) -> Result<Scalar<T>, E> {
        self.parse_value(value, Unexpected::Str(value))
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<Scalar<T>, E> {
        self.parse_value(&value.to_string(), Unexpected::Bool(value))
    }

    fn visit_i64<E: Error>(self, value: i64) -> Result<Scalar<T>, E> {
        self.parse_value(&value.to_string(), Unexpected::Signed(value))
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<Scalar<T>, E> {
        self.parse_value(&value.to_string(), Unexpected::Unsigned(value))
    }

    fn visit_f64<E: Error>(self, value: f64) -> Result<Scalar<T>, E> {
        if T::IS_VERBATIM {
            return Err(E::invalid_type(Unexpected::Float(value), &self));
        }
        // `Debug` keeps the decimal point, so that `10.000` is not accepted as a count of 10.
        self.parse_value(&format!("{value:?}"), Unexpected::Float(value))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Scalar<T>, A::Error> {
        if map.next_key::<String>()?.as_deref() != Some(JSON_NUMBER_KEY) {
            return Err(Error::invalid_type(Unexpected::Map, &self));
        }
        let digits: String = map.next_value()?;
        self.visit_f64(digits.parse().map_err(Error::custom)?)
    }
}

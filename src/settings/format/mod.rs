//! The syntax of settings files and environment variables, apart from any one set of keys.

mod blank;
mod duration;
mod keys;
mod parse;
mod scalar;
mod table;

pub(crate) use self::duration::format_duration;
pub(crate) use self::parse::ParseScalar;
pub(crate) use self::scalar::Scalar;
pub(crate) use self::table::{OneOrMany, Table, TableSchema, deserialize_root};

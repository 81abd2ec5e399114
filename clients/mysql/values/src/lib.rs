//! MySQL's and MariaDB's values, the same from the binlog ([`Logged`]) and from a query ([`Selected`]).
//!
//! Nothing is rounded or replaced unless a [`Mapping`] asks for it. A value that its column's type
//! cannot hold is `Verbatim`, and one that has no exact form at all is an error that names its column.

mod bytes;
mod charset;
mod decimal;
mod design;
mod fault;
mod json;
mod literal;
mod logged;
mod mapping;
mod reader;
mod selected;
mod temporal;
#[cfg(test)]
mod tests;

pub use charset::{
    knows_charsets, knows_client_charset, learn_charsets, learn_client_charset, statement_text,
};
pub use design::design;
pub use literal::literal;
pub use logged::{Image, Logged};
pub use mapping::{Mapping, Mappings};
pub use reader::schema;
pub use selected::Selected;

//! Follows a database's tables through the DDL in its binlog. It does no I/O.

mod catalog;
mod charset;
mod lexer;
mod parse;
mod session;
mod shadow;
mod statement;

pub use catalog::{Catalog, Tracked, agree};
pub use parse::parse;
pub use session::{Dialect, Logged};
pub use shadow::shadow_of;
pub use statement::{Reach, Statement};

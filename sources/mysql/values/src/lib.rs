//! MySQL's values, the same from the binlog and from a query.

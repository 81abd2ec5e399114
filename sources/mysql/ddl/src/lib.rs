//! Follows a database's tables through the DDL in its binlog. It does no I/O.

//! Reads a server's binlog as whole, committed transactions.

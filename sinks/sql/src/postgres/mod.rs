//! The postgres dialect.

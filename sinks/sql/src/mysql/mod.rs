//! The mysql dialect.

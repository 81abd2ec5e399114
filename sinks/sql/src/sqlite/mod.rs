//! The sqlite dialect.

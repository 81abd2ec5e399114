//! The server's errors, classified by SQLSTATE and cleared of row values.
//!
//! The codes: <https://www.postgresql.org/docs/current/errcodes-appendix.html>.

use std::{borrow::Cow, fmt::Display};

use rowtide_model::{Error, ErrorKind};

/// The body of an ErrorResponse or a NoticeResponse.
pub struct Report<'a>(pub &'a [u8]);

impl Report<'_> {
    fn field(&self, tag: u8) -> Option<Cow<'_, str>> {
        let mut fields = self.0.split(|byte| *byte == 0);
        fields.find_map(|field| field.strip_prefix(&[tag]).map(String::from_utf8_lossy))
    }

    /// Whether the server hangs up after this.
    pub fn is_fatal(&self) -> bool {
        matches!(self.field(b'V').as_deref(), Some("FATAL" | "PANIC"))
    }

    pub fn log(&self) {
        tracing::debug!("Postgres says: {}", self.field(b'M').unwrap_or_default());
    }

    pub fn to_error(&self) -> Error {
        let code = self.field(b'C').unwrap_or_default();
        let class = code.get(..2).unwrap_or_default();
        let mut message = self.field(b'M').unwrap_or_default().into_owned();
        // Data exceptions quote the value. 22023 is about a setting or an option.
        if class == "22" && code != "22023" {
            message = without_quoted(&message);
        }
        // These classes are about sessions, objects and resources, not about rows.
        let holds_no_rows = matches!(
            class,
            "08" | "0A" | "28" | "3D" | "42" | "53" | "55" | "57" | "58"
        );
        let extra = |tag| self.field(tag).filter(|_| holds_no_rows);
        if let Some(detail) = extra(b'D') {
            message = format!("{message} ({detail})");
        }
        let error = Error::new(kind(&code), message).with_code(&*code);
        match extra(b'H').as_deref().or(remedy(&code)) {
            Some(remedy) => error.help(remedy),
            None => error,
        }
    }
}

fn without_quoted(message: &str) -> String {
    let quotes = ['"', '«', '»'];
    match (message.split_once(quotes), message.rsplit_once(quotes)) {
        (Some((before, inside)), Some((_, after))) if inside.contains(quotes) => {
            format!("{before}[hidden]{after}")
        }
        (Some((before, _)), _) => format!("{before}[hidden]"),
        _ => message.to_owned(),
    }
}

fn kind(code: &str) -> ErrorKind {
    match code {
        // A protocol violation, a configured limit and a dropped database do not pass with time.
        "08P01" | "53400" | "57P04" => ErrorKind::NeedsPerson,
        // Session timeouts, an object in use, a lock, an I/O error and a snapshot too old do.
        "25P03" | "25P04" | "55006" | "55P03" | "58030" | "72000" => ErrorKind::Transient,
        // So do lost connections, rollbacks, want of resources, and shutdowns.
        _ if matches!(code.get(..2), Some("08" | "40" | "53" | "57")) => ErrorKind::Transient,
        // Values and constraints. 22023 is about a setting.
        _ if matches!(code.get(..2), Some("22" | "23")) && code != "22023" => ErrorKind::BadRecord,
        _ => ErrorKind::NeedsPerson,
    }
}

fn remedy(code: &str) -> Option<&'static str> {
    Some(match code {
        "28P01" => "check the user, and the password in the URL, PGPASSWORD or ~/.pgpass",
        "28000" => {
            "check the user in the URL, and that pg_hba.conf admits it from here with this sslmode"
        }
        "3D000" => "check the database at the end of the URL; psql -l lists them",
        "42501" => "have an administrator grant this privilege, or connect as a user who has it",
        "53300" => "close other connections, or raise the limit that the message names",
        _ => return None,
    })
}

pub fn lost(cause: impl Display) -> Error {
    Error::transient("lost the connection to Postgres")
        .because(cause)
        .with_code("08006")
}

pub fn violation(what: impl Display) -> Error {
    Error::stop("the server does not follow the Postgres protocol")
        .because(what)
        .help("check that the host and the port are those of a Postgres server")
        .with_code("08P01")
}

/// A request that the protocol cannot carry, such as SQL with a zero byte.
pub fn unsendable(cause: impl Display) -> Error {
    Error::stop("cannot send a request to Postgres").because(cause)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn error(code: &str, message: &str, detail: &str) -> Error {
        Report(format!("VERROR\0C{code}\0M{message}\0D{detail}\0\0").as_bytes()).to_error()
    }

    #[test]
    fn row_values_stay_out_of_errors() {
        let duplicate = error(
            "23505",
            "duplicate key",
            "Key (id)=(secret) already exists.",
        );
        assert_eq!(duplicate.to_string(), "duplicate key");
        let range = error("22003", r#"value "se"cret" is out of range"#, "secret");
        assert_eq!(range.to_string(), "value [hidden] is out of range");
    }

    #[test]
    fn outages_are_retried_and_refusals_are_not() {
        for code in ["57P01", "57P03", "53300", "40001", "55006", "08006"] {
            assert!(error(code, "", "").is_transient(), "{code}");
        }
        for code in ["28P01", "3D000", "42501", "55000", "58P01", ""] {
            assert_eq!(error(code, "", "").kind(), ErrorKind::NeedsPerson, "{code}");
        }
    }
}

//! Where a server is, and how to log in.
//!
//! A password with an unescaped `/` or `?` spills into other parts of a URL, so errors here
//! describe the faulty part and do not quote it.

use std::fmt;

use percent_encoding::percent_decode_str;
use rowtide_model::settings::Secret;
use rowtide_model::{Error, Result};
use url::{Host, Url};

use crate::tls::{Mode, Tls};

#[derive(Clone, Debug)]
pub struct Address {
    pub(crate) host: String,
    pub(crate) port: u16,
    pub(crate) user: String,
    pub(crate) password: Option<Secret>,
    pub(crate) database: String,
    pub(crate) tls: Tls,
}

impl Address {
    /// Reads `mysql://user:password@host:3306/database?ssl-mode=..`. Without a password in it,
    /// `MYSQL_PWD` is taken.
    pub fn parse(url: &str) -> Result<Self> {
        let url = Url::parse(url).map_err(malformed)?;
        if !matches!(url.scheme(), "mysql" | "mariadb") {
            return Err(malformed("it does not start with mysql://"));
        }
        let database = url.path().trim_start_matches('/');
        if database.contains(['@', '/']) || url.fragment().is_some() {
            return Err(malformed("there is an @, / or # after the first /"));
        }
        let host = match url.host() {
            Some(Host::Ipv6(address)) => address.to_string(),
            Some(host) => host.to_string(),
            None => return Err(malformed("it names no host")),
        };
        for (part, text) in [("database", database), ("user", url.username())] {
            if text.is_empty() {
                return Err(malformed(format_args!("it names no {part}")));
            }
        }
        let password = url.password().map(unescape).transpose()?;
        Ok(Self {
            host,
            port: url.port().unwrap_or(3306),
            user: unescape(url.username())?,
            password: (password.or_else(|| std::env::var("MYSQL_PWD").ok())).map(Secret::new),
            database: unescape(database)?,
            tls: read_tls(url.query().unwrap_or_default())?,
        })
    }

    pub fn database(&self) -> &str {
        &self.database
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}/{}", self.host, self.port, self.database)
    }
}

fn read_tls(query: &str) -> Result<Tls> {
    let (mut mode, mut roots, mut certificate, mut key) = (None, None, None, None);
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        let slot = match name.to_lowercase().replace(['-', '_'], "").as_str() {
            "sslmode" => &mut mode,
            "sslca" => &mut roots,
            "sslcert" => &mut certificate,
            "sslkey" => &mut key,
            _ => {
                return Err(malformed(
                    "it has a parameter other than ssl-mode, ssl-ca, ssl-cert and ssl-key",
                ));
            }
        };
        *slot = Some(unescape(value)?);
    }
    let mode = match mode
        .map(|mode| mode.to_uppercase().replace('-', "_"))
        .as_deref()
    {
        None | Some("REQUIRED") if roots.is_some() => Mode::VerifyCa,
        Some("PREFERRED") if roots.is_some() => {
            return Err(malformed("ssl-mode=PREFERRED would not check ssl-ca"));
        }
        None | Some("PREFERRED") => Mode::Preferred,
        Some("DISABLED") => Mode::Disabled,
        Some("REQUIRED") => Mode::Required,
        // Anyone can get a certificate from a public authority, for a name of their own.
        Some("VERIFY_CA") if roots.is_none() => {
            return Err(malformed("ssl-mode=VERIFY_CA needs ssl-ca"));
        }
        Some("VERIFY_CA") => Mode::VerifyCa,
        Some("VERIFY_IDENTITY") => Mode::VerifyIdentity,
        Some(_) => {
            return Err(malformed(
                "ssl-mode is none of DISABLED, PREFERRED, REQUIRED, VERIFY_CA and VERIFY_IDENTITY",
            ));
        }
    };
    if certificate.is_some() != key.is_some() {
        return Err(malformed("ssl-cert and ssl-key go together"));
    }
    Ok(Tls {
        mode,
        roots,
        identity: certificate.zip(key),
    })
}

fn unescape(text: &str) -> Result<String> {
    let decoded = percent_decode_str(text).decode_utf8();
    Ok(decoded.map_err(|_| malformed("it is not UTF-8"))?.into())
}

fn malformed(why: impl fmt::Display) -> Error {
    Error::usage("cannot read the MySQL URL").because(why).help(
        "write mysql://user:password@host:3306/database, and %-escape / ? # and % in the password",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_each_part_and_shows_no_password() {
        let address = Address::parse("mysql://a%20b:se%2Fcret@[::1]/sh%C3%B6p?ssl-ca=/ca").unwrap();
        assert_eq!(address.user, "a b");
        assert_eq!(address.password.as_ref().unwrap().expose(), "se/cret");
        assert_eq!(address.to_string(), "::1:3306/shöp");
        assert_eq!(address.tls.mode, Mode::VerifyCa);
        assert!(!format!("{address:?}").contains("cret"));
    }

    #[test]
    fn a_faulty_url_is_refused_without_being_quoted() {
        for (url, why) in [
            ("mysql://u:se/cret@h/d", "port"),
            ("mysql://u:1/cret@h/d", "after the first /"),
            ("mysql://u:1#cret@h/d", "after the first /"),
            ("mysql://u:1?cret@h/d", "no database"),
            ("mysql://h/d", "no user"),
            ("mysql://u@h/d?cret=1", "parameter other"),
            ("mysql://u@h/d?sslMode=cret", "none of"),
            ("mysql://u@h/d?ssl-mode=verify_ca", "needs ssl-ca"),
            ("mysql://u@h/d?ssl-key=k", "go together"),
        ] {
            let error = Address::parse(url).unwrap_err().to_string();
            assert!(error.contains(why) && !error.contains("cret"), "{error}");
        }
    }
}

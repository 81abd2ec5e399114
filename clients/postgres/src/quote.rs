//! Names and text, made safe to write into SQL.

pub fn quote_ident(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// Backslashes stay as they are: every connection pins `standard_conforming_strings`, and
/// replication commands do not know the `E'...'` form.
pub fn quote_literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// An array as its text, without the quotes of a literal.
pub fn oid_array(oids: impl IntoIterator<Item = u32>) -> String {
    let oids = Vec::from_iter(oids.into_iter().map(|oid| oid.to_string()));
    format!("{{{}}}", oids.join(","))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_cannot_end_the_text_early() {
        assert_eq!(quote_ident(r#"a"; b"#), r#""a""; b""#);
        assert_eq!(quote_literal(r"a\'; b"), r"'a\''; b'");
    }
}

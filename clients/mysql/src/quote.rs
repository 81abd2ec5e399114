//! Names and texts in SQL, for sessions without `NO_BACKSLASH_ESCAPES`, as all of ours are.

pub fn quote_ident(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

pub fn quote_literal(text: &str) -> String {
    let mut quoted = Vec::with_capacity(text.len() + 2);
    write_literal(text.as_bytes(), &mut quoted);
    String::from_utf8_lossy(&quoted).into_owned()
}

/// Appends `bytes` in quotes. `LOAD DATA` reads the same escapes.
#[inline]
pub fn write_literal(mut bytes: &[u8], out: &mut Vec<u8>) {
    out.push(b'\'');
    while let Some(place) = memchr::memchr3(b'\'', b'\\', 0, bytes) {
        out.extend_from_slice(&bytes[..place]);
        let special = bytes[place];
        out.extend_from_slice(&[b'\\', if special == 0 { b'0' } else { special }]);
        bytes = &bytes[place + 1..];
    }
    out.extend_from_slice(bytes);
    out.push(b'\'');
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_ends_a_quotation_early() {
        assert_eq!(quote_ident("a`b"), "`a``b`");
        assert_eq!(quote_literal("é\\'\0"), r"'é\\\'\0'");
    }
}

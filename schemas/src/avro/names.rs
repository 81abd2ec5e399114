//! Avro allows only `[A-Za-z_][A-Za-z0-9_]*`. What a name becomes depends on that name alone, so
//! adding or dropping a column never renames another.

/// A valid name stays as it is. Any other character is spelt out, as `_u002d` for a hyphen, since
/// a plain `_` would merge `a-b` with `a_b`.
pub fn scrub(name: &str) -> String {
    let mut scrubbed = String::with_capacity(name.len());
    if name.bytes().next().is_none_or(|b| b.is_ascii_digit()) {
        scrubbed.push('_');
    }
    for unit in name.encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte) if byte.is_ascii_alphanumeric() || byte == b'_' => scrubbed.push(byte.into()),
            _ => scrubbed.push_str(&format!("_u{unit:04x}")),
        }
    }
    scrubbed
}

pub fn valid(name: &str) -> Result<(), String> {
    match scrub(name) == name {
        true => Ok(()),
        false => Err(format!("`{name}` is not a valid name")),
    }
}

/// The name that [`scrub`] turns into `scrubbed`, if there is one besides `scrubbed` itself.
pub fn unscrub(scrubbed: &str) -> Option<String> {
    let (mut units, mut rest) = (Vec::new(), scrubbed);
    while let Some(first) = rest.chars().next() {
        let digits = rest.strip_prefix("_u").and_then(|rest| rest.get(..4));
        let spelt = digits.and_then(|digits| u16::from_str_radix(digits, 16).ok());
        units.push(spelt.unwrap_or(first as u16));
        rest = &rest[spelt.map_or(first.len_utf8(), |_| 6)..];
    }
    let name = String::from_utf16(&units).ok()?;
    let candidates = [name.strip_prefix('_'), Some(&name)].into_iter().flatten();
    let mut originals = candidates.filter(|name| *name != scrubbed && scrub(name) == scrubbed);
    originals.next().map(str::to_owned)
}

/// A record's full name. It always has a namespace, or it would inherit that of its parent.
pub fn scrub_dotted(name: &str) -> String {
    let parts: Vec<_> = name.split('.').map(scrub).collect();
    match parts.as_slice() {
        [only] => format!("rowtide.{only}"),
        _ => parts.join("."),
    }
}

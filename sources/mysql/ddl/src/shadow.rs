//! The names that gh-ost, pt-online-schema-change and LHM give to their working tables.

/// The table that an online migration would name this one after.
pub fn shadow_of(table: &str) -> Option<&str> {
    let original = if let Some(rest) = table.strip_prefix("lhmn_") {
        rest
    } else if let Some(rest) = table.strip_prefix("lhma_") {
        // A time comes first, from the year down to the millisecond.
        let mut parts = rest.splitn(8, '_');
        let dated = parts.by_ref().take(7).all(is_number);
        parts.next().filter(|_| dated)?
    } else {
        let (rest, role) = table.strip_prefix('_')?.rsplit_once('_')?;
        match role {
            "gho" | "ghc" => rest,
            "del" => match rest.rsplit_once('_') {
                Some((name, time)) if time.len() == 14 && is_number(time) => name,
                _ => rest,
            },
            // pt-online-schema-change adds underscores until the name is free.
            "new" | "old" => rest.trim_start_matches('_'),
            _ => return None,
        }
    };
    Some(original).filter(|name| !name.is_empty())
}

/// Unlike [`shadow_of`], this also knows the shadows of a table whose name starts with `_`.
pub(crate) fn is_shadow(table: &str, original: &str) -> bool {
    shadow_of(table)
        .is_some_and(|name| name == original || name == original.trim_start_matches('_'))
}

/// Only gh-ost has no way to leave rows out. The other tools have, and people who purge a table by
/// hand use their names too.
pub(crate) fn holds_all_rows(shadow: &str) -> bool {
    shadow.ends_with("_gho") && shadow.starts_with('_')
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn my12_working_tables_are_known_by_their_names() {
        for shadow in [
            "_a_b_gho",
            "_a_b_ghc",
            "_a_b_del",
            "_a_b_20270102150405_del",
            "_a_b_new",
            "___a_b_old",
            "lhmn_a_b",
            "lhma_2027_01_02_15_04_05_123_a_b",
        ] {
            assert_eq!(shadow_of(shadow), Some("a_b"), "{shadow}");
        }
        for table in ["a_new", "_new", "__new", "_a_older", "lhmn_", "lhma_a", ""] {
            assert_eq!(shadow_of(table), None, "{table}");
        }
    }
}

//! Takes apart SQL that the server has printed, where names are always quoted.

use rowtide_model::Name;

/// Splits at each `separator` that is outside all quotes and brackets.
pub fn split(text: &str, separator: char) -> Vec<&str> {
    let (mut quote, mut depth, mut escaped) = (None, 0, false);
    let separates = |next: char| {
        match (quote, next) {
            _ if std::mem::take(&mut escaped) => {}
            (Some('\''), '\\') => escaped = true,
            (Some(open), _) if open == next => quote = None,
            (Some(_), _) => {}
            (None, '\'' | '`') => quote = Some(next),
            (None, '(') => depth += 1,
            (None, ')') => depth -= 1,
            (None, _) => return depth == 0 && next == separator,
        }
        false
    };
    let pieces = text.split(separates).map(str::trim);
    pieces.filter(|piece| !piece.is_empty()).collect()
}

pub fn inside(bracketed: &str) -> Option<&str> {
    bracketed.strip_prefix('(')?.strip_suffix(')')
}

/// The quoted name at the start of `text`; empty if there is none.
pub fn unquote(text: &str) -> Name {
    let quoted = text.strip_prefix('`').and_then(|it| it.rsplit_once('`'));
    quoted.unwrap_or_default().0.replace("``", "`").into()
}

/// The text of `literal`, if that is one string and nothing more.
pub fn string(literal: &str) -> Option<String> {
    let mut rest = literal.strip_prefix('\'')?.strip_suffix('\'')?.chars();
    let mut text = String::new();
    while let Some(next) = rest.next() {
        text.push(match next {
            '\'' => rest.next().filter(|second| *second == '\'')?,
            '\\' => match rest.next()? {
                '0' => '\0',
                'n' => '\n',
                'r' => '\r',
                'Z' => '\x1a',
                other => other,
            },
            _ => next,
        });
    }
    Some(text)
}

/// `sql` with each quoted name replaced by what `replace` gives for it.
pub fn replace_names(sql: &str, mut replace: impl FnMut(&str) -> String) -> String {
    let (mut replaced, mut rest) = (String::new(), sql.chars().peekable());
    let mut in_string = false;
    while let Some(next) = rest.next() {
        if next == '`' && !in_string {
            let part = || {
                rest.next()
                    .filter(|it| *it != '`' || rest.next_if_eq(&'`').is_some())
            };
            replaced += &replace(&String::from_iter(std::iter::from_fn(part)));
            continue;
        }
        replaced.push(next);
        match next {
            '\'' => in_string = !in_string,
            '\\' => replaced.extend(rest.next()),
            _ => {}
        }
    }
    replaced
}

/// The quoted names in `sql`, each once, in their order.
pub fn names_in(sql: &str) -> Vec<Name> {
    let mut names = Vec::<Name>::new();
    replace_names(sql, |name| {
        if names.iter().all(|known| **known != *name) {
            names.push(name.into());
        }
        String::new()
    });
    names
}

/// The server ignores letter case in the names of columns, indexes and constraints.
pub fn same(left: &str, right: &str) -> bool {
    match left.is_ascii() && right.is_ascii() {
        true => left.eq_ignore_ascii_case(right),
        false => left.to_lowercase() == right.to_lowercase(),
    }
}

/// The part of a constraint's name that stays when its table is renamed. The server renames the
/// constraints that it has named itself, `orders_ibfk_1` and `orders_chk_1`.
pub fn lasting_name<'a>(name: &'a str, table: &str) -> &'a str {
    let is_given = |rest: &&str| rest.starts_with("_ibfk_") || rest.starts_with("_chk_");
    name.strip_prefix(table).filter(is_given).unwrap_or(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_found_outside_strings_only() {
        let sql = r"concat(`a``b`,'`c` \' `d`',`e'`,`a``b`)";
        assert_eq!(names_in(sql), ["a`b".into(), "e'".into()]);
        assert_eq!(
            replace_names(sql, |name| name.len().to_string()),
            r"concat(3,'`c` \' `d`',2,3)"
        );
    }

    #[test]
    fn only_a_whole_string_is_read_as_one() {
        assert_eq!(string(r"'it''s \\\n'").as_deref(), Some("it's \\\n"));
        assert_eq!(string("'a' + 'b'"), None);
        assert_eq!(string("'"), None);
    }
}

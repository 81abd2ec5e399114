//! Guesses a value halfway between two keys. A guess only says where to look for a real key, so it
//! need not follow the collation exactly.

use jiff::civil::date;
use serde_json::Value as Json;

use super::key::{Key, Kind, integer};

/// In this order in nearly every collation.
const ALPHABET: &str = "0123456789abcdefghijklmnopqrstuvwxyz";

/// Conditions, best first, that may each hold for the later half of the keys from `first` to `last`.
pub(super) fn later_halves(key: &Key, first: &[Json], last: &[Json]) -> Vec<String> {
    let mut columns = key.0.iter().zip(first.iter().zip(last));
    let Some((column, (first, last))) = columns.find(|(_, (first, last))| first != last) else {
        return Vec::new();
    };
    let (rises, kind) = (!column.descending, &column.kind);
    let (low, high) = if rises { (first, last) } else { (last, first) };
    let guesses = between(kind, low, high).unwrap_or_default();
    Vec::from_iter(guesses.iter().map(|it| column.compare(rises, rises, it)))
}

/// SQL for values above `low` and at most `high`.
fn between(kind: &Kind, low: &Json, high: &Json) -> Option<Vec<String>> {
    let bytes = |cell: &Json| hex::decode(cell.as_str()?).ok();
    let literal = |bytes: &[u8]| kind.literal(&hex::encode(bytes).into());
    let guess = match kind {
        Kind::Integer | Kind::Enum(_) => (integer(low)? + integer(high)? + 1)
            .div_euclid(2)
            .to_string(),
        Kind::Decimal | Kind::Real => {
            format!("{} / 2 + {} / 2", kind.literal(low)?, kind.literal(high)?)
        }
        Kind::Date => {
            let middle = time_between(low.as_str()?, high.as_str()?).map(Json::from);
            return middle
                .iter()
                .chain([high])
                .map(|it| kind.literal(it))
                .collect();
        }
        Kind::Bytes => {
            let middle = |low: u8, high: u8| Some(high - high.checked_sub(low)? / 2);
            literal(&fork(&bytes(low)?, &bytes(high)?, middle)?)?
        }
        Kind::Text { charset, .. } if charset.starts_with("utf8") || is_latin(charset) => {
            let text = |cell| String::from_utf8(bytes(cell)?).ok();
            let texts = texts_between(&text(low)?, &text(high)?);
            return texts.iter().map(|it| literal(it.as_bytes())).collect();
        }
        Kind::Text { .. } | Kind::Time | Kind::Spelt => return None,
    };
    Some(vec![guess])
}

/// With as many digits as `high` has. A zero date counts as the first day that every type holds.
fn time_between(low: &str, high: &str) -> Option<String> {
    let start = low.parse().unwrap_or(date(1970, 1, 2).at(0, 0, 0, 0));
    let half = start.duration_until(high.parse().ok()?) / 2;
    let middle = start.checked_add(half).ok()?;
    let text = middle.strftime("%Y-%m-%d %H:%M:%S%.6f").to_string();
    text.get(..high.len()).map(String::from)
}

fn is_latin(charset: &str) -> bool {
    matches!(charset, "ascii" | "latin1")
}

/// One for collations that ignore case, and one for those that go by code points.
fn texts_between(low: &str, high: &str) -> Vec<String> {
    let chars = |text: &str| Vec::from_iter(text.chars());
    let by_alphabet = |low: char, high: char| {
        let (low, high) = (ALPHABET.find(low).unwrap_or(0), ALPHABET.find(high)?);
        ALPHABET.chars().nth((low + high).div_ceil(2))
    };
    let by_code = |low: char, high: char| char::from_u32((low as u32 + high as u32).div_ceil(2));
    let (folded_low, folded_high) = (low.to_lowercase(), high.to_lowercase());
    let guesses = [
        fork(&chars(&folded_low), &chars(&folded_high), by_alphabet),
        fork(&chars(low), &chars(high), by_code),
    ];
    Vec::from_iter(guesses.into_iter().flatten().map(String::from_iter))
}

/// What both start with, and the middle of the first items that differ.
fn fork<T: Copy + Default + PartialEq>(
    low: &[T],
    high: &[T],
    middle: impl Fn(T, T) -> Option<T>,
) -> Option<Vec<T>> {
    let shared = low.iter().zip(high).take_while(|(a, b)| a == b).count();
    let next = middle(
        low.get(shared).copied().unwrap_or_default(),
        *high.get(shared)?,
    )?;
    Some([&high[..shared], &[next]].concat())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::key::tests::column;
    use super::*;

    #[test]
    fn the_first_column_that_differs_is_halved() {
        let key = Key(vec![
            column("a", Kind::Integer, false),
            column("b", Kind::Bytes, true),
        ]);
        let halves = |first: [Json; 2], last: [Json; 2]| later_halves(&key, &first, &last);
        assert_eq!(
            halves([json!(-2), json!("")], [json!(-1), json!("")]),
            ["`a` >= -1"]
        );
        assert_eq!(
            halves([json!(7), json!("AAFF01")], [json!(7), json!("AA")]),
            ["`b` < X'aa80'"]
        );
    }

    #[test]
    fn times_are_halved_in_the_columns_precision() {
        let between = |low, high| time_between(low, high).unwrap();
        assert_eq!(between("0000-00-00", "1970-01-07"), "1970-01-04");
        assert_eq!(
            between("2026-12-31 23:59:59.00", "2027-01-01 00:00:02.00"),
            "2027-01-01 00:00:00.50"
        );
    }

    #[test]
    fn texts_are_halved_with_and_without_case() {
        assert_eq!(texts_between("id-Apple", "id-zebra"), ["id-n", "id-^"]);
        assert_eq!(texts_between("一", "三"), ["丅"]);
    }
}

//! What existing rows have in a column that is added.
//!
//! A default counts as known only if the server stores it as it is written. Its rules for rounding,
//! for odd dates and for matching labels are not repeated here.

use rowtide_client_mysql::definition::{Column, DataType};
use rowtide_model::Name;

use super::values::{digits, range};
use crate::charset::{capacity, holds};
use crate::statement::{Constant, Declared};

/// With so many digits, a decimal number comes back from its nearest FLOAT or DOUBLE.
const FLOAT_DIGITS: usize = 5;
const DOUBLE_DIGITS: usize = 15;

pub enum Filling {
    Null,
    /// See [`Column::older_rows`].
    Constant(Name),
    Unknown,
}

pub fn filling(declared: &Declared, column: &Column) -> Filling {
    let shown = match &declared.default {
        _ if declared.auto_increment || column.generated => None,
        None | Some(Constant::Null) if column.nullable => return Filling::Null,
        None => implicit_default(&column.ty).and_then(|it| show(&it, column)),
        Some(constant) => show(constant, column),
    };
    let shown = shown.filter(|text| !declared.rounds || !text.contains('.'));
    shown.map_or(Filling::Unknown, |text| Filling::Constant(text.into()))
}

/// The constant of older rows, once their column has got a type that keeps its values.
pub fn refilling(older_rows: &Name, column: &Column) -> Option<Name> {
    match column.ty {
        DataType::Bit(_) => Some(older_rows.clone()),
        _ => show(&Constant::Text(older_rows.to_string()), column).map(Name::from),
    }
}

fn implicit_default(ty: &DataType) -> Option<Constant> {
    use DataType::*;
    Some(match ty {
        Boolean | Int { .. } | Decimal { .. } | Float | Double | Bit(_) => {
            Constant::Number("0".into())
        }
        Char(_) | Varchar(_) | Text(_) | Set(_) | Varbinary(_) | Blob(_) => {
            Constant::Text(String::new())
        }
        Time(_) => Constant::Text("00:00:00".into()),
        Enum(labels) => Constant::Text(labels.first()?.to_string()),
        _ => return None,
    })
}

fn show(constant: &Constant, column: &Column) -> Option<String> {
    use Constant::{Bits, Number};
    use DataType::*;
    let text = |text: &str, longest: u64| {
        let fits = text.chars().count() as u64 <= longest;
        (fits && holds(column.charset.as_deref()?, text)).then(|| text.to_owned())
    };
    match (&column.ty, constant) {
        (Boolean | Int { .. }, Number(number) | Constant::Text(number)) => {
            let (least, greatest) = range(&column.ty)?;
            let shown = decimal(number, 20, 0)?;
            ((least..=greatest).contains(&shown.parse().ok()?)).then_some(shown)
        }
        (Decimal { .. }, Number(number) | Constant::Text(number)) => {
            let (whole, scale) = digits(&column.ty)?;
            decimal(number, whole as usize, scale.into())
        }
        (Float, Number(number) | Constant::Text(number)) => float(number, FLOAT_DIGITS),
        (Double, Number(number) | Constant::Text(number)) => float(number, DOUBLE_DIGITS),
        (Bit(_), Bits(bits)) => Some(format!("b'{bits:b}'")),
        (Bit(_), Number(number)) => Some(format!("b'{:b}'", number.parse::<u64>().ok()?)),
        (Year, Number(year) | Constant::Text(year)) => {
            let is_plain = year.len() == 4 && (1901..=2155).contains(&year.parse::<u16>().ok()?);
            is_plain.then(|| year.clone())
        }
        (Date, Constant::Text(day)) => is_day(day).then(|| day.clone()),
        (&Time(digits), Constant::Text(time)) => clock(time, digits),
        (&Datetime(digits), Constant::Text(moment)) => {
            let (day, time) = moment.split_once(' ').unwrap_or((moment, "00:00:00"));
            Some(format!("{day} {}", clock(time, digits)?)).filter(|_| is_day(day))
        }
        (&Char(length) | &Varchar(length), Number(number)) => {
            text(number, length.into()).filter(|it| decimal(it, 18, 0).as_ref() == Some(it))
        }
        (&Char(length), Constant::Text(value)) => text(value.trim_end_matches(' '), length.into()),
        (&Varchar(length), Constant::Text(value)) => text(value, length.into()),
        (&Text(size), Constant::Text(value)) => text(value, capacity(size) / 4),
        (Set(_) | Varbinary(_) | Blob(_), Constant::Text(value)) if value.is_empty() => {
            Some(String::new())
        }
        (Enum(labels) | Set(labels), Constant::Text(value)) => {
            // A lax mode allows labels that the collation finds equal, and then takes the first.
            let alike = labels.iter().find(|it| it.eq_ignore_ascii_case(value))?;
            (**alike == **value).then(|| value.clone())
        }
        _ => None,
    }
}

/// With exactly `scale` decimals. `None` unless it is plain digits that need no rounding.
fn decimal(number: &str, most_whole: usize, scale: usize) -> Option<String> {
    let unsigned = number.strip_prefix('-').unwrap_or(number);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let mut all = whole.bytes().chain(fraction.bytes()).peekable();
    let is_plain = all.peek().is_some() && all.all(|byte| byte.is_ascii_digit());
    let whole = whole.trim_start_matches('0');
    let fraction = fraction.trim_end_matches('0');
    let is_negative = number.starts_with('-');
    let is_negative_zero = is_negative && whole.is_empty() && fraction.is_empty();
    if !is_plain || is_negative_zero || whole.len() > most_whole || fraction.len() > scale {
        return None;
    }
    let sign = if is_negative { "-" } else { "" };
    let point = if scale > 0 { "." } else { "" };
    Some(format!("{sign}{whole:0>1}{point}{fraction:0<scale$}"))
}

fn float(number: &str, most_digits: usize) -> Option<String> {
    let padded = decimal(number, most_digits, most_digits)?;
    let shown = padded.trim_end_matches('0').trim_end_matches('.');
    let digits = shown.trim_start_matches(['-', '0', '.']).replace('.', "");
    (digits.len() <= most_digits).then(|| shown.to_owned())
}

/// Whether `text` is `pattern` with a digit for each `9`.
fn has_form(text: &str, pattern: &str) -> bool {
    let fits = |(byte, wanted): (u8, u8)| byte == wanted || wanted == b'9' && byte.is_ascii_digit();
    text.len() == pattern.len() && text.bytes().zip(pattern.bytes()).all(fits)
}

/// The server has refused any that does not exist, unless a part of it is zero.
fn is_day(text: &str) -> bool {
    has_form(text, "9999-99-99") && !text.starts_with('0') && !text.contains("-00")
}

fn clock(text: &str, digits: u8) -> Option<String> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let fraction = decimal(&format!("0.{fraction}"), 0, digits.into())?;
    has_form(whole, "99:99:99").then(|| format!("{whole}{}", &fraction[1..]))
}

//! Which type a new column gets, and what a type holds. The server resolves every type's name, so
//! that a wished type and a described one are spelt alike.

use rowtide_client_postgres::design::native::{Native, NativeColumn};
use rowtide_client_postgres::{Connection, Reply, quote_literal};
use rowtide_model::{Context, Error, Name, Result, Type, Width};
use serde::Deserialize;

use super::{Catalog, Ddl};
use crate::dialect::{Column, ColumnType, ColumnWish, Dialect, Holds};

pub const RESOLVED: &str = include_str!("resolved.sql");

#[derive(Clone, Debug, Deserialize)]
pub struct Resolved {
    pub sql: String,
    /// Without domains or a modifier.
    pub base: String,
    pub modified_base: String,
    /// The OID of the base, or of its elements if it is an array.
    pub scalar: u32,
    typmod: i32,
    pub delimiter: Option<char>,
    is_enum: bool,
    /// Whether it is a domain that refuses NULL.
    pub not_null: bool,
    pub has_default: bool,
    counts_bytes: bool,
    loose: bool,
}

impl Resolved {
    pub fn holds(&self) -> Holds {
        let modifier = u32::try_from(self.typmod).ok();
        let digits = modifier.unwrap_or(6);
        let limited = |chars, bytes| Holds::Text { chars, bytes };
        // The OIDs of built-in types are the same in every version.
        let scalar = match self.scalar {
            16 => Holds::Bool,
            17 => Holds::Bytes { most: None },
            // "char" keeps one byte of any text, and yet prints some bytes as four characters.
            18 => Holds::Other { rounds: true },
            // name
            19 => limited(None, Some(63)),
            20 => Holds::int(64),
            21 => Holds::int(16),
            23 => Holds::int(32),
            25 => Holds::TEXT,
            114 | 3802 => Holds::Json,
            700 => Holds::Float32,
            701 => Holds::Float64,
            1042 | 1043 => {
                let most = modifier.map(|modifier| modifier.saturating_sub(4).into());
                limited(most, most.filter(|_| self.counts_bytes))
            }
            1082 => Holds::Date,
            1083 => Holds::Time { digits },
            1114 => Holds::Timestamp { digits },
            1184 => Holds::Instant { digits },
            1700 if self.typmod < 4 => Holds::Numeric,
            // Less 4, the precision is in the high half and a signed scale in the low 11 bits.
            1700 => {
                let scale = (self.typmod - 4) << 21 >> 21;
                let whole = ((self.typmod - 4) >> 16) - scale;
                Holds::Decimal { whole, scale }
            }
            2950 => Holds::Uuid,
            // Of the other modifiers, only those of interval and timetz do not refuse a misfit.
            oid => Holds::Other {
                rounds: matches!(oid, 1186 | 1266) && modifier.is_some(),
            },
        };
        match self.delimiter {
            Some(_) => Holds::List(Box::new(scalar)),
            None => scalar,
        }
    }

    fn ty(&self) -> ColumnType {
        ColumnType {
            sql: self.sql.clone(),
            holds: self.holds(),
        }
    }

    /// A plain column of this type.
    pub fn column(&self, name: Name) -> Column {
        let prefix = match self.delimiter {
            Some(';') => ";",
            None if self.is_enum => "enum:",
            _ => "",
        };
        Column {
            name,
            ty: self.ty(),
            wire: format!("{prefix}{}", self.base),
            demands_value: self.not_null && !self.has_default,
            nullable: !self.not_null,
            generated: false,
            fixed: false,
            loose: self.loose,
            sequence: None,
        }
    }
}

impl Catalog {
    pub async fn column_type(
        &mut self,
        dialect: &dyn Dialect,
        connection: &mut Connection,
        wish: &ColumnWish<'_>,
    ) -> Result<ColumnType> {
        if let Some(chosen) = wish.chosen {
            return match self.resolve(connection, chosen).await {
                Err(error) if !error.is_transient() => Err(error
                    .during(format!("the target has no type {chosen}"))
                    .help("choose a type as CREATE TABLE spells it, with its schema unless it is built in")),
                resolved => Ok(resolved?.ty()),
            };
        }
        if wish.system == dialect.traits().system {
            if let Some(native) = wish.design.and_then(|design| design.native.as_deref()) {
                let sql = exact(&NativeColumn::from_text(native)?);
                let resolved = self.resolve(connection, &sql).await;
                return (resolved.map(|resolved| resolved.ty()))
                    .map_err(|error| self.explain(error))
                    .during(|| format!("cannot use the type {sql}"));
            }
            let native = wish.schema.native.as_deref();
            if let Some(native) = native.filter(|native| looks_like_a_type(native)) {
                match self.resolve(connection, native).await {
                    Err(error) if !error.is_transient() => {}
                    resolved => return Ok(resolved?.ty()),
                }
            }
        }
        Ok(self.resolve(connection, &natural(wish)).await?.ty())
    }

    /// An error leaves an open transaction as it was.
    pub(super) async fn resolve(
        &mut self,
        connection: &mut Connection,
        sql: &str,
    ) -> Result<Resolved> {
        if let Some(known) = self.types.get(sql) {
            return Ok(known.clone());
        }
        let (ty, collation) = split_collation(sql);
        let (name, collation) = (quote_literal(ty), collation.map(quote_literal));
        let collation = format!(
            "{}::regcollation::oid",
            collation.as_deref().unwrap_or("NULL")
        );
        // The cast takes nothing but the name of a type, so only such text enters the next query.
        let check = format!("SELECT {name}::regtype, {collation}");
        Ddl::new(connection).rows(&check).await?;
        let unusable = || Error::stop("no column can be of this type");
        if ty
            .trim()
            .bytes()
            .all(|byte| byte.is_ascii_digit() || byte == b'-')
        {
            return Err(unusable());
        }
        let resolve = |typmod| {
            format!(
                "SELECT ({RESOLVED}) FROM (
                     SELECT oid, CASE typtype WHEN 'd' THEN -1 ELSE {typmod} END, {collation} FROM pg_type WHERE oid = {name}::regtype
                 ) given(type, typmod, coll)"
            )
        };
        let mut found = connection.rows(&resolve(-1)).await?;
        if found.iter().flatten().any(Option::is_some) {
            let typmod = modifier(connection, ty).await?;
            if typmod >= 0 {
                found = connection.rows(&resolve(typmod)).await?;
            }
        }
        let json = found.into_iter().flatten().flatten().next();
        let resolved: Resolved = serde_json::from_str(&json.ok_or_else(unusable)?)
            .map_err(|error| unusable().because(error))?;
        for spelling in [sql, &resolved.sql] {
            self.types.insert(spelling.to_owned(), resolved.clone());
        }
        Ok(resolved)
    }
}

/// Before Postgres 17 no function parses a modifier, but the description of a result has it.
async fn modifier(connection: &mut Connection, ty: &str) -> Result<i32> {
    let sql = format!("SELECT CAST(NULL AS {ty}\n) WHERE false");
    connection.start(&sql).await?;
    let mut typmod = -1;
    loop {
        match connection.next_reply()? {
            Some(Reply::Columns(columns)) => typmod = columns.first().map_or(-1, |c| c.typmod),
            Some(Reply::Ready) => return Ok(typmod),
            Some(_) => {}
            None => connection.fill().await?,
        }
    }
}

/// The source's type and collation.
pub fn exact(column: &NativeColumn) -> String {
    match &column.collation {
        Some(collation) => format!("{} COLLATE {collation}", column.ty),
        None => column.ty.clone(),
    }
}

fn split_collation(sql: &str) -> (&str, Option<&str>) {
    const COLLATE: &str = " COLLATE ";
    let upper = sql.to_ascii_uppercase();
    let is_unquoted = |start: &usize| sql[..*start].matches('"').count().is_multiple_of(2);
    let mut starts = upper.match_indices(COLLATE).map(|(start, _)| start);
    match starts.find(is_unquoted) {
        Some(start) => (&sql[..start], Some(&sql[start + COLLATE.len()..])),
        None => (sql, None),
    }
}

/// Whether it is made of what `format_type` prints: no string, no comment, no second statement.
fn looks_like_a_type(text: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_ .,()[]".contains(&byte);
    let mut unquoted = text.split('"').step_by(2);
    text.len() <= 300
        && !text.contains('\0')
        && text.matches('"').count().is_multiple_of(2)
        && unquoted.all(|part| part.replace(",-", ",").bytes().all(is_plain))
}

fn natural(wish: &ColumnWish<'_>) -> String {
    let longest = wish.design.and_then(|design| design.longest);
    let from_mysql = wish
        .schema
        .native
        .as_deref()
        .filter(|_| wish.system == "mysql");
    // Otherwise a row that is written here after a cutover would have digits that cannot go back.
    let digits = (wish.design.and(from_mysql))
        .map(|native| native.split(['(', ')']).nth(1).unwrap_or("0"))
        .filter(|digits| matches!(digits.parse(), Ok(0..6u8)));
    match (&wish.schema.ty, digits) {
        (Type::Time, Some(digits)) => return format!("time({digits}) without time zone"),
        (Type::Timestamp, Some(digits)) => return format!("timestamp({digits}) without time zone"),
        (Type::Instant, Some(digits)) => return format!("timestamp({digits}) with time zone"),
        _ => {}
    }
    match (&wish.schema.ty, longest) {
        // MySQL has sorted its keys and dropped its spaces already.
        (Type::Json, _) if from_mysql == Some("json") => "jsonb".to_owned(),
        (Type::Text, _) if matches!(from_mysql, Some("inet4" | "inet6")) => "inet".to_owned(),
        (Type::Text, Some(longest @ 1..=10_485_760)) => format!("character varying({longest})"),
        // `json` keeps the text as it is, but it has no equality.
        (Type::Json, _) if wish.key_width.is_some() || wish.indexed => "jsonb".to_owned(),
        // `jsonb` would sort a document's fields, keep one of two with the same name, and refuse NUL.
        (Type::Any, _) if wish.schema.native.as_deref() == Some("bson") => "json".to_owned(),
        (Type::List(item), _) => scalar(&item.ty).map_or("jsonb".to_owned(), |item| item + "[]"),
        (ty, _) => scalar(ty).unwrap_or("jsonb".to_owned()),
    }
}

fn scalar(ty: &Type) -> Option<String> {
    let name = match ty {
        Type::Bool => "boolean",
        Type::Int(Width::W8 | Width::W16) => "smallint",
        Type::Int(Width::W32) => "integer",
        Type::Int(Width::W64) => "bigint",
        Type::Float32 => "real",
        Type::Float64 => "double precision",
        Type::Decimal {
            precision: precision @ 1..=1000,
            scale,
        } if scale <= precision => return Some(format!("numeric({precision},{scale})")),
        Type::Decimal { .. } | Type::Numeric => "numeric",
        Type::Text => "text",
        Type::Uuid => "uuid",
        Type::Json => "json",
        Type::Bytes => "bytea",
        Type::Date => "date",
        Type::Time => "time without time zone",
        Type::Timestamp => "timestamp without time zone",
        Type::Instant => "timestamp with time zone",
        Type::List(_) | Type::Map(_) | Type::Struct(_) | Type::Any => return None,
    };
    Some(name.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_name_of_a_type_passes_for_one() {
        for name in [
            "numeric(2,-3)[]",
            "timestamp(3) with time zone",
            r#""a'; b"."c""d""#,
        ] {
            assert!(looks_like_a_type(name), "{name}");
        }
        for text in ["int; x", "int --", "int /* */", "t('a')", "\"a", "a,--"] {
            assert!(!looks_like_a_type(text), "{text}");
        }
    }

    #[test]
    fn a_collation_starts_outside_quotes() {
        let split = split_collation(r#""a COLLATE b" collate "C""#);
        assert_eq!(split, (r#""a COLLATE b""#, Some(r#""C""#)));
    }
}

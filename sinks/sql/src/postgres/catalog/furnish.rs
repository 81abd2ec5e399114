//! Gives the target the source's schemas, extensions, collations, sequences and types.
//!
//! The target's own are read in the same form, and only differences cause statements. Each may fail
//! by itself, since no table may need it; one that does then fails, and names the cause.

use std::collections::{BTreeMap, HashMap};
use std::mem::discriminant;

use rowtide_client_postgres::design::native::{
    Domain, Native, Object, ObjectKind, Qualified, Surroundings,
};
use rowtide_client_postgres::design::read_surroundings;
use rowtide_client_postgres::{Connection, quote_ident, quote_literal};
use rowtide_model::{Error, Name, Result};

use super::ddl::unless_there;
use super::{Catalog, Ddl, sequences};

impl Catalog {
    pub async fn furnish(&mut self, connection: &mut Connection, surroundings: &str) -> Result<()> {
        let Surroundings(wanted) = Surroundings::from_text(surroundings)?;
        let Surroundings(present) =
            Surroundings::from_text(&read_surroundings(connection, None).await?)?;
        let identity = |object: &Object| match object.kind {
            // An extension is installed once, in whichever schema.
            ObjectKind::Extension => (discriminant(&object.kind), object.name.1.to_string()),
            _ => (discriminant(&object.kind), object.name.to_string()),
        };
        let present: HashMap<_, _> = present.iter().map(|it| (identity(it), it)).collect();

        let mut ddl = Ddl::new(connection);
        let mut failures = BTreeMap::new();
        let mut note = |what: String, outcome: Result<()>| match outcome {
            Err(error) if !error.is_transient() => {
                let error = error.during(format!("cannot {what}"));
                failures.entry(what).or_insert(error);
                Ok(())
            }
            outcome => outcome,
        };
        // A domain's default and checks may use any other object, so they come last.
        let mut last = Vec::new();
        for object in &wanted {
            let old = present.get(&identity(object)).copied();
            let title = title(object);
            match old {
                None => {
                    let created = create(&mut ddl, object).await;
                    let failed = created.is_err();
                    note(format!("create {title}"), created)?;
                    if failed {
                        continue;
                    }
                }
                Some(old) if old.name != object.name => {
                    let (schema, name) = (quote_ident(&object.name.0), quote_ident(&object.name.1));
                    let error = Error::stop(format!("it is in the schema {}", old.name.0))
                        .help(format!("run ALTER EXTENSION {name} SET SCHEMA {schema}"));
                    note(format!("use {title}"), Err(error))?;
                }
                Some(_) => {}
            }
            for statement in updates(object, old.map(|old| &old.kind)) {
                let what = format!("bring {title} up to date");
                match object.kind {
                    ObjectKind::Domain(_) => last.push((what, statement)),
                    _ => note(what, unless_there(ddl.run(&statement).await))?,
                }
            }
        }
        for (what, statement) in last {
            note(what, unless_there(ddl.run(&statement).await))?;
        }

        for (what, error) in &failures {
            if !self.failures.contains_key(what) {
                tracing::warn!("{error}");
            }
        }
        self.failures = failures;
        self.types.clear();
        Ok(())
    }
}

fn title(Object { name, kind }: &Object) -> String {
    let Qualified(schema, name) = name;
    match kind {
        ObjectKind::Schema => format!("the schema {name}"),
        ObjectKind::Extension => format!("the extension {name}"),
        ObjectKind::Collation(_) => format!("the collation {schema}.{name}"),
        ObjectKind::Sequence(_) => format!("the sequence {schema}.{name}"),
        _ => format!("the type {schema}.{name}"),
    }
}

async fn create(ddl: &mut Ddl<'_>, Object { name, kind }: &Object) -> Result<()> {
    let sql = match kind {
        ObjectKind::Schema => return ddl.ensure_schema(&name.0).await,
        ObjectKind::Extension => {
            ddl.ensure_schema(&name.0).await?;
            let (schema, name) = (quote_ident(&name.0), quote_ident(&name.1));
            let sql = format!("CREATE EXTENSION {name} SCHEMA {schema}");
            let remedy =
                format!("install it on the target's server, and have a superuser run {sql}");
            return unless_there(ddl.run(&sql).await).map_err(|error| error.help(remedy));
        }
        ObjectKind::Collation(options) => format!("CREATE COLLATION {name} ({options})"),
        ObjectKind::Enum(labels) => {
            let labels = Vec::from_iter(labels.iter().map(|(_, label)| quote_literal(label)));
            format!("CREATE TYPE {name} AS ENUM ({})", labels.join(", "))
        }
        ObjectKind::Domain(domain) => format!("CREATE DOMAIN {name} AS {}", domain.base),
        ObjectKind::Composite(members) => {
            let members = Vec::from_iter(members.iter().map(member));
            format!("CREATE TYPE {name} AS ({})", members.join(", "))
        }
        ObjectKind::Range(options) => format!("CREATE TYPE {name} AS RANGE ({options})"),
        ObjectKind::Sequence(numbering) => {
            format!("CREATE SEQUENCE {}", sequences::definition(name, numbering))
        }
    };
    unless_there(ddl.run(&sql).await)
}

fn member((name, ty): &(Name, String)) -> String {
    format!("{} {ty}", quote_ident(name))
}

/// The statements that turn `old`, or what `create` has made, into the object.
fn updates(Object { name, kind }: &Object, old: Option<&ObjectKind>) -> Vec<String> {
    use ObjectKind::{Composite, Domain, Enum, Sequence};
    let (what, clauses) = match (kind, old) {
        (Enum(new), Some(Enum(old))) => ("TYPE", label_changes(&labels(old), &labels(new))),
        (Composite(new), Some(Composite(old))) => ("TYPE", member_changes(old, new)),
        (Domain(new), Some(Domain(old))) => ("DOMAIN", domain_changes(Some(old), new)),
        (Domain(new), None) => ("DOMAIN", domain_changes(None, new)),
        (Sequence(new), Some(Sequence(old))) if new != old => {
            return vec![format!(
                "ALTER SEQUENCE {}",
                sequences::definition(name, new)
            )];
        }
        _ => return Vec::new(),
    };
    let statement = |clause| format!("ALTER {what} {name} {clause}");
    Vec::from_iter(clauses.into_iter().map(statement))
}

fn labels(labels: &[(u32, String)]) -> Vec<&str> {
    Vec::from_iter(labels.iter().map(|(_, label)| &**label))
}

/// The pairs of names, if nothing but renames lies between the two lists.
fn renames<'a>(old: &[&'a str], new: &[&'a str]) -> Option<Vec<(&'a str, &'a str)>> {
    let pairs = old.iter().copied().zip(new.iter().copied());
    let pairs = Vec::from_iter(pairs.filter(|(from, to)| from != to));
    let is_fresh = |(from, to): &(&str, &str)| !new.contains(from) && !old.contains(to);
    (old.len() == new.len() && pairs.iter().all(is_fresh)).then_some(pairs)
}

fn label_changes(old: &[&str], new: &[&str]) -> Vec<String> {
    if let Some(pairs) = renames(old, new) {
        let rename = |(from, to)| {
            format!(
                "RENAME VALUE {} TO {}",
                quote_literal(from),
                quote_literal(to)
            )
        };
        return Vec::from_iter(pairs.into_iter().map(rename));
    }
    let missing = (0..new.len()).filter(|&index| !old.contains(&new[index]));
    Vec::from_iter(missing.map(|index| {
        let place = match (new[..index].last(), old.first()) {
            (Some(earlier), _) => format!(" AFTER {}", quote_literal(earlier)),
            (None, Some(first)) => format!(" BEFORE {}", quote_literal(first)),
            (None, None) => String::new(),
        };
        format!("ADD VALUE {}{place}", quote_literal(new[index]))
    }))
}

/// A composite value is written by position, so a member that the source has lost cannot stay.
fn member_changes(old: &[(Name, String)], new: &[(Name, String)]) -> Vec<String> {
    let [old_names, new_names] =
        [old, new].map(|members| Vec::from_iter(members.iter().map(|(name, _)| &**name)));
    let same_types = old.iter().zip(new).all(|(old, new)| old.1 == new.1);
    if let Some(pairs) = renames(&old_names, &new_names).filter(|_| same_types) {
        let rename = |(from, to)| {
            format!(
                "RENAME ATTRIBUTE {} TO {}",
                quote_ident(from),
                quote_ident(to)
            )
        };
        return Vec::from_iter(pairs.into_iter().map(rename));
    }
    // A member can be added only at the end, so those after a gap are added again.
    let (mut clauses, mut wanted) = (Vec::new(), new.iter().peekable());
    for present in old {
        if wanted.next_if_eq(&present).is_none() {
            clauses.push(format!("DROP ATTRIBUTE {}", quote_ident(&present.0)));
        }
    }
    clauses.extend(wanted.map(|added| format!("ADD ATTRIBUTE {}", member(added))));
    vec![clauses.join(", ")]
}

fn domain_changes(old: Option<&Domain>, new: &Domain) -> Vec<String> {
    let old_checks = old.map_or(&[][..], |old| &old.checks);
    let gone = old_checks.iter().filter(|old| !new.checks.contains(old));
    let mut clauses =
        Vec::from_iter(gone.map(|(name, _)| format!("DROP CONSTRAINT {}", quote_ident(name))));
    let added = new.checks.iter().filter(|new| !old_checks.contains(new));
    clauses.extend(added.map(|check| format!("ADD CONSTRAINT {}", member(check))));
    if old.and_then(|old| old.default.as_ref()) != new.default.as_ref() {
        clauses.push(match &new.default {
            Some(default) => format!("SET DEFAULT {default}"),
            None => "DROP DEFAULT".to_owned(),
        });
    }
    if old.is_some_and(|old| old.not_null) != new.not_null {
        let verb = if new.not_null { "SET" } else { "DROP" };
        clauses.push(format!("{verb} NOT NULL"));
    }
    clauses
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_are_added_in_their_place_and_renamed_only_when_that_is_evident() {
        assert_eq!(
            label_changes(&["b", "d"], &["a", "b", "c", "d"]),
            ["ADD VALUE 'a' BEFORE 'b'", "ADD VALUE 'c' AFTER 'b'"]
        );
        assert_eq!(
            label_changes(&["a", "b"], &["a", "it's"]),
            ["RENAME VALUE 'b' TO 'it''s'"]
        );
        assert_eq!(
            label_changes(&["a", "b"], &["b", "c"]),
            ["ADD VALUE 'c' AFTER 'b'"]
        );
        assert!(label_changes(&["a", "extra"], &["a"]).is_empty());
    }

    #[test]
    fn members_end_up_in_the_order_of_the_source() {
        let members = |names: &str| {
            Vec::from_iter(names.split(' ').map(|name| (name.into(), "int".to_owned())))
        };
        assert_eq!(
            member_changes(&members("a b c"), &members("a c d b")),
            [r#"DROP ATTRIBUTE "b", ADD ATTRIBUTE "d" int, ADD ATTRIBUTE "b" int"#]
        );
    }
}

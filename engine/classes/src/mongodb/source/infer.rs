//! `output.schema.infer.value`: a schema for each document, from it alone.

use std::cmp::Ordering;

use rowtide_client_mongodb::bson::{self, Element, Elements, kind, utf8};
use rowtide_model::{Field, Result, Schema, Type, Width};
use rowtide_schemas::connect;

use super::fit::{Gaps, finite};

/// The name of the outermost struct.
pub(super) const ROOT: &str = "default";

/// Appends all that the schema depends on, so that it is inferred once for documents that are alike.
pub(super) fn outline(element: Element<'_>, out: &mut Vec<u8>, depth: usize) -> Result<()> {
    out.push(element.kind);
    match element.kind {
        kind::DECIMAL => out.extend(finite(element)?.1.to_le_bytes()),
        kind::DOCUMENT | kind::ARRAY => {
            bson::refuse_depth(depth)?;
            let mut last = 0..0;
            for member in Elements::of(element.bytes)? {
                let (member, start) = (member?, out.len());
                outline(member, out, depth + 1)?;
                if element.kind == kind::DOCUMENT {
                    out.extend(member.name.iter().chain(&[0]));
                } else if out[last.clone()] == out[start..] {
                    out.truncate(start);
                } else {
                    last = start..out.len();
                }
            }
            out.push(0);
        }
        _ => {}
    }
    Ok(())
}

/// The document must have had its [`outline`], which bounds its depth.
pub(super) fn schema(document: Element<'_>, mut gaps: Gaps) -> Result<Schema> {
    Ok(Schema {
        optional: false,
        ..settle(&infer(document, ROOT, &mut gaps)?)
    })
}

/// `Any` stands for a type that nothing has told yet, as that of null.
fn infer(element: Element<'_>, path: &str, gaps: &mut Gaps) -> Result<Schema> {
    let logical = |ty, name| {
        Schema::optional(ty)
            .named(name)
            .noting(|it| it.version = Some(1))
    };
    Ok(Schema::optional(match element.kind {
        kind::NULL => Type::Any,
        kind::BOOL => Type::Bool,
        kind::INT32 => Type::Int(Width::W32),
        kind::INT64 => Type::Int(Width::W64),
        kind::DOUBLE => Type::Float64,
        kind::BINARY => Type::Bytes,
        kind::DATE | kind::TIMESTAMP => return Ok(logical(Type::Instant, connect::TIMESTAMP)),
        kind::DECIMAL => {
            let scale = (connect::SCALE.into(), finite(element)?.1.to_string().into());
            let decimal = logical(Type::Numeric, connect::DECIMAL);
            return Ok(decimal.noting(|it| it.parameters.push(scale)));
        }
        kind::ARRAY => {
            let mut all = Schema::optional(Type::Any);
            for item in Elements::of(element.bytes)? {
                all = combine(&all, &infer(item?, path, gaps)?, gaps)?;
            }
            return Ok(Schema::optional(Type::List(all.into())).named(path));
        }
        kind::DOCUMENT => {
            let mut fields = Vec::new();
            for member in Elements::of(element.bytes)? {
                let member = member?;
                let name = utf8(member.name)?;
                let path = match path == ROOT || name == "_id" {
                    true => name.to_owned(),
                    false => format!("{path}_{name}"),
                };
                fields.push(Field::new(name, infer(member, &path, gaps)?));
            }
            return Ok(Schema::structure(path, in_order(fields)).or_null());
        }
        _ => Type::Text,
    }))
}

/// `_id` first, and the others as Java sorts them.
fn compare(left: &Field, right: &Field) -> Ordering {
    let (left, right) = (&*left.name, &*right.name);
    ((left != "_id").cmp(&(right != "_id")))
        .then_with(|| left.encode_utf16().cmp(right.encode_utf16()))
}

/// Of two with one name, the first stays.
fn in_order(mut fields: Vec<Field>) -> Vec<Field> {
    fields.sort_by(compare);
    fields.dedup_by(|later, earlier| later.name == earlier.name);
    fields
}

/// The schema for two items of an array. Text holds what nothing else does.
fn combine(first: &Schema, second: &Schema, gaps: &mut Gaps) -> Result<Schema> {
    Ok(match (&first.ty, &second.ty) {
        (Type::Any, _) => second.clone(),
        (_, Type::Any) => first.clone(),
        _ if first == second => first.clone(),
        (Type::List(one), Type::List(other)) => Schema {
            ty: Type::List(combine(one, other, gaps)?.into()),
            ..first.clone()
        },
        (Type::Struct(ones), Type::Struct(others)) => {
            let mut all = ones.to_vec();
            for other in others.iter() {
                match ones.binary_search_by(|one| compare(one, other)) {
                    Ok(at) => all[at].schema = combine(&ones[at].schema, &other.schema, gaps)?,
                    Err(_) => all.push(other.clone()),
                }
            }
            gaps.spend(all.len() - others.len())?;
            first.with_fields(in_order(all))
        }
        _ => Schema::optional(Type::Text),
    })
}

/// What is still unknown is text.
fn settle(schema: &Schema) -> Schema {
    let field = |it: &Field| Field::new(it.name.clone(), settle(&it.schema));
    let ty = match &schema.ty {
        Type::Any => Type::Text,
        Type::List(item) => Type::List(settle(item).into()),
        Type::Struct(fields) => Type::Struct(fields.iter().map(field).collect()),
        other => other.clone(),
    };
    Schema {
        ty,
        ..schema.clone()
    }
}

#[test]
fn an_arrays_objects_share_their_fields_up_to_a_limit() {
    let items = bson::document(|out| {
        for (index, name) in [("0", "b"), ("1", "_id"), ("2", "A"), ("3", "b")] {
            let item = bson::document(|out| Element::new(kind::BOOL, name, &[1]).append_to(out));
            Element::new(kind::DOCUMENT, index, &item).append_to(out);
        }
    });
    let array = Element::new(kind::ARRAY, "", &items);
    let Type::List(item) = schema(array, Gaps(5)).unwrap().ty else {
        panic!("an array is a list");
    };
    let names = Vec::from_iter(item.fields().iter().map(|it| &*it.name));
    assert_eq!(names, ["_id", "A", "b"]);
    let error = schema(array, Gaps(4)).unwrap_err();
    assert_eq!(error.kind(), rowtide_model::ErrorKind::BadRecord);
}

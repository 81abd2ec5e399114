//! Finds one field's value: by its places in structs, and by its names inside documents.

use rowtide_model::settings::Reader;
use rowtide_model::{Arena, Field, Literal, Result, Schema, Shape, Type, Value, choice};

use crate::content::{self, Content, Layout, member};
use crate::fields::has_no_fields;
use crate::rows::{self, Side};

choice! {
    pub(crate) enum Syntax {
        /// The text is one name.
        V1 = "V1",
        /// Dots lead into nested fields, except between backticks.
        V2 = "V2",
    }
}

#[derive(Clone)]
pub(crate) struct Path {
    pub text: String,
    steps: Vec<String>,
}

impl Path {
    pub fn of(steps: &[&str]) -> Self {
        Self {
            text: steps.join("."),
            steps: steps.iter().map(|&step| step.to_owned()).collect(),
        }
    }

    /// `key` is the setting that `text` is from.
    pub fn read(text: &str, syntax: Syntax, key: &str, reader: &mut Reader<'_>) -> Self {
        Self::parse(text, syntax).unwrap_or_else(|why| {
            reader.refuse(key, why);
            Self::of(&[text])
        })
    }

    fn parse(text: &str, syntax: Syntax) -> Result<Self, String> {
        if syntax == Syntax::V1 {
            return Ok(Self::of(&[text]));
        }
        let (mut rest, mut steps) = (Some(text), Vec::new());
        while let Some(ahead) = rest {
            let Some(quoted) = ahead.strip_prefix('`') else {
                let (step, after) = ahead.split_once('.').unzip();
                steps.push(step.unwrap_or(ahead).to_owned());
                rest = after;
                continue;
            };
            let closes = |at: &usize| {
                let follows = quoted[at + 1..].chars().next();
                !quoted[..*at].ends_with('\\') && follows.is_none_or(|it| it == '.')
            };
            let end = quoted.match_indices('`').map(|(at, _)| at).find(closes);
            let end = end.ok_or_else(|| format!("a backtick in {text} is not closed"))?;
            steps.push(quoted[..end].replace("\\`.", "`."));
            rest = quoted.get(end + 2..);
        }
        let text = text.to_owned();
        Ok(Self { text, steps })
    }

    /// `None` if `schema` rules the field out.
    pub fn find(&self, mut schema: &Schema) -> Option<Pick> {
        let (mut places, mut field) = (Vec::new(), None);
        while schema.ty != Type::Any && places.len() < self.steps.len() {
            let place = schema.position(&self.steps[places.len()])?;
            schema = &field.insert(&schema.fields()[place]).schema;
            places.push(place);
        }
        let names = self.steps[places.len()..].to_vec();
        let field = field.filter(|_| names.is_empty()).cloned();
        let loose = || Field::new(&*self.text, Schema::optional(Type::Any));
        Some(Pick {
            field: field.unwrap_or_else(loose),
            places,
            names,
            default: None,
        })
    }
}

/// A path bound to a schema.
#[derive(Clone)]
pub(crate) struct Pick {
    pub field: Field,
    places: Vec<usize>,
    names: Vec<String>,
    default: Option<Literal>,
}

impl Pick {
    /// Has a null read as the field's default, if that is `wanted`.
    pub fn with_default(mut self, wanted: bool) -> Self {
        let notes = self.field.schema.notes.as_ref().filter(|_| wanted);
        self.default = notes.and_then(|notes| notes.default.clone());
        self
    }

    /// `Absent` if a document has no such member. What is inside a null is null.
    #[inline]
    pub fn get<'a>(&'a self, mut value: Value<'a>, arena: &'a Arena) -> Result<Value<'a>> {
        for &place in &self.places {
            if value.is_missing() {
                return Ok(value);
            }
            value = rows::members(value)?[place];
        }
        for name in &self.names {
            value = match content::open(value, arena)? {
                Value::Null | Value::Absent => return Ok(value),
                document @ Value::Map(_) => member(document, name),
                _ => return Err(has_no_fields()),
            };
        }
        Ok(match (value, &self.default) {
            (Value::Null, Some(default)) => default.value(),
            _ => value,
        })
    }
}

/// A field of a key or a value. In an envelope that has no such member, it is the column of the new
/// row, or of a deleted one.
pub(crate) struct Lookup {
    pick: Pick,
    /// Whether the value itself may have the field.
    on_top: bool,
    layout: Layout,
}

impl Lookup {
    pub fn bind(path: &Path, side: Side, shape: &Shape, defaults: bool) -> Option<Self> {
        let on_top = path.find(side.whole(shape)?.1);
        Some(Self {
            on_top: on_top.is_some(),
            pick: (on_top.or_else(|| path.find(side.rows(shape)?.1))?).with_default(defaults),
            layout: match side {
                Side::Key => Layout::Flat,
                Side::Value => Layout::of(shape),
            },
        })
    }

    pub fn field(&self) -> &Field {
        &self.pick.field
    }

    #[inline]
    pub fn get<'a>(&'a self, value: Value<'a>, arena: &'a Arena) -> Result<Value<'a>> {
        if self.on_top {
            let found = self.pick.get(value, arena)?;
            if found != Value::Absent || !matches!(self.layout, Layout::Document) {
                return Ok(found);
            }
        }
        match self.layout.rows(value, arena)? {
            Some([before, after]) if after.is_missing() => self.pick.get(before, arena),
            Some([_, after]) => self.pick.get(after, arena),
            None => Ok(Value::Absent),
        }
    }

    /// Whether it is a column to which an update gives another value, as far as that tells.
    pub fn has_changed(&self, value: Value<'_>, arena: &Arena) -> Result<bool> {
        Ok(match self.layout.read(value, arena)? {
            Content::Envelope(it) if !self.on_top && !it.before.is_missing() => {
                let old = self.pick.get(it.before, arena)?;
                old != Value::Absent && old != self.pick.get(it.after, arena)?
            }
            _ => false,
        })
    }
}

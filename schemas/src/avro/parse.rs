//! Reads anyone's Avro schema. The JSON parser refuses more than 128 levels, which bounds the
//! recursion here.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value as Json;

use super::names::valid;
use super::tree::{Body, Definition, Member, Node, Primitive, Props, Tree, split_name};

/// The error says what is wrong with the schema.
type Parsed<T> = Result<T, String>;

/// Collects the named types of the schemas that another one refers to.
#[derive(Default)]
pub struct Parser {
    named: BTreeMap<String, Definition>,
}

impl Parser {
    /// Makes the types of `text` known to the schemas that follow.
    pub fn include(&mut self, text: &str) -> Parsed<Node> {
        let json = serde_json::from_str(text).map_err(|cause| format!("not JSON: {cause}"))?;
        self.node(json, "")
    }

    pub fn parse(mut self, text: &str) -> Parsed<Tree> {
        Ok(Tree {
            root: self.include(text)?,
            named: self.named,
        })
    }

    fn node(&mut self, json: Json, namespace: &str) -> Parsed<Node> {
        let mut props = match json {
            Json::String(name) => return self.by_name(&name, namespace, Props::new()),
            Json::Array(branches) => return self.union(branches, namespace),
            Json::Object(props) => props,
            _ => return Err("a type must be a name, an object or a list".into()),
        };
        let kind = text(take(&mut props, "type")?, "type")?;
        let mut inner = |key| self.node(take(&mut props, key)?, namespace).map(Box::new);
        match kind.as_str() {
            "array" => Ok(Node::Array(inner("items")?, props)),
            "map" => Ok(Node::Map(inner("values")?, props)),
            "record" | "error" | "enum" | "fixed" => self.define(&kind, props, namespace),
            name => self.by_name(name, namespace, props),
        }
    }

    fn by_name(&self, name: &str, namespace: &str, props: Props) -> Parsed<Node> {
        if let Some(primitive) = primitive(name) {
            return Ok(Node::Primitive(primitive, props));
        }
        let mut spellings = [qualify(name, namespace), name.to_owned()].into_iter();
        let known = spellings.find(|full| self.named.contains_key(full));
        (known.map(Node::Named)).ok_or_else(|| format!("the type `{name}` is not defined"))
    }

    fn union(&mut self, branches: Vec<Json>, namespace: &str) -> Parsed<Node> {
        let branches = branches.into_iter().map(|json| self.node(json, namespace));
        let branches: Vec<Node> = branches.collect::<Parsed<_>>()?;
        if branches.iter().any(|node| matches!(node, Node::Union(_))) {
            return Err("a union holds another union".into());
        }
        distinct(branches.iter().map(Node::name), "union branch")?;
        Ok(Node::Union(branches))
    }

    fn define(&mut self, kind: &str, mut props: Props, outer: &str) -> Parsed<Node> {
        let name = text(take(&mut props, "name")?, "name")?;
        let full = match props.shift_remove("namespace") {
            None | Some(Json::Null) => qualify(&name, outer),
            Some(namespace) => qualify(&name, &text(namespace, "namespace")?),
        };
        let (namespace, name) = split_name(&full);
        // Java has long let any namespace pass, so schemas with hyphens there are in use.
        valid(name)?;
        if primitive(&full).is_some() {
            return Err(format!("`{full}` is the name of a primitive type"));
        }
        let aliases = aliases(&mut props)?;
        let mut definition = Definition {
            body: Body::Record(Vec::new()),
            aliases: aliases.iter().map(|a| qualify(a, namespace)).collect(),
            props: Props::new(),
        };
        // Entered before its fields are read, since they may refer to it.
        if (self.named.insert(full.clone(), definition.clone())).is_some() {
            return Err(format!("the type `{full}` is defined twice"));
        }
        definition.body = match kind {
            "fixed" => {
                let size = take(&mut props, "size")?.as_u64();
                Body::Fixed(size.ok_or("`size` must be a whole number")?)
            }
            "enum" => {
                let symbols = texts(take(&mut props, "symbols")?, "symbols")?;
                symbols.iter().try_for_each(|symbol| valid(symbol))?;
                distinct(symbols.iter().map(String::as_str), "symbol")?;
                Body::Enum(symbols.into_iter().zip(0..).collect())
            }
            _ => {
                let fields = list(take(&mut props, "fields")?, "fields")?.into_iter();
                let members = fields.map(|field| self.member(field, namespace));
                let members: Vec<Member> = members.collect::<Parsed<_>>()?;
                distinct(members.iter().map(|member| &*member.name), "field")?;
                Body::Record(members)
            }
        };
        definition.props = props;
        self.named.insert(full.clone(), definition);
        Ok(Node::Named(full))
    }

    fn member(&mut self, field: Json, namespace: &str) -> Parsed<Member> {
        let Json::Object(mut props) = field else {
            return Err("a field must be an object".into());
        };
        let name = text(take(&mut props, "name")?, "name")?;
        valid(&name)?;
        let node = take(&mut props, "type").and_then(|json| self.node(json, namespace));
        let node = node.map_err(|why| format!("field `{name}`: {why}"))?;
        if (props.get("default")).is_some_and(|default| !self.may_default(&node, default)) {
            return Err(format!("field `{name}`: its default is not of its type"));
        }
        Ok(Member {
            name,
            node,
            aliases: aliases(&mut props)?.into_iter().collect(),
            props,
        })
    }

    /// Looks at the outermost level only.
    fn may_default(&self, node: &Node, default: &Json) -> bool {
        match node {
            Node::Primitive(primitive, _) => match primitive {
                Primitive::Null => default.is_null(),
                Primitive::Boolean => default.is_boolean(),
                Primitive::Int | Primitive::Long => default.is_i64(),
                // JSON has no number for NaN, so Java takes it as text.
                Primitive::Float | Primitive::Double => default.is_number() || default.is_string(),
                Primitive::Bytes | Primitive::String => default.is_string(),
            },
            Node::Array(..) => default.is_array(),
            Node::Map(..) => default.is_object(),
            Node::Union(branches) => branches.iter().any(|b| self.may_default(b, default)),
            Node::Named(name) => match self.named[name].body {
                Body::Record(_) => default.is_object(),
                Body::Enum(_) | Body::Fixed(_) => default.is_string(),
            },
        }
    }
}

fn primitive(name: &str) -> Option<Primitive> {
    (Primitive::ALL.iter().copied()).find(|primitive| primitive.as_str() == name)
}

fn qualify(name: &str, namespace: &str) -> String {
    if name.contains('.') || namespace.is_empty() {
        name.trim_start_matches('.').to_owned()
    } else {
        format!("{namespace}.{name}")
    }
}

fn distinct<'a>(mut names: impl Iterator<Item = &'a str>, what: &str) -> Parsed<()> {
    let mut seen = BTreeSet::new();
    match names.find(|name| !seen.insert(*name)) {
        Some(name) => Err(format!("the {what} `{name}` appears twice")),
        None => Ok(()),
    }
}

fn take(props: &mut Props, key: &str) -> Parsed<Json> {
    (props.shift_remove(key)).ok_or_else(|| format!("`{key}` is missing"))
}

fn aliases(props: &mut Props) -> Parsed<Vec<String>> {
    (props.shift_remove("aliases")).map_or(Ok(Vec::new()), |json| texts(json, "aliases"))
}

fn text(json: Json, key: &str) -> Parsed<String> {
    match json {
        Json::String(text) => Ok(text),
        _ => Err(format!("`{key}` must be text")),
    }
}

fn list(json: Json, key: &str) -> Parsed<Vec<Json>> {
    match json {
        Json::Array(items) => Ok(items),
        _ => Err(format!("`{key}` must be a list")),
    }
}

fn texts(json: Json, key: &str) -> Parsed<Vec<String>> {
    let items = list(json, key)?.into_iter();
    items.map(|item| text(item, key)).collect()
}

//! Gets a writer's schema from a registry, with every schema that it refers to.

use std::collections::HashSet;

use rowtide_model::{Error, Result};

use super::{Parser, Tree};
use crate::Registry;
use crate::registry::{MAX_REFERENCES, Registered};

/// An outage keeps its kind. A schema that is missing or unusable makes its records bad ones.
pub async fn fetch(registry: &dyn Registry, id: u32) -> Result<Tree> {
    let unusable = |why: String| unusable(id, &why);
    let (mut parser, mut seen) = (Parser::default(), HashSet::new());
    // Depth first, so that a type is defined before its first use.
    let (mut current, mut waiting) = (registered(registry, id).await?, Vec::new());
    loop {
        let Some(reference) = current.references.pop() else {
            let Some(referrer) = waiting.pop() else {
                return parser.parse(&current.schema).map_err(unusable);
            };
            parser.include(&current.schema).map_err(unusable)?;
            current = referrer;
            continue;
        };
        let (subject, version) = (&reference.subject, reference.version);
        if !seen.insert((subject.clone(), version)) {
            continue;
        }
        if seen.len() > MAX_REFERENCES {
            return Err(unusable(format!("it has over {MAX_REFERENCES} references")));
        }
        let found = registry.version(subject, version.try_into().ok()).await?;
        let found = found.ok_or_else(|| {
            unusable(format!(
                "it refers to version {version} of {subject}, which does not exist"
            ))
        })?;
        let referred = registered(registry, found.id).await?;
        waiting.push(std::mem::replace(&mut current, referred));
    }
}

pub fn unusable(id: u32, why: &str) -> Error {
    Error::bad_record(format!("the registry's schema {id} cannot be used: {why}"))
}

/// Its references come in reverse, ready to be popped.
async fn registered(registry: &dyn Registry, id: u32) -> Result<Registered> {
    let mut found = registry.registered(id).await?.ok_or_else(|| {
        Error::bad_record(format!("the registry has no schema with the id {id}"))
            .help("set `schema.registry.url` to the registry that the producer used")
    })?;
    if let Some(kind) = found.kind.as_ref().filter(|kind| *kind != "AVRO") {
        return Err(unusable(id, &format!("it is {kind}, not Avro")));
    }
    found.references.reverse();
    Ok(found)
}

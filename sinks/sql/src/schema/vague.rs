//! The first record of a run from Kafka may tell little: a tombstone has only its topic and key,
//! and a truncate in schemaless JSON has no columns. What that topic has filled before tells the rest.

use std::sync::Arc;

use rowtide_model::sink::{Encoded, Encoder, ExistingRows, Target};
use rowtide_model::{Basis, Error, Field, Name, Op, Record, Result, lock};

use super::Schema;
use super::claim::Claim;
use super::wanted::table_of;
use crate::encoder::{Binding, Input};
use crate::lease::Tenure;

pub fn is_vague(target: &Target) -> bool {
    let is_guessed = target
        .shape
        .table
        .as_ref()
        .is_some_and(|table| table.basis == Basis::Guessed);
    is_guessed
        || target.shape.row().is_some_and(|row| {
            row.fields().is_empty()
                && target
                    .shape
                    .table
                    .as_ref()
                    .is_some_and(|table| table.basis.is_inferred())
        })
}

/// Takes deletes and truncates for a topic that has filled no table.
pub struct NothingToDelete {
    pub tenure: Arc<Tenure>,
    pub topic: String,
}

impl Encoder for NothingToDelete {
    fn encode(&mut self, record: &Record<'_>, _: &mut Vec<u8>) -> Result<Encoded> {
        if !matches!(record.origin.op, Some(Op::Delete | Op::Truncate)) {
            return Err(Error::bad_record(
                "a record has no field with a value, so no table can hold it",
            ));
        }
        match lock(&self.tenure.bound)
            .values()
            .any(|table| table.topic == self.topic)
        {
            true => Err(Error::look_again(format!(
                "{} has a table by now",
                self.topic
            ))),
            false => Ok(Encoded::Done),
        }
    }
}

impl Schema {
    /// `None` if the topic has filled no table, so that there is nothing to delete.
    pub async fn bind_vague(&mut self, target: &Target) -> Result<Option<Binding>> {
        let (Some(table), Some(row)) = (&target.shape.table, target.shape.row()) else {
            return Ok(None);
        };
        let is_guessed = table.basis == Basis::Guessed;
        let is_its = |claim: &&Claim| {
            claim.topic == table.topic && (is_guessed || claim.source == table.name)
        };
        let claims = Vec::from_iter(self.claims.values().filter(is_its).cloned());
        let claim = match &claims[..] {
            [] if is_guessed && self.may_hold_its_rows(target).await? => {
                return self.bind(target).await.map(Some);
            }
            [] => return Ok(None),
            [claim] => claim,
            _ => {
                return Err(Error::bad_record(
                    "a tombstone does not say which of its topic's tables it is for",
                ));
            }
        };
        let key = if is_guessed {
            claim.key.clone()
        } else {
            Vec::new()
        };
        let Some(existing) = self.as_bound(&claim.place).await? else {
            return Ok(None);
        };
        let bound = self.bound(claim, &existing, &key, false, target.stage)?;

        let fields = row.fields();
        let input = |name: &Name| {
            let kept = claim
                .columns
                .iter()
                .find(|kept| kept.name == *name)
                .filter(|_| key.contains(name))?;
            let is_it = |field: &Field| kept.names.contains(&field.name) || fields.len() == 1;
            fields
                .iter()
                .position(is_it)
                .map(|field| Input::of(field, &fields[field]))
        };
        let inputs = Vec::from_iter(
            bound
                .data_columns()
                .iter()
                .map(|column| input(&column.name)),
        );
        if is_guessed && (key.len() != fields.len() || inputs.iter().flatten().count() != key.len())
        {
            return Err(Error::bad_record(format!(
                "a tombstone's key is not the key of {}",
                claim.place
            )));
        }
        Ok(Some(Binding {
            table: bound,
            inputs,
            checks_nulls: false,
            fills_nulls: false,
            takes_native: false,
            maps_columns: false,
        }))
    }

    /// Whether the user's own table has the name and the key that are guessed, and rows that stay.
    async fn may_hold_its_rows(&mut self, target: &Target) -> Result<bool> {
        let (place, (_, fields)) = (self.tenure.place_of(target)?, table_of(target)?);
        let is_its = |key: &Vec<Name>| key.iter().eq(fields.iter().map(|field| &field.name));
        Ok(self.tenure.existing_rows == ExistingRows::Merge
            && self
                .session
                .describe(&place)
                .await?
                .is_some_and(|existing| existing.unique_keys.iter().any(is_its)))
    }
}

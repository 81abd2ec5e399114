//! Moves the target's numbering after the source's, which may be past the highest row.

use rowtide_model::design::{Counter, FittingKind};
use rowtide_model::{Context, Result};

use super::Schema;
use crate::dialect::Numbered;

impl Schema {
    pub async fn advance(&mut self, counters: &[Counter], pause: bool) -> Result<()> {
        // Where there are no schemas there are no sequences, and a counter is its table's.
        let moved = match counters.iter().any(|it| it.name.schema.is_some()) {
            true => self.session.advance(counters).await,
            false => self.advance_tables(counters, pause).await,
        };
        moved.during(|| "cannot move the sequences")
    }

    async fn advance_tables(&mut self, counters: &[Counter], pause: bool) -> Result<()> {
        let numbered = |counter: &Counter| {
            let claim = self.claims.get(self.places.get(&counter.name)?)?;
            let mut built = claim.built.iter().map(|built| &built.fitting);
            let numbering = built.find(|it| it.kind == FittingKind::AutoIncrement)?;
            Some(Numbered {
                place: claim.place.clone(),
                column: numbering.columns.first()?.clone(),
                last: counter.last,
            })
        };
        let is_due =
            |table: &Numbered| pause || self.counted.get(&table.place) != Some(&table.last);
        let due = Vec::from_iter(counters.iter().filter_map(numbered).filter(is_due));
        if !due.is_empty() {
            self.session.advance_tables(&due, pause).await?;
        }
        (self.counted).extend(due.into_iter().map(|table| (table.place, table.last)));
        Ok(())
    }
}

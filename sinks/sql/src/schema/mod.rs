//! Creates the target's tables, and follows the source's changes to them.
//!
//! Invariant: at any time a table takes every row that may still come. `prepare` therefore only
//! loosens: it adds and widens columns and takes off constraints. `finish` tightens, once the rows
//! from before have passed. DDL on a table never runs beside a writer that may have locked it: a
//! shape that needs some is set aside for the next attempt's `prepare`.

mod align;
mod audit;
mod bind;
mod claim;
mod columns;
mod counters;
mod finish;
mod fittings;
mod partitions;
mod prepare;
mod rows_only;
mod vague;
mod wanted;
mod web;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use rowtide_model::sink::{Request, Stage, Target};
use rowtide_model::{Arena, Context, Error, Name, Result, Table, TableName, lock};

use self::claim::{CLAIM, Claim};
pub use self::rows_only::check_as_is;
pub use self::vague::{NothingToDelete, is_vague};
pub use self::wanted::{place_of, table_of};
use crate::apply::Bound;
use crate::dialect::{Alteration, Dialect, Existing, Place, Reference, Session, Step, TablePlan};
use crate::lease::Tenure;
use crate::state::{State, Writes, json};

const SUSPENDED: &str = "suspended";

pub struct Schema {
    tenure: Arc<Tenure>,
    session: Box<dyn Session>,
    claims: BTreeMap<Place, Claim>,
    /// The user's foreign keys that we have taken off for a while.
    suspended: Vec<Reference>,
    /// Where each captured table goes.
    places: HashMap<TableName, Place>,
    /// What each table was last prepared for.
    prepared: HashMap<Place, (Arc<Table>, Stage)>,
    furnished: Option<Name>,
    /// The slots and versions of fittings that could not be made. The next start tries again.
    given_up: HashSet<(Place, Name, Name)>,
    /// By place and key.
    bound: HashMap<(Place, Vec<Name>), Arc<Bound>>,
    described: HashMap<Place, Arc<Existing>>,
    /// How far the numbering of each table has been moved.
    counted: HashMap<Place, i64>,
    /// The tables that unlogged cascades run between, and when they were prepared.
    cascading: (Vec<Target>, i64),
    next_number: u32,
}

/// DDL for one table.
enum Work<'a> {
    Create,
    Clear(String),
    Alter(&'a [Alteration]),
}

impl Schema {
    pub async fn load(tenure: Arc<Tenure>, mut session: Box<dyn Session>) -> Result<Self> {
        let claims = tenure.state.read::<Claim>(&mut *session, CLAIM).await?;
        let suspended = tenure.state.read(&mut *session, SUSPENDED).await?.pop();
        Ok(Self {
            claims: claims
                .into_iter()
                .map(|(_, claim)| (claim.place.clone(), claim))
                .collect(),
            suspended: suspended
                .map(|(_, references)| references)
                .unwrap_or_default(),
            places: HashMap::new(),
            prepared: HashMap::new(),
            furnished: None,
            given_up: HashSet::new(),
            bound: HashMap::new(),
            described: HashMap::new(),
            counted: HashMap::new(),
            cascading: Default::default(),
            next_number: 0,
            tenure,
            session,
        })
    }

    /// No writer has a batch of the tables that were bound so far.
    fn unbind(&mut self) {
        self.bound.clear();
        self.described.clear();
        lock(&self.tenure.bound).clear();
        *lock(&self.tenure.web) = None;
    }

    async fn describe(&mut self, place: &Place) -> Result<Existing> {
        self.session.describe(place).await?.ok_or_else(|| {
            Error::stop(format!("the table {place} has gone from the target"))
                .help("`rowtide recopy SOURCE SINK --tables T` makes and fills it again")
        })
    }

    /// Leaves a request for the runtime.
    async fn request(&mut self, request: Request) -> Result<()> {
        let (state, session) = (&self.tenure.state, &mut *self.session);
        state.request(session, &request).await.map(drop)
    }

    async fn has_rows(&mut self, place: &Place, existing: &Existing) -> Result<bool> {
        has_rows(&*self.tenure.dialect, &mut *self.session, place, existing).await
    }

    fn clear_statement(&self, place: &Place, existing: &Existing) -> String {
        let verb = if existing.truncates {
            "TRUNCATE"
        } else {
            "DELETE FROM"
        };
        format!("{verb} {}", existing.address(&*self.tenure.dialect, place))
    }

    /// Does `work` and stores `claim`, in one transaction where the database allows.
    async fn change(&mut self, plan: &TablePlan, work: Work<'_>, claim: Claim) -> Result<()> {
        let work = match self.tenure.rows_only {
            true => rows_only::permit(plan, work)?,
            false => work,
        };
        if matches!(work, Work::Alter([])) && self.claims.get(&claim.place) == Some(&claim) {
            return Ok(());
        }
        let mut writes = vec![(Claim::row_name(&claim.place), Some(json(&claim)))];
        let moved = match work {
            Work::Alter([Alteration::RenameFrom(from)]) => Some(from),
            _ => None,
        };
        writes.extend(moved.map(|from| (Claim::row_name(from), None)));
        self.begin().await?;
        let (verb, done) = match work {
            Work::Create => ("create", self.session.create(plan).await),
            Work::Clear(sql) => ("empty", self.session.execute(sql).await),
            Work::Alter([]) => ("alter", Ok(())),
            Work::Alter(alterations) => ("alter", self.session.alter(plan, alterations).await),
        };
        let done = done.during(|| format!("cannot {verb} {}", plan.place));
        self.end(done, writes).await?;
        moved.map(|from| self.claims.remove(from));
        self.claims.insert(claim.place.clone(), claim);
        Ok(())
    }

    /// Runs `sql`, if any, and stores which foreign keys are off afterwards.
    async fn suspend_as(&mut self, suspended: Vec<Reference>, sql: Option<String>) -> Result<()> {
        self.begin().await?;
        let done = match sql {
            Some(sql) => self.session.execute(sql).await,
            None => Ok(()),
        };
        self.end(done, vec![(SUSPENDED.to_owned(), Some(json(&suspended)))])
            .await?;
        self.suspended = suspended;
        Ok(())
    }

    async fn begin(&mut self) -> Result<()> {
        let Tenure {
            dialect,
            state,
            token,
            ..
        } = &*self.tenure;
        let arena = Arena::new();
        let steps = [
            Step::Sql(dialect.traits().begin.to_owned()),
            state.pass_ownership(token, token, &arena)?,
        ];
        match self.session.apply(&steps).await?[..] {
            [_, 0] => Err(Error::taken_over(&state.pipeline)),
            _ => Ok(()),
        }
    }

    async fn end(&mut self, done: Result<()>, writes: Writes) -> Result<()> {
        if let Err(error) = done {
            // If this fails too, so does the next call.
            let _ = self.session.execute("ROLLBACK").await;
            return Err(error.beyond_the_record());
        }
        let arena = Arena::new();
        let mut steps = self.tenure.state.write(&writes, &arena)?;
        steps.push(Step::Sql("COMMIT".to_owned()));
        self.session.apply(&steps).await?;
        Ok(())
    }
}

impl Existing {
    fn address(&self, dialect: &dyn Dialect, place: &Place) -> String {
        self.addressed
            .clone()
            .unwrap_or_else(|| dialect.qualified(place))
    }
}

async fn has_rows(
    dialect: &dyn Dialect,
    session: &mut dyn Session,
    place: &Place,
    existing: &Existing,
) -> Result<bool> {
    let rows = session
        .rows(&format!(
            "SELECT 1 FROM {} LIMIT 1",
            existing.address(dialect, place)
        ))
        .await;
    Ok(!rows.during(|| format!("cannot read {place}"))?.is_empty())
}

/// For each table that the pipeline writes, what the source's columns are called in it.
pub async fn column_names(
    state: &State,
    session: &mut dyn Session,
) -> Result<HashMap<Place, HashMap<Name, Name>>> {
    let names = |(_, claim): (_, Claim)| {
        let present = claim.columns.into_iter().filter(|kept| !kept.retired);
        let pairs = present.filter_map(|mut kept| Some((kept.names.pop()?, kept.name)));
        (claim.place, pairs.collect())
    };
    Ok(state
        .read(session, CLAIM)
        .await?
        .into_iter()
        .map(names)
        .collect())
}

/// Before a pipeline is forgotten, undoes what it left half done. An empty table of ours would be
/// taken for the user's by the next start, and never get its indexes.
pub async fn abandon(
    dialect: &dyn Dialect,
    state: &State,
    session: &mut dyn Session,
) -> Result<()> {
    for (_, claim) in state.read::<Claim>(session, CLAIM).await? {
        let place = &claim.place;
        if claim.made
            && claim.id.is_some()
            && !claim.finished
            && let Some(existing) = session.describe(place).await?
            && !has_rows(dialect, session, place, &existing).await?
            && let Err(error) = session
                .execute(format!("DROP TABLE {}", dialect.qualified(place)))
                .await
        {
            tracing::warn!("the empty table {place} stays: {}", error.message());
        }
    }
    for reference in state
        .read::<Vec<Reference>>(session, SUSPENDED)
        .await?
        .into_iter()
        .flat_map(|(_, all)| all)
    {
        let sql = fittings::restoration(dialect, &reference);
        if let Err(error) = session.execute(&sql).await {
            tracing::warn!(
                "a foreign key stays off: {}\nhelp: once the rows allow it, run: {sql}",
                error.message()
            );
        }
    }
    Ok(())
}

#[test]
fn opens_what_format_1_stored() {
    use rowtide_model::sample::assert_opens;
    assert_opens::<Claim>("1/rare-entries", "/sql-target/table.NAME");
    assert_opens::<Vec<Reference>>("1/rare-entries", "/sql-target/suspended");
}

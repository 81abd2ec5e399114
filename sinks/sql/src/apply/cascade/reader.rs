//! The queries by which a table's present rows are read back, as cells.

use std::sync::atomic::Ordering::Relaxed;

use rowtide_model::{Arena, Result};

use super::lookup::Values;
use super::rows::value_of;
use super::spelling::{KINDS, SURVEYED, Speller, Spellings};
use super::web::{Link, Web};
use crate::apply::Bound;
use crate::apply::transaction::Transactions;
use crate::dialect::{Cell, Dialect, Row};

const MOST_STRAYS: usize = 200_000;

pub struct Reader<'a> {
    pub transactions: &'a mut Transactions,
    pub web: &'a Web,
}

impl Reader<'_> {
    fn dialect(&self) -> &dyn Dialect {
        &*self.transactions.tenure.dialect
    }

    fn name(&self, table: &Bound, column: usize) -> String {
        let name = &table.layout.columns[column].name;
        format!("t.{}", self.dialect().quote(name))
    }

    fn shown(&self, table: &Bound, columns: &[usize]) -> Vec<String> {
        let shown = |&index: &usize| {
            let column = &table.layout.columns[index];
            self.dialect().shown(&self.name(table, index), column)
        };
        columns.iter().map(shown).collect()
    }

    /// `FROM .. WHERE ..`, for the present rows that meet all of `conditions`.
    fn from(&self, table: &Bound, mut conditions: Vec<String>) -> String {
        let valid_to = table.layout.valid_to.map(|it| self.name(table, it));
        conditions.extend(valid_to.map(|name| format!("{name} IS NULL")));
        let (table, conditions) = (&table.layout.addressed, conditions.join(" AND "));
        format!("FROM {table} t WHERE {conditions}")
    }

    pub fn select_among(
        &self,
        table: &Bound,
        read: &[usize],
        by: &[usize],
        values: &Values,
    ) -> String {
        let dialect = self.dialect();
        let spell = |value: &[u8]| {
            let cells = Row(value).framed().filter_map(|it| Cell::of(it).bytes());
            let columns = by.iter().map(|&index| &table.layout.columns[index]);
            let constants = cells
                .zip(columns)
                .map(|(cell, it)| dialect.constant(cell, it));
            Vec::from_iter(constants).join(", ")
        };
        let values = Vec::from_iter(values.iter().map(|value| spell(value)));
        let names = Vec::from_iter(by.iter().map(|&index| self.name(table, index)));
        let condition = match &names[..] {
            [name] => format!("{name} IN ({})", values.join(", ")),
            _ => {
                let rows = dialect.listed_rows(&format!("({})", values.join("), (")));
                format!("({}) IN ({rows})", names.join(", "))
            }
        };
        let shown = self.shown(table, read).join(", ");
        format!("SELECT {shown} {}", self.from(table, vec![condition]))
    }

    /// A row of the member in which only the columns `read` are present.
    pub fn cells(
        &self,
        member: usize,
        read: &[usize],
        texts: Vec<Option<String>>,
        arena: &Arena,
    ) -> Option<Vec<u8>> {
        let (mut row, mut texts) = (Vec::new(), read.iter().zip(texts).peekable());
        for (index, column) in self.web.table(member).data_columns().iter().enumerate() {
            match texts.next_if(|(place, _)| **place == index) {
                None => row.extend_from_slice(&Cell::ABSENT),
                Some((_, None)) => row.extend_from_slice(&Cell::NULL),
                Some((_, Some(text))) => {
                    let start = row.len() + 4;
                    row.extend_from_slice(&[0; 4]);
                    self.dialect()
                        .read_back(&text, column, arena, &mut row)
                        .ok()?;
                    let length = i32::try_from(row.len() - start).ok()?;
                    row[start - 4..start].copy_from_slice(&length.to_be_bytes());
                }
            }
        }
        Some(row)
    }

    pub async fn survey(&mut self, link: &Link) -> Result<()> {
        let table = self.web.table(link.child);
        let names = link.texts.iter();
        let names = Vec::from_iter(names.map(|&it| self.name(table, link.columns[it])));
        let has_any = |(_, characters): (u8, &str)| {
            let tests = names
                .iter()
                .map(|it| self.dialect().has_character(it, characters));
            let tests = Vec::from_iter(tests).join(" OR ");
            format!("MAX(CASE WHEN {tests} THEN 1 ELSE 0 END)")
        };
        let filled = names.iter().map(|name| format!("{name} IS NOT NULL"));
        let from = self.from(table, filled.collect());
        let sql = format!("SELECT {} {from}", KINDS.map(has_any).join(", "));
        let answers = self.transactions.search(table, &sql).await?.concat();
        let held = KINDS.iter().zip(answers);
        let held = held.filter(|(_, answer)| answer.as_deref() == Some("1"));
        let kinds = held.fold(SURVEYED, |all, ((kind, _), _)| all | kind);
        link.spellings.fetch_or(kinds, Relaxed);
        Ok(())
    }

    /// Where the parents cannot be asked, every value counts as a stray. A join would need an index.
    fn select_strays(&self, link: &Link) -> String {
        let (web, dialect) = (self.web, self.dialect());
        let (table, mut order) = (web.table(link.child), Vec::from_iter(0..link.columns.len()));
        order.sort_by_key(|&place| link.columns[place]);

        let values = |table: &Bound, columns: &[usize], is_parent: u8| {
            let filled = columns
                .iter()
                .map(|&it| format!("{} IS NOT NULL", self.name(table, it)));
            let shown = self.shown(table, columns).into_iter().enumerate();
            let shown = shown.map(|(place, shown)| match link.texts.contains(&place) {
                true => format!("{} AS c{place}", dialect.exact(&shown)),
                false => format!("{shown} AS c{place}"),
            });
            let (shown, from) = (
                Vec::from_iter(shown).join(", "),
                self.from(table, filled.collect()),
            );
            format!("SELECT {shown}, {is_parent} AS is_parent {from}")
        };
        let mut all = values(table, &link.columns, 0);
        // A cause does not say which of two such keys it is for.
        let is_twin = |other: &&usize| web.links[**other].columns == link.columns;
        let has_twin = web.members[link.child].own.iter().filter(is_twin).count() > 1;
        if let Some(parent) = link
            .parent
            .filter(|_| !link.parent_columns.is_empty() && !has_twin)
        {
            all = format!(
                "{all} UNION ALL {}",
                values(web.table(parent), &link.parent_columns, 1)
            );
        }
        let names = Vec::from_iter(order.iter().map(|place| format!("c{place}"))).join(", ");
        format!("SELECT {names} FROM ({all}) u GROUP BY {names} HAVING MAX(is_parent) = 0")
    }

    pub async fn strays(&mut self, link: &Link) -> Result<Option<Spellings>> {
        let (table, mut read) = (self.web.table(link.child), link.columns.clone());
        read.sort_unstable();
        let sql = format!("{} LIMIT {MOST_STRAYS}", self.select_strays(link));
        let rows = self.transactions.search(table, &sql).await?;

        let (mut strays, mut arena) = (Spellings::default(), Arena::new());
        let (dialect, is_all) = (self.dialect(), rows.len() < MOST_STRAYS);
        for texts in rows {
            arena.reset();
            let Some(cells) = self.cells(link.child, &read, texts, &arena) else {
                return Ok(None);
            };
            let value = value_of(Row(&cells), &link.columns, &arena);
            strays.add(Speller { dialect, link }, value.unwrap_or_default());
        }
        Ok(is_all.then_some(strays))
    }
}

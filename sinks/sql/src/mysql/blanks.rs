//! The blank that an ENUM holds where a lenient session has written what is no label.
//!
//! Only such a session can write it again, and it gets a warning for each. We write no other text
//! that is no label, so for an ENUM that warning means a blank. Any other still fails the batch.

use rowtide_client_mysql::number;
use rowtide_model::{Error, Result};

use super::encode::wire;
use super::session::MysqlSession;
use crate::dialect::{Batch, Cell, Pair};

const TRUNCATED: u16 = 1265;
/// MariaDB shows 64 warnings of a statement.
const MOST_WARNINGS: usize = 60;

/// The ENUM columns that the batch writes, and that have no empty label.
fn enums(batch: &Batch<'_>) -> Vec<usize> {
    let lacks_label = |index: &usize| {
        let labels = batch.table.columns[*index].wire.strip_prefix(wire::ENUM);
        labels.is_some_and(|labels| !labels.split('\0').any(str::is_empty))
    };
    batch.set.iter().copied().filter(lacks_label).collect()
}

pub fn is_about_a_blank(warning: &Error, batch: &Batch<'_>) -> bool {
    let enums = enums(batch);
    let mut names = batch
        .columns(&enums)
        .map(|it| format!("column '{}' at", it.name));
    number(warning) == Some(TRUNCATED) && names.any(|name| warning.message().contains(&name))
}

impl MysqlSession {
    pub async fn write(&mut self, batch: &Batch<'_>) -> Result<u64> {
        let enums = enums(batch);
        let has_blank = |pair: &Pair<'_>| pair.set.cells(&enums).any(|it| it == Cell::Bytes(b"''"));
        if !batch.rows.iter().any(has_blank) {
            return self.write_rows(batch, false).await;
        }
        let (blank, plain): (Vec<_>, Vec<_>) = batch.rows.iter().copied().partition(has_blank);
        let few = blank.chunks((MOST_WARNINGS / enums.len()).max(1));
        let mut count = 0;
        for (rows, lenient) in few
            .map(|rows| (rows.to_vec(), true))
            .chain([(plain, false)])
        {
            let (find, set) = (batch.find.clone(), batch.set.clone());
            let part = Batch {
                find,
                set,
                rows,
                ..*batch
            };
            count += self.write_rows(&part, lenient).await?;
        }
        Ok(count)
    }
}

//! The producing side of Kafka's hazards.

mod own_broker;
mod partitions;
mod records;

use rowtide_kit::Database;

pub use self::own_broker::{OwnBroker, crash_unheard};

/// A database whose table `t` has the ids from 1 to `rows`.
fn table_of(rows: u32) -> Database {
    let db = Database::create();
    db.sql("CREATE TABLE t (id int PRIMARY KEY, n int)");
    db.sql(&format!(
        "INSERT INTO t SELECT generate_series(1, {rows}), 0"
    ));
    db
}

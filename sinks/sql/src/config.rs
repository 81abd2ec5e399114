use rowtide_model::settings::Prefixed;
use rowtide_model::{choice, settings};

choice! {
    pub enum WriteMode {
        Mirror = "mirror",
        History = "history",
    }
}

choice! {
    pub enum DroppedColumns {
        Keep = "keep",
        Drop = "drop",
    }
}

settings! {
    pub struct Config {
        /// `mirror` keeps each table equal to the source's. `history` keeps every version of every
        /// row, with `valid_from`, `valid_to`, `operation` and `change_order`.
        "write.mode" mode: WriteMode = "mirror",
        /// Stands before the names of the four columns that `history` adds.
        "history.column.prefix" history_prefix: String = "",
        /// Whether a mirror's column is kept with its values once the source has dropped it, or
        /// `drop`ped too. Tables are always kept.
        "dropped.columns" dropped_columns: DroppedColumns = "keep",
        /// The SQL type of a column, in place of the one that Rowtide would choose. The key ends in
        /// `column`, `table.column` or `schema.table.column`, as the source calls them.
        "column.type.*" types: Prefixed = "",
    }
}

//! The sink's settings.

use std::time::Duration;

rowtide_model::settings! {
    pub struct Config {
        /// Whether the indexes of a MongoDB source are built in the sink too.
        "follow.indexes" follows_indexes: bool = "true",
        /// The database for `_rowtide_state`. With it, a table goes to a database named like its own,
        /// whatever the URL's path.
        "state.database" state_database: Option<String> = "",
        /// For [MongoSinkConnector](connect-mongodb.md#the-sink): writes each record by itself and in
        /// order, and not only each document's last state.
        "write.statements" writes_statements: bool = "false",
        /// How long the server may take over a request before its connection counts as lost. Half
        /// of that is the longest wait for a majority.
        "database.timeout.ms" timeout: Duration = "60000",
    }
}

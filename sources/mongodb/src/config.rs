use std::num::NonZeroUsize;
use std::time::Duration;

use crate::pipeline::Pipeline;

rowtide_model::choice! {
    pub enum FullDocument {
        Auto = "auto",
        UpdateLookup = "updateLookup",
        Required = "required",
    }
}

rowtide_model::choice! {
    pub enum PreImages {
        Off = "off",
        WhenAvailable = "whenAvailable",
        Required = "required",
    }
}

rowtide_model::settings! {
    pub struct Config {
        /// A JSON array of stages, such as `$match` and `$unset`, that the server applies to each
        /// change event. A copied document passes through them as an insert.
        "pipeline" pipeline: Pipeline = "[]",
        /// Where an update's document comes from. `auto` takes the post-image if the collection
        /// keeps them, and stops if it has expired; otherwise it looks the document up.
        /// `updateLookup` looks up whatever is missing, and `required` nothing.
        "change.stream.full.document" full_document: FullDocument = "auto",
        /// Whether `before` holds the earlier document: `off`, `whenAvailable` or `required`. The
        /// collection must keep pre-images.
        "change.stream.full.document.before.change" pre_images: PreImages = "off",
        /// Writes the document alone, without the envelope. A delete is then only a tombstone.
        "publish.full.document.only" document_only: bool = "false",
        /// How long the server waits for a change before it says that there is none. The last
        /// change before a pause is committed that much later.
        "poll.await.time.ms" await_time: Duration = "25",
        /// How much of a collection is copied and committed at a time. A kill repeats at most one
        /// such part for each connection.
        "snapshot.part.bytes" part_bytes: NonZeroUsize = "16777216",
        /// How long the server may take over a simple question before its connection counts as lost.
        "database.timeout.ms" timeout: Duration = "60000",
    }
}

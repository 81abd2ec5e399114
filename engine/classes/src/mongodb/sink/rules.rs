//! How the records of one topic become writes.

use rowtide_client_mongodb::bson::{Element, Elements, kind};
use rowtide_client_mongodb::statement;
use rowtide_model::settings::Reader;
use rowtide_model::{Arena, Context, Error, Record, Result, choice, now_ms, settings};
use rowtide_transforms::Placeholder;

use super::cdc::{self, Handler};
use super::edit::{Draft, ID, compose, document_of, nested};
use super::ids::{self, Identity, Ids};
use super::namespace::Namespaces;
use super::processors::{self, Processor};
use super::write::{Emit, Write, by_id, filter, id_of, replace};
use super::{Java, convert};

choice! {
    pub(super) enum Model {
        Default = "DefaultWriteModelStrategy",
        Replace = "ReplaceOneDefaultStrategy",
        Insert = "InsertOneDefaultStrategy",
        Update = "UpdateOneDefaultStrategy",
        UpdateWithTimes = "UpdateOneTimestampsStrategy",
        ReplaceByFields = "ReplaceOneBusinessKeyStrategy",
        UpdateByFields = "UpdateOneBusinessKeyTimestampStrategy",
        DeleteByFields = "DeleteOneBusinessKeyStrategy",
    }
}

choice! {
    pub(super) enum Deletion {
        ById = "DeleteOneDefaultStrategy",
        ByFields = "DeleteOneTombstoneBusinessKeyStrategy",
    }
}

settings! {
    pub(super) struct Config {
        /// The class that makes a write of a value.
        "writemodel.strategy" model: Java<Model> = "com.mongodb.kafka.connect.sink.writemodel.strategy.DefaultWriteModelStrategy",
        /// Whether a tombstone deletes the document of its key. Otherwise it is a bad record.
        "delete.on.null.values" deletes: bool = "false",
        /// The class that makes a write of a tombstone.
        "delete.writemodel.strategy" deletion: Java<Deletion> = "com.mongodb.kafka.connect.sink.writemodel.strategy.DeleteOneDefaultStrategy",
        /// The class that reads change events, in place of the id strategy, the processors and the write models.
        "change.data.capture.handler" handler: Option<Handler> = "",
    }
}

pub(super) struct Rules {
    pub namespaces: Namespaces,
    ids: Ids,
    for_keys: Vec<Processor>,
    for_values: Vec<Processor>,
    model: Model,
    deletion: Option<Deletion>,
    handler: Option<Handler>,
    placeholder: Placeholder,
}

/// The buffers that serve every record.
#[derive(Default)]
pub(super) struct Desk {
    key: Draft,
    value: Draft,
    id: Vec<u8>,
}

impl Rules {
    pub fn read(reader: &mut Reader<'_>) -> Self {
        let (config, processors) = (Config::read(reader), processors::Config::read(reader));
        let (ids, [for_keys, for_values]) =
            (Ids::read(reader, &processors), processors.processors());
        let deletion = (config.deletes && config.handler.is_none()).then_some(config.deletion.0);
        match deletion {
            Some(Deletion::ById) if !ids.is_from_key() => {
                let why = "it needs a `document.id.strategy` that goes by the key, such as FullKeyStrategy";
                reader.refuse("delete.on.null.values", why);
            }
            Some(Deletion::ByFields) if ids.name != ids::Name::PartialKey => {
                reader.refuse("delete.writemodel.strategy", "it needs PartialKeyStrategy");
            }
            _ => {}
        }
        Self {
            namespaces: Namespaces::read(reader),
            model: config.model.0,
            handler: config.handler,
            placeholder: Placeholder::default(),
            ids,
            for_keys,
            for_values,
            deletion,
        }
    }

    pub fn needs_statements(&self) -> bool {
        match self.handler {
            Some(handler) => handler == Handler::ChangeStream,
            None => {
                !matches!(self.model, Model::Default | Model::Replace)
                    || self.deletion == Some(Deletion::ByFields)
            }
        }
    }

    pub fn goes_by_offsets(&self) -> bool {
        self.handler.is_none() && self.ids.name == super::ids::Name::KafkaMetaData
    }

    /// Reads the record onto `desk`, and returns its database and collection.
    pub fn place<'a>(
        &'a self,
        record: &Record<'a>,
        arena: &Arena,
        desk: &'a mut Desk,
    ) -> Result<[&'a str; 2]> {
        let has_key = self.namespaces.reads_keys() && !record.key.is_missing();
        if has_key {
            read_key(record, arena, &mut desk.key)?;
        }
        let has_value = !record.value.is_missing();
        if has_value {
            let read = convert::document(
                record.value,
                &record.shape.value,
                arena,
                &mut desk.value.bytes,
            );
            read.during(|| "cannot read the value")?;
        }
        let documents = [
            has_key.then_some(&desk.key.bytes[..]),
            has_value.then_some(&desk.value.bytes[..]),
        ];
        self.namespaces.of(record.topic, documents)
    }

    /// Follows [`Rules::place`].
    pub fn write(
        &self,
        identity: Identity<'_>,
        arena: &Arena,
        desk: &mut Desk,
        emit: Emit<'_>,
    ) -> Result<()> {
        let record = identity.record;
        match (self.handler, record.value.is_missing()) {
            // It only repeats the delete before it.
            (Some(_), true) => Ok(()),
            (Some(Handler::ChangeStream), false) => cdc::change_stream(&desk.value.bytes, emit),
            (Some(Handler::Debezium), false) => {
                read_key(record, arena, &mut desk.key)?;
                let documents = [&desk.key.bytes[..], &desk.value.bytes];
                let placeholder = (&self.placeholder, arena);
                cdc::debezium(documents, identity, placeholder, &mut desk.id, emit)
            }
            (None, true) => self.delete(identity, arena, desk, emit),
            (None, false) => {
                let is_made_up = self.process(identity, arena, desk)? && self.ids.is_made_up();
                emit(self.model(&desk.value.bytes, is_made_up)?)
            }
        }
    }

    /// A key is read only here, since it need be no document unless it is used.
    fn id<'d>(
        &self,
        identity: Identity<'_>,
        arena: &Arena,
        (key, value, id): (&mut Draft, &[u8], &'d mut Vec<u8>),
    ) -> Result<Element<'d>> {
        if !self.ids.is_from_key() {
            return self.ids.make(value, identity, id);
        }
        read_key(identity.record, arena, key)?;
        for processor in &self.for_keys {
            key.edit(|old, new| processor.apply(old, identity.record, new))?;
        }
        self.ids.make(&key.bytes, identity, id)
    }

    /// Says whether the value has got its `_id` from the strategy.
    fn process(
        &self,
        identity: Identity<'_>,
        arena: &Arena,
        Desk { key, value, id }: &mut Desk,
    ) -> Result<bool> {
        let mut is_added = false;
        for processor in &self.for_values {
            if !matches!(processor, Processor::IdAdder) {
                value.edit(|old, new| processor.apply(old, identity.record, new))?;
            } else if self.ids.overwrites || Elements::named(&value.bytes, ID)?.is_none() {
                let id = self.id(identity, arena, (key, &value.bytes, id))?;
                value.edit(|old, new| compose(&[id], (old, |_| false), &[], new))?;
                is_added = true;
            }
        }
        Ok(is_added)
    }

    fn delete(
        &self,
        identity: Identity<'_>,
        arena: &Arena,
        desk: &mut Desk,
        emit: Emit<'_>,
    ) -> Result<()> {
        let deletion = self.deletion.ok_or_else(|| {
            Error::bad_record("a record is a tombstone")
                .help("set delete.on.null.values=true, or drop it with the transform Filter")
        })?;
        let id = self.id(identity, arena, (&mut desk.key, &[], &mut desk.id))?;
        emit(match deletion {
            Deletion::ById => Write::Delete(id),
            Deletion::ByFields => Write::Statement(statement::delete(&filter(id.bytes, true)?)),
        })
    }

    fn model<'a>(&self, document: &'a [u8], has_made_up_id: bool) -> Result<Write<'a>> {
        let by_fields = || match id_of(document)? {
            id if id.kind == kind::DOCUMENT => filter(id.bytes, self.ids.is_partial()),
            _ => Err(Error::bad_record(
                "the `_id` is no document with the fields of a business key",
            )
            .help(
                "choose a partial id strategy, with document.id.strategy.overwrite.existing=true",
            )),
        };
        let without_id = |added: &[Element<'_>]| {
            let mut rest = Vec::new();
            compose(
                &[],
                (document, |name| name == ID.as_bytes()),
                added,
                &mut rest,
            )
            .map(|()| rest)
        };
        let with_times = || {
            let now = now_ms().to_le_bytes();
            let [modified, inserted] =
                ["_modifiedTS", "_insertedTS"].map(|it| Element::new(kind::DATE, it, &now));
            let (always, once) = (without_id(&[modified])?, document_of(&[inserted]));
            Ok::<_, Error>(document_of(&[
                nested("$set", &always),
                nested("$setOnInsert", &once),
            ]))
        };
        Ok(Write::Statement(match self.model {
            Model::Default | Model::Replace => return Ok(Write::Replace(document)),
            // The only document that can have this id is the record's own, from before a crash.
            Model::Insert if has_made_up_id && id_of(document).is_ok() => {
                return Ok(Write::Replace(document));
            }
            Model::Insert => statement::insert(document),
            Model::Update => {
                let change = document_of(&[nested("$set", &without_id(&[])?)]);
                statement::update(&by_id(id_of(document)?)?, &change, true)
            }
            Model::UpdateWithTimes => {
                statement::update(&by_id(id_of(document)?)?, &with_times()?, true)
            }
            Model::ReplaceByFields => replace(&by_fields()?, &without_id(&[])?, true)?,
            Model::UpdateByFields => statement::update(&by_fields()?, &with_times()?, true),
            Model::DeleteByFields => statement::delete(&by_fields()?),
        }))
    }
}

/// No key counts as an empty one.
fn read_key(record: &Record<'_>, arena: &Arena, key: &mut Draft) -> Result<()> {
    match record
        .shape
        .key
        .as_ref()
        .filter(|_| !record.key.is_missing())
    {
        Some(schema) => convert::document(record.key, schema, arena, &mut key.bytes)
            .during(|| "cannot read the key"),
        None => {
            key.bytes = document_of(&[]);
            Ok(())
        }
    }
}

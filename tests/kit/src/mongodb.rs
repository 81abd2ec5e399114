//! A MongoDB database of a test's own.

use std::sync::{LazyLock, OnceLock};

use mongodb::Client;
use mongodb::bson::{Bson, Document, RawDocumentBuf, doc};
use mongodb::error::Result;
use rowtide_servers::Mongodb;
use serde_json::Value;
use tokio::runtime::Runtime;

use crate::shared::Server;
use crate::{Proxy, unique_name};

/// The driver watches its servers in the background, so this has a thread of its own.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    let runtime = builder.worker_threads(1).enable_all().build();
    runtime.expect("cannot start a runtime")
});

/// A fresh database. On the shared server, dropping it removes it.
pub struct MongoDatabase {
    name: String,
    server: String,
    client: Client,
    is_shared: bool,
}

impl MongoDatabase {
    /// A database on the shared replica set.
    pub fn create() -> Self {
        static URL: OnceLock<String> = OnceLock::new();
        let start = || (Mongodb::options().small().start()).expect("cannot start MongoDB");
        let server = std::env::var(Mongodb::VARIABLE);
        let mut db = Self::create_at(
            &server
                .unwrap_or_else(|_| URL.get_or_init(|| Server::Mongodb(start()).share()).clone()),
        );
        db.is_shared = true;
        db
    }

    /// A database on the deployment of a URL that has a `/` and no database.
    pub fn create_at(server: &str) -> Self {
        Self::named(server, &unique_name())
    }

    pub fn named(server: &str, name: &str) -> Self {
        let client = RUNTIME.block_on(Client::with_uri_str(server));
        Self {
            name: name.to_owned(),
            server: server.to_owned(),
            client: client.expect("not a MongoDB URL"),
            is_shared: false,
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The URL of the whole deployment.
    pub fn server(&self) -> &str {
        &self.server
    }

    pub fn url(&self) -> String {
        let (place, options) = (self.server.split_once('?')).unwrap_or((&self.server, ""));
        let mark = if options.is_empty() { "" } else { "?" };
        format!("{place}{}{mark}{options}", self.name)
    }

    /// A proxy in front of the only member, and the URL through it.
    pub fn proxy(&self) -> (Proxy, String) {
        let port = url::Url::parse(&self.server).ok().and_then(|it| it.port());
        let proxy = Proxy::to(port.expect("the URL has no single port"));
        let (port, name) = (proxy.port(), &self.name);
        let url = format!("mongodb://127.0.0.1:{port}/{name}?directConnection=true");
        (proxy, url)
    }

    /// The namespace of `collection`, which is also the topic that Rowtide gives it.
    pub fn topic(&self, collection: &str) -> String {
        format!("{}.{collection}", self.name)
    }

    /// Runs a command in the database `db`. A write may fail inside a reply that is `Ok`.
    pub fn try_in(&self, db: &str, command: Document) -> Result<Document> {
        RUNTIME.block_on(async { self.client.database(db).run_command(command).await })
    }

    #[track_caller]
    pub fn run(&self, command: Document) -> Document {
        succeeded(self.try_in(&self.name, command))
    }

    #[track_caller]
    pub fn admin(&self, command: Document) -> Document {
        succeeded(self.try_in("admin", command))
    }

    /// Creates a collection that keeps pre- and post-images.
    #[track_caller]
    pub fn create_with_images(&self, collection: &str) {
        self.run(doc! {"create": collection, "changeStreamPreAndPostImages": {"enabled": true}});
    }

    #[track_caller]
    pub fn insert(&self, collection: &str, documents: impl IntoIterator<Item = Document>) {
        let collection = self.client.database(&self.name).collection(collection);
        let documents = Vec::from_iter(documents);
        let inserted = RUNTIME.block_on(async { collection.insert_many(documents).await });
        inserted.expect("cannot insert");
    }

    /// `change` is a replacement, or has operators such as `$set`.
    #[track_caller]
    pub fn update(&self, collection: &str, id: impl Into<Bson>, change: Document) {
        let update = doc! {"q": {"_id": id.into()}, "u": change};
        let reply = self.run(doc! {"update": collection, "updates": [update]});
        assert_eq!(
            reply.get_i32("n").ok(),
            Some(1),
            "there is no such document"
        );
    }

    #[track_caller]
    pub fn delete(&self, collection: &str, id: impl Into<Bson>) {
        let delete = doc! {"q": {"_id": id.into()}, "limit": 1};
        let reply = self.run(doc! {"delete": collection, "deletes": [delete]});
        assert_eq!(
            reply.get_i32("n").ok(),
            Some(1),
            "there is no such document"
        );
    }

    /// Commits write commands as one transaction.
    #[track_caller]
    pub fn transaction(&self, commands: &[Document]) {
        let attempt = async || {
            let (db, mut session) = (
                self.client.database(&self.name),
                self.client.start_session().await?,
            );
            session.start_transaction().await?;
            for command in commands {
                succeeded(Ok(db
                    .run_command(command.clone())
                    .session(&mut session)
                    .await?));
            }
            session.commit_transaction().await
        };
        crate::wait_until("a transaction to commit", || {
            match RUNTIME.block_on(attempt()) {
                Err(error) if error.contains_label("TransientTransactionError") => false,
                outcome => outcome.map(|()| true).expect("cannot commit"),
            }
        });
    }

    /// Hands over each document, in the order of `_id`.
    #[track_caller]
    pub fn scan(&self, collection: &str, mut visit: impl FnMut(Document)) {
        let collection = self.client.database(&self.name).collection(collection);
        let reading = async {
            let mut cursor = collection.find(doc! {}).sort(doc! {"_id": 1}).await?;
            while cursor.advance().await? {
                visit(cursor.deserialize_current()?);
            }
            Result::Ok(())
        };
        RUNTIME.block_on(reading).expect("cannot read");
    }

    #[track_caller]
    pub fn documents(&self, collection: &str) -> Vec<Document> {
        let mut documents = Vec::new();
        self.scan(collection, |document| documents.push(document));
        documents
    }

    /// Inserts what a [`Document`] cannot be, such as one that repeats a name.
    #[track_caller]
    pub fn insert_raw(&self, collection: &str, document: RawDocumentBuf) {
        let db = self.client.database(&self.name);
        let collection = db.collection::<RawDocumentBuf>(collection);
        let inserted = RUNTIME.block_on(async { collection.insert_one(document).await });
        inserted.expect("cannot insert");
    }

    /// The very bytes of each document, in the order of `_id`.
    #[track_caller]
    pub fn raw_documents(&self, collection: &str) -> Vec<RawDocumentBuf> {
        let db = self.client.database(&self.name);
        let collection = db.collection::<RawDocumentBuf>(collection);
        let reading = async {
            let mut cursor = collection.find(doc! {}).sort(doc! {"_id": 1}).await?;
            let mut documents = Vec::new();
            while cursor.advance().await? {
                documents.push(cursor.current().to_owned());
            }
            Result::Ok(documents)
        };
        RUNTIME.block_on(reading).expect("cannot read")
    }

    /// Reads Extended JSON with the driver's reader: an object, or a string that holds one.
    #[track_caller]
    pub fn parse(json: &Value) -> Document {
        let tree = match json {
            Value::String(text) => serde_json::from_str(text).expect("not JSON"),
            tree => tree.clone(),
        };
        match Bson::try_from(tree).expect("not Extended JSON") {
            Bson::Document(document) => document,
            other => panic!("{other} is no document"),
        }
    }
}

#[track_caller]
fn succeeded(reply: Result<Document>) -> Document {
    let reply = reply.expect("the command has failed");
    assert_eq!(reply.get("writeErrors"), None);
    reply
}

impl Drop for MongoDatabase {
    fn drop(&mut self) {
        if self.is_shared {
            drop(self.try_in(&self.name, doc! {"dropDatabase": 1}));
        }
    }
}

use rowtide_kit::conformance::{Content, Entry, Sink, Stalls, Table};
use rowtide_kit::{Proxy, Receiver, Rowtide};

/// A receiver that drops what has an id that it has seen.
pub struct Webhook {
    receiver: Receiver,
    link: Proxy,
    name: String,
}

impl Sink for Webhook {
    /// It holds only if each event keeps its id, and shares it with no other.
    const EXACTLY_ONCE: bool = true;

    fn create(_: &str, _: &str) -> Self {
        let receiver = Receiver::start();
        let link = Proxy::to(receiver.port());
        Self {
            receiver,
            link,
            name: rowtide_kit::unique_name(),
        }
    }

    fn attach(&self, command: Rowtide) -> Rowtide {
        command
            .arg(format!("http://127.0.0.1:{}/hook", self.link.port()))
            // Otherwise its name would change with the way to it.
            .args(["--name", &self.name])
            .set("snapshot.mode", "initial")
            .set("recopy.automatic", true)
            .set("http.batch.max.events", 50)
    }

    fn read(&mut self, table: Table, _: &str) -> Content {
        let envelopes = self.receiver.events().into_iter();
        let ours = envelopes.filter(|envelope| envelope["source"]["table"] == table.name);
        Content::Log(ours.map(|envelope| Entry { shard: 0, envelope }).collect())
    }
}

impl Stalls for Webhook {
    fn create_apart(binary: &str, database: &str) -> Self {
        Self::create(binary, database)
    }

    fn link(&self) -> &Proxy {
        &self.link
    }
}

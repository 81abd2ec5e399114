//! Stands in front of the server, for what it cannot do here: logins, TLS, and failing on demand.

use reqwest::blocking::Client;
use rowtide_kit::{Answer, Receiver, Request, SearchIndices, http};

pub struct Gate {
    receiver: Receiver,
    server: Server,
}

#[derive(Clone)]
pub struct Server(u16, &'static Client);

impl Server {
    pub fn reply(&self, request: &Request) -> (u16, String) {
        let url = format!("http://127.0.0.1:{}{}", self.0, request.target);
        let mut headers = request.headers.clone();
        headers.remove("content-length");
        let call = self.1.request(request.method.parse().unwrap(), url);
        let call = call.headers(headers).body(request.body.to_vec());
        // The receiver's own thread may not block.
        let reply = std::thread::spawn(|| {
            let reply = call.send()?;
            Ok::<_, reqwest::Error>((reply.status().as_u16(), reply.text()?))
        });
        reply.join().unwrap().expect("OpenSearch does not answer")
    }

    pub fn answer(&self, request: &Request) -> Answer {
        let (status, body) = self.reply(request);
        Answer::status(status).body(body)
    }
}

impl Gate {
    pub fn open(indices: &SearchIndices) -> Self {
        Self::behind(Receiver::start(), indices)
    }

    pub fn behind(receiver: Receiver, indices: &SearchIndices) -> Self {
        let server = Server(indices.port(), http());
        let gate = Self { receiver, server };
        gate.rule(|_, _| None);
        gate
    }

    /// A request that `rule` does not answer goes to the server.
    pub fn rule(&self, mut rule: impl FnMut(&Request, &Server) -> Option<Answer> + Send + 'static) {
        let server = self.server.clone();
        (self.receiver).answer(move |request| {
            rule(request, &server).unwrap_or_else(|| server.answer(request))
        });
    }

    /// Lets `count` bulk requests through, and never answers the others.
    pub fn hold_after(&self, count: usize) {
        let mut seen = 0;
        self.rule(move |request, _| {
            seen += usize::from(is_bulk(request));
            (is_bulk(request) && seen > count).then(Answer::never)
        });
    }

    pub fn holds_one(&self) -> bool {
        self.bulks().iter().any(|request| request.status == 0)
    }

    pub fn port(&self) -> u16 {
        self.receiver.port()
    }

    pub fn url(&self) -> String {
        format!("elasticsearch://127.0.0.1:{}", self.port())
    }

    pub fn server(&self) -> &Server {
        &self.server
    }

    pub fn bulks(&self) -> Vec<Request> {
        self.receiver
            .requests()
            .into_iter()
            .filter(is_bulk)
            .collect()
    }
}

pub fn is_bulk(request: &Request) -> bool {
    request.target.contains("/_bulk")
}

//! A real browser, driven as a person would, through WebDriver.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use rowtide_servers::Chromium;
use serde_json::{Value, json};

use crate::{Api, wait_until};

pub struct Browser {
    session: Api,
    _chromium: Chromium,
}

impl Browser {
    pub const TAB: char = '\u{e004}';
    pub const ENTER: char = '\u{e007}';

    pub fn start() -> Self {
        let chromium = Chromium::start().unwrap();
        let arguments = [
            "--headless",
            // Its sandbox does not start as root. It opens only our own pages, and resolves no name.
            "--no-sandbox",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            "--no-proxy-server",
            "--disable-dev-shm-usage",
            "--window-size=1100,900",
            &format!("--user-data-dir={}", chromium.profile().display()),
        ];
        let wanted = json!({"capabilities": {"alwaysMatch": {
            "goog:chromeOptions": {"args": arguments},
            "goog:loggingPrefs": {"browser": "ALL"},
        }}});
        let made = Api::at(chromium.url()).post("/session", wanted).expect(200);
        let id = made["value"]["sessionId"].as_str().unwrap();
        Self {
            session: Api::at(format!("{}/session/{id}", chromium.url())),
            _chromium: chromium,
        }
    }

    pub fn open(&self, url: &str) {
        self.ask("/url", json!({"url": url}));
    }

    pub fn evaluate(&self, expression: &str) -> Value {
        let script = format!("return {expression}");
        self.ask("/execute/sync", json!({"script": script, "args": []}))
    }

    /// What a person can read.
    pub fn text(&self) -> String {
        let text = self.evaluate("document.body.innerText");
        text.as_str().unwrap().to_owned()
    }

    #[track_caller]
    pub fn wait_for_text(&self, text: &str) {
        wait_until(text, || self.text().contains(text));
    }

    pub fn press(&self, keys: impl IntoIterator<Item = char>) {
        let stroke = |key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key}));
        let strokes = Vec::from_iter(keys.into_iter().flat_map(stroke));
        let keyboard = json!({"type": "key", "id": "keyboard", "actions": strokes});
        self.ask("/actions", json!({"actions": [keyboard]}));
    }

    /// `light` or `dark`.
    pub fn prefer(&self, scheme: &str) {
        let features = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        let command = json!({"cmd": "Emulation.setEmulatedMedia", "params": features});
        self.ask("/goog/cdp/execute", command);
    }

    /// Script errors, failed requests, and whatever the page's policy has blocked.
    pub fn complaints(&self) -> Value {
        self.ask("/se/log", json!({"type": "browser"}))
    }

    pub fn screenshot(&self, path: &Path) {
        let image = self.session.get("/screenshot");
        let image = BASE64_STANDARD.decode(image["value"].as_str().unwrap());
        std::fs::write(path, image.unwrap()).unwrap();
    }

    fn ask(&self, path: &str, body: Value) -> Value {
        self.session.post(path, body).expect(200)["value"].take()
    }
}

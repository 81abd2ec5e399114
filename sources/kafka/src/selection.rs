//! Which topics are read.

use std::collections::BTreeSet;
use std::sync::Arc;

use regex::Regex;
use rowtide_client_kafka::{Cluster, TopicFacts, topic_name};
use rowtide_model::Result;
use rowtide_model::settings::Reader;

use crate::Config;

pub struct Selection {
    names: BTreeSet<String>,
    /// Each as it was written, and compiled.
    patterns: Vec<(String, Regex)>,
    dead_letters: Option<String>,
}

pub fn is_topic_name(text: &str) -> bool {
    // Without its hyphens, a name that Kafka allows has nothing to escape.
    let text = text.replace('-', "_");
    topic_name(&text).is_ok_and(|name| name == text)
}

impl Selection {
    pub fn new(config: &Config, reader: &mut Reader<'_>) -> Self {
        let mut selection = Self {
            names: BTreeSet::new(),
            patterns: Vec::new(),
            dead_letters: config.dead_letters.clone(),
        };
        for topic in &config.topics {
            if !is_topic_name(&topic.replace('*', "_")) {
                let why = "no topic has such a name; regular expressions go in `topics.regex`";
                reader.refuse("topics", format!("`{topic:.300}`: {why}"));
            } else if topic.contains('*') {
                let expression = topic.replace('.', r"\.").replace('*', ".*");
                selection.add_pattern("topics", topic, &expression, reader);
            } else {
                selection.names.insert(topic.clone());
            }
        }
        if let Some(expression) = &config.topics_regex {
            selection.add_pattern("topics.regex", expression, expression, reader);
        }
        selection
    }

    fn add_pattern(&mut self, key: &str, written: &str, expression: &str, reader: &mut Reader<'_>) {
        // Alone first, since `a)(b` would compile between our brackets.
        match Regex::new(expression).and_then(|_| Regex::new(&format!("^(?:{expression})$"))) {
            Ok(pattern) => self.patterns.push((written.to_owned(), pattern)),
            Err(cause) => {
                let cause = cause.to_string();
                let cause = cause.lines().last().unwrap_or_default();
                reader.refuse(key, format!("it is not a regular expression ({cause})"));
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.names.is_empty() && self.patterns.is_empty()
    }

    pub fn includes(&self, topic: &str) -> bool {
        self.names.contains(topic)
            || (!topic.starts_with('_')
                && self.dead_letters.as_deref() != Some(topic)
                && self.patterns.iter().any(|(_, it)| it.is_match(topic)))
    }

    /// The selected topics that exist now.
    pub async fn find(&self, cluster: &Arc<Cluster>) -> Result<Vec<TopicFacts>> {
        let mut names = self.names.clone();
        if !self.patterns.is_empty() {
            let all = cluster.topic_names().await?.into_iter();
            names.extend(all.filter(|topic| self.includes(topic)));
        }
        cluster.describe_topics(names.into_iter().collect()).await
    }

    /// The topics that are named in full and not among `found`.
    pub fn missing(&self, found: &[TopicFacts]) -> Vec<&str> {
        let found: BTreeSet<_> = found.iter().map(|topic| &topic.name).collect();
        let missing = self.names.iter().filter(|name| !found.contains(name));
        missing.map(String::as_str).collect()
    }

    /// The patterns that match none of `found`, as they were written.
    pub fn unmatched(&self, found: &[TopicFacts]) -> impl Iterator<Item = &str> {
        let is_idle = |pattern: &Regex| !found.iter().any(|topic| pattern.is_match(&topic.name));
        let idle = self.patterns.iter().filter(move |(_, it)| is_idle(it));
        idle.map(|(written, _)| written.as_str())
    }
}

#[cfg(test)]
mod tests {
    use rowtide_model::settings::Settings;

    use super::*;
    use crate::config::DEAD_LETTERS;

    fn select(pairs: &[(&str, &str)]) -> Result<Selection> {
        let pairs = pairs.iter().map(|&(key, text)| (key.into(), text.into()));
        let settings: Settings = pairs.collect();
        let mut reader = Reader::new(&settings);
        let selection = Selection::new(&Config::read(&mut reader), &mut reader);
        reader.finish().map(|()| selection)
    }

    #[test]
    fn patterns_match_whole_names() {
        let selection = select(&[("topics", "a-x20b,in.*"), ("topics.regex", r"x|y\d")]).unwrap();
        for topic in ["a-x20b", "in.", "in.a.b", "x", "y1"] {
            assert!(selection.includes(topic), "{topic}");
        }
        for topic in ["a", "in", "inx", "bin.a", "xx", "ay1", "y12"] {
            assert!(!selection.includes(topic), "{topic}");
        }
    }

    #[test]
    fn internal_topics_and_dead_letters_match_no_pattern() {
        let selection = select(&[("topics", "*,_mine"), (DEAD_LETTERS, "bad")]).unwrap();
        let topics = [
            "good",
            "_mine",
            "bad",
            "_rowtide_schemas",
            "__consumer_offsets",
        ];
        let included = topics.map(|topic| selection.includes(topic));
        assert_eq!(included, [true, true, false, false, false]);
    }

    #[test]
    fn refuses_what_can_match_nothing() {
        for pair in [("topics", r"shop\..*"), ("topics.regex", "a)(b")] {
            assert!(select(&[pair]).is_err(), "{pair:?}");
        }
    }
}

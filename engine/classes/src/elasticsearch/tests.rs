use super::SINK;
use crate::tests::{recipe, refusal};

#[test]
fn the_nodes_become_one_url() {
    for (theirs, ours) in [
        ("http://a:9200, http://b/", "elasticsearch://a:9200,b:80/"),
        (
            "https://u:p@[::1]/es",
            "elasticsearch+https://u:p@[::1]:443/es",
        ),
        ("a:9200", "elasticsearch://a:9200/"),
    ] {
        assert_eq!(
            recipe(&SINK, &format!("connection.url={theirs}"))
                .unwrap()
                .url,
            ours
        );
    }
}

#[test]
fn what_we_lack_is_refused_by_name() {
    for line in [
        "connection.url=https://u:hunter2@a,http://b",
        "connection.url=",
        "data.stream.type=logs",
        "external.version.header=v",
        "elastic.https.ssl.truststore.type=JKS\nelastic.https.ssl.truststore.location=a.jks",
        "topic.to.external.resource.mapping=a:b",
    ] {
        let error = refusal(&SINK, &format!("connection.url=http://a\n{line}"));
        let key = line.split('=').next().unwrap();
        assert!(error.contains(key) && !error.contains("hunter2"), "{error}");
    }
}

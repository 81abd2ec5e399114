use rowtide_model::Checkpoint;
use serde_json::json;

use super::{SINK, SOURCE};
use crate::tests::{recipe, refusal};

#[test]
fn a_url_keeps_its_login_and_its_security() {
    let login = "connection.user=a@b\nconnection.password=p/?#%";
    for (theirs, ours) in [
        ("postgresql:shop", "postgres://@localhost/shop"),
        (
            "postgresql://a:1,[::1]:2/my%20db?ssl&prepareThreshold=0",
            "postgres://@a:1,[::1]:2/my%20db?sslmode=verify%2Dfull",
        ),
        (
            "postgresql://h/d?ssl=true&sslfactory=org.postgresql.ssl.NonValidatingFactory",
            "postgres://@h/d?sslmode=require",
        ),
        (
            "postgresql://h/d?ssl=true&sslmode=allow&ApplicationName=a+b",
            "postgres://@h/d?application_name=a%20b&sslmode=allow",
        ),
        (
            "mysql://h:1/d?useSSL=false&allowPublicKeyRetrieval=true&serverTimezone=UTC",
            "mysql://@h:1/d?ssl-mode=DISABLED",
        ),
        (
            "mysql://h/d?useSSL=true&verifyServerCertificate=true",
            "mysql://@h/d?ssl-mode=VERIFY%5FIDENTITY",
        ),
        (
            "mysql://h/d?user=loses&requireSSL=true",
            "mysql://@h/d?ssl-mode=REQUIRED",
        ),
        (
            "mariadb://h/d?sslMode=verify-ca&serverSslCert=ca",
            "mysql://@h/d?ssl-ca=ca&ssl-mode=VERIFY%5FCA",
        ),
        ("sqlite:a%20b.db?journal_mode=WAL", "sqlite:a%20b.db"),
        ("sqlite:file:///a%20b.db", "sqlite:/a b.db"),
    ] {
        let found = recipe(&SINK, &format!("connection.url=jdbc:{theirs}\n{login}"));
        assert_eq!(
            found.unwrap().url,
            ours.replace('@', "a%40b:p%2F%3F%23%25@")
        );
    }
    let url =
        "connection.url=jdbc:postgresql://h/?user=u&password=a%26b\nconnection.sslmode=require";
    assert_eq!(
        recipe(&SINK, url).unwrap().url,
        "postgres://u:a%26b@h/u?sslmode=require"
    );
}

#[test]
fn what_we_lack_is_refused_by_name_and_no_password_is_shown() {
    for (class, lines, why) in [
        (
            &SINK,
            "connection.url=jdbc:oracle:thin:u/hunter2@h",
            "must start with",
        ),
        (
            &SINK,
            "connection.url=jdbc:mysql:loadbalance://u:hunter2@a,b/d",
            "one server",
        ),
        (
            &SINK,
            "connection.url=jdbc:mysql://u:x/hunter2@h/d",
            "must be like",
        ),
        (
            &SINK,
            "connection.url=jdbc:mysql://h/d?user=u&password=x&hunter2=y",
            "parameter number 3",
        ),
        (
            &SINK,
            "connection.url=jdbc:mysql://u@h/d?trustCertificateKeyStoreUrl=hunter2",
            "`trustCertificateKeyStoreUrl`",
        ),
        (&SINK, "connection.url=jdbc:sqlite::memory:", "name a file"),
        (
            &SINK,
            "connection.socketFactory=hunter2",
            "`connection.socketFactory`",
        ),
        (&SINK, "delete.enabled=true", "pk.mode=record_key"),
        (&SINK, "insert.mode=update", "`pk.mode`"),
        (&SINK, "pk.mode=kafka\npk.fields=a", "three columns"),
        (&SINK, "db.timezone=Mars/Olympus", "`db.timezone`"),
        (&SOURCE, "connection.url=jdbc:sqlite:a.db", "`mode`"),
        (&SOURCE, "mode=bulk\nquery=SELECT 1", "`topic.prefix`"),
        (&SOURCE, "mode=bulk\nquery.suffix=LIMIT 1", "`query.suffix`"),
        (&SOURCE, "topic.prefix=[db]", "`topic.prefix`"),
        (&SOURCE, "table.whitelist=user*", "no patterns"),
        (
            &SOURCE,
            "table.exclude.list=secret.*",
            "`table.exclude.list`",
        ),
    ] {
        let error = refusal(
            class,
            &format!("connection.url=jdbc:postgresql:shop\n{lines}"),
        );
        assert!(error.contains(why) && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn with_the_log_the_table_lists_become_one_filter() {
    for (lines, tables) in [
        ("table.whitelist=a, shop.s.b,\"s\".\"c\"", "a,s.b,s.c"),
        ("table.whitelist=a\nschema.pattern=app%", "app*.a"),
        (
            "table.blacklist=a\nschema.pattern=s\ncatalog.pattern=shop",
            "s.*,!s.a",
        ),
    ] {
        let found = recipe(
            &SOURCE,
            &format!("connection.url=jdbc:postgresql:shop\n{lines}"),
        );
        assert_eq!(found.unwrap().settings["tables"], tables);
    }
}

#[test]
fn an_offset_is_never_ahead_of_what_was_sent() {
    let lines = "connection.url=jdbc:postgresql:shop\nmode=timestamp\ndb.timezone=Europe/Berlin";
    let offsets = recipe(&SOURCE, lines).unwrap().offsets.unwrap();
    let show = |is_amid: bool, copy| {
        let name = json!({"db": "shop", "schema": "public", "table": "t"});
        let stored = json!({
            "table.1": {"name": name, "standing": "captured", "copy": copy},
            "source.cursor.t": {"reached": {"table": name, "micros": 3_602_000_000_i64, "is_utc": false, "is_amid": is_amid}},
        });
        let shown = offsets.show(&serde_json::from_value::<Checkpoint>(stored).unwrap());
        shown.unwrap().pop().map(|it| it.offset)
    };
    assert_eq!(
        show(false, None),
        Some(json!({"timestamp": 2000, "timestamp_nanos": 0}))
    );
    assert_eq!(
        show(true, None),
        Some(json!({"timestamp": 1999, "timestamp_nanos": 999_999_000}))
    );
    assert_eq!(show(false, Some(json!({}))), None);
}

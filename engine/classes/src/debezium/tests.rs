use rowtide_model::{Arena, Result, Value};

use super::cast::Cast;
use super::{MYSQL, POSTGRES};
use crate::{Class, Recipe};

fn read(class: &Class, properties: &str) -> Result<Recipe> {
    let usual = "database.hostname=db\ndatabase.user=app\ntopic.prefix=p";
    crate::tests::recipe(class, &format!("{usual}\n{properties}"))
}

#[test]
fn a_login_stays_text_in_the_url_and_lists_become_tables() {
    let recipe = read(
        &POSTGRES,
        r"database.hostname=::1
          database.password=a/b?c@d
          database.dbname=x?host=y
          database.sslmode=VERIFY-FULL
          database.sslrootcert=/a&b
          table.whitelist=public\.t\d{1\,2}, a/b
          schema.exclude.list=old",
    );
    let Recipe { url, settings, .. } = recipe.unwrap();
    assert_eq!(
        url,
        "postgres://app:a%2Fb%3Fc%40d@[::1]:5432/x%3Fhost%3Dy?sslmode=verify%2Dfull&sslrootcert=%2Fa%26b"
    );
    assert_eq!(settings["tables"], r"/public\.t\d{1,2}/,/a\x2Fb/,!in /old/");
    assert_eq!(settings["slot.name"], "debezium");
}

#[test]
fn mysql_takes_its_database_from_either_list() {
    for lists in [
        "database.include.list=^shop$",
        r"table.include.list=shop.a,shop\.b.*,shop[.]c",
    ] {
        let url = read(&MYSQL, lists).unwrap().url;
        assert_eq!(url, "mysql://app@db:3306/shop?ssl-mode=PREFERRED");
    }
    for tables in ["shop.a|billing.b", r"tenant.*\.orders"] {
        assert!(read(&MYSQL, &format!("table.include.list={tables}")).is_err());
    }
}

#[test]
fn what_we_lack_is_refused_by_name() {
    for line in [
        "database.include.list=a,b",
        "database.include.list=shop.*",
        "database.hostname=db/other?x",
        "topic.prefix=a b",
        "snapshot.mode=always",
        "snapshot.mode=never",
        "include.query=true",
        "signal.enabled.channels=kafka",
        "topic.naming.strategy=com.example.Mine",
        "column.mask.hash.CRC.with.salt.x=a",
        "column.mask.with.many.chars=a",
        "column.exclude.list=(a",
        "message.key.columns=shop.t",
        "database.ssl.keystore=client.jks",
        "time.precision.mode=structured",
    ] {
        let error = read(&MYSQL, &format!("database.include.list=shop\n{line}")).err();
        let (key, _) = line.split_once('=').unwrap();
        let message = error.map(|it| it.message().to_owned()).unwrap_or_default();
        assert!(
            message.starts_with(&format!("setting `{key}`")),
            "{line}: {message}"
        );
    }
}

#[test]
fn extensions_types_are_read_from_their_text() {
    let arena = Arena::new();
    let cast = |cast: Cast, text| cast.apply(Value::Text(text), &arena);
    let ewkb = "0101000020E6100000000000000000F03F0000000000000040";
    let wkb = hex::decode(ewkb).unwrap();
    let members = [Value::Bytes(&wkb), Value::Int(4326), Value::Null];
    assert_eq!(
        cast(Cast::PostgisGeometry, ewkb),
        Some(Value::Struct(&members))
    );
    assert_eq!(
        cast(Cast::PostgisGeography, ewkb),
        Some(Value::Struct(&members[..2]))
    );
    assert_eq!(cast(Cast::PostgisGeometry, "01"), None);
    let numbers = [1.5, -2.0].map(Value::Float64);
    assert_eq!(cast(Cast::Doubles, "[1.5,-2]"), Some(Value::List(&numbers)));
}

#[test]
fn a_number_that_a_long_cannot_hold_does_not_wrap_around() {
    let too_large = Value::Decimal(&[0, 0x80, 0, 0, 0, 0, 0, 0, 0], 0);
    assert_eq!(Cast::Long.apply(too_large, &Arena::new()), None);
}

#[test]
fn an_unfinished_incremental_snapshot_is_not_passed_over() {
    let class = read(&POSTGRES, "database.dbname=d")
        .unwrap()
        .offsets
        .unwrap();
    for (unread, is_taken) in [
        ("[]", true),
        (
            r#"[{"incremental_snapshot_collections_id":"public.t"}]"#,
            false,
        ),
    ] {
        let given = crate::Offset {
            partition: serde_json::json!({"server": "p"}),
            offset: serde_json::json!({"lsn": 9, "incremental_snapshot_collections": unread}),
        };
        assert_eq!(class.alter(&Default::default(), &[given]).is_ok(), is_taken);
    }
}

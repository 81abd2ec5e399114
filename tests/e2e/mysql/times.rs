//! Time zones of the server, of a session and of Rowtide itself shift no value.

use rowtide_kit::servers::Flavor::{Mariadb, Mysql9};
use serde_json::json;

use super::sinks::Sinks;
use super::*;

/// New York in 2024. A new server knows no zone by name.
const ZONE: &str = "INSERT INTO mysql.time_zone VALUES (1, 'N');
    INSERT INTO mysql.time_zone_name VALUES ('America/New_York', 1);
    INSERT INTO mysql.time_zone_transition_type VALUES (1, 0, -18000, 0, 'EST'), (1, 1, -14400, 1, 'EDT');
    INSERT INTO mysql.time_zone_transition VALUES (1, 1710054000, 1), (1, 1730613600, 0);
    SET GLOBAL time_zone = 'America/New_York'";

#[test]
fn my17_a_timestamp_is_an_instant_and_a_datetime_is_never_shifted() {
    // The first two instants are both 01:30 in New York. The last wall time never was there.
    let times = [
        ("2024-11-03T05:30:00", "2024-11-03T01:30:00"),
        ("2024-11-03T06:30:00", "2024-11-03T01:30:00"),
        ("2024-03-10T07:00:00", "2024-03-10T02:30:00"),
    ];
    for flavor in [Mysql9, Mariadb] {
        let (_server, db) = alone(server(flavor), ZONE);
        db.sql("CREATE TABLE t (id int PRIMARY KEY, instant timestamp NULL, wall datetime)");
        let sinks = Sinks::of(db);
        let sync = || {
            for run in sinks.commands("run") {
                run.env("TZ", "JST-9").once().succeed();
            }
        };
        for first in [0, 3] {
            for (id, (instant, wall)) in (first..).zip(times) {
                sinks.sql(&format!(
                    "INSERT INTO t VALUES ({id}, '{instant}', '{wall}')"
                ));
            }
            sync();
        }
        assert_eq!(sinks.ops("t"), "rrrccc");
        // The log has this default as text, which means noon where the session is.
        sinks.sql(
            "SET time_zone = 'America/New_York';
             ALTER TABLE t ADD added timestamp NULL DEFAULT '2024-07-01 12:00:00'",
        );
        sync();

        let expected = Vec::from_iter((0..6).zip(times.iter().cycle()).map(|(id, (instant, wall))| {
            json!({"id": id, "instant": format!("{instant}Z"), "wall": wall, "added": "2024-07-01T16:00:00Z"})
        }));
        assert_eq!(topic(sinks.db(), "t").rows(), expected);
        for event in &topic(sinks.db(), "t").events()[..6] {
            let wanted = &expected[event.after()["id"].as_u64().unwrap() as usize];
            assert!(
                ["instant", "wall"]
                    .iter()
                    .all(|it| event.after()[it] == wanted[it]),
                "{}",
                event.value
            );
        }
        let utc = |column| {
            format!(
                r#"to_char({column} AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS"Z"') {column}"#
            )
        };
        let query = format!(
            "SELECT id, {}, wall, {} FROM t",
            utc("instant"),
            utc("added")
        );
        assert_eq!(sinks.postgres.target.json(&query), expected);
    }
}

//! A comparison goes by the pipeline's own settings, and a repair gets it past a lost log.

use super::*;

const USERS: &str = "
    CREATE TABLE users (id int PRIMARY KEY, email text UNIQUE, secret text);
    INSERT INTO users SELECT i, 'u' || i, 'hush' FROM generate_series(1, 50) i;";

fn users() -> Database {
    let source = Database::create();
    source.sql(USERS);
    source
}

#[test]
fn masks_names_and_filters_are_those_of_the_last_run() {
    let source = users();
    source.sql("CREATE TABLE other (id int PRIMARY KEY)");
    let pipe = Pipe::new(source.url(), Sink::sqlite());
    let settings = [
        ("tables", "users"),
        ("destination", "old_[table]"),
        ("skipped.operations", "d"),
        ("transforms", "mask,stamp"),
        ("transforms.mask.type", "MaskField"),
        ("transforms.mask.fields", "users.secret"),
        ("transforms.stamp.type", "InsertField$Value"),
        ("transforms.stamp.timestamp.field", "seen"),
    ];
    let run = settings
        .iter()
        .fold(pipe.command("run"), |run, (key, value)| run.set(key, value));
    run.once().succeed();
    source.sql("DELETE FROM users WHERE id = 1; ALTER TABLE users RENAME secret TO private; UPDATE users SET email = 'new' WHERE id = 2");
    run.once().succeed();
    pipe.sink.sql("DELETE FROM old_users WHERE id = 3");

    let tables = pipe.verify(&["--repair"], 0);
    assert_eq!(tables.as_object().unwrap().len(), 1);
    assert_eq!(
        [&tables["users"]["rows"], &tables["users"]["repaired"]],
        [49, 1]
    );
    let Sink::Sqlite(file) = &pipe.sink else {
        unreachable!()
    };
    assert_eq!(
        file.column("SELECT count(*) || '' FROM old_users WHERE private IS NOT 'hush'"),
        ["50"]
    );
}

#[test]
fn a_history_is_compared_by_its_present_versions() {
    let source = users();
    let pipe = Pipe::new(source.url(), Sink::postgres());
    let run = pipe.command("run").set("write.mode", "history").once();
    run.succeed();
    source.sql("DELETE FROM users WHERE id = 1; UPDATE users SET email = 'new' WHERE id = 2");
    run.succeed();
    pipe.verify(&[], 0);
    pipe.sink
        .sql("UPDATE users SET secret = 'x' WHERE id = 2; UPDATE users SET id = 99 WHERE id = 3");
    assert_eq!(pipe.verify(&["--repair"], 0)["users"]["repaired"], 3);
}

#[test]
fn what_was_not_compared_is_no_success() {
    let source = users();
    source.sql(
        "CREATE TABLE gone (id int PRIMARY KEY); CREATE TABLE narrow (id int PRIMARY KEY, n int)",
    );
    let pipe = Pipe::copied(source.url(), Sink::postgres());
    pipe.sink.sql(
        "DROP TABLE gone; ALTER TABLE narrow DROP n; UPDATE users SET secret = NULL WHERE id < 8",
    );
    let report = pipe
        .command("verify")
        .finish()
        .expect_code(1)
        .expect_log("add --repair");
    for line in [
        "public.gone: not compared: the sink has no table public.gone;",
        "public.narrow: not compared: the sink's table public.narrow has no column n;",
        "public.users: 50 rows, 7 different\n  different  id=",
        "  columns    secret in 7\n",
        "0 of 3 tables are equal; the pipeline is not running",
    ] {
        assert!(report.stdout.contains(line), "{}", report.stdout);
    }
    pipe.verify(&["--tables", "gone"], 1);

    let verify = |sink: &str| rowtide().args(["verify", &source.url(), sink]).finish();
    verify("file:nowhere.jsonl")
        .expect_code(2)
        .expect_log("cannot be read back");
    verify(&source.url())
        .expect_code(2)
        .expect_log("the same database");
    for (flags, words) in [
        (["--tables", "usres"], "matches no table"),
        (["--rate", "0"], "above 0"),
    ] {
        pipe.command("verify")
            .args(flags)
            .finish()
            .expect_code(2)
            .expect_log(words);
    }
}

#[test]
fn a_copy_that_another_tool_has_made_is_compared_at_the_given_rate() {
    let source = users();
    let pipe = Pipe::new(source.url(), Sink::Postgres(users()));
    let began = std::time::Instant::now();
    assert_eq!(pipe.verify(&["--rate", "50"], 0)["users"]["rows"], 50);
    assert!(began.elapsed().as_millis() >= 900);
    pipe.command("verify")
        .arg("--repair")
        .finish()
        .expect_code(1)
        .expect_log("has not run yet");
    assert!(source.slots().is_empty());
}

#[test]
fn a_repair_is_the_way_back_after_a_lost_slot() {
    let source = users();
    let pipe = Pipe::copied(source.url(), Sink::postgres());
    let Sink::Postgres(target) = &pipe.sink else {
        unreachable!()
    };
    let untouched = "SELECT string_agg(xmin::text || ctid::text, ' ' ORDER BY id) FROM users WHERE id BETWEEN 4 AND 50";
    let before = target.text(untouched);
    source.drop_slots();
    source.sql(
        "DELETE FROM users WHERE id = 1; INSERT INTO users VALUES (51, 'u1');
         UPDATE users SET email = NULL WHERE id = 2; UPDATE users SET email = 'u2' WHERE id = 3; UPDATE users SET email = 'u3' WHERE id = 2",
    );
    let run = pipe.command("run").once();
    run.finish()
        .expect_code(1)
        .expect_log("rowtide verify SOURCE SINK --repair");

    assert_eq!(pipe.verify(&["--repair"], 0)["users"]["repaired"], 4);
    assert_eq!(target.text(untouched), before);
    source.sql("INSERT INTO users VALUES (52, 'u52')");
    run.succeed();
    let all = "SELECT * FROM users ORDER BY id";
    assert_eq!(target.rows(all), source.rows(all));
    assert_eq!(
        target.int("SELECT count(*) FROM pg_indexes WHERE tablename = 'users'"),
        2
    );
}

#[test]
fn a_repair_is_the_way_back_after_a_purged_binlog() {
    let server = crate::mysql::server(Flavor::Mysql8).start().unwrap();
    let source = MysqlDatabase::source_at(&server.url());
    source.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2)");
    let pipe = Pipe::copied(source.url(), Sink::sqlite());
    source.sql("UPDATE t SET id = 3 WHERE id = 1; RESET MASTER");
    let run = pipe.command("run").once();
    run.finish()
        .expect_code(1)
        .expect_log("rowtide verify SOURCE SINK --repair");

    pipe.command("verify")
        .arg("--repair")
        .succeed()
        .expect_log(".t: 1 written, 1 removed");
    source.sql("INSERT INTO t VALUES (4)");
    run.succeed();
    assert_eq!(pipe.verify(&[], 0)["t"]["rows"], 3);
}

#[test]
fn a_repair_leaves_rows_that_may_be_there_on_purpose() {
    let script =
        "if (event.op === 'd') return false; event.row.upper = event.row.email.toUpperCase()";
    for settings in [
        &[("existing.rows", "merge")][..],
        &[("skipped.operations", "t")],
        &[
            ("transforms", "s"),
            ("transforms.s.type", "Script"),
            ("transforms.s.script", script),
        ],
    ] {
        let source = users();
        let pipe = Pipe::new(source.url(), Sink::sqlite());
        let run =
            (settings.iter()).fold(pipe.command("run"), |run, (key, text)| run.set(key, text));
        run.once().succeed();
        pipe.sink.sql("UPDATE users SET id = 900 WHERE id = 1");
        let script = [
            "--set",
            &format!("transforms.s.script={script}"),
            "--set",
            "transforms=s",
            "--set",
            "transforms.s.type=Script",
        ];
        let flags = [
            &["--repair"][..],
            if settings.len() > 1 { &script[..] } else { &[] },
        ]
        .concat();
        let users = &pipe.verify(&flags, 1)["users"];
        assert_eq!(
            (counts(users), &users["repaired"]),
            (json!([0, 1, 0]), &json!(1))
        );
    }
}

#[test]
fn a_pattern_does_not_hide_a_table_that_cannot_be_read() {
    let source = users();
    source.sql("CREATE TABLE users2 (id int PRIMARY KEY)");
    let pipe = Pipe::copied(source.url(), Sink::sqlite());
    source.sql("ALTER TABLE users2 ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY");
    let both = pipe.command("verify").args(["--tables", "user*"]).finish();
    both.expect_code(1).expect_log("hide rows of public.users2");
    pipe.verify(&["--tables", "users"], 0);
}

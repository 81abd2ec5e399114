//! Choosing to poll, and the commands about a pipeline that does.

use super::*;

#[test]
fn pl6_polling_is_never_chosen_silently_and_the_error_says_what_each_mode_misses() {
    on(Engine::ALL, |db| {
        db.sql(TABLE);
        let exit = rowtide().args(["run", &db.url()]).once().finish();
        let code = if db.engine == Engine::Sqlite { 2 } else { 1 };
        let exit = exit.expect_code(code).expect_log("--set mode=");
        exit.expect_log("`incrementing` misses updates and deletes")
            .expect_log("leave the timestamp alone");
    });
}

#[test]
fn pl6_recopy_mends_what_polls_cannot_see() {
    on(Engine::KINDS, |db| {
        db.sql(TABLE);
        db.fill(3);
        let (run, target) = mirror(db, BOTH);
        run.once().succeed();
        let (query, before) = ("SELECT id, v FROM t", db.json("SELECT id, v FROM t"));
        db.sql("DELETE FROM t WHERE id = 1; UPDATE t SET v = 9 WHERE id = 2");
        run.once().succeed();
        assert_eq!(target.json(query), before);

        // These know from the stored settings that it polls.
        let plain = |verb| on_source(rowtide().arg(verb), &db.url()).arg(target.url());
        plain("recopy").succeed();
        assert_eq!(target.json(query), db.json(query));
        assert!(plain("status").succeed().stdout.contains("stopped"));
        let mut running = run.spawn();
        running.wait_for_log("streaming");
        assert!(plain("status").succeed().stdout.contains("streaming"));
        plain("drop")
            .finish()
            .expect_code(1)
            .expect_log("is running");
        running.terminate();
        assert!(
            plain("drop")
                .succeed()
                .stdout
                .contains("removed the stored position")
        );
    });
}

#[test]
fn a_pipeline_that_reads_the_log_does_not_turn_into_one_that_polls() {
    let (db, target) = (Database::create(), Database::create());
    db.sql("CREATE TABLE t (id serial PRIMARY KEY)");
    rowtide()
        .args(["run", &db.url(), &target.url()])
        .once()
        .succeed();
    let polling = |verb| command(verb, &db.url(), "incrementing").arg(target.url());
    stops(&polling("run"), &["mode: was unset"]);
    stops(
        &polling("run").arg("--recopy"),
        &["has read the log", "rowtide drop"],
    );
    let dropped = rowtide()
        .args(["drop", &db.url(), &target.url()])
        .set("mode", "bulk");
    dropped.succeed();
    assert_eq!(db.slots(), [""; 0]);
}

#[test]
fn another_cursor_has_the_table_copied_again() {
    let db = Db::create(Engine::Sqlite);
    db.sql(TABLE);
    db.fill(1);
    let printer = Printer::new(&db, "incrementing");
    assert_eq!(printer.sync(), "r1=0");
    let by_time = printer
        .run
        .set("mode", "timestamp")
        .set("timestamp.column.name", "changed");
    stops(&by_time, &["mode: was `incrementing`"]);
    let again = by_time.arg("--from-now").once().succeed();
    assert_eq!(summary(&again.json_lines()), "r1=0");
}

#[test]
fn check_reports_every_table_that_cannot_be_polled() {
    on(Engine::KINDS, |db| {
        db.sql("CREATE TABLE a (id {ID}, chagned {TIME}); CREATE TABLE b (id {ID}, changed {TIME}); CREATE TABLE c (changed {TIME})");
        let target = Database::create();
        let check = command("check", &db.url(), BOTH)
            .arg(target.url())
            .set("tables", "a,b,c,d");
        let report = check
            .finish()
            .expect_code(1)
            .expect_log("3 blockers")
            .stdout;
        for words in [
            "a has no column `changed`\nhelp: the nearest is `chagned`",
            "b starts with changed, so each poll scans the table",
            "c has no key",
            "`d` matches no table",
        ] {
            assert!(report.contains(words), "{words} in {report}");
        }
    });
}

#[test]
fn settings_that_cannot_work_are_refused_before_anything_is_opened() {
    const POSTGRES: &str = "postgres://app@127.0.0.1:1/shop";
    for (source, settings, words) in [
        ("sqlite:a.db", "mode=often", "`often` is not one of bulk"),
        (
            "sqlite:a.db",
            "mode=timestamp",
            "`timestamp.column.name`: this mode needs",
        ),
        (
            "sqlite:a.db",
            "mode=bulk timestamp.initial=5",
            "this mode has no timestamp",
        ),
        (
            "sqlite:a.db",
            "mode=bulk query=q query.suffix=x",
            "pages the rows itself",
        ),
        (
            "sqlite:a.db",
            "mode=bulk query=q tables=t",
            "either tables or a `query`",
        ),
        (
            "sqlite:a.db",
            "mode=bulk table.include.list=(",
            "not a regular expression",
        ),
        (
            "sqlite:a.db",
            "mode=bulk column.map.a=date",
            "`date` is not one of text",
        ),
        ("sqlite:", "mode=bulk", "names a file"),
        (
            POSTGRES,
            "timestamp.column.name=a",
            "needs the setting `mode`",
        ),
    ] {
        let settings = settings.split(' ').flat_map(|setting| ["--set", setting]);
        let run = rowtide().args(["run", source]).args(settings);
        run.finish().expect_code(2).expect_log(words);
    }
}

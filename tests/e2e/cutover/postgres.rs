use rowtide_kit::Database;
use rowtide_kit::servers::Postgres;
use serde_json::json;

use super::*;

const SHOP: &str = "
    CREATE TABLE customers (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, email text NOT NULL UNIQUE);
    CREATE TABLE orders (id bigserial PRIMARY KEY, customer int REFERENCES customers ON DELETE CASCADE,
        total int DEFAULT 1 CHECK (total > 0));
    CREATE INDEX orders_by_customer ON orders (customer);
    CREATE TABLE visits (page text); ALTER TABLE visits REPLICA IDENTITY FULL;
    CREATE SEQUENCE tickets; CREATE SEQUENCE invoices;
    CREATE VIEW big AS SELECT id FROM orders WHERE total > 100;
    CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO public.visits VALUES (''new''); RETURN NULL; END';
    INSERT INTO customers (email) SELECT 'c' || n FROM generate_series(1, 2000) n;
    INSERT INTO orders (customer) SELECT id FROM customers;
    CREATE TRIGGER noted AFTER INSERT ON customers FOR EACH ROW EXECUTE FUNCTION note()";

#[track_caller]
fn assert_equal(left: &Database, right: &Database) {
    assert_same(|it| left.rows(it), |it| right.rows(it));
}

/// Its tables, columns, indexes, constraints and types, without our own.
fn schema(db: &Database) -> Vec<String> {
    db.column(
        "SELECT concat_ws(' ', relname, attname, atttypid, atttypmod, attnotnull, atthasdef) FROM pg_class c
         JOIN pg_attribute ON attrelid = c.oid WHERE relnamespace = 'public'::regnamespace
         UNION ALL SELECT conname || oid FROM pg_constraint WHERE connamespace = 'public'::regnamespace
         UNION ALL SELECT typname FROM pg_type WHERE typnamespace = 'public'::regnamespace ORDER BY 1",
    )
}

#[test]
fn migrates_under_load_and_rolls_back() {
    let options = Postgres::options().without_fsync();
    let server = options
        .setting("max_prepared_transactions", "2")
        .start()
        .unwrap();
    let (old, new) = (Database::create_on(&server), Database::create_on(&server));
    old.sql(SHOP);
    new.sql("CREATE TABLE own (id int PRIMARY KEY)");
    let forward = |verb| command(verb, &old.url(), &new.url());
    let back = |verb| command(verb, &new.url(), &old.url());
    let mut session = old.session();
    let load = Load::start("a", move |sql| session.sql(sql));
    let mut running = forward("run").spawn();
    running.wait_for_log("streaming");
    forward("verify").succeed();

    // A rehearsal names all that is wrong, and disturbs nothing.
    let (mut open, mut prepared) = (old.session(), old.session());
    open.sql("BEGIN; INSERT INTO visits VALUES ('open')");
    prepared.sql("BEGIN; INSERT INTO visits VALUES ('prepared'); PREPARE TRANSACTION 'pay''ment'");
    let pid = open.text("SELECT pg_backend_pid()");
    let words = [
        "still being written",
        &format!("pg_terminate_backend({pid})"),
        "COMMIT PREPARED 'pay''ment'",
        "session_replication_role",
        "views: big",
        "functions: note()",
        "triggers: noted on customers",
    ];
    verdict(&forward("cutover").arg("--reverse"), false, &words);
    assert!(running.is_running() && new.slots().is_empty());
    load.stop();
    open.sql("COMMIT");
    prepared.sql("COMMIT PREPARED 'pay''ment'");
    let grant = format!(
        "GRANT SET ON PARAMETER session_replication_role TO {}, {}",
        old.name(),
        new.name()
    );
    old.superuser().sql(&grant);

    old.sql("SELECT setval('orders_id_seq', 90000), setval('tickets', 77); ALTER SEQUENCE invoices RESTART WITH 5000");
    new.sql("DROP INDEX orders_by_customer; ALTER TABLE orders ALTER total DROP DEFAULT");
    let before = schema(&old);
    let report = json_go(&forward("cutover").arg("--reverse"));
    assert_eq!(
        (&report["missing"], &report["different"]),
        (&json!([]), &json!([]))
    );
    assert_eq!(report["verify"]["tables"].as_array().unwrap().len(), 3);
    let printed = report["reverse_command"].as_str().unwrap();
    assert!(printed.ends_with("--tables '!public.own'") && !printed.contains(old.password()));
    assert_eq!(
        new.int("SELECT count(*) FROM pg_indexes WHERE indexname = 'orders_by_customer'"),
        1
    );
    assert_equal(&old, &new);
    let log = running.wait().expect_code(1).stderr;
    assert!(old.slots().is_empty() && !log.contains("keeps its slot"));

    // What is written before the reverse pipeline first runs is not lost.
    assert_eq!(
        new.text("INSERT INTO orders (customer) VALUES (1) RETURNING id || ' ' || total"),
        "90001 1"
    );
    assert_eq!(new.int("SELECT nextval('tickets')"), 78);
    assert_eq!(new.int("SELECT nextval('invoices')"), 5000);
    let mut session = new.session();
    let load = Load::start("b", move |sql| session.sql(sql));
    verdict(
        &forward("cutover").arg("--reverse"),
        true,
        &["set up earlier"],
    );
    for echo in [
        forward("run"),
        forward("recopy"),
        forward("verify").arg("--repair"),
    ] {
        echo.finish().expect_code(1).expect_log("was reversed");
    }
    assert!(forward("status").succeed().stdout.contains(": reversed"));
    let reverse = back("run").args(["--tables", "!public.own"]);
    let mut running = reverse.spawn();
    running.wait_for_log("streaming");
    load.stop();

    new.sql(
        "CREATE INDEX ON orders (total); DROP INDEX orders_by_customer; CREATE TYPE mood AS ENUM ('glad');
         ALTER TABLE customers ALTER email DROP NOT NULL; ALTER TABLE orders ADD note text;
         INSERT INTO orders (customer, note) VALUES (2, 'kept'); SELECT setval('orders_id_seq', 200000)",
    );
    running
        .wait()
        .expect_code(1)
        .expect_log("add column note text to public.orders");
    assert_eq!(schema(&old), before);
    old.sql("ALTER TABLE orders ADD note text");
    let before = schema(&old);

    let words = [
        "indexes: orders_total_idx on orders",
        "tables: public.own",
        "equal",
    ];
    verdict(&back("cutover").arg("--reverse"), true, &words);
    assert_equal(&old, &new);
    assert_eq!(schema(&old), before);
    assert_eq!(
        old.column("SELECT note FROM orders WHERE note IS NOT NULL"),
        ["kept"]
    );
    assert_eq!(old.int("SELECT nextval('orders_id_seq')"), 200_001);
    old.sql(&purchase("back"));
    forward("run").once().succeed();
    assert_equal(&old, &new);
    old.sql("ALTER TABLE orders ALTER note SET DEFAULT 'x'");
    verdict(
        &forward("cutover"),
        false,
        &["missing in the target", "defaults: orders.note"],
    );
}

#[test]
fn says_no_until_the_target_is_whole() {
    let (old, new) = (Database::create(), Database::create());
    old.sql(
        "CREATE TABLE t (id serial PRIMARY KEY, code text UNIQUE, n int CHECK (n > 0)); CREATE INDEX ON t (n);
         CREATE TABLE u (id int PRIMARY KEY, n int, secret text);
         INSERT INTO t (code, n) VALUES ('a', 1); INSERT INTO u VALUES (1, 1, 'x')",
    );
    new.sql("CREATE TABLE t (id int PRIMARY KEY, code text, n int); CREATE INDEX mine ON t (n)");
    let cutover = command("cutover", &old.url(), &new.url());
    verdict(&cutover, false, &["has not run yet"]);
    command("cutover", &old.url(), "file:events.jsonl")
        .finish()
        .expect_code(2);
    let run = command("run", &old.url(), &new.url()).set("column.type.u.n", "bigint");
    run.set("column.exclude.list", "public.u.secret")
        .once()
        .succeed();

    let words = [
        "unique indexes: t_code_key on t",
        "checks: t_n_check on t",
        "defaults: t.id",
        "numbering of t is not past",
        "`column.exclude.list` cannot be undone",
    ];
    let said = verdict(&cutover.arg("--reverse"), false, &words).stdout;
    assert!(!said.contains("t_n_idx"), "{said}");

    new.sql("ALTER TABLE t ALTER id ADD GENERATED BY DEFAULT AS IDENTITY; UPDATE u SET n = 2");
    let cutover = cutover.arg("--accept-schema");
    verdict(&cutover, false, &["NOT equal", "--repair"]);
    verdict(
        &cutover.arg("--no-verify"),
        true,
        &["not compared", "checks: t_n_check on t"],
    );
    assert_eq!(new.int("INSERT INTO t DEFAULT VALUES RETURNING id"), 2);
    assert_eq!(new.text("SELECT pg_typeof(n) FROM u"), "bigint");
}

#[test]
fn the_way_back_is_set_up_whole_or_not_at_all() {
    let server = Postgres::options().without_fsync().start().unwrap();
    let (old, new) = (Database::create_on(&server), Database::create_on(&server));
    old.sql("CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 1)");
    let forward = |verb| {
        let own = [
            ("slot.name", "mine"),
            ("publication.name", "mine"),
            ("publication.autocreate", "true"),
        ];
        own.iter()
            .fold(command(verb, &old.url(), &new.url()), |it, (key, text)| {
                it.set(key, text)
            })
    };
    let mut running = forward("run").spawn();
    running.wait_for_log("streaming");
    old.sql("ALTER TABLE t DROP n; INSERT INTO t VALUES (2)");
    verdict(
        &forward("cutover"),
        true,
        &["only the target has column t.n"],
    );
    assert!(running.is_running());
    running.terminate();
    new.sql("ALTER TABLE t DROP n");

    let (reverse, mut analyzer) = (forward("cutover").arg("--reverse"), new.session());
    analyzer.sql("BEGIN; LOCK t IN SHARE UPDATE EXCLUSIVE MODE");
    verdict(&reverse, false, &["nothing was reversed"]);
    analyzer.sql("COMMIT");
    verdict(&reverse, true, &["equal"]);

    // As if it had been killed before its verdict, and the application had stayed where it was.
    new.sql(r#"UPDATE _rowtide._rowtide_state SET value = '"begun"' WHERE name = 'entry.retired'"#);
    old.sql("INSERT INTO t VALUES (3)");
    verdict(&reverse, true, &["equal"]);
    assert_eq!(new.int("SELECT count(*) FROM t"), 3);
}

#[test]
fn a_role_that_owns_no_table_can_roll_back_through_its_publication() {
    let (old, new) = (Database::create(), Database::create());
    old.superuser().sql(&format!(
        "CREATE TABLE t (id int PRIMARY KEY); GRANT ALL ON t TO {}; CREATE PUBLICATION given FOR TABLE t",
        old.name()
    ));
    let forward = |verb| command(verb, &old.url(), &new.url());
    let run = forward("run").set("publication.name", "given").once();
    run.succeed();
    json_go(&forward("cutover").arg("--reverse"));
    new.sql("INSERT INTO t VALUES (1)");
    let report = json_go(&command("cutover", &new.url(), &old.url()).arg("--reverse"));
    let printed = report["reverse_command"].as_str().unwrap();
    assert!(printed.contains("publication.name=given"), "{printed}");
    old.sql("INSERT INTO t VALUES (2)");
    run.succeed();
    assert_eq!(new.column("SELECT id FROM t ORDER BY id"), ["1", "2"]);
}

#[test]
fn sqlite_and_another_zone_have_no_way_back() {
    let old = Database::create();
    old.sql(
        "CREATE TABLE t (id serial PRIMARY KEY, at timestamptz); INSERT INTO t (at) VALUES (now())",
    );
    for (zone, word) in [
        ("UTC", "not possible yet"),
        ("Europe/Berlin", "`target.timezone` cannot be undone"),
    ] {
        let file = rowtide_kit::SqliteFile::create();
        let sink = file.url();
        let (run, cutover) = (
            command("run", &old.url(), &sink),
            command("cutover", &old.url(), &sink),
        );
        run.set("target.timezone", zone).once().succeed();
        verdict(&cutover, true, &["equal", word]);
        verdict(&cutover.arg("--reverse"), false, &["for --reverse"]);
    }
}

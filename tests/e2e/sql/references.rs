//! Foreign keys in the target, with and without the right to switch them off.

use super::*;

const SHOP: &str = "
    CREATE TABLE a_lines (id int PRIMARY KEY, order_id int NOT NULL, note text);
    CREATE TABLE b_orders (id int PRIMARY KEY, customer int, latest_line int);
    CREATE TABLE c_customers (id int PRIMARY KEY, boss int REFERENCES c_customers);
    ALTER TABLE a_lines ADD FOREIGN KEY (order_id) REFERENCES b_orders ON DELETE CASCADE ON UPDATE CASCADE;
    ALTER TABLE b_orders ADD FOREIGN KEY (customer) REFERENCES c_customers ON DELETE CASCADE ON UPDATE CASCADE,
                         ADD FOREIGN KEY (latest_line) REFERENCES a_lines DEFERRABLE INITIALLY DEFERRED;";
const ROWS: &str = "
    INSERT INTO c_customers SELECT n, nullif(n + 1, 6) FROM generate_series(1, 5) n;
    INSERT INTO b_orders SELECT n, n % 5 + 1, n FROM generate_series(1, 20) n;
    INSERT INTO a_lines SELECT n, (n - 1) % 20 + 1 FROM generate_series(1, 60) n;";
const TABLES: &[&str] = &["a_lines", "b_orders", "c_customers"];

fn foreign_keys(db: &Database) -> Vec<String> {
    db.column("SELECT conname || pg_get_constraintdef(oid) FROM pg_constraint WHERE contype = 'f' ORDER BY 1")
}

#[test]
fn sq11_no_child_is_lost_and_the_keys_stay() {
    let source = format!("{SHOP}{ROWS}");
    for replica in [
        Replica::of(&source),
        Replica::into(&source, SHOP),
        Replica::into(&source, SHOP).privileged(),
    ] {
        for statements in [
            "",
            "UPDATE c_customers SET id = 100 WHERE id = 1; UPDATE b_orders SET id = id + 1000 WHERE id < 4",
            "INSERT INTO b_orders VALUES (50, 2, 500); INSERT INTO a_lines VALUES (500, 50);
             UPDATE a_lines SET order_id = 50 WHERE order_id = 7; DELETE FROM b_orders WHERE id = 7",
            // In one statement a row may come before the one that it refers to. The move forces the source's order.
            "INSERT INTO c_customers VALUES (7, 8), (8, 7); UPDATE b_orders SET id = 2000 WHERE id = 8",
            "DELETE FROM c_customers WHERE id = 100",
            &format!("TRUNCATE c_customers CASCADE; {ROWS}"),
        ] {
            replica.follows(statements, TABLES);
            assert_eq!(foreign_keys(&replica.target), foreign_keys(&replica.source), "{statements}");
        }
        replica
            .command("recopy")
            .args(["--tables", "b_orders"])
            .succeed();
        replica.follows("", TABLES);
        assert_eq!(foreign_keys(&replica.target), foreign_keys(&replica.source));
    }
}

#[test]
fn sq11_a_foreign_key_of_the_target_alone_survives_a_new_key() {
    let tables = "CREATE TABLE p (id int PRIMARY KEY); CREATE TABLE c (id int PRIMARY KEY, p int);";
    let replica = Replica::into(
        &format!("{tables} INSERT INTO p VALUES (1); INSERT INTO c VALUES (1, 1)"),
        &format!("{tables} ALTER TABLE c ADD FOREIGN KEY (p) REFERENCES p ON DELETE CASCADE"),
    );
    replica.sync();
    replica.follows("UPDATE p SET id = 2; UPDATE c SET p = 2", &["p", "c"]);
    assert_eq!(foreign_keys(&replica.target).len(), 1);
}

#[test]
fn sq12_a_trigger_of_the_target_never_rewrites_a_row() {
    let table = "CREATE TABLE t (id int PRIMARY KEY, touched text);";
    let replica = Replica::into(
        &format!("{table} INSERT INTO t VALUES (1, 'source')"),
        &format!(
            "{table} CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.touched = ''trigger''; RETURN NEW; END';
             CREATE TRIGGER touch BEFORE INSERT OR UPDATE ON t FOR EACH ROW EXECUTE FUNCTION touch()"
        ),
    );
    replica.stops(&["touch", "session_replication_role"]);
    let replica = replica.privileged();
    replica.follows("", &["t"]);
    replica.follows("UPDATE t SET touched = 'again'", &["t"]);
}

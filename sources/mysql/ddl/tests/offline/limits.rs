//! Text that no server would log. Were the work on it not linear, these tests would not end.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::*;

const MIGRATIONS: &str = include_str!("../migrations.sql");

#[test]
fn deep_and_long_statements_are_read_in_one_pass() {
    const TIMES: usize = 20_000;
    let mut session = Session::after("CREATE TABLE t (a int)");
    let (open, close) = ("(".repeat(TIMES), ")".repeat(TIMES));
    session.run(&format!(
        "ALTER TABLE t ADD b int CHECK {open}1{close} NOT NULL"
    ));
    assert_eq!(session.show("t"), "a int, b int!");
    for (start, repeated) in [
        ("ALTER TABLE t ", "ADD c int, "),
        ("ALTER TABLE t ", "ADD ("),
        ("ALTER TABLE t ", ") "),
        ("ALTER TABLE t ", "ADD PRIMARY KEY (a), "),
        ("ALTER TABLE t ", "ADD FOREIGN KEY (a) REFERENCES p (a), "),
        ("ALTER TABLE t X /*!99999 ", "/* */"),
    ] {
        let mut session = Session::after("CREATE TABLE t (a int)");
        session.run(&format!("{start}{}", repeated.repeat(TIMES)));
        assert_eq!(session.show("t"), "unknown", "{repeated}");
    }
    assert_eq!(session.run(&format!("UPDATE {open}t SET a = 1")), "");
    session.run(&format!(
        "RENAME TABLE {}t TO u",
        "t TO u, u TO t, ".repeat(TIMES)
    ));
    assert_eq!(session.show("u"), "a int, b int!");
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: std::env::var("ROWTIDE_TEST_CASES").map_or(256, |count| count.parse().unwrap()),
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_mangled_statement_changes_only_the_tables_that_it_reports(
        line in select(Vec::from_iter(MIGRATIONS.lines())),
        other in select(Vec::from_iter(MIGRATIONS.lines())),
        cuts: [prop::sample::Index; 2],
        sql_mode: u64,
    ) {
        let mut session = Session { sql_mode, ..Session::after(MIGRATIONS) };
        let before = session.catalog.tables.clone();
        let sql = format!("{}{}", &line[..cuts[0].index(line.len())], &other[cuts[1].index(other.len())..]);
        let reported = session.catalog.replace(&session.parse(&sql));
        for (name, earlier) in &reported {
            prop_assert_eq!(earlier.as_ref(), before.get(name));
        }
        let mut tables = [before, session.catalog.tables];
        tables.iter_mut().for_each(|it| it.retain(|name, _| !reported.contains_key(name)));
        prop_assert_eq!(&tables[0], &tables[1]);
    }
}

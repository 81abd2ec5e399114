//! The catalog against real servers, over random DDL and over chosen statements.

mod chosen;
mod statements;
mod witness;

use fastrand::Rng;
use rowtide_kit::conformance::variable;
use rowtide_kit::servers::Flavor;
use statements::Inventor;
use witness::Witness;

use crate::mysql::server;

const STATEMENTS_PER_CASE: usize = 40;

#[derive(Debug, Default)]
struct Tally {
    accepted: usize,
    unknown: usize,
    copied_again: usize,
    crashes: usize,
}

fn run_case(
    witness: &mut Witness,
    flavor: Flavor,
    seed: u64,
    tally: &mut Tally,
) -> Result<(), String> {
    let mut rng = Rng::with_seed(seed);
    let mut script = String::new();
    witness.failed = false;
    witness.follow(
        "SET foreign_key_checks = 0; DROP DATABASE other; CREATE DATABASE other;
        DROP DATABASE d; CREATE DATABASE d CHARACTER SET utf8mb4; USE d; SET foreign_key_checks = 1",
    );
    witness
        .db
        .sql("USE d; SET sql_mode = 'NO_AUTO_VALUE_ON_ZERO', foreign_key_checks = 0");
    for _ in 0..STATEMENTS_PER_CASE {
        let catalog = witness.catalog.clone();
        let mut inventor = Inventor {
            rng: &mut rng,
            catalog: &catalog,
            is_mariadb: witness.dialect.is_mariadb,
        };
        let sql = format!("{}; {}", inventor.settings(), inventor.statement());
        let start = witness.log_end();
        let is_accepted = witness.session.try_sql(&sql).is_ok();
        match witness.log_end() {
            // MySQL 9.6 does, for one, at a new index on a table whose key was moved in place.
            None => {
                eprintln!("the server has crashed at {sql}");
                tally.crashes += 1;
                *witness = Witness::start(server(flavor));
                return Ok(());
            }
            // Even a statement that fails may have done something, and is then logged.
            end if end == start && !is_accepted => continue,
            _ => {}
        }
        witness.failed = !is_accepted;
        if is_accepted {
            script += &format!("{sql};\n");
        }
        let effect =
            (witness.judge()).map_err(|lie| format!("seed {seed}:\n{script}at {sql}\n{lie}\n"))?;
        tally.accepted += usize::from(is_accepted);
        tally.unknown += usize::from(effect.unknown);
        tally.copied_again += usize::from(effect.rewrites || effect.removals);
        if effect.unknown {
            eprintln!("unknown after {sql}");
        }
        for (name, table) in &witness.catalog.tables {
            if catalog.tables.get(name) != Some(table) {
                // A row that the table refuses is not needed.
                _ = witness
                    .db
                    .try_sql(&inventor.rows(name, table.definition.as_ref().unwrap()));
            }
        }
        witness.take_rows();
    }
    Ok(())
}

fn run_cases(flavor: Flavor) {
    let cases = variable("ROWTIDE_TEST_CASES", 4);
    let first = variable("ROWTIDE_TEST_SEED", 0);
    let mut witness = Witness::start(server(flavor));
    let mut tally = Tally::default();
    let outcomes =
        (first..first + cases).map(|seed| run_case(&mut witness, flavor, seed, &mut tally));
    let failures = outcomes
        .filter_map(Result::err)
        .inspect(|lie| eprintln!("{flavor:?}, {lie}"));
    let failures = failures.count();
    eprintln!("{flavor:?}: {tally:?}");
    assert_eq!(failures, 0);
    // Doubting everything would pass the checks above.
    assert!(tally.accepted * 3 > cases as usize * STATEMENTS_PER_CASE);
    assert!(tally.unknown * 8 < tally.accepted);
    assert!(tally.copied_again * 3 < tally.accepted);
}

#[test]
fn my1_my11_random_ddl_is_followed_and_changes_no_row_unnoticed_on_mysql_9() {
    run_cases(Flavor::Mysql9);
}

#[test]
fn my1_my11_random_ddl_is_followed_and_changes_no_row_unnoticed_on_mysql_8() {
    run_cases(Flavor::Mysql8);
}

#[test]
fn my1_my11_random_ddl_is_followed_and_changes_no_row_unnoticed_on_mariadb() {
    run_cases(Flavor::Mariadb);
}

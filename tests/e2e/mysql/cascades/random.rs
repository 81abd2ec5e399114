//! Random writes to a schema with every shape of cascade, while the pipelines are killed.

use std::time::Duration;

use fastrand::Rng;
use rowtide_kit::Rowtide;
use rowtide_kit::conformance::variable;

use super::*;

const ROUNDS: usize = 4;
const TRANSACTIONS_PER_ROUND: usize = 50;

/// Values are few, so that they are used again soon. The server refuses many of these.
pub fn statement(random: &mut Rng) -> String {
    let mut number = |most| random.u32(1..=most);
    let (tenant, other_tenant, order) = (number(6), number(6), number(5));
    let (user, other_user, folder, some) = (number(24), number(24), number(40), number(1000));
    let email = format!("{}{}", ["User", "Zoé"][some as usize % 2], some % 40);
    let any = |table: &str, count| format!("FROM {table} ORDER BY RAND({some}) LIMIT {count}");
    match number(32) {
        1..=3 => format!("INSERT INTO tenants VALUES ({tenant}, 't{some}')"),
        4..=7 => format!(
            "INSERT INTO users SELECT {user}, id, (SELECT MAX(id) FROM users u WHERE id < {other_user}), '{email}' {}",
            any("tenants", 1)
        ),
        8..=10 => format!(
            "INSERT IGNORE INTO orders SELECT tenant, {order}, id, {some} {}",
            any("users", 4)
        ),
        11..=12 => format!(
            "INSERT IGNORE INTO items SELECT tenant, number, {order}, {some} {}",
            any("orders", 6)
        ),
        13..=14 => format!(
            "INSERT INTO notes SELECT tenant, number, buyer, 'n{}' {}",
            some % 2,
            any("orders", 4)
        ),
        15..=16 => format!(
            "INSERT IGNORE INTO logins SELECT (id + {some}) % 50, IF({some} < 200 AND email REGEXP '^User', UPPER(email), email) {}",
            any("users", 4)
        ),
        17..=19 => format!(
            "INSERT INTO folders SELECT {folder}, (SELECT MAX(id) FROM folders f WHERE id < {folder}), id {}",
            any("users", 1)
        ),
        20 => format!("DELETE FROM tenants WHERE id = {tenant} AND {some} % 2 = 0"),
        21 => format!("DELETE FROM users WHERE id IN ({user}, {other_user})"),
        22 => format!("DELETE FROM orders WHERE number = {order} AND tenant <= {tenant}"),
        23 => format!("DELETE FROM folders WHERE id = {folder}"),
        24 => format!("UPDATE tenants SET id = {other_tenant} WHERE id = {tenant}"),
        25 => format!("UPDATE users SET id = {other_user} WHERE id = {user}"),
        26 => {
            format!("UPDATE users SET email = IF({some} < 200, NULL, '{email}') WHERE id = {user}")
        }
        27 => format!(
            "UPDATE IGNORE orders SET number = {order}, total = {some} WHERE tenant = {tenant}"
        ),
        28 => format!("UPDATE orders SET buyer = {user} WHERE number = {order}"),
        29 => format!("UPDATE notes SET body = 'n{some}' WHERE tenant = {tenant} LIMIT 2"),
        30 => format!("DELETE FROM notes WHERE number = {order} LIMIT 2"),
        31 => format!("UPDATE folders SET up = {folder} WHERE owner = {user}"),
        _ => format!(
            "REPLACE INTO users SELECT {user}, id, NULL, '{email}' {}",
            any("tenants", 1)
        ),
    }
}

fn survives(flavor: Flavor, seed: u64, targets: &[Target]) {
    eprintln!("=== seed {seed}");
    let source = database(flavor, &format!("{SHOP}{ROWS}"));
    // A busy keyless table is copied under a lock.
    source.grant("LOCK TABLES");
    let (mut random, mut session) = (Rng::with_seed(seed), source.session());
    // It runs only now and then, and so gets long stretches of cascades and other changes.
    let late = match seed % 2 {
        0 => Target::sqlite().history(),
        _ => Target::privileged_postgres(),
    };
    late.sync(&source);
    let runs = Vec::from_iter(targets.iter().map(|it| it.command("run", &source)));
    let mut running = Vec::from_iter(runs.iter().map(Rowtide::spawn));
    for round in 0..ROUNDS {
        for _ in 0..TRANSACTIONS_PER_ROUND {
            session.sql("BEGIN");
            for _ in 0..random.usize(1..8) {
                let _refused = session.try_sql(&statement(&mut random));
            }
            session.sql(if random.u8(..20) == 0 {
                "ROLLBACK"
            } else {
                "COMMIT"
            });
            std::thread::sleep(Duration::from_millis(random.u64(..10)));
        }
        if round % 2 == 1 {
            late.follows(&source, TABLES);
        }
        // A fault that a later delete would hide shows here.
        let checked = round % targets.len();
        let killed = [checked, random.usize(..targets.len())];
        for which in killed {
            let mut victim = running.remove(which);
            assert!(victim.is_running(), "{}", victim.stderr());
            victim.kill();
            if which == checked && round > 1 {
                targets[which].sync(&source);
                targets[which].assert_equal(&source, TABLES);
            }
            running.insert(which, runs[which].spawn());
        }
    }
    drop(running);
    for target in targets {
        target.sync(&source);
        target.assert_equal(&source, TABLES);
    }
}

#[test]
fn my2_random_writes_and_kills_leave_every_child_right() {
    let cases = variable("ROWTIDE_TEST_CASES", 1);
    for (seed, flavor) in (0..cases).flat_map(|_| flavors()).enumerate() {
        let targets = match (seed + seed / 3) % 3 {
            0 => [
                Target::privileged_postgres(),
                Target::mysql(flavor).history(),
                Target::sqlite(),
            ],
            1 => [
                Target::postgres(),
                Target::mysql(flavor),
                Target::sqlite().history(),
            ],
            _ => [
                Target::postgres().history(),
                Target::mysql(flavor),
                Target::sqlite(),
            ],
        };
        survives(flavor, seed as u64, &targets);
    }
}

//! Files that are rotated under a running pipeline, or while it is down.

use std::fs;
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rowtide_kit::{Probe, SqliteFile};

use super::Lines;

const ROWS: &str = "SELECT value FROM app ORDER BY rowid";

#[test]
fn every_line_arrives_once_across_kills_while_a_program_writes_and_rotates() {
    let (file, db) = (Lines::create("app.log", ""), SqliteFile::create());
    let (run, probe) = (file.command("run").arg(db.url()), Probe::default());
    run.once().succeed();
    let done = AtomicBool::new(false);
    let write = || {
        let (mut open, mut count) = (file.open(), 0);
        while !done.load(Ordering::Relaxed) {
            write!(open, "line ").unwrap();
            std::thread::sleep(Duration::from_millis(1));
            writeln!(open, "{count}").unwrap();
            count += 1;
            // It reopens its file only some lines after the rotation.
            match count % 50 {
                40 => {
                    fs::rename(file.path(), file.beside(&format!(".{count}"))).unwrap();
                    file.open();
                }
                0 => open = file.open(),
                _ => {}
            }
        }
        count
    };
    let count = std::thread::scope(|scope| {
        let writer = scope.spawn(write);
        let kills = scope.spawn(|| {
            for lines in [1, 300, 20, 400, 70] {
                let mut running = probe.spawn(&run);
                probe.wait_until(&mut running, "lines", || probe.changes() >= lines);
                running.kill().expect_code(137);
            }
        });
        let killed = kills.join();
        done.store(true, Ordering::Relaxed);
        killed.unwrap();
        writer.join().unwrap()
    });
    run.once().succeed();
    let expected = Vec::from_iter((0..count).map(|n| format!("line {n}")));
    assert_eq!(db.column(ROWS), expected);
}

#[test]
fn a_line_that_copytruncate_cuts_in_two_arrives_whole_and_a_truncation_is_reported() {
    let (file, db) = (Lines::create("app.log", "a\nb"), SqliteFile::create());
    let mut running = file.command("run").arg(db.url()).spawn();
    let has = |count| db.has("app") && db.column(ROWS).len() == count;
    running.wait_until("the first line", |_| has(1));
    running.wait_for_log("waits for its line break");
    fs::copy(file.path(), file.beside(".1")).unwrap();
    fs::write(file.path(), "c\nd\n").unwrap();
    running.wait_until("the next lines", |_| has(3));
    running.wait_for_log("between those two steps are lost");

    fs::write(file.path(), "a longer line\n").unwrap();
    running.wait_until("the new line", |_| has(4));
    running.terminate().expect_log("after line 2 are lost");
    assert_eq!(db.column(ROWS), ["a", "bc", "d", "a longer line"]);
}

#[test]
fn a_file_that_was_compressed_meanwhile_stops_it_until_the_loss_is_accepted() {
    let (file, db) = (Lines::create("app.log", "a\n"), SqliteFile::create());
    let run = file.command("run").arg(db.url()).once();
    run.succeed();
    fs::write(file.beside(".new"), "b\n").unwrap();
    fs::write(file.beside(".1.gz"), "compressed").unwrap();
    fs::rename(file.beside(".new"), file.path()).unwrap();
    run.finish().expect_code(1).expect_log("put it back");
    run.arg("--recopy").succeed().expect_log("after line 1");
    run.succeed();
    assert_eq!(db.column(ROWS), ["a", "b"]);
}

//! A pipeline goes on from what the first release has stored.

use std::os::unix::fs::MetadataExt;

use rowtide_kit::Files;
use rusqlite::Connection;

use crate::rowtide;

#[test]
fn it_resumes_from_a_target_of_format_1_and_refuses_a_later_one() {
    let files = Files::create();
    let [source, target] = ["shop.db", "replica.db"].map(|name| files.path(name));
    let sql = |path, statements: &str| Connection::open(path)?.execute_batch(statements);
    let orders = "CREATE TABLE orders (id integer PRIMARY KEY AUTOINCREMENT, note text);
                  INSERT INTO orders VALUES (1, 'a'), (2, 'b'), (3, 'c')";
    sql(&source, orders).unwrap();
    // Another file would be copied again.
    let inode = source.metadata().unwrap().ino().to_string();
    let sample = include_str!("../../stored/1/sqlite-target.sql").replace("10404057", &inode);
    sql(
        &target,
        &sample.replace("/data/shop.db", source.to_str().unwrap()),
    )
    .unwrap();

    let urls = [&source, &target].map(|path| format!("sqlite:{}", path.display()));
    let run = rowtide()
        .arg("run")
        .args(urls)
        .args(["--name", "sample", "--once"]);
    let run = run.set("mode", "incrementing");
    run.succeed().expect_log("0 copied rows and 1 change");
    let notes = "SELECT group_concat(note, '') FROM orders";
    let notes = Connection::open(&target)
        .unwrap()
        .query_row(notes, [], |row| row.get(0));
    assert_eq!(notes, Ok("abc".to_owned()));

    let later = r#"UPDATE _rowtide_state SET value = '{"format":2}' WHERE name = 'entry.stream'"#;
    sql(&target, later).unwrap();
    run.finish().expect_code(1).expect_log("upgrade Rowtide");
}

//! Any bytes, as the events of a dump.
//!
//! The first byte chooses the server, and whether the rest is taken as it is. Otherwise it is a
//! list of type, flags, length and body, which gets sound headers, so that bodies are reached.

#![no_main]

use std::time::Duration;

use libfuzzer_sys::fuzz_target;
use rowtide_mysql_binlog::{GAP, Gtids, Item, Options, read_recorded};

fn write(log: &mut Vec<u8>, code: u8, flags: u8, body: &[u8]) {
    let size = 19 + body.len() as u32;
    // The time, the type and the server, and after the size an end of 0.
    log.extend([0, 0, 0, 0, code, 0, 0, 0, 0]);
    log.extend(size.to_le_bytes());
    log.extend([0, 0, 0, 0, flags, 0]);
    log.extend(body);
}

fn log(choice: u8, mut rest: &[u8]) -> Vec<u8> {
    let server = ["8.4.0", "10.11.0-MariaDB"][usize::from(choice & 1)];
    let mut description = [b"\x04\0", server.as_bytes()].concat();
    description.resize(56, 0);
    description.extend([19, 0, 0, 0, 0, 0]);
    let mut log = Vec::new();
    write(&mut log, 15, 0, &description);
    while let ([code, flags, length, more @ ..], 0) = (rest, choice & 2) {
        let body;
        (body, rest) = more.split_at(more.len().min(usize::from(*length)));
        write(&mut log, *code, *flags, body);
    }
    log.extend(rest);
    log
}

fuzz_target!(|data: &[u8]| {
    let [choice, rest @ ..] = data else { return };
    let options = Options {
        server: String::new(),
        database: "d".into(),
        folds_names: choice & 4 != 0,
        timeout: Duration::ZERO,
    };
    let mut items = Vec::new();
    if let Err(error) = read_recorded(&log(*choice, rest), options, &mut items) {
        assert_eq!(error.code(), Some(GAP));
    }
    let (mut is_open, mut gtids) = (false, Gtids::default());
    for item in &items {
        let is_inside = matches!(item, Item::Statement(_) | Item::Rows(_) | Item::End(_));
        assert_eq!(is_inside, is_open);
        match item {
            Item::Begin(transaction) => {
                is_open = true;
                transaction.gtid.iter().for_each(|gtid| gtids.add(gtid));
            }
            Item::End(_) => is_open = false,
            Item::Rows(rows) => {
                let bitmap = rows.before_columns().len().max(rows.after_columns().len());
                assert_eq!(bitmap, rows.map.types.len().div_ceil(8));
                std::hint::black_box(rows.data());
            }
            _ => {}
        }
    }
    assert!(!is_open);
    assert_eq!(Gtids::parse(&gtids.to_string()).unwrap(), gtids);
});

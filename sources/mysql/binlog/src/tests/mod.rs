mod forged;

use std::io::Write;

use flate2::Compression;
use flate2::write::ZlibEncoder;

use self::forged::{ARTIFICIAL, Forged, MARIADB, MYSQL, options};
use crate::assembler::{Assembler, Purpose, Step};
use crate::event::code;
use crate::input::Input;
use crate::recorded::frame;
use crate::xa::{Search, Xid};
use crate::*;

const WRAP: u64 = 1 << 32;

pub(crate) fn cases(few: u64) -> u64 {
    std::env::var("ROWTIDE_TEST_CASES").map_or(few, |count| count.parse().unwrap())
}

fn keys(items: &[Item]) -> Vec<u8> {
    let key = |item: &Item| match item {
        Item::Rows(rows) => Some(rows.data()[1]),
        _ => None,
    };
    items.iter().filter_map(key).collect()
}

#[track_caller]
fn assert_gap(log: &Forged, words: &str) {
    let error = log.read().unwrap_err();
    assert!(
        error.code() == Some(GAP) && error.message().contains(words),
        "{error}"
    );
}

fn steps(log: &Forged, mut assembler: Assembler) -> rowtide_model::Result<Vec<Step>> {
    let (mut input, mut steps) = (Input(&log.bytes), Vec::new());
    while !input.0.is_empty() {
        steps.push(assembler.push(frame(&mut input, &assembler)?)?);
    }
    Ok(steps)
}

fn deflated(announced: u32, bytes: &[u8]) -> Vec<u8> {
    let head = [&[0x84], &announced.to_be_bytes()[..]].concat();
    let mut encoder = ZlibEncoder::new(head, Compression::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn my19_offsets_stay_true_wherever_the_wrap_falls() {
    for server in [MYSQL, MARIADB] {
        for start in (WRAP - 400..=WRAP).chain([3 * WRAP - 100]) {
            let mut log = Forged::new(server, true, start);
            let mut expected = Vec::new();
            for key in 0..2 {
                expected.push(log.at);
                // The server leaves out an annotation.
                log.begin().at.offset += if server == MARIADB { 50 } else { 0 };
                expected.push(log.insert(key).commit().at);
            }
            let place = |item| match item {
                Item::Begin(transaction) => Some(transaction.start),
                Item::End(end) => Some(end),
                _ => None,
            };
            let places = Vec::from_iter(log.read().unwrap().into_iter().filter_map(place));
            // With holes, an end whose low bits are 0 cannot be told from a blank one.
            if server == MYSQL || expected.iter().all(|at| at.offset != WRAP) {
                assert_eq!(places, expected, "{server} from {start}");
            }
        }
    }
}

#[test]
fn my19_heartbeats_of_every_form_move_only_forward() {
    let last = |log: &Forged| match log.read().unwrap().pop() {
        Some(Item::Idle(at)) => at.offset,
        other => panic!("{other:?}"),
    };
    let mut log = Forged::new(MYSQL, true, WRAP - 10);
    let mut beat = |end: u32, name: &[u8]| last(log.write(code::HEARTBEAT, 0, end, name));
    assert_eq!(beat(u32::MAX - 99, b"a.b.000001"), WRAP - 10);
    assert_eq!(beat(20, b"a.b.000002"), WRAP - 10);
    assert_eq!(beat(20, b"a.b.000001"), WRAP + 20);
    let far = (5 * WRAP).to_le_bytes();
    let body = [b"\x01\x0aa.b.000001\x02\x09\xfe", &far[..], b"\0"].concat();
    assert_eq!(last(log.write(code::HEARTBEAT_V2, 0, 0, &body)), 5 * WRAP);
    let mut log = Forged::new(MARIADB, false, 4);
    let body = [&far[..], b"a.b.000001"].concat();
    assert_eq!(last(log.write(code::HEARTBEAT, 0, 0, &body)), 5 * WRAP);
}

#[test]
fn my19_a_start_past_4_gib_is_reached_by_skipping() {
    let mut log = Forged::new(MYSQL, true, WRAP - 10);
    let start = log.begin().insert(1).event(code::INCIDENT, &[]).commit().at;
    log.begin().insert(2).commit();
    let from = |offset| {
        let skip_to = Some(Coordinates { offset, ..start });
        steps(
            &log,
            Assembler::new(options(), Purpose::Follow(1000), skip_to),
        )
    };
    let starts = from(start.offset)
        .unwrap()
        .into_iter()
        .filter_map(|step| match step {
            Step::Group(group) => Some(group.transaction.start),
            _ => None,
        });
    assert_eq!(Vec::from_iter(starts), [start]);
    assert_eq!(from(start.offset + 1).err().unwrap().code(), Some(GAP));
}

#[test]
fn my19_mariadb_may_not_skip_by_gtid_where_offsets_wrap() {
    let mut log = Forged::new(MARIADB, true, 4);
    log.write(code::GTID_LIST, ARTIFICIAL, 900, &[0; 4]);
    let (file, offset) = (1, 900);
    let idle = Item::Idle(Coordinates { file, offset });
    assert_eq!(log.read().unwrap().pop(), Some(idle));
    let mut assembler = Assembler::new(options(), Purpose::Search, None);
    assembler.files.push(File {
        name: String::new(),
        number: file,
        size: WRAP + 1000,
    });
    assert_eq!(steps(&log, assembler).err().unwrap().code(), Some(GAP));
}

#[test]
fn my19_only_a_crash_may_cut_a_transaction_short() {
    let mut log = Forged::new(MYSQL, true, 4);
    log.begin().insert(1);
    assert_gap(log.clone().begin(), "inside another");
    let rotate = b"\x04\0\0\0\0\0\0\0a.b.000002";
    assert_gap(log.clone().event(code::ROTATE, rotate), "ends inside");
    log.next_file(4).begin().insert(2).commit();
    assert_eq!(keys(&log.read().unwrap()), [2]);
    log.at.file = 0;
    assert_gap(log.next_file(4), "reset");
}

#[test]
fn no_start_is_offered_between_a_description_and_the_start_of_encryption() {
    let mut log = Forged::new(MARIADB, true, 4);
    let entry = log.at;
    log.at.offset = 256;
    // The description says where it ends when the dump starts at the head of the file.
    let description = Forged::description(MARIADB, true);
    log.bytes.truncate(log.bytes.len() - description.len() - 23);
    log.write(code::FORMAT_DESCRIPTION, 0, 256, &description);
    log.event(code::START_ENCRYPTION, &[1; 17]);
    assert_eq!(log.read().unwrap()[1..], [entry, log.at].map(Item::Idle));
}

#[test]
fn my6_an_unknown_event_is_skipped_only_if_it_is_ignorable() {
    let mut log = Forged::new(MARIADB, true, 4);
    log.begin();
    log.flagged(200, 0x80, b"new").insert(1).commit();
    assert_eq!(keys(&log.read().unwrap()), [1]);
    assert_gap(log.event(200, b"new"), "type 200");
}

#[test]
fn my6_a_failed_inflate_is_an_error() {
    let with = |data: &[u8]| {
        let mut log = Forged::new(MARIADB, false, 4);
        log.begin().map("shöp");
        log.rows(code::WRITE_ROWS_COMPRESSED_V1, data).commit();
        log
    };
    let sound = deflated(2, &[0, 9]);
    assert_eq!(keys(&with(&sound).read().unwrap()), [9]);
    assert_gap(&with(&sound[..sound.len() - 6]), "cannot be inflated");
    for announced in [1, 3, 1 << 30] {
        assert_gap(&with(&deflated(announced, &[0, 9])), "cannot be inflated");
    }
    assert_gap(&with(&deflated(u32::MAX, &[0, 9])), "1 GiB");

    let payload = |size: u64| [b"\x02\x01\0\x03\x09\xfe", &size.to_le_bytes()[..], b"\0"].concat();
    let mut log = Forged::new(MYSQL, false, 4);
    log.event(code::ANONYMOUS_GTID, &[0; 42]);
    assert_gap(
        log.clone()
            .event(code::TRANSACTION_PAYLOAD, &payload(5 << 30)),
        "4 GiB",
    );
    // The driver goes on with the next event of the file, as if the payload were empty.
    log.event(code::TRANSACTION_PAYLOAD, &payload(1000))
        .commit();
    let (mut input, mut assembler) = (
        Input(&log.bytes),
        Assembler::new(options(), Purpose::Search, None),
    );
    let error = loop {
        let mut event = frame(&mut input, &assembler).unwrap();
        event.is_inflated = false;
        if let Err(error) = assembler.push(event) {
            break error;
        }
    };
    assert!(error.message().contains("cannot be inflated"), "{error}");
}

#[test]
fn rows_belong_to_the_map_of_their_own_statement() {
    let mut log = Forged::new(MYSQL, false, 4);
    log.begin().insert(1);
    assert_gap(
        log.clone().rows(code::WRITE_ROWS_V1, &[0, 2]),
        "without their table map",
    );
    log.map("SHÖP").rows(code::WRITE_ROWS_V1, &[0, 2]).commit();
    assert_eq!(keys(&log.read().unwrap()), [1]);
    let (mut folding, mut items) = (options(), Vec::new());
    folding.folds_names = true;
    read_recorded(&log.bytes, folding, &mut items).unwrap();
    assert_eq!(keys(&items), [1, 2]);
}

#[test]
fn my7_any_nesting_of_savepoints_leaves_what_a_stack_would() {
    for seed in 0..cases(300) {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut log = Forged::new(MYSQL, false, 4);
        let (mut kept, mut stack) = (Vec::new(), Vec::<(u8, usize)>::new());
        log.begin();
        for key in 0..40 {
            let name = random.u8(..4);
            let place = stack.iter().position(|it| it.0 == name);
            match (random.u8(..4), place) {
                (0, _) => {
                    stack.retain(|it| it.0 != name);
                    stack.push((name, kept.len()));
                    log.query(&format!("SAVEPOINT `s{name}`"));
                }
                (1, Some(place)) => {
                    stack.truncate(place + 1);
                    kept.truncate(stack[place].1);
                    log.query(&format!("ROLLBACK TO S{name}"));
                }
                _ => {
                    kept.push(key);
                    log.insert(key);
                }
            }
        }
        assert_eq!(keys(&log.commit().read().unwrap()), kept, "{seed}");

        // The same comes out when the transaction is too large to hold.
        let once = steps(&log, Assembler::new(options(), Purpose::Follow(0), None));
        let Some(Step::Group(group)) = once.unwrap().pop() else {
            panic!("no group");
        };
        assert!(!group.content.is_held());
        let again = Assembler::new(options(), Purpose::Repeat(group.content.undone), None);
        let items = steps(&log, again)
            .unwrap()
            .into_iter()
            .filter_map(|step| match step {
                Step::Item(item) => Some(item),
                _ => None,
            });
        assert_eq!(keys(&Vec::from_iter(items)), kept, "{seed}");
    }
}

#[test]
fn my7_a_search_does_not_revive_what_a_later_file_has_ended() {
    let mut search = Search::default();
    let mut scan = |log: &Forged| {
        for step in steps(log, Assembler::new(options(), Purpose::Search, None)).unwrap() {
            if let Step::Group(group) = step {
                search.note(group);
            }
        }
        search.end_file();
    };
    let mut later = Forged::new(MYSQL, false, 4);
    later.event(code::ANONYMOUS_GTID, &[0; 42]);
    scan(later.query("XA ROLLBACK X'61',X'',0"));
    let mut earlier = Forged::new(MYSQL, false, 4);
    for name in *b"ab" {
        let xid = [0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, name];
        earlier.begin().insert(name).event(code::XA_PREPARE, &xid);
    }
    scan(&earlier);
    let is_found = |text: &str| search.has_found(&Xid::parse(text.as_bytes()).unwrap());
    assert!(!is_found("X'61',X'',0") && is_found("X'62',X'',0"));
}

#[test]
fn my6_damage_never_panics_and_never_passes_a_checksum() {
    for seed in 0..cases(2000) {
        let mut random = fastrand::Rng::with_seed(seed);
        let has_checksums = random.bool();
        let mut log = Forged::new([MYSQL, MARIADB][random.usize(..2)], has_checksums, 4);
        let head = log.bytes.len();
        log.begin().insert(1).query("SAVEPOINT a").map("shöp");
        log.rows(code::WRITE_ROWS_COMPRESSED_V1, &deflated(2, &[0, 2]));
        log.query("ROLLBACK TO a").query("DO 1").commit();
        let at = random.usize(if has_checksums { head } else { 0 }..log.bytes.len());
        log.bytes[at] ^= random.u8(1..);
        match log.read() {
            Ok(_) => assert!(!has_checksums, "{seed}"),
            Err(error) => assert_eq!(error.code(), Some(GAP), "{seed}"),
        }
    }
}

//! The source against real files, with a sink in memory. Each write gets a time of its own, long
//! ago, so that nothing depends on the clock's ticks or waits for a file to go quiet.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use fastrand::Rng;
use rowtide_model::settings::{Reader, Settings};
use rowtide_model::source::{
    Control, Demand, Flow, Log, Outbox, Pace, Resume, Rows, Source, Stale, Window,
};
use rowtide_model::{Checkpoint, Entries, Position, Record, Result, TableName, Value, async_trait};
use tempfile::TempDir;
use tokio::runtime::{Builder, Runtime};

use crate::FileSource;

#[derive(Default)]
struct Sink {
    lines: Vec<String>,
    checkpoint: Checkpoint,
    position: Option<Position>,
    until: Option<Position>,
}

#[async_trait]
impl Rows for Sink {
    fn offer(&mut self, record: &Record<'_>) -> Result<bool> {
        self.lines.push(match record.value {
            Value::Text(text) => text.to_owned(),
            Value::Wire(_, json) => String::from_utf8(json.into()).unwrap(),
            other => format!("{other:?}"),
        });
        Ok(true)
    }

    async fn make_room(&mut self) -> Result<()> {
        Ok(())
    }
}

#[async_trait]
impl Outbox for Sink {
    fn window(&self, _: &TableName) -> Window {
        Window::SHUT
    }

    async fn boundary(&mut self, position: Position, pace: Pace) -> Result<Flow> {
        self.position = Some(position);
        let is_done = (self.until).map_or(pace == Pace::CaughtUp, |until| position >= until);
        Ok(if is_done { Flow::Stop } else { Flow::Continue })
    }

    async fn commit(&mut self, position: Position) -> Result<()> {
        self.position = Some(position);
        Ok(())
    }

    fn note(&mut self, entries: Entries) {
        self.checkpoint.apply(entries);
    }

    fn distrust(&mut self, _: &TableName, _: Stale) {}

    fn superseded(&mut self, _: &TableName) {}
}

struct World {
    folder: TempDir,
    settings: Settings,
    runtime: Runtime,
    sink: Sink,
    log: Option<Arc<dyn Log>>,
    accept_gap: bool,
    clock: u64,
}

const LIVE: &str = "app.log";

impl World {
    fn new(settings: &[(&str, &str)]) -> Self {
        let owned = |(key, text): &(&str, &str)| (key.to_string(), text.to_string());
        let mut runtime = Builder::new_multi_thread();
        Self {
            folder: TempDir::new().unwrap(),
            settings: settings.iter().map(owned).collect(),
            runtime: runtime.worker_threads(1).enable_time().build().unwrap(),
            sink: Sink::default(),
            log: None,
            accept_gap: false,
            clock: 1_000_000,
        }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn stamp(&mut self, file: &File) {
        self.clock += 1;
        (file.set_modified(UNIX_EPOCH + Duration::from_secs(self.clock))).unwrap();
    }

    fn append(&mut self, name: &str, bytes: impl AsRef<[u8]>) {
        let path = self.path(name);
        let mut file = File::options().create(true).append(true).open(path);
        file.as_mut().unwrap().write_all(bytes.as_ref()).unwrap();
        self.stamp(&file.unwrap());
    }

    /// In place, where the file exists.
    fn overwrite(&mut self, name: &str, bytes: impl AsRef<[u8]>) {
        File::create(self.path(name)).unwrap();
        self.append(name, bytes);
    }

    fn rename(&self, from: &str, to: &str) {
        fs::rename(self.path(from), self.path(to)).unwrap();
    }

    /// As logrotate does it.
    fn rotate(&mut self, by_copy: bool) {
        let name = |number: usize| format!("{LIVE}.{number}");
        let free = (1..).find(|number| !self.path(&name(*number)).exists());
        for number in (1..free.unwrap()).rev() {
            self.rename(&name(number), &name(number + 1));
        }
        match by_copy {
            true => self.append(&name(1), fs::read(self.path(LIVE)).unwrap()),
            false => self.rename(LIVE, &name(1)),
        }
        self.overwrite(LIVE, "");
    }

    /// Reads what there is, and gives the new lines. Unless it runs `once`, it stays open.
    fn run(&mut self, once: bool) -> Result<Vec<String>> {
        let url = format!("file:{}", self.path(LIVE).display());
        let source = FileSource::new(&url, &mut Reader::new(&self.settings))?;
        let (sink, open) = (&mut self.sink, self.log.take().filter(|_| !once));
        let demand = Demand {
            pipeline: "p".into(),
            tables: Default::default(),
            temporary: false,
            streams: true,
            copies: true,
            recopies: true,
            consent: false,
            mirrored: false,
            indexes: false,
            into_tables: false,
            transactional: true,
            refuses: Default::default(),
            copy_lanes: 1,
            thorough: false,
        };
        let accept_gap = std::mem::take(&mut self.accept_gap);
        let log = self.runtime.block_on(async {
            let resume = Resume {
                checkpoint: &sink.checkpoint,
                position: sink.position,
                furthest: Position::default(),
                tables: Vec::new(),
                accept_gap,
            };
            let log = match open {
                Some(log) => log,
                None => {
                    let opened = source.open(&demand, resume).await?;
                    sink.note(opened.entries);
                    opened.log
                }
            };
            sink.until = if once { Some(log.end().await?) } else { None };
            let control = Control {
                durable: tokio::sync::watch::channel(Position::default()).1,
                stop: Default::default(),
            };
            let streamed = log.stream(Position::default(), sink, control);
            let streamed = tokio::time::timeout(Duration::from_secs(60), streamed).await;
            streamed.expect("it does not end").map(|()| log)
        })?;
        self.log = (!once).then_some(log);
        Ok(std::mem::take(&mut sink.lines))
    }

    fn follow(&mut self) -> Vec<String> {
        self.run(false).unwrap()
    }

    fn once(&mut self) -> Vec<String> {
        self.run(true).unwrap()
    }

    fn failure(&mut self) -> String {
        self.run(true).unwrap_err().to_string()
    }
}

const NONE: [&str; 0] = [];
const JSON: (&str, &str) = ("format", "json");

fn numbered(numbers: std::ops::Range<u32>) -> String {
    numbers.map(|number| format!("line {number}\n")).collect()
}

fn utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(unit).collect()
}

#[test]
fn no_line_is_lost_or_repeated_across_random_rotations_and_restarts() {
    let cases = std::env::var("ROWTIDE_TEST_CASES").map_or(20, |it| it.parse().unwrap());
    for seed in 0..cases {
        let (mut random, mut world) = (Rng::with_seed(seed), World::new(&[]));
        let by_copy = seed % 2 == 0;
        let (mut text, mut written, mut read) = (String::new(), 0, Vec::new());
        // Copies are told apart by their bytes, so no two writes are alike.
        let mut more = |random: &mut Rng| {
            let letters = (0..random.usize(8..400)).map(|_| random.alphanumeric());
            let line = String::from_iter(letters) + ["\n", "\r\n"][random.usize(..2)];
            text += &line;
            text.clone()
        };
        world.append(LIVE, "");
        world.follow();
        for _ in 0..60 {
            match random.u8(..10) {
                0..5 => {
                    (0..random.usize(..4)).for_each(|_| drop(more(&mut random)));
                    let text = more(&mut random);
                    // Only a program whose file is copied has its lines cut in two by a rotation.
                    let end = text.len() - if by_copy { random.usize(..5) } else { 0 };
                    world.append(LIVE, &text[written..end]);
                    written = end;
                }
                5 | 6 => world.rotate(by_copy),
                7 => world.log = None,
                _ => read.extend(world.follow()),
            }
        }
        let text = more(&mut random);
        world.append(LIVE, &text[written..]);
        read.extend(world.once());
        let wrong = read.iter().zip(text.lines()).find(|(a, b)| a != b);
        let count = text.lines().count();
        assert_eq!((wrong, read.len()), (None, count), "seed {seed}");
    }
}

#[test]
fn lines_are_the_same_in_each_encoding_wherever_a_write_ends() {
    let text = "a\r\n\r\n\u{10a}\u{a00}\u{1f600}\rz\n";
    let marked = format!("\u{feff}{text}");
    for (bytes, encoding) in [
        (text.into(), "utf-8"),
        (marked.clone().into_bytes(), "windows-1252"),
        (utf16(&marked, u16::to_le_bytes), "utf-8"),
        (utf16(&marked, u16::to_be_bytes), "utf-8"),
        (utf16(text, u16::to_be_bytes), "utf-16be"),
    ] {
        let (mut world, mut read) = (World::new(&[("file.encoding", encoding)]), Vec::new());
        for byte in bytes {
            world.append(LIVE, [byte]);
            read.extend(world.follow());
            world.log = None;
        }
        assert_eq!(read, ["a", "", "\u{10a}\u{a00}\u{1f600}", "z"]);
    }
}

#[test]
fn another_encoding_is_named_or_refused() {
    for bytes in [&b"caf\xe9\n"[..], b"a\0b\0\n\0"] {
        let mut world = World::new(&[]);
        world.append(LIVE, bytes);
        assert!(world.failure().contains("not text in UTF-8"));
    }
    let mut world = World::new(&[("file.encoding", "latin1")]);
    world.append(LIVE, b"caf\xe9\n");
    assert_eq!(world.once(), ["café"]);
}

#[test]
fn a_rotated_file_is_followed_while_it_is_written_to() {
    let mut world = World::new(&[]);
    world.append(LIVE, "a\n");
    assert_eq!(world.follow(), ["a"]);
    world.rotate(false);
    world.append(LIVE, "b\n");
    assert_eq!(world.follow(), ["b"]);
    world.append("app.log.1", "late\n");
    assert_eq!(world.follow(), ["late"]);
    world.rotate(false);
    world.append("app.log.2", "later\n");
    assert_eq!(world.once(), ["later"]);
}

#[test]
fn files_with_a_date_inside_their_names_are_read_and_neighbours_are_not() {
    let mut world = World::new(&[]);
    world.append("app-2026-01-01.log", "before the pipeline\n");
    world.append(LIVE, "a\n");
    assert_eq!(world.once(), ["a"]);
    for (day, line) in [("02", "b\n"), ("03", "c\n")] {
        world.rename(LIVE, &format!("app-2026-01-{day}.log"));
        world.append(LIVE, line);
    }
    for neighbour in ["app-2.log", "app2.log.1", "app.log.lock", "app.pid"] {
        world.append(neighbour, "another's\n");
    }
    assert_eq!(world.once(), ["b", "c"]);
}

#[test]
fn a_truncation_is_noticed_although_the_file_has_grown_past_the_position() {
    for restart in [false, true] {
        let mut world = World::new(&[]);
        world.append(LIVE, numbered(0..500));
        world.follow();
        world.overwrite(LIVE, numbered(1000..2000));
        let read = world.run(restart).unwrap();
        assert!(read.iter().eq(numbered(1000..2000).lines()));
    }
}

#[test]
fn a_copy_gives_away_a_truncation_after_which_the_file_begins_as_before() {
    let mut world = World::new(&[]);
    world.append(LIVE, "started\n");
    world.follow();
    world.append(LIVE, "a\n");
    world.rotate(true);
    world.append(LIVE, "started\nb\n");
    assert_eq!(world.follow(), ["a", "started", "b"]);
}

#[test]
fn a_common_first_line_does_not_hide_a_file_that_was_compressed_unread() {
    for by_copy in [false, true] {
        let mut world = World::new(&[]);
        world.append(LIVE, "started\n");
        world.once();
        world.append(LIVE, "a\n");
        world.rotate(by_copy);
        fs::remove_file(world.path("app.log.1")).unwrap();
        world.append("app.log.1.gz", "compressed");
        world.append(LIVE, "started\nb\n");
        assert!(world.failure().contains("may have had lines after line 1"));
    }
}

#[test]
fn a_common_first_line_does_not_make_one_rotated_file_a_copy_of_another() {
    let mut world = World::new(&[]);
    for text in ["started\n", "started\na\n"] {
        world.append(LIVE, text);
        world.follow();
        world.rotate(false);
        world.follow();
    }
    fs::remove_file(world.path("app.log.2")).unwrap();
    assert_eq!(world.once(), NONE);
}

#[test]
fn files_with_the_same_long_header_are_all_read() {
    let (mut world, header) = (World::new(&[]), "x".repeat(2000));
    world.append(LIVE, format!("{header}\na\n"));
    world.once();
    for line in ["b", "c"] {
        world.rotate(false);
        world.append(LIVE, format!("{header}\n{line}\n"));
    }
    assert!(world.once() == [&header, "b", &header, "c"]);
}

#[test]
fn every_file_that_a_link_has_led_to_is_read() {
    for name in ["app.log.2027010#", "app-2027-01-0#.log"] {
        let (mut world, mut read) = (World::new(&[]), Vec::new());
        for day in ["1", "2", "3"] {
            let name = name.replace('#', day);
            world.append(&name, format!("{day}\n"));
            _ = fs::remove_file(world.path(LIVE));
            std::os::unix::fs::symlink(name, world.path(LIVE)).unwrap();
            if day != "2" {
                read.extend(world.once());
            }
        }
        assert_eq!(read, ["1", "2", "3"]);
    }
}

#[test]
fn a_copy_beside_an_edited_file_is_no_rotation() {
    let mut world = World::new(&[]);
    world.append(LIVE, numbered(0..500));
    world.once();
    world.append("app.log.old", numbered(0..500));
    world.overwrite(LIVE, numbered(0..400) + &numbered(401..502));
    assert!(world.failure().contains("changed within the 500 lines"));
}

#[test]
fn an_unended_first_line_is_sent_once_when_its_file_is_saved_anew() {
    let mut world = World::new(&[]);
    world.append(LIVE, "a");
    assert_eq!(world.follow(), NONE);
    world.append("saved", "a\nb\n");
    world.rename("saved", LIVE);
    assert_eq!(world.follow(), ["a", "b"]);
}

#[test]
fn a_line_break_that_a_truncation_has_cut_in_two_is_one_however_many_copies_follow() {
    let mut world = World::new(&[]);
    world.append(LIVE, "");
    world.once();
    for number in 0..8 {
        world.append(LIVE, format!("{}{number}\r", &"\n"[..number.min(1)]));
        world.rotate(true);
    }
    assert_eq!(world.once().join(","), "0,1,2,3,4,5,6,7");
}

#[test]
fn the_hole_that_a_truncation_leaves_is_no_line() {
    let mut world = World::new(&[("file.max.line.bytes", "100")]);
    world.append(LIVE, "a\n");
    world.follow();
    world.overwrite(LIVE, [&vec![0; 600_000][..], b"b\n"].concat());
    assert_eq!(world.follow(), ["b"]);
}

#[test]
fn a_zero_byte_in_the_first_character_of_utf16_is_no_hole() {
    let text = "\u{4e00}a\nb\n";
    for (encoding, bytes) in [
        ("utf-16le", utf16(text, u16::to_le_bytes)),
        ("utf-16be", utf16(text, u16::to_be_bytes)),
    ] {
        for hole in [0, 4] {
            let mut world = World::new(&[("file.encoding", encoding)]);
            world.append(LIVE, [&vec![0; hole][..], &bytes].concat());
            assert_eq!(world.follow(), ["\u{4e00}a", "b"], "{encoding} {hole}");
        }
    }
}

#[test]
fn a_file_that_vanished_unread_stops_it_until_it_is_back_or_given_up() {
    for is_restored in [true, false] {
        let mut world = World::new(&[]);
        world.append(LIVE, "a\n");
        world.once();
        // This also gives the new file the old one's inode, on most file systems.
        fs::remove_file(world.path(LIVE)).unwrap();
        world.append(LIVE, "c\nd\n");
        world.append("app.log.1.gz", "compressed");
        assert!(world.failure().contains("may have had lines after line 1"));
        match is_restored {
            true => world.append("app.log.1", "a\nb\n"),
            false => world.accept_gap = true,
        }
        assert_eq!(world.once(), ["b", "c", "d"][usize::from(!is_restored)..]);
    }
}

#[test]
fn a_file_that_an_editor_saves_anew_goes_on_unless_read_lines_changed() {
    let mut world = World::new(&[]);
    world.append(LIVE, numbered(0..500));
    world.follow();
    world.rename(LIVE, "app.log~");
    world.append(LIVE, numbered(0..501));
    assert_eq!(world.follow(), ["line 500"]);

    world.overwrite(LIVE, numbered(0..400) + &numbered(401..502));
    assert!(world.failure().contains("changed within the 501 lines"));
    world.accept_gap = true;
    assert_eq!(world.once().len(), 501);
}

#[test]
fn a_last_line_without_a_break_is_sent_once_and_only_when_it_is_finished() {
    let mut world = World::new(&[]);
    world.append(LIVE, "a\nb");
    assert_eq!(world.follow(), ["a"]);
    assert_eq!(world.follow(), NONE);
    if cfg!(target_os = "linux") {
        let _writer = File::options().append(true).open(world.path(LIVE));
        assert_eq!(world.once(), NONE);
    }
    world
        .settings
        .insert("file.last.line".into(), "wait".into());
    assert_eq!(world.once(), NONE);
    world.settings.clear();
    assert_eq!(world.once(), ["b"]);
    world.append(LIVE, "\r\nc\n");
    assert_eq!(world.once(), ["c"]);
}

#[test]
fn json_tells_by_itself_whether_its_last_line_is_whole() {
    let mut world = World::new(&[JSON]);
    world.append(LIVE, "\n {\"a\":1}\n  \n{\"b\":\"}");
    assert_eq!(world.once(), [r#"{"a":1}"#]);
    world.append(LIVE, "\"}");
    assert_eq!(world.follow(), [r#"{"b":"}"}"#]);
    world.append(LIVE, "\n12");
    assert_eq!(world.follow(), NONE);
    world.append(LIVE, "3\n{\n");
    assert!(world.failure().starts_with("line 6 of "));
    assert_eq!(world.sink.lines, ["123"]);
}

#[test]
fn a_line_is_sent_up_to_the_limit_and_is_bad_beyond_it() {
    let mut world = World::new(&[("file.max.line.bytes", "700000")]);
    let longest = "x".repeat(700_000);
    world.append(LIVE, format!("{longest}\n{longest}{longest}"));
    let failure = world.failure();
    assert!(failure.starts_with("line 2 ") && failure.contains("longer than 700000 bytes"));
    world
        .settings
        .insert("errors.tolerance".into(), "all".into());
    assert!(world.once() == [longest]);
    world.append(LIVE, "the rest of it\nnext\n");
    assert_eq!(world.once(), ["next"]);
}

#[test]
fn a_position_from_a_later_release_is_refused() {
    let mut world = World::new(&[]);
    world.append(LIVE, "a\n");
    world.once();
    world.sink.checkpoint.0.get_mut("source.file").unwrap()["format"] = 2.into();
    assert!(world.failure().ends_with("upgrade Rowtide"));
}

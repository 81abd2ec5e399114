//! Random tables of every type, with random and extreme values.

use fastrand::Rng;
use rowtide_kit::MysqlDatabase;
use rowtide_kit::conformance::variable;
use rowtide_kit::servers::Flavor;

use super::values_reading::{Readings, on_unusual_server};
use super::*;

const ROWS: usize = 12;
const KEYS: [&str; 9] = [
    "a",
    "b",
    "aa",
    "é",
    "a b",
    "",
    "q\\\"\\\\",
    "\\n\\u0001",
    "[,]}",
];

/// SQL for a column's values.
type Values = Box<dyn Fn(&mut Maker) -> String>;

struct Maker {
    rng: Rng,
    flavor: Flavor,
    charsets: Vec<String>,
}

fn seeds(few: u64) -> std::ops::Range<u64> {
    0..variable("ROWTIDE_TEST_CASES", few)
}

fn quoted(text: &str) -> String {
    format!("_utf8mb4 x'{}'", hex::encode(text))
}

impl Maker {
    fn new(db: &MysqlDatabase, flavor: Flavor, seed: u64) -> Self {
        eprintln!("seed {seed}");
        let charsets =
            "SELECT character_set_name FROM information_schema.character_sets ORDER BY 1";
        Self {
            rng: Rng::with_seed(seed * 3 + flavor as u64),
            charsets: db.lines(charsets),
            flavor,
        }
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }

    fn list(&mut self, count: usize, mut item: impl FnMut(&mut Self) -> String) -> String {
        Vec::from_iter((0..count).map(|_| item(self))).join(", ")
    }

    /// Often an end of the range.
    fn up_to(&mut self, most: usize) -> usize {
        let any = self.rng.usize(..=most);
        self.pick(&[0, most, any, any, any])
    }

    fn digits(&mut self, count: usize) -> String {
        let pool = self.pick(&["0123456789", "0123456789", "9", "0000000001"]);
        String::from_iter((0..count).map(|_| char::from(self.pick(pool.as_bytes()))))
    }

    fn integer(&mut self) -> String {
        let edge = 1_i128 << self.pick(&[0, 7, 8, 15, 16, 23, 24, 31, 32, 63, 64]);
        let any = self.rng.i128(0..edge);
        (self.pick(&[edge - 1, edge, any]) * self.pick(&[1, 1, -1])).to_string()
    }

    fn decimal(&mut self, whole: usize, scale: usize) -> String {
        let (sign, whole) = (self.pick(&["", "-"]), self.up_to(whole));
        format!("{sign}0{}.{}", self.digits(whole), self.digits(scale))
    }

    fn double(&mut self) -> String {
        let (bits, count) = (self.rng.u64(..0x7ff << 52), self.rng.usize(1..19));
        let number = match self.rng.u8(..6) {
            0 => self.pick(&[0.0, 5e-324, f64::MAX, f64::MIN_POSITIVE, 1e23, 0.1]),
            1 => f64::from_bits(bits),
            2 => f64::from_bits(bits >> 52 << 52),
            // Two decimals may be equally near to these.
            3 => (bits >> 11) as f64 / f64::from(1 << self.rng.u8(..8)),
            _ => (format!("0.{}e{}", self.digits(count), self.rng.i8(-18..20)).parse()).unwrap(),
        };
        format!("{}{number:e}", self.pick(&["", "-"]))
    }

    fn bytes(&mut self, count: usize) -> String {
        let zeros = self.pick(&[0, 1, 3]);
        let pair = |_| match self.rng.u8(..4) < zeros {
            true => [0, 0],
            false => [self.rng.u8(..), self.pick(&[0, b' ', 0xff, 0x5a])],
        };
        let bytes = Vec::from_iter((0..count).flat_map(pair).take(count));
        hex::encode(bytes)
    }

    fn text(&mut self, count: usize) -> String {
        let scripts = [
            '\0'..'\x7f',
            ' '..'!',
            'a'..'q',
            '\u{80}'..'\u{600}',
            '一'..'丿',
            '😀'..'🙏',
        ];
        let scripts = [self.pick(&scripts), self.pick(&scripts)];
        String::from_iter((0..count).map(|_| {
            let script = self.pick(&scripts);
            self.rng.char(script)
        }))
    }

    fn day(&mut self) -> String {
        let any = self.up_to(9999);
        let year = self.pick(&[any, any, 1, 1900, 1969, 2000, 2024]);
        format!("{year:04}-{:02}-{:02}", self.up_to(12), self.up_to(31))
    }

    fn clock(&mut self, most_hours: usize) -> String {
        let (hours, minutes, seconds) = (self.up_to(most_hours), self.up_to(59), self.up_to(59));
        let count = self.up_to(6);
        format!(
            "{hours:02}:{minutes:02}:{seconds:02}.{:0<6}",
            self.digits(count)
        )
    }

    fn time(&mut self) -> String {
        let most_hours = self.pick(&[0, 24, 838]);
        format!("'{}{}'", self.pick(&["", "-"]), self.clock(most_hours))
    }

    fn datetime(&mut self) -> String {
        format!("'{} {}'", self.day(), self.clock(23))
    }

    fn json(&mut self, depth: usize) -> String {
        let (count, length) = (self.up_to(5), self.up_to(150));
        match self.rng.u8(if depth == 0 { 4..16 } else { 0..6 }) {
            0 | 1 => format!("JSON_ARRAY({})", self.list(count, |it| it.json(depth - 1))),
            2 | 3 => {
                let member = |it: &mut Self| {
                    let key: String =
                        serde_json::from_str(&format!("\"{}\"", it.pick(&KEYS))).unwrap();
                    format!("{}, {}", quoted(&key), it.json(depth - 1))
                };
                format!("JSON_OBJECT({})", self.list(count, member))
            }
            4 | 5 if depth > 0 => self.json(0),
            4 | 5 => quoted(&self.text(length)),
            6 | 7 => self.integer(),
            8 | 9 => self.double(),
            10 => self.pick(&["NULL", "TRUE", "FALSE"]).into(),
            11 => {
                let scale = self.up_to(30);
                self.decimal(35, scale)
            }
            12 => format!("x'{}'", self.bytes(length)),
            13 => format!("CAST({} AS TIME(6))", self.time()),
            14 => format!(
                "CAST({} AS {})",
                self.datetime(),
                self.pick(&["DATE", "DATETIME(6)"])
            ),
            // It makes every container around it a large one.
            _ => format!("REPEAT('x', {})", self.pick(&[0, 127, 128, 16_384, 66_000])),
        }
    }

    fn path(&mut self) -> String {
        let mut path = String::from("$");
        for _ in 0..self.rng.u8(1..4) {
            path += &match self.rng.u8(..4) {
                0 => format!("[{}]", self.rng.u8(..6)),
                1 => self.pick(&["[last]", "[last-1]", "[last-7]"]).into(),
                _ => format!(".\"{}\"", self.pick(&KEYS)),
            };
        }
        quoted(&path)
    }

    /// An expression for `document` with a few parts changed.
    fn edited(&mut self, mut document: String) -> String {
        for _ in 0..self.rng.u8(1..8) {
            let (path, depth) = (self.path(), self.up_to(1));
            document = match self.pick(&["SET", "SET", "REPLACE", "REMOVE"]) {
                "REMOVE" => format!("JSON_REMOVE({document}, {path})"),
                verb => format!("JSON_{verb}({document}, {path}, {})", self.json(depth)),
            };
        }
        document
    }

    fn column(&mut self) -> (String, Values) {
        let is_mariadb = self.flavor == Flavor::Mariadb;
        let sign = self.pick(&["", "", " unsigned", " zerofill"]);
        let (digits, length) = (self.up_to(6), self.up_to(255));
        let size = self.pick(&["tiny", "", "medium", "long"]);
        let compressed = self.pick(&["", if is_mariadb { " COMPRESSED" } else { "" }]);
        let charset = self.rng.choice(&self.charsets).unwrap().clone();
        let charset = self.pick(&[&charset[..], &charset, "utf8mb4"]).to_owned();
        let (ty, values): (String, Values) = match self.rng.u8(..22) {
            0 | 1 => {
                let name = self.pick(&[
                    "tinyint",
                    "tinyint(1)",
                    "smallint",
                    "mediumint",
                    "int",
                    "bigint",
                ]);
                (format!("{name}{sign}"), Box::new(Self::integer))
            }
            2 | 3 => {
                let precision = 1 + self.up_to(64);
                let scale = self.up_to(precision.min(if is_mariadb { 38 } else { 30 }));
                let values = move |it: &mut Self| it.decimal(precision - scale, scale);
                (
                    format!("decimal({precision},{scale}){sign}"),
                    Box::new(values),
                )
            }
            4 | 5 => {
                let name = self.pick(&["float", "double", "float(12,4)", "double(30,9)"]);
                (format!("{name}{sign}"), Box::new(Self::double))
            }
            6 => (
                format!("bit({})", 1 + self.up_to(63)),
                Box::new(Self::integer),
            ),
            7 => (
                "year".into(),
                Box::new(|it| (1900 + it.up_to(255)).to_string()),
            ),
            8 => ("date".into(), Box::new(|it| format!("'{}'", it.day()))),
            9 => (format!("time({digits})"), Box::new(Self::time)),
            10 => (format!("datetime({digits})"), Box::new(Self::datetime)),
            11 => (
                format!("timestamp({digits})"),
                Box::new(|it| match it.up_to(i32::MAX as usize - 1) {
                    0 => it
                        .pick(&["0", "'1970-01-01 00:00:00.5'", "'1970-01-01 00:00:01'"])
                        .into(),
                    seconds => format!("FROM_UNIXTIME({seconds}.{})", it.digits(6)),
                }),
            ),
            12..=14 => {
                let ty = self.pick(&[
                    format!("char({length})"),
                    format!("varchar({}){compressed}", length + digits),
                    format!("{size}text{compressed}"),
                ]);
                let ty = format!("{ty} CHARACTER SET {charset}");
                let values = move |it: &mut Self| {
                    let count = it.up_to(length);
                    format!("CONVERT({} USING {charset})", quoted(&it.text(count)))
                };
                (ty, Box::new(values))
            }
            15 => {
                let ty = self.pick(&[
                    format!("binary({length})"),
                    format!("varbinary({}){compressed}", length + digits),
                    format!("{size}blob{compressed}"),
                ]);
                let values = move |it: &mut Self| {
                    let count = it.up_to(length);
                    format!(
                        "REPEAT(x'{}', {})",
                        it.bytes(count),
                        it.pick(&[1, 1, 1, 300])
                    )
                };
                (ty, Box::new(values))
            }
            16 | 17 => {
                let (kind, most) =
                    self.pick(&[("enum", 3), ("enum", 256), ("set", 64), ("set", 33)]);
                let count = 1 + self.up_to(most - 1);
                let accent = if matches!(&*charset, "latin1" | "gbk" | "utf16" | "utf8mb4") {
                    "é"
                } else {
                    ""
                };
                let labels =
                    Vec::from_iter((0..count).map(|place| format!("'l{accent}''{place}'")));
                let values = move |it: &mut Self| match kind {
                    "enum" => it.up_to(count).to_string(),
                    _ => it.up_to(usize::MAX >> (64 - count)).to_string(),
                };
                (
                    format!("{kind}({}) CHARACTER SET {charset}", labels.join(",")),
                    Box::new(values),
                )
            }
            18 => {
                let shapes = [
                    "POINT(1 -2.5)",
                    "LINESTRING(0 0, 1 1)",
                    "GEOMETRYCOLLECTION(POINT(0 0))",
                ];
                let values = move |it: &mut Self| {
                    format!(
                        "ST_GeomFromText('{}', {})",
                        it.pick(&shapes),
                        it.pick(&[0, 4326])
                    )
                };
                ("geometry".into(), Box::new(values))
            }
            _ if is_mariadb => {
                let (name, size) = self.pick(&[("uuid", 16), ("inet4", 4), ("inet6", 16)]);
                (
                    name.into(),
                    Box::new(move |it| format!("x'{}'", it.bytes(size))),
                )
            }
            19 if self.flavor == Flavor::Mysql9 => {
                let values = |it: &mut Self| {
                    let count = 1 + it.up_to(4);
                    let floats = it.list(count, |it| (it.rng.f32() - 0.5).to_string());
                    format!("STRING_TO_VECTOR('[{floats}]')")
                };
                ("vector(5)".into(), Box::new(values))
            }
            _ => (
                "json".into(),
                Box::new(|it| format!("JSON_EXTRACT(JSON_ARRAY({}), '$[0]')", it.json(3))),
            ),
        };
        (ty, values)
    }

    /// Statements that make the table `t` anew, fill it and change it.
    fn table(&mut self) -> String {
        let columns = Vec::from_iter((0..self.rng.usize(1..40)).map(|_| self.column()));
        let declared =
            (columns.iter().enumerate()).map(|(place, (ty, _))| format!(", c{place} {ty} NULL"));
        let mut sql = format!(
            "DROP TABLE IF EXISTS t;
             CREATE TABLE t (id int PRIMARY KEY{}, v {} AS (c0) VIRTUAL) ENGINE = {}",
            String::from_iter(declared),
            columns[0].0.replace(" COMPRESSED", ""),
            self.pick(&["InnoDB", "InnoDB", "MyISAM"]),
        );
        for id in 0..ROWS {
            let values = columns.iter().map(|(_, values)| match self.rng.u8(..10) {
                0 => ", NULL".into(),
                _ => format!(", {}", values(self)),
            });
            sql += &format!(
                "; INSERT INTO t VALUES ({id}{}, DEFAULT)",
                String::from_iter(values)
            );
        }
        let place = self.rng.usize(..columns.len());
        let value = columns[place].1(self);
        sql + &format!("; UPDATE t SET c{place} = {value} WHERE id < 3; DELETE FROM t WHERE id = 4")
    }
}

fn random_tables_agree(db: &MysqlDatabase, flavor: Flavor, seeds: impl Iterator<Item = u64>) {
    let mut readings = Readings::of(db);
    for seed in seeds {
        let rows = readings.agree("t", &Maker::new(db, flavor, seed).table());
        assert_eq!(rows.len(), ROWS - 1);
    }
}

#[test]
fn my14_random_tables_are_logged_and_copied_as_the_server_prints_them() {
    for flavor in flavors() {
        random_tables_agree(&MysqlDatabase::source(flavor), flavor, seeds(10));
    }
}

#[test]
fn my14_random_tables_fit_full_metadata_and_old_formats() {
    for flavor in flavors() {
        let db = on_unusual_server(flavor);
        random_tables_agree(&db, flavor, seeds(8).map(|seed| seed + (1 << 32)));
    }
}

#[test]
fn my18_doubles_in_json_have_the_digits_of_the_server() {
    for flavor in flavors().filter(|flavor| *flavor != Flavor::Mariadb) {
        let db = MysqlDatabase::source(flavor);
        let mut readings = Readings::of(&db);
        for seed in seeds(1) {
            let doubles = Maker::new(&db, flavor, seed).list(5000, Maker::double);
            let sql = format!(
                "DROP TABLE IF EXISTS t; CREATE TABLE t (id int PRIMARY KEY, j json);
                 INSERT INTO t VALUES (1, JSON_ARRAY({doubles}))"
            );
            assert_eq!(readings.agree("t", &sql)[0].split(", ").count(), 5000);
        }
    }
}

#[test]
fn my5_random_changes_to_parts_of_documents_are_applied() {
    for flavor in flavors().filter(|flavor| *flavor != Flavor::Mariadb) {
        let db = database(flavor, "SET binlog_row_value_options = PARTIAL_JSON");
        let mut readings = Readings::of(&db);
        for seed in seeds(3) {
            let mut maker = Maker::new(&db, flavor, seed);
            let mut sql = "DROP TABLE IF EXISTS t; CREATE TABLE t (id int PRIMARY KEY, a json, n int, b json)".to_owned();
            for id in 0..ROWS {
                // The padding makes a list of changes shorter than the document.
                let (a, b, padding) = (maker.json(3), maker.json(3), "REPEAT('x', 3000)");
                sql += &format!(
                    "; INSERT INTO t VALUES ({id}, JSON_ARRAY({a}, {b}, {padding}), 0,
                         JSON_OBJECT('a', {a}, 'é', {b}, 'padding', {padding}))"
                );
            }
            for _ in 0..6 {
                let (a, b) = (maker.edited("a".into()), maker.edited("b".into()));
                let changes = maker.pick(&[
                    format!("a = {a}"),
                    format!("b = {b}"),
                    format!("a = {a}, b = {b}"),
                ]);
                sql += &format!("; UPDATE t SET n = n + 1, {changes}");
            }
            assert_eq!(readings.agree("t", &sql).len(), ROWS);
        }
        assert!(readings.partial_updates > 0);
    }
}

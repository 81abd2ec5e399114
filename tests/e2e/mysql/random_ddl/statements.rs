//! Makes up DDL and rows for the tables that are there. The server refuses a good part of it.

use fastrand::Rng;
use rowtide_client_mysql::definition::{Column, DataType, Definition};
use rowtide_client_mysql::quote_ident;
use rowtide_mysql_ddl::Catalog;

// Each list has `|` between its choices.
const TABLES: &str = "t|u|v|1w|Mixed";
const COLUMNS: &str = "a|b|c|d|e|f|g|h|Id|é|x y|9z|comment|period|charset";
const CHARSETS: &str = "utf8mb4|utf8mb4|utf8|utf8mb3|latin1|ascii|ucs2|utf16|gbk|binary|cp1251";
const COLLATIONS: &str = "utf8mb4_bin|utf8mb4_unicode_ci|utf8_general_ci|latin1_bin|binary";
const MODES: &str = "STRICT_TRANS_TABLES|STRICT_TRANS_TABLES|STRICT_ALL_TABLES|TRADITIONAL|||ANSI|\
    NO_BACKSLASH_ESCAPES|NO_AUTO_VALUE_ON_ZERO,STRICT_ALL_TABLES|PAD_CHAR_TO_FULL_LENGTH";

const INTEGERS: &str = "int|int|int|bigint|bigint|tinyint|tinyint(1)|bool|boolean|smallint(3)|\
    mediumint|middleint|integer(11)|int1|int2|int3|int4|int8";
const FRACTIONS: &str = "decimal|decimal(5)|dec(6,2)|numeric(12,4)|fixed(30,10)|decimal(4,1)|float|\
    float(24)|float(25)|float(7,2)|float4|float8|real|real(6,1)|double|double precision|double(9,3)";
const TEXTS: &str = "char|char(4)|character(20)|varchar(3)|varchar(10)|varchar(40)|char varying(12)|\
    varcharacter(300)|varchar(20000)|varchar(70000)|tinytext|text|text(0)|text(63)|text(64)|text(100)|\
    text(30000)|mediumtext|longtext|long|long varchar";
const LABELS: &str = r"enum('a','b')|enum('a','b','c')|enum('a','b','c','d')|enum('b','a')|enum('A','b')|
    enum('a ',' b','')|enum('it''s','x\\y','n\n','\%')|enum('a','é')|enum('1','0')|set('a','b')|
    set('a','b','c')|set('b ','a')";
const OTHERS: &str = "nchar(3)|national varchar(5)|nvarchar(9)|nchar varying(7)|national char|binary|\
    binary(4)|varbinary(3)|varbinary(20)|tinyblob|blob|blob(255)|blob(256)|longblob|long varbinary|bit|\
    bit(5)|bit(64)|year|year(4)|date|time|time(3)|datetime|datetime(2)|datetime(6)|timestamp|\
    timestamp(3)|json|point|geometrycollection|serial|uuid|inet6|vector(2)";

const NUMBERS: &str =
    "0|1|1|2|-1|127|200|40000|-3000000000|1.5|0.25|-7.125|'3'|'007'|1e2|TRUE|+4|.5";
const WORDS: &str =
    r"''|'a'|'b'|'A'|'ab  '|'abcdefghijk'|'é'|'€'|'😀'|'it''s'|'x\\y'|'12'|5|'a' 'b'|_utf8mb4'x'";
const TIMES: &str = "'2020-02-03'|'2020-02-03 04:05:06'|'2020-02-03 04:05:06.789'|'0000-00-00'|\
    '2020-00-15'|'01:02:03'|'01:02:03.5'|2001|CURRENT_TIMESTAMP";

const ATTRIBUTES: &str = "COMMENT 'NOT NULL, AFTER a'|UNIQUE|CHECK (1 = 1)|/*!80023 INVISIBLE */|\
    /*M!100300 COMMENT 'x' */|/*!99999 NOT NULL */|/*M! NOT NULL */|/*!50100 NULL */|AUTO_INCREMENT UNIQUE|\
    SERIAL DEFAULT VALUE|PRIMARY KEY|ON UPDATE CURRENT_TIMESTAMP|-- NOT NULL\n";
const OPTIONS: &str = "ENGINE=InnoDB|ENGINE InnoDB|ENGINE=MyISAM|COMMENT='charset latin1'|FORCE|\
    ROW_FORMAT=DYNAMIC AUTO_INCREMENT=50|STATS_PERSISTENT=DEFAULT|ALGORITHM=COPY|ALGORITHM=COPY|\
    ALGORITHM=INPLACE|LOCK=SHARED|CHARSET DEFAULT|DISABLE KEYS";
const PARTITIONING: &str = "ADD PARTITION PARTITIONS 1|COALESCE PARTITION 1|TRUNCATE PARTITION p0|\
    DROP PARTITION p0|REMOVE PARTITIONING|REBUILD PARTITION p0, p1|PARTITION BY KEY () PARTITIONS 2";
const REACTIONS: &str = "|ON DELETE CASCADE|ON UPDATE CASCADE ON DELETE SET NULL|ON DELETE RESTRICT|\
    ON UPDATE SET NULL|ON DELETE NO ACTION";

pub struct Inventor<'a> {
    pub rng: &'a mut Rng,
    pub catalog: &'a Catalog,
    pub is_mariadb: bool,
}

impl<'a> Inventor<'a> {
    fn pick(&mut self, choices: &'static str) -> &'static str {
        self.rng.choice(Vec::from_iter(choices.split('|'))).unwrap()
    }

    /// `make`'s text one time in `times`, else none.
    fn seldom<T: Into<String>>(&mut self, times: u8, make: impl FnOnce(&mut Self) -> T) -> String {
        match self.rng.u8(..times) {
            0 => make(self).into(),
            _ => String::new(),
        }
    }

    fn for_mariadb(&mut self, words: &str) -> String {
        let words = if self.is_mariadb { words } else { "" };
        self.seldom(4, |_| words)
    }

    fn written(&mut self, name: &str) -> String {
        match self.rng.bool() || name.contains([' ', '`']) {
            true => quote_ident(name),
            false => name.into(),
        }
    }

    pub fn settings(&mut self) -> String {
        format!(
            "SET sql_mode = '{}', explicit_defaults_for_timestamp = {}{}",
            self.pick(MODES),
            self.pick("1|1|0"),
            match self.is_mariadb {
                true => ", system_versioning_alter_history = KEEP".into(),
                false => format!(
                    ", sql_generate_invisible_primary_key = {}",
                    self.pick("0|0|0|1")
                ),
            }
        )
    }

    fn any_table(&mut self) -> String {
        let name = self.pick(TABLES);
        format!(
            "{}{}",
            self.pick("|||||d.|`d` . |other."),
            self.written(name)
        )
    }

    fn table(&mut self) -> Option<(String, &'a Definition)> {
        let (name, table) = self.rng.choice(Vec::from_iter(&self.catalog.tables))?;
        Some((self.written(name), table.definition.as_ref()?))
    }

    fn any_column(&mut self) -> String {
        let name = self.pick(COLUMNS);
        self.written(name)
    }

    fn column(&mut self, table: &'a Definition) -> (String, &'a Column) {
        let column = self.rng.choice(&table.columns).unwrap();
        let name = match self.rng.u8(..12) {
            0 => column.name.to_uppercase(),
            _ => column.name.to_string(),
        };
        (self.written(&name), column)
    }

    pub fn statement(&mut self) -> String {
        let Some((name, table)) = self.table() else {
            return self.create();
        };
        let other = self.any_table();
        match self.rng.u8(..50) {
            0..7 => self.create(),
            7 => format!("CREATE TABLE IF NOT EXISTS {other} LIKE {name}"),
            8 => format!("CREATE TABLE {other} (extra int) SELECT * FROM {name}"),
            9 | 10 => format!("DROP TABLE IF EXISTS {other}, {}", self.any_table()),
            11 => format!("RENAME TABLE {name} TO {other}"),
            12 => format!("RENAME TABLE {name} TO spare, {other} TO {name}, spare TO {other}"),
            13 => format!(
                "ALTER DATABASE {} {}",
                self.pick("|d|other"),
                self.charset()
            ),
            14 => format!("ALTER TABLE {name} {}", self.pick(PARTITIONING)),
            15 => format!(
                "{} TABLE {name}",
                self.pick("TRUNCATE|OPTIMIZE|ANALYZE|REPAIR")
            ),
            16 => format!("CREATE UNIQUE INDEX i ON {name} ({})", self.column(table).0),
            17 => format!("DROP INDEX {} ON {name}", self.pick("i|`PRIMARY`")),
            _ => {
                let count = self.rng.choice([1, 1, 1, 2, 2, 3, 4]).unwrap();
                let clauses = Vec::from_iter((0..count).map(|_| self.clause(table)));
                let prefix = self.for_mariadb("SET STATEMENT lock_wait_timeout = 9 FOR ");
                format!("{prefix}ALTER TABLE {name} {}", clauses.join(", "))
            }
        }
    }

    fn create(&mut self) -> String {
        let mut names = Vec::from_iter(COLUMNS.split('|').skip(2));
        self.rng.shuffle(&mut names);
        let mut items = Vec::from(["a int", "b int"].map(String::from));
        items[0] += self.pick(" PRIMARY KEY| PRIMARY KEY| AUTO_INCREMENT KEY| NOT NULL UNIQUE|");
        for name in &names[..self.rng.usize(..4)] {
            items.push(format!("{} {}", self.written(name), self.declaration()));
        }
        if self.rng.u8(..3) == 0 {
            items.push(self.foreign_key("b"));
        }
        format!(
            "CREATE {} TABLE {} ({}) {} {} {}",
            self.for_mariadb("OR REPLACE"),
            self.any_table(),
            items.join(", "),
            self.seldom(2, Self::charset),
            self.seldom(2, |this| this.for_mariadb("WITH SYSTEM VERSIONING")),
            self.seldom(10, |_| {
                "PARTITION BY RANGE (a) (PARTITION p0 VALUES LESS THAN (2), PARTITION p1 VALUES LESS THAN MAXVALUE)"
            }),
        )
    }

    fn charset(&mut self) -> String {
        match self.rng.u8(..3) {
            0 => format!("COLLATE {}", self.pick(COLLATIONS)),
            _ => format!(
                "{} {}",
                self.pick("CHARSET|CHARACTER SET"),
                self.pick(CHARSETS)
            ),
        }
    }

    fn foreign_key(&mut self, column: &str) -> String {
        let name = self.pick("||CONSTRAINT|CONSTRAINT fk1|CONSTRAINT `Fk2`|CONSTRAINT t_ibfk_5");
        let index = self.pick("|||fk3");
        format!("{name} FOREIGN KEY {index} ({column}) {}", self.reference())
    }

    fn reference(&mut self) -> String {
        let (parent, column) = match self.table().filter(|_| self.rng.u8(..20) > 0) {
            Some((name, table)) => (
                name,
                table.key.first().map_or("a".into(), |it| quote_ident(it)),
            ),
            None => (self.any_table(), "A".into()),
        };
        format!("REFERENCES {parent} ({column}) {}", self.pick(REACTIONS))
    }

    fn declaration(&mut self) -> String {
        let kind = self
            .rng
            .choice([INTEGERS, FRACTIONS, TEXTS, TEXTS, LABELS, OTHERS, OTHERS]);
        self.declaration_of(kind.unwrap())
    }

    fn declaration_of(&mut self, kind: &'static str) -> String {
        let ty = self.pick(kind);
        let (suffix, values) = match kind {
            INTEGERS | FRACTIONS => (self.pick("||||unsigned|zerofill|signed").into(), NUMBERS),
            TEXTS | LABELS if self.rng.u8(..3) == 0 => (self.charset(), WORDS),
            TEXTS | LABELS => (self.pick("||||||BINARY|ASCII|UNICODE|BYTE").into(), WORDS),
            _ if ty.contains("time") || ty.contains("date") || ty.contains("year") => {
                (String::new(), TIMES)
            }
            _ => (String::new(), "0|1|''|'a'|b'101'|NULL"),
        };
        // A virtual column of these types would make the table unreadable.
        let takes_any_value = !matches!(ty, "point" | "geometrycollection" | "json" | "vector(2)");
        if self.rng.u8(..20) == 0 && takes_any_value {
            let formula = self.pick("b + 1|concat(b, ')')|7");
            return format!(
                "{ty} {suffix} AS ({formula}) {}",
                self.pick("|VIRTUAL|STORED")
            );
        }
        let default = self.seldom(3, |this| match (this.pick(values), this.rng.u8(..5)) {
            (value, 0) => format!("DEFAULT ({value})"),
            (value, _) => format!("DEFAULT {value}"),
        });
        let null = self.pick("||NULL|NOT NULL|NOT NULL");
        let attribute = self.seldom(4, |this| this.pick(ATTRIBUTES));
        format!("{ty} {suffix} {null} {default} {attribute}")
    }

    /// Mostly of the same kind, since that is where values may or may not stay.
    fn redeclaration(&mut self, column: &Column) -> String {
        use DataType::*;
        match (self.rng.u8(..6), &column.ty) {
            (0, _) => self.declaration(),
            (1, ty) => format!("{ty} {}", self.pick("|NOT NULL|AUTO_INCREMENT|COMMENT 'x'")),
            (2, Boolean | Int { .. }) | (_, Decimal { .. } | Float | Double) => {
                self.declaration_of(FRACTIONS)
            }
            (_, Boolean | Int { .. }) => self.declaration_of(INTEGERS),
            (_, Char(_) | Varchar(_) | Text(_)) => self.declaration_of(TEXTS),
            (_, Enum(_) | Set(_)) => self.declaration_of(LABELS),
            (_, Time(_)) => self.declaration_of("time|time(2)|time(6)"),
            (_, Datetime(_)) => self.declaration_of("datetime|datetime(3)|datetime(6)"),
            (_, Timestamp(_)) => self.declaration_of("timestamp|timestamp(3)|timestamp(6)"),
            _ => self.declaration_of(OTHERS),
        }
    }

    fn clause(&mut self, table: &'a Definition) -> String {
        let (name, column) = self.column(table);
        let (new, second) = (self.any_column(), self.column(table).0);
        let place = self.seldom(3, |this| match this.rng.u8(..5) {
            0 | 1 => "FIRST".into(),
            2 => format!("AFTER {}", this.any_column()),
            _ => format!("AFTER {second}"),
        });
        let (exists, absent) = (
            self.for_mariadb("IF EXISTS"),
            self.for_mariadb("IF NOT EXISTS"),
        );
        let key = self
            .rng
            .choice(&table.foreign_keys)
            .map_or("fk1", |it| &it.name);
        match self.rng.u8(..44) {
            0..9 => format!(
                "ADD {} {absent} {new} {} {place}",
                self.pick("|COLUMN"),
                self.declaration()
            ),
            9 => format!(
                "ADD ({new} {}, {} int)",
                self.declaration(),
                self.any_column()
            ),
            10..20 => format!(
                "MODIFY {exists} {name} {} {place}",
                self.redeclaration(column)
            ),
            20..23 => format!(
                "CHANGE {exists} {name} {new} {} {place}",
                self.redeclaration(column)
            ),
            23 | 24 => format!("RENAME COLUMN {exists} {name} TO {new}"),
            25 => format!("RENAME COLUMN {name} TO {second}, CHANGE {second} {name} int {place}"),
            26..29 => format!("DROP {exists} {name}"),
            29 => format!("DROP COLUMN {exists} {new}"),
            30 => format!(
                "DROP {name}, ADD {absent} {name} {}",
                self.redeclaration(column)
            ),
            31 => format!(
                "ALTER {name} {}",
                self.pick("SET DEFAULT 1|DROP DEFAULT|SET INVISIBLE")
            ),
            32 => format!(
                "{} ADD PRIMARY KEY {absent} ({name})",
                self.pick("|DROP PRIMARY KEY,")
            ),
            33 => format!(
                "{} ({name}, {second})",
                self.pick("ADD INDEX|DROP PRIMARY KEY, ADD PRIMARY KEY")
            ),
            34 | 35 => format!("ADD {}", self.foreign_key(&name)),
            36 => format!("ADD {new} int {}", self.reference()),
            37 => format!(
                "DROP {} {exists} `{key}`",
                self.pick("FOREIGN KEY|CONSTRAINT")
            ),
            38 => format!("CONVERT TO CHARACTER SET {}", self.pick(CHARSETS)),
            39 => self.charset(),
            40 => format!("RENAME {} {}", self.pick("|TO|AS"), self.any_table()),
            _ => self.pick(OPTIONS).into(),
        }
    }

    /// For a lax `sql_mode`, which makes of each value one that fits.
    pub fn rows(&mut self, name: &str, table: &Definition) -> String {
        use DataType::*;
        let columns = Vec::from_iter(table.columns.iter().filter(|it| !it.generated));
        let mut value = |column: &&Column| match column.ty {
            _ if column.nullable && self.rng.u8(..6) == 0 => "NULL",
            Boolean | Int { .. } | Decimal { .. } | Float | Double | Bit(_) => self.pick(NUMBERS),
            Year | Date | Time(_) | Datetime(_) | Timestamp(_) => self.pick(TIMES),
            Enum(_) | Set(_) => self.pick("1|2|0"),
            Json => "'[1]'",
            Geometry(_) | Vector(_) | Uuid | Inet4 | Inet6 => "DEFAULT",
            _ => self.pick(WORDS),
        };
        let mut row = || {
            format!(
                "({})",
                Vec::from_iter(columns.iter().map(&mut value)).join(", ")
            )
        };
        format!(
            "INSERT IGNORE INTO {} ({}) VALUES {}",
            quote_ident(name),
            Vec::from_iter(columns.iter().map(|it| quote_ident(&it.name))).join(", "),
            [row(), row(), row()].join(", ")
        )
    }
}

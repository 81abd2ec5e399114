//! Primary keys whose order is easy to get wrong.

use rowtide_kit::servers::Flavor;

/// A table of the key's columns, a number `n` that tells its rows apart, and some padding.
pub struct Keyed {
    pub name: &'static str,
    columns: &'static str,
    key: &'static str,
    /// The key of row `n`.
    values: &'static str,
    options: &'static str,
    /// Whether it can be split at all.
    pub splits: bool,
}

/// Makes the table `numbers`, of `n` from 0 to below `count`, which is at most 100,000.
pub fn numbers(count: u32) -> String {
    format!(
        "CREATE TABLE numbers (n int PRIMARY KEY);
         INSERT INTO numbers
         WITH RECURSIVE few (i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM few WHERE i < 399)
         SELECT a.i * 400 + b.i FROM few a, few b WHERE a.i <= {count} DIV 400 AND a.i * 400 + b.i < {count};"
    )
}

impl Keyed {
    /// Makes and fills it, from `numbers`.
    pub fn sql(&self) -> String {
        let Self {
            name,
            columns,
            key,
            values,
            options,
            ..
        } = self;
        format!(
            "SET sql_mode = 'ALLOW_INVALID_DATES';
             CREATE TABLE {name} ({columns}, n int NOT NULL, pad varchar(200), PRIMARY KEY ({key})) {options};
             INSERT INTO {name} SELECT {values}, n, REPEAT('x', 200) FROM numbers;"
        )
    }
}

#[rustfmt::skip]
pub fn keys(flavor: Flavor) -> Vec<Keyed> {
    let keyed = |name, columns, key, values| Keyed { name, columns, key, values, options: "", splits: true };
    // Letters that collations treat as equal, as two letters or as none, and what sorts below a space.
    let odd = "CONCAT(ELT(1 + n % 12, 'a', 'A', 'ä', 'ß', 'ss', 'a\\t', 'a ', 'Z', '\\'', '\\\\', 'ch', '€'), n DIV 12 % 7, ELT(1 + n % 3, '', '\\t', ' '))";
    let mut keys = vec![
        keyed("dense", "k int", "k", "n - 100"),
        keyed("outlier", "k bigint", "k", "IF(n = 0, -9223372036854775808, IF(n = 1, 9223372036854775807, n))"),
        keyed("snowflake", "k bigint", "k", "1700000000000000000 + CAST(POW(n, 3) AS SIGNED) * 64 + n"),
        keyed("top", "k bigint unsigned", "k", "IF(n % 2, 18446744073709551615 - n + 1, 9223372036854775808 - 800 + n)"),
        keyed("backwards", "k int", "k DESC", "n"),
        keyed("tenants", "a tinyint, b int", "a, b", "n % 10 = 0, n * 7"),
        keyed("mixed", "a int, b varchar(8), c date", "a DESC, b, c DESC, n", "n % 3, HEX(n % 11), DATE '2020-01-01' + INTERVAL n % 47 DAY"),
        keyed("labels", "k enum('z', '3', 'a', '1', 'm')", "k, n", "n % 6"),
        keyed("bits", "k bit(64)", "k", "(n % 4) << 62 | n"),
        keyed("years", "k year", "k, n", "IF(n % 5, 1901 + n % 255, 0)"),
        keyed("floats", "k float", "k, n", "(n % 50 - 25) / 7e0 * POW(10, n % 3 * 15 - 15)"),
        keyed("rounded", "k float(9, 2)", "k, n", "(n % 50 - 25) / 7e0"),
        keyed("doubles", "k double", "k", "IF(n % 2, 1e0 + n * 2.220446049250313e-16, n * -1e300)"),
        keyed("decimals", "k decimal(65, 30)", "k", "(n % 2 * 2 - 1) * 99999999999999999999999999999999999 - (n % 2 * 2 - 1) * n * 0.000000000000000000000000000001"),
        keyed("dates", "k date", "k, n", "ELT(1 + n % 5, '0000-00-00', '2024-00-15', '2024-03-00', '2024-02-29', '9999-12-31')"),
        keyed("bad_dates", "k date", "k, n", "ELT(1 + n % 4, '2023-01-01', '2023-02-28', '2023-02-31', '2023-03-01')"),
        keyed("instants", "k timestamp(6)", "k", "IF(n = 0, 0, TIMESTAMP '2026-10-25 00:30:00' + INTERVAL n * 3000001 MICROSECOND)"),
        keyed("times", "k time(2)", "k", "SEC_TO_TIME((n % 2 * 2 - 1) * n * 30.25)"),
        keyed("hashes", "k binary(16)", "k", "UNHEX(LEFT(SHA2(n, 224), 24))"),
        keyed("bytes", "k varbinary(9)", "k, n", "UNHEX(CONCAT(ELT(1 + n % 4, '', '20', '27', 'FF'), REPEAT('00', n % 5)))"),
        keyed("hex_texts", "k char(32)", "k", "LEFT(SHA2(n, 224), 32)"),
        keyed("texts", "k varchar(9) CHARSET utf8mb4", "k, n", odd),
        keyed("chars", "k char(9) CHARSET utf8mb4", "k, n", odd),
        keyed("czech", "k varchar(9) COLLATE utf8mb4_czech_ci", "k, n", odd),
        keyed("german", "k varchar(9) COLLATE latin1_german2_ci", "k, n", odd),
        keyed("wide", "k varchar(9) COLLATE utf16_bin", "k DESC, n", odd),
        keyed("prefix", "k text COLLATE utf8mb4_general_ci", "k(3), n", odd),
        keyed("blob_prefix", "k blob", "k(8)", "UNHEX(SHA2(n, 224))"),
        Keyed { splits: false, ..keyed("expanding_prefix", "k text COLLATE utf8mb4_unicode_ci", "k(2), n", odd) },
        Keyed { splits: false, ..keyed("flags", "k set('b', 'a')", "k, n", "n % 4") },
        Keyed { options: "PARTITION BY HASH (k) PARTITIONS 3", ..keyed("spread", "k int", "k", "n * 5") },
    ];
    if flavor == Flavor::Mariadb {
        keys.extend([
            keyed("uuids", "k uuid", "k", "CONCAT(LEFT(SHA2(n, 224), 12), 1 + n % 7, '0008', RIGHT(SHA2(n, 224), 15))"),
            keyed("addresses", "k inet6", "k", "UNHEX(LEFT(SHA2(n, 224), 32))"),
            keyed("unpadded", "k varchar(9) COLLATE utf8mb4_nopad_bin", "k, n", odd),
            Keyed { options: "WITH SYSTEM VERSIONING", ..keyed("versioned", "k int", "k", "n * 5") },
        ]);
    }
    keys
}

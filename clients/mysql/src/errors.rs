//! The server's errors and warnings, classified by number and cleared of row values.
//!
//! A message is shown whole only if its number is known to quote no value. Ours are in English,
//! whatever the server's language.

use mysql_async::{DriverError, IoError};
use rowtide_model::{Error, ErrorKind};

/// The number that the server gave the error.
pub fn number(error: &Error) -> Option<u16> {
    error.code()?.parse().ok()
}

/// Whether rows clashed over a key, a unique index or a foreign key.
pub fn is_clash(error: &Error) -> bool {
    matches!(number(error), Some(1022 | 1062 | 1451 | 1452 | 1586))
}

pub fn from_driver(error: mysql_async::Error) -> Error {
    let lost = Error::transient("the connection to MySQL failed");
    match error {
        mysql_async::Error::Server(error) => from_server(error.code, &error.message),
        mysql_async::Error::Io(IoError::Io(cause)) => lost.because(cause),
        mysql_async::Error::Io(IoError::Tls(cause)) => Error::transient("TLS with MySQL failed")
            .because(cause)
            .help(
                "check ssl-mode and ssl-ca in the URL, and the names in the server's certificate",
            ),
        mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer) => {
            Error::stop("the server does not offer TLS")
                .help("give the server a certificate, or take ssl-mode and ssl-ca out of the URL")
        }
        // These would show the packet or the row.
        mysql_async::Error::Driver(
            DriverError::UnexpectedPacket { .. }
            | DriverError::FromRow { .. }
            | DriverError::FromValue { .. },
        ) => lost.because("its answer makes no sense"),
        mysql_async::Error::Driver(
            cause @ (DriverError::ConnectionClosed | DriverError::PacketOutOfOrder),
        ) => lost.because(cause),
        cause => Error::stop("cannot talk to MySQL").because(cause),
    }
}

pub fn from_server(number: u16, message: &str) -> Error {
    let message = format!("{} (error {number})", without_values(number, message));
    let error = Error::new(kind(number), message).with_code(number.to_string());
    match remedy(number) {
        Some(remedy) => error.help(remedy),
        None => error,
    }
}

fn without_values(number: u16, message: &str) -> String {
    // This one has the value without quotes.
    if number == 1526 {
        return "Table has no partition for value [hidden]".to_owned();
    }
    let names_objects_only = matches!(
        number,
        1005 | 1044..=1061 | 1067..=1075 | 1091 | 1101..=1103 | 1130 | 1142..=1146 | 1153
            | 1166..=1171 | 1203 | 1226 | 1227 | 1263..=1265 | 1273 | 1364 | 1406 | 1451 | 1452
            | 1553 | 1698 | 1821..=1833 | 3780 | 3819 | 3837 | 3959 | 4025 | 6125
    );
    let Some((before, quoted)) = message
        .split_once(['\'', '"'])
        .filter(|_| !names_objects_only)
    else {
        return message.to_owned();
    };
    let object = match number {
        1062 | 1586 => quoted.rfind(" for key "),
        // "Truncated incorrect .." names no column, so there these words would be the value's.
        1292 | 1366 | 3140 if !message.starts_with("Truncated") => quoted.rfind(" for column "),
        _ => None,
    };
    format!("{before}[hidden]{}", object.map_or("", |at| &quoted[at..]))
}

fn kind(number: u16) -> ErrorKind {
    match number {
        // Want of disk, memory or connections.
        1021 | 1037 | 1040 | 1041 | 1114 | 1135 | 1203 | 1226 | 1637
        // A shutdown, a broken link, and a statement or a session that was ended.
        | 1053 | 1152 | 1158..=1161 | 1317 | 1927 | 3032 | 3169 | 4031
        // Lock timeouts, deadlocks and other conflicts with a transaction.
        | 1020 | 1205 | 1213 | 1412 | 3058 | 3101
        // A server that takes no writes, as during a failover.
        | 1047 | 1290 | 1836 => ErrorKind::Transient,
        // A value that its column, or a check, refuses.
        1048 | 1264 | 1265 | 1292 | 1366 | 1406 | 3140 | 3819 | 4025 => ErrorKind::BadRecord,
        _ => ErrorKind::NeedsPerson,
    }
}

fn remedy(number: u16) -> Option<&'static str> {
    Some(match number {
        1040 | 1203 | 1226 => "close other connections, or raise the limit that the message names",
        1044 => "check the database at the end of the URL, and that the user has grants on it",
        1045 | 1698 => "check the user, and the password in the URL or in MYSQL_PWD",
        1142 | 1143 | 1227 => "have an administrator grant this privilege",
        1290 | 1836 => "if the server is a read-only replica, connect to its primary",
        3159 => "take ssl-mode=DISABLED out of the URL",
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn row_values_stay_out_of_errors() {
        for (number, message, shown) in [
            (
                1062,
                "Duplicate entry 'a' for key b' for key 't.email'",
                "Duplicate entry [hidden] for key 't.email'",
            ),
            (
                1366,
                "Incorrect string value: 'a' for column 'c' at row 1",
                "Incorrect string value: [hidden] for column 'c' at row 1",
            ),
            (
                1292,
                "Truncated incorrect DOUBLE value: 'a for column b'",
                "Truncated incorrect DOUBLE value: [hidden]",
            ),
            (
                1064,
                "An error near 'a' at line 1",
                "An error near [hidden]",
            ),
            (
                1526,
                "Table has no partition for value 1984",
                "Table has no partition for value [hidden]",
            ),
            (
                1146,
                "Table 'd.t' doesn't exist",
                "Table 'd.t' doesn't exist",
            ),
        ] {
            assert_eq!(without_values(number, message), shown);
        }
    }

    #[test]
    fn sq15_deadlocks_and_outages_are_retried_and_refusals_are_not() {
        for number in [1205, 1213, 1053, 1040] {
            assert!(from_server(number, "").is_transient(), "{number}");
        }
        for number in [1045, 1062, 1406] {
            assert!(!from_server(number, "").is_transient(), "{number}");
        }
    }
}

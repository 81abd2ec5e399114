//! What a server says of its log.

use std::time::Duration;

use rowtide_client_mysql::{Address, Connection};
use rowtide_model::{Error, Result};

use crate::dump::{Dump, FIRST_OFFSET};
use crate::event::{code, file_number};
use crate::{Coordinates, Gtids, Start};

#[derive(Clone, Debug, PartialEq)]
pub struct File {
    pub name: String,
    pub number: u32,
    pub size: u64,
}

/// Tells this server's log from that of any other in its replication group.
pub async fn identity(connection: &mut Connection) -> Result<String> {
    let sql = match connection.server().is_mariadb {
        true => "SELECT @@global.server_id",
        false => "SELECT @@server_uuid",
    };
    connection.row(sql).await.map(|[identity]| identity)
}

/// The files that the server still has, oldest first.
pub async fn files(connection: &mut Connection) -> Result<Vec<File>> {
    let listed = connection.texts("SHOW BINARY LOGS").await?;
    listed.into_iter().map(file).collect()
}

/// Where the next transaction will be written.
pub async fn end(connection: &mut Connection) -> Result<Coordinates> {
    let sql = connection.server().show_log_status();
    let status = connection.texts(sql).await?.pop().ok_or_else(|| {
        Error::stop("the server writes no binlog").help("start it with the option log-bin")
    })?;
    let File { number, size, .. } = file(status)?;
    Ok(Coordinates {
        file: number,
        offset: size,
    })
}

fn file([name, size]: [String; 2]) -> Result<File> {
    let unreadable = |_| Error::stop(format!("the server gives no size for its binlog {name}"));
    Ok(File {
        number: file_number(name.as_bytes())?,
        size: size.parse().map_err(unreadable)?,
        name,
    })
}

/// None unless every transaction gets a GTID.
pub async fn executed(connection: &mut Connection) -> Result<Option<Gtids>> {
    let sql = match connection.server().is_mariadb {
        true => "SELECT 'ON', @@global.gtid_binlog_pos",
        false => "SELECT @@global.gtid_mode, @@global.gtid_executed",
    };
    let [mode, gtids] = connection.row(sql).await?;
    (mode == "ON").then(|| Gtids::parse(&gtids)).transpose()
}

/// When the file was begun, which tells it from a later one of the same name.
pub async fn created(address: &Address, file: &File) -> Result<u32> {
    const PATIENCE: Duration = Duration::from_secs(30);
    let start = Start::At(Coordinates {
        file: file.number,
        offset: FIRST_OFFSET,
    });
    let mut dump = Dump::open(address, &start, None, PATIENCE).await?;
    loop {
        let mut event = dump.next().await?;
        event.verify()?;
        if event.header.code == code::FORMAT_DESCRIPTION {
            return Ok(event.header.time);
        }
    }
}

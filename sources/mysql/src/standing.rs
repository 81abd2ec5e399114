//! What other processes can learn of a pipeline. It keeps nothing on the server but a named lock,
//! which blocks no one and goes with its connection.

use rowtide_client_mysql::{Connection, is_running};
use rowtide_model::source::{Hold, Margins};
use rowtide_model::{Position, Result};
use rowtide_mysql_binlog as binlog;

use crate::check;
use crate::position::Anchors;

pub(crate) async fn standing(
    connection: &mut Connection,
    pipeline: &str,
    anchors: Option<Anchors>,
) -> Result<Hold> {
    let mut hold = Hold {
        pipeline: pipeline.to_owned(),
        description: "nothing on the server".to_owned(),
        running: is_running(connection, pipeline).await?,
        position: None,
        behind_bytes: Some(0),
        held_bytes: 0,
        room_bytes: None,
        lost: false,
    };
    let Some(anchors) = anchors else {
        return Ok(hold);
    };
    let (anchor, files) = (
        anchors.before(Position::MAX),
        binlog::files(connection).await?,
    );
    let is_same_server = binlog::identity(connection).await? == anchors.lineage.server;
    let at = anchors
        .lineage
        .coordinates(anchor.position)
        .filter(|_| is_same_server);
    let file = at.and_then(|at| Some((at, files.iter().find(|file| file.number == at.file)?)));
    hold.position = anchor.has_gtids.then(|| anchor.gtids.to_string());
    match file {
        Some((at, file)) => {
            hold.behind_bytes = Some(bytes_after(at, &files));
            hold.position
                .get_or_insert_with(|| format!("{}:{}", file.name, at.offset));
            hold.lost = file.size < at.offset;
        }
        None => hold.lost = is_same_server || !anchor.has_gtids,
    }
    Ok(hold)
}

pub(crate) async fn margins(
    connection: &mut Connection,
    floor: Option<binlog::Coordinates>,
) -> Result<Margins> {
    let files = binlog::files(connection).await?;
    Ok(Margins {
        behind_bytes: floor.map(|at| bytes_after(at, &files)),
        retention: check::retention(connection).await?,
        ..Margins::default()
    })
}

fn bytes_after(at: binlog::Coordinates, files: &[binlog::File]) -> u64 {
    let later = files.iter().filter(|file| file.number >= at.file);
    let size: u64 = later.map(|file| file.size).sum();
    size.saturating_sub(at.offset)
}

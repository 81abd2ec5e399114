//! What a server says of itself to anyone.

use mongodb::bson::Timestamp;
use serde::Deserialize;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Hello {
    pub set_name: Option<String>,
    /// The members of its replica set.
    pub hosts: Vec<String>,
    pub secondary: bool,
    pub max_wire_version: i32,
    pub operation_time: Option<Timestamp>,
    msg: String,
}

impl Hello {
    /// Whether it is the router of a sharded cluster.
    pub fn is_sharded(&self) -> bool {
        self.msg == "isdbgrid"
    }

    pub fn has_oplog(&self) -> bool {
        self.set_name.is_some() || self.is_sharded()
    }
}

#[test]
fn is_read_from_a_raw_reply_too() {
    use mongodb::bson::{Utf8Lossy, deserialize_from_slice, rawdoc};

    let time = Timestamp {
        time: 7,
        increment: 1,
    };
    let reply = rawdoc! {"setName": "rs0", "hosts": ["a:1"], "operationTime": time, "ok": 1.0};
    let Utf8Lossy::<Hello>(hello) = deserialize_from_slice(reply.as_bytes()).unwrap();
    assert!(hello.has_oplog() && !hello.is_sharded());
    assert_eq!(hello.operation_time, Some(time));
}

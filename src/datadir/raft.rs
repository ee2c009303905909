//! The WAL and the snap file of a cluster whose whole history is adding its members.

use prost::encoding::encode_varint;
use serde_json::{Value, json};

use super::membership::Membership;

pub const TERM: u64 = 1;
pub const WAL_NAME: &str = "0000000000000000-0000000000000000.wal";

/// A proto2 message as etcd writes it: fields that are zero are written too.
#[derive(Default)]
struct Proto(Vec<u8>);

impl Proto {
    fn int(mut self, field: u64, value: u64) -> Self {
        encode_varint(field << 3, &mut self.0);
        encode_varint(value, &mut self.0);
        self
    }

    fn bytes(mut self, field: u64, value: &[u8]) -> Self {
        encode_varint(field << 3 | 2, &mut self.0);
        encode_varint(value.len() as u64, &mut self.0);
        self.0.extend_from_slice(value);
        self
    }
}

fn proto() -> Proto {
    Proto::default()
}

enum Record {
    Metadata = 1,
    Entry = 2,
    HardState = 3,
    Crc = 4,
    Snapshot = 5,
}

#[derive(Default)]
struct Wal {
    bytes: Vec<u8>,
    crc: u32,
}

impl Wal {
    fn record(&mut self, kind: Record, Proto(data): Proto) {
        self.crc = crc32c::crc32c_append(self.crc, &data);
        let mut record = proto().int(1, kind as u64).int(2, self.crc.into());
        if !data.is_empty() {
            record = record.bytes(3, &data);
        }
        let length = record.0.len() as u64;
        let padding = length.next_multiple_of(8) - length;
        let mark = if padding > 0 {
            (0x80 | padding) << 56
        } else {
            0
        };
        self.bytes.extend((length | mark).to_le_bytes());
        self.bytes.extend(record.0);
        self.bytes.resize(self.bytes.len() + padding as usize, 0);
    }
}

fn last_index(membership: &Membership) -> u64 {
    membership.members().len() as u64
}

fn conf_state(membership: &Membership) -> Vec<u8> {
    let members = membership.members().iter();
    let voters = members.fold(proto(), |state, member| state.int(1, member.id));
    voters.int(5, 0).0
}

/// Without the 64 MB of zeros that etcd preallocates, which it does not need.
pub fn wal(membership: &Membership) -> Vec<u8> {
    const CONF_CHANGE: u64 = 1;
    const ADD_NODE: u64 = 0;
    let (members, last) = (membership.members(), last_index(membership));
    let mut wal = Wal::default();
    wal.record(Record::Crc, proto());
    let identity = proto().int(1, membership.local().id);
    wal.record(Record::Metadata, identity.int(2, membership.cluster_id()));
    wal.record(Record::Snapshot, proto().int(1, 0).int(2, 0));
    for (index, member) in (1..).zip(members) {
        let change = proto().int(1, 0).int(2, ADD_NODE).int(3, member.id);
        let change = change.bytes(4, member.json().as_bytes());
        let entry = proto().int(1, CONF_CHANGE).int(2, TERM).int(3, index);
        wal.record(Record::Entry, entry.bytes(4, &change.0));
    }
    let state = proto().int(1, TERM).int(2, members[0].id).int(3, last);
    wal.record(Record::HardState, state);
    let snapshot = proto().int(1, last).int(2, TERM);
    wal.record(Record::Snapshot, snapshot.bytes(3, &conf_state(membership)));
    wal.bytes
}

pub fn snap_name(membership: &Membership) -> String {
    format!("{TERM:016x}-{:016x}.snap", last_index(membership))
}

/// Without this file the member starts, but sends a learner its log instead of its database.
pub fn snap(membership: &Membership) -> Vec<u8> {
    let metadata = proto().bytes(1, &conf_state(membership));
    let metadata = metadata.int(2, last_index(membership)).int(3, TERM);
    let store = v2_store(membership).to_string();
    let Proto(data) = proto().bytes(1, store.as_bytes()).bytes(2, &metadata.0);
    let crc = crc32c::crc32c(&data);
    proto().int(1, crc.into()).bytes(2, &data).0
}

/// The tree from which etcd 3.4 and 3.5 read the membership.
fn v2_store(membership: &Membership) -> Value {
    let node = |path: &str, index: u64, value: &str, children: Value| {
        json!({
            "Path": path, "CreatedIndex": index, "ModifiedIndex": index,
            "ExpireTime": "0001-01-01T00:00:00Z", "Value": value, "Children": children,
        })
    };
    let members = (1..).zip(membership.members()).map(|(index, member)| {
        let dir = format!("/0/members/{:x}", member.id);
        let urls = json!({"peerURLs": member.peer_urls}).to_string();
        let file = node(&format!("{dir}/raftAttributes"), index, &urls, Value::Null);
        let dir = node(&dir, index, "", json!({"raftAttributes": file}));
        (format!("{:x}", member.id), dir)
    });
    let members = node("/0/members", 1, "", Value::Object(members.collect()));
    let top = json!({
        "0": node("/0", 0, "", json!({"members": members})),
        "1": node("/1", 0, "", json!({})),
    });
    json!({"Root": node("/", 0, "", top), "CurrentIndex": last_index(membership), "CurrentVersion": 2})
}

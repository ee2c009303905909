//! Splits a watch's replies into fragments as they arrive, so that memory does not follow their size.
//!
//! etcd can do that itself, but measures the fragment anew for each event that it adds. For
//! 100,000 small events that takes minutes of a core.

use bytes::{Buf, BufMut, Bytes, BytesMut};
use futures::stream;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use tonic::{Status, body::Body};

const FRAGMENT_BYTES: usize = 256 << 10;
/// An event is never split. It is as large as etcd's request limit, which users raise.
const MAX_EVENT_BYTES: usize = 48 << 20;
pub const MAX_FRAGMENT_BYTES: usize = MAX_EVENT_BYTES + 2 * FRAGMENT_BYTES;
/// gRPC's: a flag for compression, and the message's length.
const PREFIX_BYTES: usize = 5;
/// `WatchResponse.fragment = true`.
const CONTINUED: [u8; 2] = [7 << 3, 1];

pub fn split(replies: Body) -> Body {
    let next = |(mut replies, mut splitter): (Body, Splitter)| async move {
        let frame = loop {
            if let Some(fragment) = splitter.next_fragment()? {
                break Frame::data(fragment);
            }
            match replies.frame().await.transpose()?.map(Frame::into_data) {
                Some(Ok(data)) => splitter.received.extend_from_slice(&data),
                Some(Err(trailers)) => break trailers,
                None => return Ok::<_, Status>(None),
            }
        };
        Ok(Some((frame, (replies, splitter))))
    };
    let frames = stream::try_unfold((replies, Splitter::default()), next);
    Body::new(StreamBody::new(frames))
}

/// Any run of whole fields of a protobuf message is a message too.
#[derive(Default)]
struct Splitter {
    received: BytesMut,
    /// How much of the present reply has yet to be passed on.
    left: Option<usize>,
    /// The length of the whole fields with which `received` is known to start.
    scanned: usize,
}

impl Splitter {
    fn next_fragment(&mut self) -> Result<Option<Bytes>, Status> {
        let left = match self.left {
            Some(left) => left,
            None if self.received.len() < PREFIX_BYTES => return Ok(None),
            None if self.received.get_u8() != 0 => return Err(malformed()),
            None => *self.left.insert(self.received.get_u32() as usize),
        };
        while self.scanned < left.min(FRAGMENT_BYTES) {
            let rest = &self.received[self.scanned..left.min(self.received.len())];
            match field_length(rest)? {
                Some(length) if length > MAX_EVENT_BYTES => {
                    let cause = format!("one event has {} MiB", length >> 20);
                    return Err(Status::out_of_range(cause));
                }
                Some(length) if length <= rest.len() => self.scanned += length,
                _ if self.received.len() >= left => return Err(malformed()),
                _ => return Ok(None),
            }
        }
        let length = std::mem::take(&mut self.scanned);
        self.left = Some(left - length).filter(|&left| left > 0);
        let mark = self.left.map_or(&[][..], |_| &CONTINUED);
        let mut fragment = BytesMut::with_capacity(PREFIX_BYTES + length + mark.len());
        fragment.put_u8(0);
        fragment.put_u32((length + mark.len()) as u32);
        fragment.put(self.received.split_to(length));
        fragment.put(mark);
        Ok(Some(fragment.freeze()))
    }
}

/// The length of the field with which `bytes` start, once enough of it is there to tell.
fn field_length(bytes: &[u8]) -> Result<Option<usize>, Status> {
    let mut rest = bytes;
    let mut number = || {
        const LONGEST: usize = 10;
        if rest.len() < LONGEST && rest.iter().all(|byte| byte & 0x80 != 0) {
            return Ok(None);
        }
        let number = prost::encoding::decode_varint(&mut rest);
        number.map(Some).map_err(|_| malformed())
    };
    let payload = match number()?.map(|key| key & 7) {
        None => None,
        Some(0) => number()?.map(|_| 0),
        Some(1) => Some(8),
        Some(2) => number()?,
        Some(5) => Some(4),
        Some(_) => return Err(malformed()),
    };
    let payload = payload.map(|payload| usize::try_from(payload).unwrap_or(usize::MAX));
    Ok(payload.map(|payload| payload.saturating_add(bytes.len() - rest.len())))
}

fn malformed() -> Status {
    Status::internal("the watch's reply is malformed")
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::super::{WatchEvent, WatchResponse};
    use super::*;

    fn framed(message: &[u8]) -> Vec<u8> {
        [&[0][..], &(message.len() as u32).to_be_bytes(), message].concat()
    }

    #[test]
    fn fragments_hold_every_event_however_the_bytes_arrive() {
        let event = |size| WatchEvent {
            is_delete: size % 2 == 0,
            key_value: vec![0xff; size].into(),
        };
        let replies = [3, 0, 1500, 1].map(|count| WatchResponse {
            compact_revision: i64::MAX,
            events: (0..count).map(event).collect(),
            ..WatchResponse::default()
        });
        let wire = replies.each_ref().map(|r| framed(&r.encode_to_vec()));
        for arrival in [1, 7, 16 << 10, usize::MAX] {
            let (mut splitter, mut joined, mut fragments) = (Splitter::default(), Vec::new(), 0);
            let mut open = WatchResponse::default();
            for bytes in wire.concat().chunks(arrival) {
                splitter.received.extend_from_slice(bytes);
                while let Some(fragment) = splitter.next_fragment().unwrap() {
                    assert!(fragment.len() < FRAGMENT_BYTES + 2000);
                    assert_eq!(framed(&fragment[PREFIX_BYTES..]), fragment);
                    open.merge(&fragment[PREFIX_BYTES..]).unwrap();
                    fragments += 1;
                    if !std::mem::take(&mut open.fragment) {
                        joined.push(framed(&std::mem::take(&mut open).encode_to_vec()));
                    }
                }
            }
            assert!(joined == wire && fragments == 8, "{arrival}: {fragments}");
        }
    }

    #[test]
    fn a_reply_that_cannot_be_split_is_an_error() {
        let huge_event = [0, 0x7f, 0, 0, 0, 0x5a, 0x80, 0x80, 0x80, 0x20];
        for (wire, cause) in [
            (framed(&[0x5a, 9, 1]), "malformed"),
            (framed(&[0x80]), "malformed"),
            (framed(&[0xff; 11]), "malformed"),
            (vec![1, 0, 0, 0, 0], "malformed"),
            (huge_event.into(), "64 MiB"),
        ] {
            let mut splitter = Splitter::default();
            splitter.received.extend_from_slice(&wire);
            let error = splitter.next_fragment().unwrap_err();
            assert!(error.message().contains(cause), "{error}");
        }
    }
}
